"""Fixtures for the renderer tests."""

import pytest


@pytest.fixture
def write_script(tmp_path):
    """Return a function that writes an executable shell script under `tmp_path`."""

    def write_script(relative_path, body):
        path = tmp_path / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)
        return path

    return write_script
