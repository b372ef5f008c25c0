"""Listing and deciding through the Python API."""

import json
import re
from datetime import datetime

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import tigersynth
from reid.catalogue.database import open_catalogue
from tigersynth import TigersynthError
from tigersynth.cli import cli


def test_pending_lists_largest_animal_first_and_unusable_last(catalogue_path):
    report = tigersynth.pending(catalogue_path)
    sighting_ids = [sighting["sighting"] for sighting in report["sightings"]]
    assert report["pending"] == len(sighting_ids) == 9
    assert sighting_ids[0] in (1, 2, 3, 4)
    assert sighting_ids[-2:] == [8, 9]
    assert [sorted(group["sightings"]) for group in report["groups"]] == [[1, 2, 3, 4], [5, 6]]
    assert tigersynth.pending(catalogue_path, limit=2)["sightings"] == report["sightings"][:2]


def test_decision_reranks_the_other_sightings(catalogue_path):
    assert tigersynth.decide(catalogue_path, 1, "new", individual="Raja")["individual"] == "Raja"
    sightings = {item["sighting"]: item for item in tigersynth.pending(catalogue_path)["sightings"]}
    assert next(iter(sightings)) in (5, 6)
    best = sightings[2]["candidates"][0]
    assert (best["individual"], best["confirmed"], best["firm"]) == ("Raja", True, True)
    assert (best["last_station"], best["last_time"]) == ("S01", "2026-01-10 00:00:00")
    assert best["distance_metres"] == pytest.approx(2058, abs=5)


def test_same_as_names_both_pending_sightings_and_then_joins_them(catalogue_path, read_decisions):
    tigersynth.decide(catalogue_path, 1, "accept", same_as=2)
    tigersynth.decide(catalogue_path, [3], "accept", same_as=2)
    assert read_decisions() == dict.fromkeys((1, 2, 3), "tiger-1")


def test_split_moves_images_to_new_sighting_of_same_event(catalogue_path):
    tigersynth.decide(catalogue_path, 1, "split", images=[2])
    with open_catalogue(catalogue_path) as catalogue:
        sightings = catalogue.list_event_sightings(catalogue.get_sighting(1).event_id)
    assert [sighting.image_ids for sighting in sightings] == [(1,), (2,)]


@pytest.mark.parametrize(
    ("sightings", "decision", "options", "message"),
    [
        (1, "yes", {}, "decision: .*'accept'.*not 'yes'"),
        ([], "new", {}, "sightings: .*at least 1"),
        ("one", "new", {}, "sighting_id: .*not 'one'"),
        ([1, 99], "new", {}, "has no sighting 99"),
        (1, "accept", {}, "either individual or same_as"),
        (1, "accept", {"individual": "group-1"}, 'has no individual "group-1"'),
        (1, "accept", {"same_as": 1}, "same_as must be another sighting"),
        (1, "new", {"individual": "unknown"}, "placeholder"),
        (1, "skip", {"individual": "Raja"}, "individual applies only to .*accept, new"),
        (1, "split", {"images": [1, 2]}, "but not all"),
        (1, "split", {"images": [3]}, r"images must be among \[1, 2\], got \[3\]"),
    ],
)
def test_invalid_decision_names_cause_and_changes_nothing(
    catalogue_path, sightings, decision, options, message
):
    expected_bytes = catalogue_path.read_bytes()
    with pytest.raises(TigersynthError, match=message):
        tigersynth.decide(catalogue_path, sightings, decision, **options)
    assert catalogue_path.read_bytes() == expected_bytes


def test_impossible_journey_requires_force(build_catalogue, read_decisions, tmp_path):
    path, time = tmp_path / "fast.db", datetime(2026, 1, 10, 6)
    build_catalogue(path, [0, 0], visits={0: ("S01", time), 1: ("S04", time)})
    with pytest.raises(TigersynthError, match="cannot be one tiger"):
        tigersynth.decide(path, [1, 2], "new")
    tigersynth.decide(path, [1, 2], "new", force=True)
    assert read_decisions(path) == {1: "tiger-1", 2: "tiger-1"}


def test_annotate_keeps_omitted_attributes_and_clears_empty_ones(catalogue_path):
    tigersynth.decide(catalogue_path, 1, "new", individual="Raja")
    tigersynth.annotate(catalogue_path, "Raja", sex="male", age_class="cub", notes="Torn ear")
    tigersynth.annotate(catalogue_path, "Raja", age_class="")
    with open_catalogue(catalogue_path) as catalogue:
        individual = catalogue.get_individual("Raja")
    assert (individual.sex, individual.age_class, individual.notes) == ("male", None, "Torn ear")


def test_distinguish_dismisses_suspected_duplicate(catalogue_path):
    for sighting_id in (1, 2):
        tigersynth.decide(catalogue_path, sighting_id, "new")
    (duplicate,) = tigersynth.pending(catalogue_path)["duplicates"]
    tigersynth.distinguish(catalogue_path, duplicate["first"], duplicate["second"])
    assert tigersynth.pending(catalogue_path)["duplicates"] == []


@settings(max_examples=10, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.tuples(
            st.sets(st.integers(1, 9), min_size=1, max_size=3),
            st.sampled_from(["new", "not a tiger", "unidentifiable"]),
        ),
        max_size=4,
        unique_by=lambda step: step[1],
    )
)
def test_each_decision_is_one_undo_step(catalogue_path, read_decisions, steps):
    earlier_states = []
    for sighting_ids, decision in steps:
        earlier_states.append(read_decisions())
        tigersynth.decide(catalogue_path, sighting_ids, decision)
        assert sighting_ids <= read_decisions().keys()
    for expected_state in reversed(earlier_states):
        tigersynth.undo(catalogue_path)
        assert read_decisions() == expected_state


def test_list_option_prints_table_or_whole_report(catalogue_path):
    arguments = ["review", str(catalogue_path), "--list"]
    stdout = CliRunner().invoke(cli, arguments).stdout
    assert re.search(r"^ +8 +S04 +2026-01-11 18:00:00 +unusable$", stdout, re.MULTILINE)
    assert stdout.endswith("pending: 9\n")
    report = json.loads(CliRunner().invoke(cli, [*arguments, "--json"]).stdout)
    assert report == tigersynth.pending(catalogue_path)


def test_example_of_manual_confirms_firm_groups(
    catalogue_path, read_decisions, repository_root, monkeypatch
):
    page = (repository_root / "docs/review.md").read_text("utf-8")
    monkeypatch.chdir(catalogue_path.parent)
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    expected = dict.fromkeys((1, 2, 3, 4), "tiger-1") | dict.fromkeys((5, 6), "tiger-2")
    assert read_decisions() == expected
