"""Deployments and media files."""

import json
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime

from reid.catalogue.database.history import HistoryStore
from reid.catalogue.database.records import Deployment, FileStatus, MediaFile, Outage
from reid.catalogue.database.schema import SqlValue, format_time, parse_time

PAGE_ROW_COUNT = 5000


class FileStore(HistoryStore):
    """The tables `deployments` and `files`."""

    def list_deployments(self) -> list[Deployment]:
        """Return the deployments in order of insertion."""
        rows = self.execute("SELECT * FROM deployments WHERE NOT is_removed ORDER BY id")
        return [_to_deployment(row) for row in rows]

    def replace_deployments(
        self, edit_id: int, deployments: Iterable[Deployment]
    ) -> list[Deployment]:
        """Make `deployments` the whole table, and return them with their IDs.

        A deployment that equals a stored one keeps that one's ID.
        """
        with self.open_transaction():
            stored_ids = {
                replace(stored, deployment_id=0): stored.deployment_id
                for stored in self.list_deployments()
            }
            new_ids: dict[Deployment, int] = {}
            rows = [replace(deployment, deployment_id=0) for deployment in deployments]
            for row in dict.fromkeys(rows):
                new_ids[row] = stored_ids.pop(row, 0) or self.insert_versioned_row(
                    edit_id, "deployments", _encode_deployment(row)
                )
            for row_id in stored_ids.values():
                self.update_versioned_row(edit_id, "deployments", row_id, {"is_removed": True})
        return [replace(row, deployment_id=new_ids[row]) for row in rows]

    def insert_file(self, edit_id: int, file: MediaFile) -> int:
        """Insert `file` as part of `edit_id`, and return its ID."""
        return self.insert_versioned_row(edit_id, "files", _encode_file(file))

    def update_file(self, edit_id: int, file: MediaFile) -> bool:
        """Store every field of `file` except `event_id`. Return whether any of them changed."""
        return self.update_versioned_row(edit_id, "files", file.file_id, _encode_file(file))

    def get_file(self, file_id: int) -> MediaFile:
        """Return the file `file_id`, which must exist."""
        return _to_file(self.execute("SELECT * FROM files WHERE id = ?", [file_id]).fetchone())

    def iterate_files(self, status: FileStatus | None = None) -> Iterator[MediaFile]:
        """Yield the files with `status`, or all, by ID. No lock is held between two items."""
        last_id = 0
        while rows := self.execute(
            """SELECT * FROM files WHERE id > ? AND NOT is_removed
            AND status = COALESCE(?, status) ORDER BY id LIMIT ?""",
            (last_id, status, PAGE_ROW_COUNT),
        ).fetchall():
            yield from map(_to_file, rows)
            last_id = rows[-1]["id"]

    def list_files(self, status: FileStatus | None = None) -> list[MediaFile]:
        """Return the files with `status`, or all, by ID."""
        return list(self.iterate_files(status))

    def count_files(self) -> Counter[FileStatus]:
        """Return the number of files with each status."""
        rows = self.execute("SELECT status, count(*) FROM files WHERE NOT is_removed GROUP BY 1")
        return Counter(dict(rows.fetchall()))

    def get_station_names(self) -> set[str]:
        """Return the stations of all files and deployments."""
        rows = self.execute(
            """SELECT station FROM files WHERE station NOTNULL AND NOT is_removed
            UNION SELECT station FROM deployments WHERE NOT is_removed"""
        )
        return {row["station"] for row in rows}

    def find_file(self, file_hash: str | None, pixel_hash: str | None = None) -> MediaFile | None:
        """Return the first file that has `file_hash`, or else `pixel_hash`."""
        return self._find_file("file_hash", file_hash) or self._find_file("pixel_hash", pixel_hash)

    def find_file_by_path(self, path: str) -> MediaFile | None:
        """Return the latest file that was stored with `path`."""
        return self._find_file("path", path, order="DESC")

    def _find_file(self, column: str, value: str | None, order: str = "ASC") -> MediaFile | None:
        row = self.execute(
            f"""SELECT * FROM files WHERE {column} = ? AND NOT is_removed
            ORDER BY id {order} LIMIT 1""",
            [value or None],
        ).fetchone()
        return _to_file(row) if row else None


def _encode_deployment(deployment: Deployment) -> dict[str, SqlValue]:
    values = vars(deployment) | {
        "start": format_time(deployment.start),
        "end": format_time(deployment.end),
        "outages": json.dumps([[*map(format_time, outage)] for outage in deployment.outages]),
    }
    del values["deployment_id"]
    return values


def _to_deployment(row: sqlite3.Row) -> Deployment:
    values = dict(row)
    del values["is_removed"]
    values["deployment_id"] = values.pop("id")
    values["start"], values["end"] = parse_time(row["start"]), parse_time(row["end"])
    values["outages"] = tuple(
        Outage(*map(datetime.fromisoformat, outage)) for outage in json.loads(row["outages"])
    )
    return Deployment(**values)


def _encode_file(file: MediaFile) -> dict[str, SqlValue]:
    values = vars(file) | {
        "camera_time": format_time(file.camera_time),
        "capture_time": format_time(file.capture_time),
    }
    del values["file_id"], values["event_id"]
    return values


def _to_file(row: sqlite3.Row) -> MediaFile:
    values = dict(row)
    del values["is_removed"]
    values["file_id"] = values.pop("id")
    values["is_video"] = bool(row["is_video"])
    for column in ("camera_time", "capture_time"):
        values[column] = parse_time(row[column])
    return MediaFile(**values)
