from rollscope.cli import main

main()
