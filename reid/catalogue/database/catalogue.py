"""Opening a catalogue file: creating or migrating its schema, and reporting SQLite's errors."""

import contextlib
import logging
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from reid.catalogue.database.events import EventStore
from reid.catalogue.database.files import FileStore
from reid.catalogue.database.images import ImageStore
from reid.catalogue.database.individuals import IndividualStore
from reid.catalogue.database.migration import migrate_from_format_1
from reid.catalogue.database.schema import (
    APPLICATION_ID,
    BLOB_TABLE_STATEMENTS,
    FORMAT_VERSION,
    SCHEMA_STATEMENTS,
)
from synth.common.errors import TigersynthError
from synth.io.json_files import check_format_version

logger = logging.getLogger(__name__)

BUSY_TIMEOUT_SECONDS = 120
# A commit survives a power cut. The rollback journal, unlike a write-ahead log, keeps the
# catalogue in one file and works on a network drive.
DURABILITY_PRAGMAS = ("PRAGMA synchronous = EXTRA", "PRAGMA fullfsync = ON")


class Catalogue(FileStore, ImageStore, EventStore, IndividualStore):
    """An open catalogue, for use by one thread. Create one with `open_catalogue`."""


@contextlib.contextmanager
def open_catalogue(path: Path, create: bool = False) -> Iterator[Catalogue]:
    """Open the catalogue at `path` for the duration of a block; with `create`, it may be new.

    A file of format 1 is migrated in one transaction.

    Raises:
        TigersynthError: If the file is missing, corrupt, of a newer format or not a catalogue, or
            if any SQLite operation inside the block fails.
    """
    if path.is_dir():
        raise TigersynthError(f"{path} is a directory. A catalogue is one file, such as tigers.db")
    if not path.exists() and not create:
        raise TigersynthError(
            f"no such catalogue: {path}. Create it with tigersynth survey or tigersynth enroll"
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with contextlib.ExitStack() as stack:
            connection = stack.enter_context(_connect(path))
            catalogue = Catalogue(path, connection)
            if create:
                _create_schema(catalogue)
            if _read_format_version(catalogue) < FORMAT_VERSION:
                if os.access(path, os.W_OK) and os.access(path.parent, os.W_OK):
                    _migrate(catalogue)
                    logger.info("upgraded %s to format %d", path, FORMAT_VERSION)
                else:  # a read-only archive is read through a temporary copy
                    copy = stack.enter_context(_connect(""))
                    connection.backup(copy)
                    catalogue = Catalogue(path, copy)
                    _migrate(catalogue)
                    catalogue.execute("PRAGMA query_only = ON")
            yield catalogue
    except sqlite3.OperationalError as error:
        raise TigersynthError(f"cannot use {path}: {error}. No committed change is lost") from error
    except sqlite3.DatabaseError as error:
        raise TigersynthError(f"{path} is damaged, or is not a catalogue: {error}") from error


@contextlib.contextmanager
def _connect(path: Path | str) -> Iterator[sqlite3.Connection]:
    connection = sqlite3.connect(path, timeout=BUSY_TIMEOUT_SECONDS, isolation_level=None)
    with contextlib.closing(connection):
        connection.row_factory = sqlite3.Row
        for pragma in DURABILITY_PRAGMAS:
            connection.execute(pragma)
        yield connection


def _create_schema(catalogue: Catalogue) -> None:
    """Create the tables, if the database has none."""
    with catalogue.open_transaction():
        if catalogue.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
            return
        for statement in (*SCHEMA_STATEMENTS, *BLOB_TABLE_STATEMENTS):
            catalogue.execute(statement)
        catalogue.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        catalogue.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def _read_format_version(catalogue: Catalogue) -> int:
    """Return the file's format; raise TigersynthError if it is too new or is not a catalogue."""
    application_id, format_version = catalogue.execute(
        "SELECT * FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if application_id != APPLICATION_ID:
        raise TigersynthError(
            f"{catalogue.path} is not a catalogue. Name a file that `survey` or `enroll` created"
        )
    check_format_version(catalogue.path, format_version, FORMAT_VERSION)
    return format_version


def _migrate(catalogue: Catalogue) -> None:
    with catalogue.open_transaction():
        if _read_format_version(catalogue) < FORMAT_VERSION:  # another process may have done it
            migrate_from_format_1(catalogue)
            catalogue.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
