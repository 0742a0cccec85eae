"""What a run leaves: its models, to evaluate, question and download."""
