"""The `survey` command with the bundled model, on a few events of the demo survey."""

import json
import os
import runpy
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from PIL import Image

import tigersynth
from reid.catalogue import decisions
from reid.catalogue.database import open_catalogue
from reid.catalogue.database.connection import Database
from reid.survey import grouping
from synth.common.rng import create_rng
from tigersynth.commands.formatting import format_report

KILL_COUNT = int(os.environ.get("TIGERSYNTH_TEST_KILLS", "3"))
MAX_KILL_DELAY_SECONDS = 0.002


@dataclass(frozen=True)
class Cards:
    """Two deliveries of cards, and a catalogue of the first whose first tiger is named Raja."""

    first: Path  # an event seen from both sides, and an empty trigger
    second: Path  # two frames that repeat that event's, a year later at another station
    event_paths: list[str]
    catalogue: Path
    report: dict


def save_frame(source, path, exif_time):
    """Encode the frame `source` again at `path`, with another capture time."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with Image.open(source) as image:
        exif = image.getexif()
        exif.get_ifd(0x8769)[36867] = exif_time
        image.save(path, quality=80, exif=exif)


@pytest.fixture(scope="module")
def cards(demo_survey, tmp_path_factory):
    root, source = tmp_path_factory.mktemp("cards"), demo_survey.truth_path.parent
    rows_by_event = {}
    for row in demo_survey.frames:
        rows_by_event.setdefault(row.event, []).append(row)
    events = list(rows_by_event.values())
    tiger_rows = max(events, key=lambda rows: sum((r.width or 0) * (not r.infrared) for r in rows))
    empty_rows = next(rows for rows in events if not rows[0].animal)

    def copy_frame(row, directory):
        path = root / directory / row.camera / "DCIM/100EK113" / Path(row.path).name
        path.parent.mkdir(parents=True, exist_ok=True)
        return shutil.copy(source / row.path, path)

    event_paths = [str(copy_frame(row, "first/S01")) for row in tiger_rows]
    copy_frame(empty_rows[0], "first/S02")
    for row in tiger_rows[1::3]:
        save_frame(source / row.path, copy_frame(row, "second/S03"), "2030:01:01 12:00:00")
    path = root / "tigers.db"
    report = tigersynth.survey(path, root / "first")
    with open_catalogue(path) as catalogue:
        decisions.create_individual(catalogue, catalogue.list_sightings()[0].image_ids, "Raja")
    return Cards(root / "first", root / "second", event_paths, path, report)


def list_tigers(report):
    return [
        (tiger["individual"], tiger["verdict"])
        for event in report["events"]
        for tiger in event["tigers"]
    ]


def test_report_has_one_event_with_both_cameras_frames(cards):
    (event,) = json.loads(json.dumps(cards.report))["events"]
    assert list(event) == ["station", "start", "paths", "tigers"]
    assert (event["station"], sorted(event["paths"])) == ("S01", sorted(cards.event_paths))
    (tiger,) = event["tigers"]
    assert list(tiger) == ["individual", "verdict", "score"]
    assert (tiger["individual"], tiger["verdict"] in ("new", "uncertain")) == ("group-1", True)
    assert (cards.report["ok"], cards.report["pending"]) == (True, 1)
    assert "events: 1" in format_report(cards.report)


def test_gap_regroups_stored_files_and_keeps_the_decision(cards, tmp_path):
    path = shutil.copy(cards.catalogue, tmp_path)
    assert list_tigers(tigersynth.survey(path, gap=10)) == [("Raja", "confirmed")] * 2
    assert len(tigersynth.survey(path)["events"]) == 2
    report = tigersynth.survey(path, cards.first, gap=60)
    assert (list_tigers(report), report["new_files"]) == ([("Raja", "confirmed")], 0)


def test_individual_enrolled_after_the_survey_is_proposed(cards, tmp_path):
    path = tmp_path / "tigers.db"
    tigersynth.survey(path, cards.second)
    tigersynth.enroll(path, cards.event_paths[1], name="Raja")
    assert list_tigers(tigersynth.survey(path)) == [("Raja", "match")]


@pytest.mark.parametrize("is_same_tiger", [True, False])
def test_stripes_decide_whether_a_follower_is_a_second_tiger(
    cards, demo_survey, tmp_path, monkeypatch, is_same_tiger
):
    monkeypatch.setattr(grouping, "NEW_VERDICT_MINIMUMS", {})  # which depend on the model
    rows = [row for row in demo_survey.frames if row.flank == "left" and not row.infrared]
    leader = max(rows, key=lambda row: row.width)
    followers = [row for row in rows if (row.event == leader.event) == is_same_tiger]
    follower = max(
        (
            row
            for row in followers
            if row != leader and (row.animal == leader.animal) == is_same_tiger
        ),
        key=lambda row: row.width,
    )
    for seconds, row in ((10, leader), (30, follower)):
        source = demo_survey.truth_path.parent / row.path
        save_frame(
            source, tmp_path / f"cards/S01/CamA/{seconds}.JPG", f"2030:01:01 12:00:{seconds}"
        )
    report = tigersynth.survey(tmp_path / "tigers.db", tmp_path / "cards", layout="station/camera")
    assert [len(event["tigers"]) for event in report["events"]] == [1 if is_same_tiger else 2]


@pytest.mark.parametrize("gap", [-1, 1e6, float("nan")])
def test_invalid_gap_creates_no_catalogue(cards, tmp_path, gap):
    with pytest.raises(tigersynth.TigersynthError, match="--gap must be 0 to 3600 seconds"):
        tigersynth.survey(tmp_path / "tigers.db", cards.first, gap=gap)
    assert not list(tmp_path.iterdir())


def test_benchmark_counts_missed_events_and_every_decision(repository_root, tmp_path):
    benchmark = runpy.run_path(str(repository_root / "benchmarks/survey.py"))
    builder = runpy.run_path(str(Path(__file__).with_name("builder.py")))
    animals = [1, 1, 1, 2, None]
    builder["build_survey_catalogue"](tmp_path / "tigers.db", animals, weak=[2])
    truth, events = {"missed.jpg": benchmark["TruthRow"]("missed", "2")}, []
    with open_catalogue(tmp_path / "tigers.db") as catalogue:
        for sighting, animal in zip(catalogue.list_sightings(), animals):
            paths = [image.path for image in catalogue.get_images(sighting.image_ids)]
            truth |= dict.fromkeys(paths, benchmark["TruthRow"](paths[0], str(animal or 1)))
            events.append({"paths": paths, "tigers": [{"individual": sighting.proposal}]})
        decision_counts = benchmark["SimulatedReviewer"](catalogue, truth).review_catalogue()
    counts = benchmark["score_events"](events, truth)
    assert (counts["found_events"], counts["tiger_events"]) == (5, 6)
    assert (counts["correct_pairs"], counts["proposed_pairs"], counts["true_pairs"]) == (1, 1, 7)
    assert +decision_counts == {"grid": 1, "candidate": 1, "new": 1, "manual_name": 1}


@pytest.mark.skipif(sys.platform == "win32", reason="requires fork")
def test_random_kills_lose_no_decision_and_the_survey_resumes(cards, tmp_path, monkeypatch):
    """Set TIGERSYNTH_TEST_KILLS for more kills."""
    statements, execute = [], Database.execute
    with monkeypatch.context() as patch:
        patch.setattr(Database, "execute", lambda *args: statements.append(0) or execute(*args))
        expected = tigersynth.survey(shutil.copy(cards.catalogue, tmp_path), cards.second)
    assert list_tigers(expected) == [("Raja", "confirmed"), ("Raja", "match")]

    rng = create_rng(0, "survey kills")
    kills = [
        (
            str(shutil.copy(cards.catalogue, tmp_path / f"{index}.db")),
            int(len(statements) * (index + rng.random()) / KILL_COUNT),
            rng.uniform(1e-6, MAX_KILL_DELAY_SECONDS),
        )
        for index in range(KILL_COUNT)
    ]
    (tmp_path / "kills.json").write_text(json.dumps(kills))
    script = Path(__file__).with_name("kill_survey.py")
    subprocess.run([sys.executable, script, cards.second, tmp_path / "kills.json"], check=True)
    for path, *_ in kills:
        with open_catalogue(Path(path)) as catalogue:
            assert catalogue.execute("PRAGMA integrity_check").fetchone()[0] == "ok"
            assert catalogue.list_sightings()[0].individual == "Raja"
        report = tigersynth.survey(path, cards.second)
        assert [{**event, "tigers": None} for event in report["events"]] == [
            {**event, "tigers": None} for event in expected["events"]
        ]
        assert list_tigers(report) == list_tigers(expected)
