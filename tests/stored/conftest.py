"""Every test in this directory runs in a fresh extraction of format-1.zip."""

import json
import zipfile
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def extract_archive(tmp_path, monkeypatch):
    """Extract the archive into the working directory of the test."""
    with zipfile.ZipFile(Path(__file__).with_name("format-1.zip")) as archive:
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def expected_values(extract_archive):
    """The values that the release which wrote the archive read from it."""
    return json.loads(Path("expected.json").read_text())
