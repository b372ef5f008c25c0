import shutil
import sqlite3
import subprocess
import sys
from dataclasses import replace
from datetime import datetime

import pytest

import tigersynth
from reid.catalogue import decisions
from reid.catalogue.database import (
    CachedCandidate,
    Deployment,
    MediaFile,
    NewEvent,
    Outage,
    open_catalogue,
)
from synth.common.errors import TigersynthError

# Renames an individual "T-N" to "T-N+1" in two child processes at once, and kills them at random.
KILL_SCRIPT = """
import os, random, signal, sys, time
from pathlib import Path
from reid.catalogue import decisions
from reid.catalogue.database import open_catalogue

path, rng, acknowledged = Path(sys.argv[1]), random.Random(0), 0
for _ in range(100):
    reader, writer = os.pipe()
    process_ids = []
    for _ in range(2):
        if process_id := os.fork():
            process_ids.append(process_id)
            continue
        with open_catalogue(path) as catalogue:
            while True:
                with catalogue.open_transaction():
                    (name,) = catalogue.get_individual_names()
                    number = int(name[2:]) + 1
                    decisions.rename_individual(catalogue, name, f"T-{number}")
                os.write(writer, b"%d " % number)
    for process_id in process_ids:
        time.sleep(rng.uniform(0, 0.012))
        os.kill(process_id, signal.SIGKILL)
        assert os.waitpid(process_id, 0)[1] == signal.SIGKILL
    os.close(writer)
    with os.fdopen(reader) as pipe:
        acknowledged = max([acknowledged, *map(int, pipe.read().split())])
    with open_catalogue(path) as catalogue:
        (name,) = catalogue.get_individual_names()
        assert len(catalogue.list_edits()) - 2 == int(name[2:]) >= acknowledged
print(acknowledged)
"""


def regroup(catalogue, *events):
    """Write `events`, each a pair of file IDs and image groups, and list the sightings' images."""
    catalogue.write_events(
        NewEvent(station="S1", start=None, end=None, file_ids=file_ids, image_groups=image_groups)
        for file_ids, image_groups in events
    )
    return {item.image_ids: item for item in catalogue.list_sightings()}


def test_files_and_deployments_keep_every_field(survey):
    start, end = datetime(2026, 1, 2, 3, 4, 5), datetime(2026, 2, 3)
    deployment = Deployment(
        station="S9",
        camera="A",
        latitude=22.3,
        longitude=80.6,
        crs="EPSG:32644",
        start=start,
        end=end,
        outages=(Outage(start, end),),
        clock_offset_seconds=-3600,
        utc_offset_minutes=330,
        season="2026",
    )
    file = MediaFile(
        path="é.mp4",
        status="empty",
        size_bytes=5,
        mtime_ns=2**62,
        file_hash="hash",
        camera_time=start,
        capture_time=end,
        is_video=True,
        duration_seconds=2.5,
        problem="no deployment",
    )
    kept, _ = initial_deployments = survey.list_deployments()
    with survey.open_edit("survey", "surveyed again") as edit_id:
        survey.replace_deployments(edit_id, [kept, deployment])
        file_id = survey.insert_file(edit_id, file)
    assert survey.list_deployments() == [kept, replace(deployment, deployment_id=3)]
    assert survey.find_file("hash") == replace(file, file_id=file_id)
    assert survey.count_files() == {"tiger": 6, "empty": 1}
    decisions.undo_edit(survey)
    assert (survey.list_deployments(), survey.find_file("hash")) == (initial_deployments, None)


def test_regrouping_keeps_decisions_and_the_proposals_of_unchanged_sightings(survey):
    candidates = (CachedCandidate(1, 6, 30.0, 0.9),)
    survey.write_proposal(4, "group-1", "match", 30, 0.9, candidates)
    decisions.create_individual(survey, [1, 2], "Raja")
    sightings = regroup(survey, ([1, 2, 3, 4], [[1, 2, 3, 4], [5]]), ([5, 6], [[7, 6]]))
    assert set(sightings) == {(1, 2), (3, 4), (5,), (7, 6)}
    assert (sightings[1, 2].sighting_id, sightings[1, 2].individual) == (1, "Raja")
    assert (sightings[7, 6].sighting_id, sightings[7, 6].candidates) == (4, candidates)
    assert not sightings[3, 4].is_compared
    assert [event.file_ids for event in survey.list_events()] == [(1, 2, 3, 4), (5, 6)]

    sightings = regroup(survey, ([3, 4], [[4, 5]]), ([1, 2], [[1, 2], [3]]))
    assert sightings[1, 2].event_id == sightings[3,].event_id == 1 != sightings[4, 5].event_id


def test_undo_of_survey_hides_it_and_next_edit_deletes_it(survey):
    sightings = survey.list_sightings()
    decisions.undo_edit(survey)
    assert survey.list_files() == survey.list_events() == survey.list_sightings() == []
    decisions.redo_edit(survey)
    assert survey.list_sightings() == sightings
    decisions.undo_edit(survey)
    with pytest.raises(TigersynthError, match="another command has undone"):
        survey.insert_file(1, MediaFile(path="late.jpg", status="empty"))
    survey.begin_edit("survey", "surveyed again")
    assert (survey.read_crop(1), survey.get_next_redo()) == (b"", None)


def test_revision_changes_only_with_a_committed_write_of_any_connection(survey):
    revision = survey.get_revision()
    with open_catalogue(survey.path) as other:
        with pytest.raises(TigersynthError, match="two tigers"):
            decisions.create_individual(other, [1, 3])
        assert survey.get_revision() == revision
        decisions.create_individual(other, [1])
    assert survey.get_revision() == revision + 1


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_200_kills_of_concurrent_writers_lose_no_acknowledged_decision(survey):
    decisions.create_individual(survey, [1, 2, 6, 7], "T-0")
    command = [sys.executable, "-c", KILL_SCRIPT, survey.path]
    assert int(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout) > 0
    assert survey.execute("PRAGMA integrity_check").fetchone()[0] == "ok"


def test_foreign_corrupt_or_newer_file_is_rejected_and_unchanged(
    catalogue_copy, get_views, tmp_path
):
    sqlite3.connect(tmp_path / "other.db").executescript("CREATE TABLE birds (name)")
    (tmp_path / "truncated.db").write_bytes(catalogue_copy.read_bytes()[:9000])
    sqlite3.connect(catalogue_copy).executescript("PRAGMA user_version = 3")
    image_path = shutil.copy(get_views(0)[0], tmp_path / "image.jpg")
    for path, expected_message in (
        (tmp_path / "other.db", "not a catalogue"),
        (image_path, "not a catalogue"),
        (tmp_path / "truncated.db", "damaged"),
        (catalogue_copy, "has format 3"),
    ):
        original_bytes = path.read_bytes()
        with pytest.raises(TigersynthError, match=expected_message):
            tigersynth.enroll(path, get_views(0)[0])
        assert path.read_bytes() == original_bytes
