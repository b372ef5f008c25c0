"""Tracing the light of a scene once, and shading any coat with it."""
