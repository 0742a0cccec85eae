"""The native engine, which samples from the trainer's own model on any device.

`scheduler` and `pages` keep the books, and have no tensors. `cache` holds the keys, values and states.
`prefill` reads prompts into it, and `decode` (anywhere) or `graphs` (on CUDA) adds tokens.
"""
