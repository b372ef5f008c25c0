"""Posed bodies, lights and cameras, as renderer-independent data."""
