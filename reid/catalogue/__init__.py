"""A catalogue of real tigers, and identification of images against it."""
