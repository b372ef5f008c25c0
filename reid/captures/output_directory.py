"""An export directory, which a later export may replace if the user has changed nothing in it."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from synth.common.errors import TigersynthError
from synth.io.atomic import create_partial_path, remove_partial_files
from synth.io.discovery import hash_files
from synth.io.json_files import read_versioned_json, write_json
from synth.io.output_checks import check_output_directory

MANIFEST_NAME, MANIFEST_FORMAT = ".tigersynth-captures.json", 1
STAGING_NAME = "export"


@contextlib.contextmanager
def stage_export(directory: Path, format_name: str) -> Iterator[Path]:
    """Yield an empty directory, whose files move to `directory` if the block succeeds.

    The files of an earlier export in the same format are removed. Other files are kept.

    Raises:
        TigersynthError: `directory` is unwritable, holds files but no such export, or holds an
            exported file that has changed since.
    """
    manifest_path = directory / MANIFEST_NAME
    check_output_directory(manifest_path, "an export of captures")
    old_hashes = _read_manifest(manifest_path, format_name)
    old_paths = [path for name, path in _list_files(directory).items() if name in old_hashes]
    _check_unchanged(directory, old_paths, old_hashes)
    is_new_directory = not directory.exists()
    staging_directory = create_partial_path(directory / STAGING_NAME)
    try:
        staging_directory.mkdir(parents=True)
    except OSError as error:
        raise TigersynthError(
            f"cannot write to {directory}: {error.strerror}. Specify another directory"
        ) from error
    try:
        yield staging_directory
        new_paths = _list_files(staging_directory)
        _check_unchanged(directory, [directory / name for name in new_paths], old_hashes)
        new_hashes = {name: [hash_files([path])] for name, path in new_paths.items()}
        # While files are being replaced, the manifest accepts both versions of each.
        both_hashes = {name: old_hashes.get(name, []) + new_hashes[name] for name in new_hashes}
        _write_manifest(manifest_path, format_name, old_hashes | both_hashes)
        for path in old_paths:
            path.unlink()
            with contextlib.suppress(OSError):
                os.removedirs(path.parent)  # only the subdirectories that are now empty
        for name, path in new_paths.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            path.replace(directory / name)
        _write_manifest(manifest_path, format_name, new_hashes)
        remove_partial_files(directory / STAGING_NAME)
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)
        if is_new_directory:
            with contextlib.suppress(OSError):
                directory.rmdir()  # succeeds only if the export failed


def _list_files(directory: Path) -> dict[str, Path]:
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path for path in paths}


def _read_manifest(path: Path, format_name: str) -> dict[str, list[str]]:
    """Return the hashes that each file of an earlier export may have, by relative path."""
    if not path.exists():
        return {}
    manifest = read_versioned_json(path, MANIFEST_FORMAT)
    if manifest.get("export") != format_name:
        raise TigersynthError(
            f'{path.parent} holds an export in format "{manifest.get("export")}". '
            f'Specify another directory for "{format_name}"'
        )
    return manifest.get("hashes", {})


def _write_manifest(path: Path, format_name: str, hashes: dict[str, list[str]]) -> None:
    write_json(path, {"format": MANIFEST_FORMAT, "export": format_name, "hashes": hashes})


def _check_unchanged(directory: Path, paths: list[Path], hashes: dict[str, list[str]]) -> None:
    for path in paths:
        expected_hashes = hashes.get(path.relative_to(directory).as_posix(), [])
        if path.exists() and hash_files([path]) not in expected_hashes:
            raise TigersynthError(
                f"{path} differs from what the last export wrote, and would be lost. "
                "Rename it, or specify another directory"
            )
