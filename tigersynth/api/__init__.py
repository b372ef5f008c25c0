"""The Python API. Each command calls the function of the same name.

Each function imports its implementation when it is called, so that `import tigersynth` and `--help`
load neither numpy nor torch. Result types are therefore imported only for type checkers, and these
modules keep `from __future__ import annotations`: without it, `inspect.signature` would evaluate
those names and raise NameError.
"""

import os
from pathlib import Path

type PathLike = str | os.PathLike[str]


def to_optional_path(path: PathLike | None) -> Path | None:
    """Return `path` as a `Path`, or None if it is None."""
    return None if path is None else Path(path)
