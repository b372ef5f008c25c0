"""Submitting the shards of a render to a scheduler, and reporting their progress."""
