"""What each local command does. cli.py declares their flags."""
