"""vLLM as the engine: in the trainer's process, or as a server."""
