"""Code that runs inside Blender: it reads scene arrays and writes render passes."""
