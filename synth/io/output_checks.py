"""Checks that keep a command from overwriting the user's files."""

import tempfile
from pathlib import Path

from synth.common.errors import TigersynthError


def check_path_is_new(path: Path) -> None:
    """Raise TigersynthError if `path` exists."""
    if path.exists():
        raise TigersynthError(f"{path} already exists. Delete it, or specify another path")


def check_directory_is_writable(directory: Path) -> None:
    """Raise TigersynthError unless a file can be created in `directory`, which may be missing."""
    directory = directory.absolute()
    try:
        existing_path = next(path for path in (directory, *directory.parents) if path.exists())
        tempfile.TemporaryFile(dir=existing_path).close()
    except OSError as error:
        raise TigersynthError(
            f"cannot write to {directory}: {error.strerror}. Specify another path"
        ) from error


def check_new_file(path: Path) -> None:
    """Raise TigersynthError if `path` exists or cannot be created. Call this before slow work."""
    check_path_is_new(path)
    check_directory_is_writable(path.parent)


def check_output_directory(marker_path: Path, description: str) -> None:
    """Raise TigersynthError unless a directory is new, empty, or an earlier output to resume.

    Args:
        marker_path: The file that identifies its parent directory as an earlier output.
        description: The kind of output, for the error message, such as "a run".
    """
    directory = marker_path.parent
    if directory.is_file():
        raise TigersynthError(f"{directory} is a file. Specify a new or empty directory")
    if not directory.exists() or marker_path.exists():
        return
    if any(not path.name.startswith(".") for path in directory.iterdir()):
        raise TigersynthError(
            f"{directory} holds files and is not {description}. Specify another directory"
        )
