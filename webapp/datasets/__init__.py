"""The pages of the dataset library."""
