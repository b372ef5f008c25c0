"""The migration of a catalogue from format 1, with its undo history.

Format 1 has one table, `photos`, for both a file and an animal in it. An edit saves the previous
labels of a photo in the table `before`, and its previous station, camera and time as JSON in the
table `facts`, under the name "before EDIT PHOTO".
"""

import json

from reid.catalogue.database.images import MODEL_NAME_KEY, MODEL_VERSION_KEY
from reid.catalogue.database.individuals import IndividualStore
from reid.catalogue.database.schema import SCHEMA_STATEMENTS

# The format-2 name of each format-1 column that an edit can change.
IMAGE_COLUMNS = {
    "individual": "individual",
    "proposal": "proposal",
    "flank": "assigned_side",
    "removed": "is_removed",
}
FILE_COLUMNS = {"station": "station", "camera": "camera", "taken": "capture_time"}

RENAME_STATEMENTS = (
    "ALTER TABLE edits RENAME TO old_edits",
    "ALTER TABLE crops RENAME photo TO image_id",
    "ALTER TABLE prints RENAME TO features",
    "ALTER TABLE features RENAME photo TO image_id",
    "ALTER TABLE features RENAME print TO data",
)
COPY_STATEMENTS = (
    f"""INSERT INTO settings SELECT IIF(name = 'model', '{MODEL_VERSION_KEY}', '{MODEL_NAME_KEY}'),
        value FROM facts WHERE name IN ('model', 'model folder')""",
    # Photos of one file share its row, unless their metadata differ or have their own history.
    """CREATE TEMPORARY TABLE file_ids AS SELECT id AS photo, min(id) OVER (
        PARTITION BY file, pixels, path, station, camera, taken,
        IIF(id IN (SELECT photo FROM own_histories), id, NULL)) AS file_id FROM photos""",
    """INSERT INTO files (id, path, status, file_hash, pixel_hash, station, camera, camera_time,
        capture_time, is_removed)
    SELECT id, path, 'tiger', file, pixels, station, camera, taken, taken, 0 FROM photos
    WHERE id IN (SELECT file_id FROM file_ids)""",
    """INSERT INTO images (id, file_id, box, is_box_given, individual, proposal, assigned_side,
        is_declared_new, is_removed, is_compared)
    SELECT id, file_id, box, box != '', individual, proposal, flank,
        COALESCE(individual GLOB 'tiger-[0-9]*', 0), removed, compared
    FROM file_ids JOIN photos ON id = photo""",
    # Format 1 keeps an edit that was undone or that changed nothing, with no rows in `before`.
    """INSERT INTO edits (id, kind, summary)
    SELECT id, IIF(summary GLOB 'enrolled *', 'enroll', 'decision'), summary FROM old_edits
    WHERE id IN (SELECT edit FROM before)""",
    *(
        f"INSERT INTO changes SELECT edit, 'images', '{new}', photo, {old} FROM before"
        for old, new in IMAGE_COLUMNS.items()
    ),
)
OLD_TABLES = ("photos", "before", "facts", "old_edits", "file_ids", "own_histories")


def migrate_from_format_1(database: IndividualStore) -> None:
    """Convert the tables of `database` to format 2. The caller holds a write transaction."""
    for statement in (*RENAME_STATEMENTS, *SCHEMA_STATEMENTS):
        database.execute(statement)
    database.execute("CREATE TEMPORARY TABLE own_histories (photo INTEGER PRIMARY KEY)")
    for fact in database.execute("SELECT * FROM facts WHERE name GLOB 'before *'").fetchall():
        try:
            edit_id, photo_id = map(int, fact["name"].split()[1:])
            values = json.loads(fact["value"])
            previous_values = {new: values[old] for old, new in FILE_COLUMNS.items()}
        except (ValueError, TypeError, KeyError) as error:
            raise database.create_corruption_error(
                f'the history entry "{fact["name"]}" cannot be decoded'
            ) from error
        database.execute("INSERT OR IGNORE INTO own_histories VALUES (?)", [photo_id])
        for column, value in previous_values.items():
            database.execute(
                "INSERT INTO changes VALUES (?, 'files', ?, ?, ?)",
                (edit_id, column, photo_id, value),
            )
    for statement in COPY_STATEMENTS:
        database.execute(statement)
    names = database.execute("SELECT individual FROM photos UNION SELECT individual FROM before")
    for (name,) in names.fetchall():
        if name:
            database.register_name(name)
    for table in OLD_TABLES:
        database.execute(f"DROP TABLE {table}")
