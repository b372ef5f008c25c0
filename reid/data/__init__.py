"""Real and synthetic datasets, preprocessing and batch loading."""
