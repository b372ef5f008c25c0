"""The training loop that all methods share, and the commands built on it."""
