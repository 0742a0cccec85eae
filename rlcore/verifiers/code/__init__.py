"""The `code` verifier, which runs a program against its tests in a sandbox."""
