"""Compositing a shaded animal into a camera-trap image, and computing that image's labels."""
