import contextlib
import json
import os
import sqlite3
from pathlib import Path

import pytest

import tigersynth
from reid.catalogue import decisions
from reid.catalogue.database import migration, open_catalogue
from reid.catalogue.database.schema import format_box, format_time
from synth.common.errors import TigersynthError

PATH = Path("tigers.db")
SELECT_PHOTOS = """SELECT id, path, file, box, station, camera, taken, individual, proposal, flank
    FROM photos WHERE NOT removed ORDER BY id"""


def list_format_1_states():
    """Return the photos before each undo and after the last, reverted as format 1 specifies."""
    with (
        contextlib.closing(sqlite3.connect(PATH)) as original,
        contextlib.closing(sqlite3.connect(":memory:")) as copy,
    ):
        original.backup(copy)
        states = [copy.execute(SELECT_PHOTOS).fetchall()]
        for (edit,) in copy.execute("SELECT DISTINCT edit FROM before ORDER BY 1 DESC").fetchall():
            copy.execute(
                """UPDATE photos SET (individual, proposal, flank, removed) = (before.individual,
                before.proposal, before.flank, before.removed)
                FROM before WHERE edit = ? AND photo = id""",
                [edit],
            )
            facts = copy.execute("SELECT * FROM facts WHERE name GLOB ?", [f"before {edit} *"])
            for name, value in facts.fetchall():
                copy.execute(
                    "UPDATE photos SET (station, camera, taken) = (:station, :camera, :taken) "
                    "WHERE id = :id",
                    json.loads(value) | {"id": name.split()[2]},
                )
            states.append(copy.execute(SELECT_PHOTOS).fetchall())
    return states


def read_photos(catalogue):
    return [
        (
            image.image_id,
            image.path,
            image.file_hash,
            format_box(image.box),
            image.station,
            image.camera,
            format_time(image.capture_time),
            image.individual,
            image.proposal,
            image.assigned_side,
        )
        for image in catalogue.list_images()
    ]


def read_schema(catalogue):
    rows = catalogue.execute(
        """SELECT tables.name, columns.name, columns.type, pk FROM sqlite_master AS tables
        LEFT JOIN pragma_table_info(tables.name) AS columns
        WHERE tables.name NOT GLOB 'sqlite_*'"""
    )
    return set(map(tuple, rows))


def test_migration_keeps_every_state_of_the_undo_history():
    previous_values = json.dumps({"station": "S0", "camera": "A", "taken": None})
    with contextlib.closing(sqlite3.connect(PATH)) as connection:
        # As release 0.2 stores a second box in a file, and a change of that box's station.
        connection.executescript(
            f"""INSERT INTO photos SELECT 5, path, file, pixels, '0.1000 0.2000 0.3000 0.4000',
                station, camera, taken, 'Cub', NULL, 'left', 0, 1 FROM photos WHERE id = 1;
            INSERT INTO edits VALUES (50, 'enrolled 1'), (51, 'undone'), (52, 'enrolled 1');
            INSERT INTO before VALUES (50, 5, NULL, NULL, NULL, 1), (52, 5, 'Cub', NULL, NULL, 0);
            INSERT INTO facts VALUES ('before 52 5', '{previous_values}')"""
        )
    states = list_format_1_states()
    assert len(states) >= 5
    with open_catalogue(PATH) as catalogue:
        assert read_photos(catalogue) == states[0]
        for toggle, expected_states in (
            (decisions.undo_edit, states[1:]),
            (decisions.redo_edit, states[-2::-1]),
        ):
            for expected_state in expected_states:
                toggle(catalogue)
                assert read_photos(catalogue) == expected_state
            with pytest.raises(TigersynthError, match="nothing to"):
                toggle(catalogue)


def test_migrated_schema_equals_new_schema():
    with open_catalogue(PATH) as migrated, open_catalogue(Path("new.db"), create=True) as new:
        assert read_schema(migrated) == read_schema(new)


def test_failed_migration_leaves_format_1_file_unchanged(monkeypatch):
    original_bytes = PATH.read_bytes()
    monkeypatch.setattr(migration, "OLD_TABLES", (*migration.OLD_TABLES, "no_such_table"))
    with pytest.raises(TigersynthError, match="No committed change is lost"):
        tigersynth.individuals(PATH)
    assert PATH.read_bytes() == original_bytes


def test_read_only_format_1_file_is_readable_and_unchanged(monkeypatch, expected_values):
    original_bytes = PATH.read_bytes()
    monkeypatch.setattr(os, "access", lambda *_: False)  # file modes do not restrict root
    assert tigersynth.individuals(PATH) == expected_values["individuals"]
    with pytest.raises(TigersynthError, match="readonly"):
        tigersynth.undo(PATH)
    assert PATH.read_bytes() == original_bytes


def test_catalogue_of_an_earlier_model_is_reindexed_from_its_crops():
    with contextlib.closing(sqlite3.connect(PATH)) as connection:
        connection.executescript(
            "UPDATE prints SET model = 'old'; UPDATE facts SET value = 'old' WHERE name = 'model'"
        )
    (result,) = tigersynth.identify(PATH, "query.jpg")["results"]
    assert (result["verdict"], result["matches"][0]["identity"]) == ("match", "Rāṇī")
    assert tigersynth.undo(PATH) == {"undone": 'renamed "T-2" to "Rāṇī"'}
