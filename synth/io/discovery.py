"""Listing and hashing input files."""

import hashlib
import itertools
import logging
import os
from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path

from synth.common.errors import TigersynthError

logger = logging.getLogger(__name__)

SYSTEM_DIRECTORY_PREFIXES = (
    ".",
    "$RECYCLE.BIN",
    "System Volume Information",
    "lost+found",
    "@eaDir",
    "__MACOSX",
)
MAX_QUOTED_SUFFIX_COUNT = 6
HASH_DIGIT_COUNT = 16


def list_files(
    directory: Path, suffixes: Collection[str], unsupported_suffixes: Collection[str] = ()
) -> list[Path]:
    """List files recursively, following symbolic links and skipping hidden and system entries.

    Args:
        directory: The directory to search.
        suffixes: The lower-case suffixes of the files to return.
        unsupported_suffixes: Lower-case suffixes whose files are counted in a warning.

    Returns:
        At least one path, in the same order on every platform.
    """
    if not directory.is_dir():
        raise TigersynthError(f"no such directory: {directory}")

    def raise_read_error(error: OSError) -> None:
        raise TigersynthError(f"cannot read {error.filename}: {error.strerror}") from error

    all_paths, visited_directories = list[Path](), set[Path]()
    for parent, subdirectories, file_names in os.walk(
        directory, onerror=raise_read_error, followlinks=True
    ):
        if (real_path := Path(parent).resolve()) in visited_directories:  # reached through a link
            subdirectories.clear()
            continue
        visited_directories.add(real_path)
        subdirectories[:] = sorted(
            name for name in subdirectories if not name.startswith(SYSTEM_DIRECTORY_PREFIXES)
        )
        all_paths += [Path(parent, name) for name in file_names if not name.startswith(".")]
    matching_paths = [path for path in all_paths if path.suffix.lower() in suffixes]
    if not matching_paths:
        examples = ", ".join(itertools.islice(suffixes, MAX_QUOTED_SUFFIX_COUNT))
        if len(suffixes) > MAX_QUOTED_SUFFIX_COUNT:
            examples += " or similar"
        raise TigersynthError(f"{directory} holds no {examples} file")
    for suffix, file_count in Counter(path.suffix.lower() for path in all_paths).items():
        if suffix in unsupported_suffixes:
            logger.warning(
                "Left out: %d %s in %s. Save them as JPEG", file_count, suffix, directory
            )
    return sorted(matching_paths, key=Path.as_posix)


def hash_files(paths: Iterable[Path]) -> str:
    """Return 16 hex digits that depend on the contents and order of `paths`, not on their names."""
    combined_hash = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            combined_hash.update(hashlib.file_digest(file, "sha256").digest())
    return combined_hash.hexdigest()[:HASH_DIGIT_COUNT]


def hash_bytes(data: bytes) -> str:
    """Return what `hash_files` returns for one file whose contents are `data`."""
    return hashlib.sha256(hashlib.sha256(data).digest()).hexdigest()[:HASH_DIGIT_COUNT]
