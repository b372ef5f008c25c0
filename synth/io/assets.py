"""Paths of the data files that are installed with tigersynth."""

from importlib import resources
from pathlib import Path


def get_asset_path(name: str) -> Path:
    """Return the path of the bundled file or directory `name`, such as "species/tiger.toml"."""
    return Path(str(resources.files("tigersynth_assets") / name))
