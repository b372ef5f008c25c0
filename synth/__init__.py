"""Synthetic tiger images: sequence -> coat, body -> scene -> bake, and coat + bake -> image."""
