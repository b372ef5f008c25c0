"""The edit history.

The table `changes` holds one value for each cell that an edit changed: the previous value while
the edit is in effect, and the new one after it is undone. Undo and redo both exchange the two.
A row is inserted as removed and then changed, so that undo removes it again.
"""

import contextlib
import sqlite3
from collections.abc import Iterator, Mapping
from datetime import datetime

from reid.catalogue.database.connection import Database
from reid.catalogue.database.records import Edit
from reid.catalogue.database.schema import SqlValue, format_time, parse_time
from synth.common.errors import TigersynthError

VERSIONED_TABLES = ("deployments", "files", "images", "sightings", "individuals", "distinct_pairs")


class HistoryStore(Database):
    """Edits, and the writes that an edit records."""

    _open_edit_id: int | None = None

    def begin_edit(self, kind: str, summary: str, job_key: str | None = None) -> int:
        """Start an edit that spans transactions, and return its ID. Redo is no longer possible.

        Args:
            kind: "survey", "enroll" or "decision".
            summary: What undo reports if `finish_edit` gives no other summary.
            job_key: Identifies the command. An unfinished edit with this key is resumed.
        """
        with self.open_transaction():
            self._delete_undone_edits()
            if job_key and (
                row := self.execute("SELECT id FROM edits WHERE job_key = ?", [job_key]).fetchone()
            ):
                return row["id"]
            created = format_time(datetime.now())
            return self.insert_row(
                "edits", {"kind": kind, "summary": summary, "created": created, "job_key": job_key}
            )

    def finish_edit(self, edit_id: int, summary: str | None = None) -> None:
        """Record that the command of `edit_id` is complete, and replace its summary if given."""
        with self.open_transaction():
            self.execute(
                "UPDATE edits SET job_key = NULL, summary = COALESCE(?, summary) WHERE id = ?",
                (summary, edit_id),
            )

    @contextlib.contextmanager
    def open_edit(self, kind: str, summary: str) -> Iterator[int]:
        """Run a block as one transaction and one edit, and yield the edit's ID.

        Inside another such block, or a `continue_edit` block, it is part of that block's edit.
        """
        with self.open_transaction():
            edit_id = self._open_edit_id or self.begin_edit(kind, summary)
            with self.continue_edit(edit_id):
                yield edit_id

    @contextlib.contextmanager
    def continue_edit(self, edit_id: int) -> Iterator[None]:
        """Run a block as one transaction, in which `open_edit` continues the edit `edit_id`."""
        outer_edit_id, self._open_edit_id = self._open_edit_id, edit_id
        try:
            with self.open_transaction():
                yield
        finally:
            self._open_edit_id = outer_edit_id

    def count_changes(self, edit_id: int) -> int:
        """Return the number of cells that `edit_id` has changed."""
        cursor = self.execute("SELECT count(*) FROM changes WHERE edit_id = ?", [edit_id])
        return cursor.fetchone()[0]

    def list_edits(self) -> list[Edit]:
        """Return every edit, the oldest first."""
        return [_to_edit(row) for row in self.execute("SELECT * FROM edits ORDER BY id")]

    def get_next_undo(self, kind: str | None = None) -> Edit | None:
        """Return the latest edit of `kind`, or of any kind, that is in effect."""
        return self._find_edit("undo_order ISNULL", "id", kind)

    def get_next_redo(self, kind: str | None = None) -> Edit | None:
        """Return the edit of `kind`, or of any kind, that was undone last."""
        return self._find_edit("undo_order NOTNULL", "undo_order", kind)

    def toggle_edit(self, edit_id: int) -> Edit:
        """Undo `edit_id` if it is in effect, or else redo it, and return its new record."""
        with self.open_transaction():
            columns = self.execute(
                "SELECT DISTINCT table_name, column_name FROM changes WHERE edit_id = ?", [edit_id]
            )
            for table, column in columns.fetchall():
                self._exchange_values(edit_id, table, column)
            (row,) = self.execute(
                """UPDATE edits SET undo_order = IIF(undo_order NOTNULL, NULL,
                    (SELECT COALESCE(max(undo_order), 0) + 1 FROM edits))
                WHERE id = ? RETURNING *""",
                [edit_id],
            ).fetchall()
        return _to_edit(row)

    def insert_versioned_row(self, edit_id: int, table: str, values: Mapping[str, SqlValue]) -> int:
        """Insert a row that undoing `edit_id` marks as removed, and return its ID."""
        with self.open_transaction():
            row_id = self.insert_row(table, {**values, "is_removed": True})
            self.update_versioned_row(edit_id, table, row_id, {"is_removed": False})
        return row_id

    def update_versioned_row(
        self, edit_id: int, table: str, row_id: int, values: Mapping[str, SqlValue]
    ) -> bool:
        """Set `values` in a row, and record under `edit_id` the previous ones that differ.

        Returns:
            Whether any value changed.

        Raises:
            TigersynthError: If another process has undone `edit_id`.
        """
        with self.open_transaction():
            if not self.execute(
                "SELECT 1 FROM edits WHERE id = ? AND undo_order ISNULL", [edit_id]
            ).fetchone():
                raise TigersynthError(
                    f"another command has undone this command's changes to {self.path}. "
                    "Repeat this command to make them again"
                )
            row = self.execute(f"SELECT * FROM {table} WHERE id = ?", [row_id]).fetchone()
            changed_columns = [column for column, value in values.items() if row[column] != value]
            for column in changed_columns:
                self.execute(
                    "INSERT OR IGNORE INTO changes VALUES (?, ?, ?, ?, ?)",
                    (edit_id, table, column, row_id, row[column]),
                )
                self.execute(
                    f"UPDATE {table} SET {column} = ? WHERE id = ?", (values[column], row_id)
                )
        return bool(changed_columns)

    def _find_edit(self, condition: str, order_column: str, kind: str | None) -> Edit | None:
        row = self.execute(
            f"""SELECT * FROM edits WHERE {condition} AND kind = COALESCE(?, kind)
            ORDER BY {order_column} DESC LIMIT 1""",
            [kind],
        ).fetchone()
        return _to_edit(row) if row else None

    def _exchange_values(self, edit_id: int, table: str, column: str) -> None:
        # These names come from the file, so they are checked before they enter a statement.
        known_columns = self.execute("SELECT name FROM pragma_table_info(?)", [table]).fetchall()
        if table not in VERSIONED_TABLES or column not in [row["name"] for row in known_columns]:
            raise self.create_corruption_error(f"edit {edit_id} changes {table}.{column}")
        key = (edit_id, table, column)
        rows = self.execute(
            f"""SELECT row_id, changes.value, {table}.{column} FROM changes
            JOIN {table} ON id = row_id WHERE edit_id = ? AND table_name = ? AND column_name = ?""",
            key,
        )
        for row_id, recorded_value, current_value in rows.fetchall():
            self.execute(f"UPDATE {table} SET {column} = ? WHERE id = ?", (recorded_value, row_id))
            self.execute(
                "REPLACE INTO changes VALUES (?, ?, ?, ?, ?)", (*key, row_id, current_value)
            )

    def _delete_undone_edits(self) -> None:
        """Delete the edits that redo could restore, and the files that only they had added."""
        undone_ids = "SELECT id FROM edits WHERE undo_order NOTNULL"
        file_ids = f"""SELECT id FROM files WHERE is_removed AND id IN (
            SELECT row_id FROM changes WHERE edit_id IN ({undone_ids})
            AND table_name = 'files' AND column_name = 'is_removed')"""
        image_ids = f"SELECT id FROM images WHERE file_id IN ({file_ids})"
        if not self.get_next_redo():
            return
        self.execute(f"DELETE FROM crops WHERE image_id IN ({image_ids})")
        self.execute(f"DELETE FROM features WHERE image_id IN ({image_ids})")
        self.execute(f"DELETE FROM images WHERE id IN ({image_ids})")
        self.execute(f"DELETE FROM files WHERE id IN ({file_ids})")
        self.execute(f"DELETE FROM changes WHERE edit_id IN ({undone_ids})")
        self.execute(f"DELETE FROM edits WHERE id IN ({undone_ids})")


def _to_edit(row: sqlite3.Row) -> Edit:
    return Edit(
        edit_id=row["id"],
        kind=row["kind"],
        summary=row["summary"],
        created=parse_time(row["created"]),
        is_undone=row["undo_order"] is not None,
    )
