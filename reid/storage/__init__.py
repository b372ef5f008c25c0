"""Model directories and weight files."""
