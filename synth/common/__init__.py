"""Errors, arrays, random generators, schemas and worker pools that every package uses."""
