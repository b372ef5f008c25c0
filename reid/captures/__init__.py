"""Capture histories: confirmed, independent captures with their effort, for other tools."""
