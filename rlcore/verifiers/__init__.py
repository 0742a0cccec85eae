"""The verifiers, which score completions. `config.verifiers` lists the built-in ones."""
