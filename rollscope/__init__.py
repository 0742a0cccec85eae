"""The `rollscope` command. Its commands and flags are public; its Python modules are internal."""
