"""Atomic file writes: a file is complete or absent, even after a kill or a power failure."""

import contextlib
import errno
import glob
import os
import shutil
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import BinaryIO

from synth.common.errors import TigersynthError
from synth.io.output_checks import check_path_is_new

PARTIAL_SUFFIX = ".partial"
UUID_HEX_LENGTH = 32
WRITER_THREAD_COUNT = 8  # a file system commits concurrent flushes together
RENAME_RETRY_DELAYS_SECONDS = (0.01, 0.05, 0.2, 0.5, 1, 2, 4)


def create_partial_path(path: Path) -> Path:
    """Return a hidden temporary path beside `path` that is unique across processes and hosts."""
    return path.with_name(f".{path.name}.{uuid.uuid4().hex}{PARTIAL_SUFFIX}")


def rename_path(source: Path, destination: Path) -> None:
    """Rename `source` to `destination`, replacing any file there.

    Windows refuses while any process, such as a reader or a virus scanner, has either path open.
    The rename is therefore retried there for some seconds before its PermissionError is raised.
    """
    for delay_seconds in RENAME_RETRY_DELAYS_SECONDS if sys.platform == "win32" else ():
        try:
            source.replace(destination)
        except PermissionError:
            time.sleep(delay_seconds)
        else:
            return
    source.replace(destination)


@contextlib.contextmanager
def open_atomic(path: Path, replace: bool = True, sync: bool = True) -> Iterator[BinaryIO]:
    """Open a temporary file for writing, and rename it to `path` if the block succeeds.

    Args:
        path: The destination. Missing parent directories are created.
        replace: Whether to overwrite an existing file. If false, the first writer's file is kept.
        sync: Whether to flush the contents to the disk before the rename.

    Raises:
        TigersynthError: An OSError occurred, here or in the block.
    """
    partial_path = create_partial_path(path)
    try:
        if not path.parent.is_dir():
            path.parent.mkdir(parents=True, exist_ok=True)
        with partial_path.open("wb") as file:
            yield file
            if sync:
                _sync_file(file)
        if not replace:
            # This fails if `path` exists, or if the file system has no hard links.
            with contextlib.suppress(OSError):
                path.hardlink_to(partial_path)
        try:
            if replace or not path.exists():
                rename_path(partial_path, path)
            else:
                partial_path.unlink()
        except FileNotFoundError:
            # A duplicate job that finished the same work has removed this job's partial file.
            if not path.exists():
                raise
    except BaseException as error:
        with contextlib.suppress(OSError):
            partial_path.unlink()
        if not isinstance(error, OSError):
            raise
        raise TigersynthError(
            f"cannot write {path}: {error.strerror}. Fix the cause and repeat the command to resume"
        ) from error


def write_bytes(path: Path, data: bytes, replace: bool = True) -> None:
    """Write `data` to `path` atomically. If `replace` is false, an existing file is kept."""
    with open_atomic(path, replace) as file:
        file.write(data)


@contextlib.contextmanager
def write_in_background() -> Iterator[Callable[..., None]]:
    """Yield `submit(write, *arguments)`, which calls `write` in a thread.

    The caller can then compute while earlier files are flushed. Leaving the block waits for every
    call, and raises the first error, so a done marker may follow it.
    """
    futures: list[Future[object]] = []

    def submit(write: Callable[..., object], *arguments: object) -> None:
        futures.append(executor.submit(write, *arguments))

    with ThreadPoolExecutor(WRITER_THREAD_COUNT) as executor:
        yield submit
    for future in futures:
        future.result()


def write_new_file(path: Path, data: bytes) -> None:
    """Write `data` to a user-specified `path`, or raise if that exists with other contents."""
    if not (path.is_file() and path.read_bytes() == data):
        check_path_is_new(path)
    write_bytes(path, data, replace=False)
    remove_partial_files(path)


def find_partial_files(directory: Path, pattern: str = "*") -> dict[Path, Path]:
    """Find the temporary files of unfinished writes.

    Args:
        directory: The directory to search.
        pattern: A glob pattern for the temporary paths, without `PARTIAL_SUFFIX`.

    Returns:
        The intended destination of each temporary path.
    """
    return {
        partial_path: partial_path.with_name(partial_path.name[1:].rsplit(".", 2)[0])
        for partial_path in directory.glob(f"{pattern}{PARTIAL_SUFFIX}")
        if partial_path.name.startswith(".")
    }


def remove_partial_files(path: Path) -> None:
    """Remove what killed writers left of the file or directory `path`, which is now complete."""
    pattern = f".{glob.escape(path.name)}.{'?' * UUID_HEX_LENGTH}"
    for partial_path in find_partial_files(path.parent, pattern):
        with contextlib.suppress(OSError):
            if partial_path.is_dir():
                shutil.rmtree(partial_path)
            else:
                partial_path.unlink()


def _sync_file(file: BinaryIO) -> None:
    file.flush()
    try:
        os.fsync(file.fileno())
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some network mounts cannot flush
            raise
