"""Species, bodies, HDRIs and small weights that ship with tigersynth."""
