"""Clients of the renderer processes, and the conformance suite that each must pass."""
