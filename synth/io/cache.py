"""The per-user cache directory."""

from pathlib import Path

import platformdirs

from synth.common.errors import TigersynthError

CACHE_DIRECTORY_MODE = 0o700  # the cache holds identification results and executable code


def create_cache_directory(*parts: str) -> Path:
    """Return the user's tigersynth cache, or its subdirectory `parts`, creating it if necessary.

    On Linux the cache is `$XDG_CACHE_HOME/tigersynth`, by default `~/.cache/tigersynth`. It and
    each subdirectory are created with mode 0700.
    """
    directory = platformdirs.user_cache_path("tigersynth", appauthor=False)
    try:
        directory.mkdir(CACHE_DIRECTORY_MODE, parents=True, exist_ok=True)
        for part in Path(*parts).parts:
            directory /= part
            directory.mkdir(CACHE_DIRECTORY_MODE, exist_ok=True)
    except OSError as error:
        raise TigersynthError(
            f"cannot create the cache directory {directory}: {error.strerror}. "
            "Set XDG_CACHE_HOME to a writable directory"
        ) from error
    return directory
