"""Transactions and settings: the base of the stores that make up a `Catalogue`."""

import contextlib
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from reid.catalogue.database.schema import SqlValue
from synth.common.errors import TigersynthError

REVISION_KEY = "revision"


class Database:
    """A connection to one catalogue file, for use by one thread."""

    def __init__(self, path: Path, connection: sqlite3.Connection) -> None:
        """Wrap the autocommit `connection` to the database at `path`."""
        self.path = path
        self._connection = connection

    def execute(
        self, statement: str, parameters: Sequence[SqlValue] | Mapping[str, SqlValue] = ()
    ) -> sqlite3.Cursor:
        """Run one SQL `statement`. Only the modules of this package call this."""
        return self._connection.execute(statement, parameters)

    @contextlib.contextmanager
    def open_transaction(self, read_only: bool = False) -> Iterator[None]:
        """Run a block atomically. Unless `read_only`, wait for the write lock and hold it.

        Transactions nest. The changes are on the disk when the outermost block ends.
        """
        is_nested = self._connection.in_transaction
        begin = "BEGIN DEFERRED" if read_only else "BEGIN IMMEDIATE"
        self.execute("SAVEPOINT nested" if is_nested else begin)
        change_count = self._connection.total_changes
        try:
            yield
            if not is_nested and self._connection.total_changes != change_count:
                self._write_setting(REVISION_KEY, str(self.get_revision() + 1))
            self.execute("RELEASE nested" if is_nested else "COMMIT")
        except BaseException:
            # SQLite has already rolled back if the disk is full.
            if self._connection.in_transaction:
                self.execute("ROLLBACK TO nested" if is_nested else "ROLLBACK")
                if is_nested:
                    self.execute("RELEASE nested")
            raise

    def create_corruption_error(self, problem: str) -> TigersynthError:
        """Return the error that reports `problem` as corruption of this catalogue."""
        return TigersynthError(f"{self.path} is damaged: {problem}. Restore it from a backup")

    def get_revision(self) -> int:
        """Return a number that every committed write of any process increases."""
        return int(self.get_setting(REVISION_KEY) or 0)

    def get_setting(self, name: str) -> str | None:
        """Return the value of the setting `name`, or None if it is not set."""
        row = self.execute("SELECT value FROM settings WHERE name = ?", [name]).fetchone()
        return row["value"] if row else None

    def set_setting(self, name: str, value: str) -> None:
        """Store `value` as the setting `name`. Undo does not revert a setting."""
        with self.open_transaction():
            self._write_setting(name, value)

    def insert_row(self, table: str, values: Mapping[str, SqlValue]) -> int:
        """Insert a row of `values`, by column name, into `table`, and return its ID."""
        placeholders = ", ".join(f":{column}" for column in values)
        cursor = self.execute(
            f"INSERT INTO {table} ({', '.join(values)}) VALUES ({placeholders})", values
        )
        assert cursor.lastrowid
        return cursor.lastrowid

    def _write_setting(self, name: str, value: str) -> None:
        self.execute("INSERT OR REPLACE INTO settings VALUES (?, ?)", (name, value))
