"""File input and output: atomic writes, JSON, arrays, images and CSV."""
