"""Reward models: how one reads a conversation, scores it, and learns from preference pairs."""
