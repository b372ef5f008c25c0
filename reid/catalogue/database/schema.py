"""The tables of format 2, and the stored form of the values in them."""

import json
from collections.abc import Iterable, Sequence
from datetime import datetime

from reid.catalogue.database.records import Box

type SqlValue = str | int | float | bytes | None

FORMAT_VERSION = 2
APPLICATION_ID = int.from_bytes(b"TIGR")
BOX_DECIMALS = 4

# The tables of blobs, which the migration from format 1 renames rather than copies.
BLOB_TABLE_STATEMENTS = (
    "CREATE TABLE crops (image_id INTEGER PRIMARY KEY, jpeg BLOB)",
    """CREATE TABLE features (
        model TEXT, image_id INTEGER, side TEXT, ace TEXT, data BLOB,
        PRIMARY KEY (model, image_id))""",
)
# AUTOINCREMENT keeps the ID of a deleted row, which `changes` may hold, from being reused.
SCHEMA_STATEMENTS = (
    "CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT)",
    """CREATE TABLE deployments (
        id INTEGER PRIMARY KEY AUTOINCREMENT, station TEXT NOT NULL, camera TEXT,
        latitude REAL, longitude REAL, easting REAL, northing REAL, crs TEXT,
        start TEXT, end TEXT, outages TEXT NOT NULL, clock_offset_seconds REAL NOT NULL,
        utc_offset_minutes INTEGER, season TEXT, is_removed INTEGER NOT NULL)""",
    """CREATE TABLE files (
        id INTEGER PRIMARY KEY AUTOINCREMENT, path TEXT, status TEXT NOT NULL,
        size_bytes INTEGER, mtime_ns INTEGER, file_hash TEXT, pixel_hash TEXT,
        station TEXT, camera TEXT, camera_model TEXT, camera_time TEXT, capture_time TEXT,
        deployment_id INTEGER, is_video INTEGER NOT NULL DEFAULT 0, duration_seconds REAL,
        problem TEXT, event_id INTEGER, is_removed INTEGER NOT NULL)""",
    "CREATE INDEX files_by_path ON files (path)",
    "CREATE INDEX files_by_file_hash ON files (file_hash)",
    "CREATE INDEX files_by_pixel_hash ON files (pixel_hash)",
    "CREATE INDEX files_by_event ON files (event_id)",
    """CREATE TABLE images (
        id INTEGER PRIMARY KEY AUTOINCREMENT, file_id INTEGER NOT NULL, frame_seconds REAL,
        box TEXT NOT NULL, is_box_given INTEGER NOT NULL, is_doubtful INTEGER NOT NULL DEFAULT 0,
        sighting_id INTEGER, quality_rank INTEGER, individual TEXT, rejection TEXT, proposal TEXT,
        assigned_side TEXT, is_declared_new INTEGER NOT NULL DEFAULT 0,
        is_removed INTEGER NOT NULL, is_compared INTEGER NOT NULL DEFAULT 0)""",
    "CREATE INDEX images_by_file ON images (file_id)",
    "CREATE INDEX images_by_sighting ON images (sighting_id)",
    "CREATE INDEX images_by_individual ON images (individual)",
    "CREATE INDEX images_by_proposal ON images (proposal)",
    """CREATE TABLE events (
        id INTEGER PRIMARY KEY AUTOINCREMENT, station TEXT, start TEXT, end TEXT)""",
    """CREATE TABLE sightings (
        id INTEGER PRIMARY KEY AUTOINCREMENT, event_id INTEGER NOT NULL,
        verdict TEXT, score REAL, probability REAL, candidates TEXT NOT NULL DEFAULT '[]',
        is_pinned INTEGER NOT NULL DEFAULT 0, is_skipped INTEGER NOT NULL DEFAULT 0,
        is_compared INTEGER NOT NULL DEFAULT 0)""",
    "CREATE INDEX sightings_by_event ON sightings (event_id)",
    """CREATE TABLE individuals (
        id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, folded_name TEXT NOT NULL,
        sex TEXT, age_class TEXT, notes TEXT)""",
    "CREATE INDEX individuals_by_folded_name ON individuals (folded_name)",
    """CREATE TABLE distinct_pairs (
        id INTEGER PRIMARY KEY AUTOINCREMENT, first_name TEXT NOT NULL, second_name TEXT NOT NULL,
        is_removed INTEGER NOT NULL)""",
    """CREATE TABLE edits (
        id INTEGER PRIMARY KEY AUTOINCREMENT, kind TEXT NOT NULL, summary TEXT, created TEXT,
        job_key TEXT, undo_order INTEGER)""",
    "CREATE INDEX edits_by_undo_order ON edits (undo_order)",
    """CREATE TABLE changes (
        edit_id INTEGER, table_name TEXT, column_name TEXT, row_id INTEGER, value,
        PRIMARY KEY (edit_id, table_name, column_name, row_id)) WITHOUT ROWID""",
)


def format_time(time: datetime | None) -> str | None:
    """Return `time` as "2026-03-31 18:05:00", which sorts chronologically."""
    return time.isoformat(" ", "seconds") if time else None


def parse_time(text: str | None) -> datetime | None:
    """Return the time that `format_time` formatted as `text`."""
    return datetime.fromisoformat(text) if text else None


def format_box(box: Sequence[float] | None) -> str:
    """Return `box` as the catalogue and the results CSV store it; empty if it is None."""
    return " ".join(f"{value:.{BOX_DECIMALS}f}" for value in box or ())


def parse_box(text: str) -> Box | None:
    """Return the box that `format_box` formatted as `text`."""
    if not text:
        return None
    x, y, width, height = map(float, text.split())
    return x, y, width, height


def format_ids(row_ids: Iterable[int]) -> str:
    """Return `row_ids` as a JSON array, which `json_each` reads with no limit on its length."""
    return json.dumps([int(row_id) for row_id in row_ids])
