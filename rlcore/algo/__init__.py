"""Rewards, advantages and the loss."""
