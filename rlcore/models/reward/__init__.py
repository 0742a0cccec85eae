"""Reward models: how one reads a conversation, and scores it."""
