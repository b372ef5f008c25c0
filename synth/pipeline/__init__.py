"""The commands that fill a run directory, and their workers."""
