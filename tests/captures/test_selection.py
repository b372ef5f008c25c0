import pytest

import tigersynth
from reid.captures.selection import select_captures
from reid.captures.settings import SelectionSettings
from reid.catalogue import decisions
from reid.catalogue.database import open_catalogue
from synth.common.rng import create_rng


def select(path, **settings):
    with open_catalogue(path) as catalogue:
        return select_captures(catalogue, SelectionSettings(**settings))


def list_names(history):
    return [capture.individual.name for capture in history.captures]


@pytest.mark.parametrize(
    ("minutes", "expected_times"),
    [(0, "0000 0025 0050 0120:01"), (30, "0000 0120:01"), (31, "0000")],
)
def test_independence_is_measured_from_the_previous_image(
    build_catalogue, catalogue_path, minutes, expected_times
):
    with build_catalogue() as builder:
        for time in ("00:00", "00:25", "00:50", "01:20:01"):
            builder.add_event("Raja", "S01", f"2026-01-10 {time}")
        builder.add_event("Raja", "S02", "2026-01-10 00:40")
        builder.add_event("Rani", "S01", "2026-01-10 00:10")
    captures = select(catalogue_path, independence_minutes=minutes).captures
    times = [
        f"{capture.start:%H%M:%S}".removesuffix(":00")
        for capture in captures
        if (capture.individual.name, capture.station) == ("Raja", "S01")
    ]
    assert (times, len(captures)) == (expected_times.split(), len(times) + 2)
    assert sum(len(capture.images) for capture in captures) == 12


def test_flank_rules_select_individuals_and_captures(build_catalogue, catalogue_path):
    events = [("Both", ["left"]), ("Both", ["right"]), ("L", ["left"]), ("Unsure", [None])]
    with build_catalogue() as builder:
        for day, (name, sides) in enumerate([*events, ("R1", ["right"]), ("R2", ["right"])], 10):
            builder.add_event(name, "S01", f"2026-01-{day} 05:00", sides)
    for settings, expected_names in (
        ({}, "Both Both R1 R2"),
        ({"flanks": "left"}, "Both Both L"),
        ({"flanks": "left", "strict_flanks": True}, "Both L"),
        ({"flanks": "both"}, "Both Both"),
        ({"flanks": "all"}, "Both Both L Unsure R1 R2"),
    ):
        history = select(catalogue_path, **settings)
        assert list_names(history) == expected_names.split()
        assert len(history.captures) + len(history.exclusions) == 6


def test_unlinked_flanks_never_count_an_animal_twice(build_catalogue, catalogue_path):
    rng, animals_by_name = create_rng(0, "unlinked flanks"), {}
    with build_catalogue() as builder:
        for index in range(60):
            animal, side = int(rng.integers(12)), ("left", "right", None)[rng.integers(3)]
            name = f"linked-{animal}" if animal % 3 == 0 else f"{side}-{animal}"
            animals_by_name[name] = animal
            builder.add_event(
                name, "S01", f"2026-01-{1 + index // 4:02} {6 * (index % 4):02}:00", [side]
            )
    for flanks in ("auto", "left", "right", "both"):
        animals = [
            animals_by_name[name] for name in set(list_names(select(catalogue_path, flanks=flanks)))
        ]
        assert len(animals) == len(set(animals)) > 0
    assert len(set(list_names(select(catalogue_path, flanks="all")))) > 12


def test_invalid_sightings_are_excluded_with_their_reasons(build_catalogue, catalogue_path):
    with build_catalogue() as builder:
        builder.add_deployment("S01", outages=[("2026-01-12", "2026-01-12")])
        builder.add_event("Raja", "S01", "2026-01-19 23:59:58")
        builder.add_event("Raja", None, "2026-01-11 05:00")
        builder.add_event("Raja", "S01", None)
        builder.add_event("Raja", "S01", "2000-01-01 00:05", problem="clock reset")
        builder.add_event("Raja", "S09", "2026-01-11 05:00")
        builder.add_event("Raja", "S01", "2026-01-12 05:00")
        for day, state in ((15, "unidentifiable"), (16, "not a tiger")):
            (image_ids,) = builder.add_event(None, "S01", f"2026-01-{day} 05:00")
            decisions.reject_images(builder.catalogue, image_ids, state)
        builder.add_event([None, None], "S01", "2026-01-17 05:00")
        builder.add_event(None, "S01", "2026-01-18 05:00", ["left"], is_enrolled=True)
    history = select(catalogue_path)
    assert list_names(history) == ["Raja"]
    assert [exclusion.reason for exclusion in history.exclusions] == [
        "no station",
        "no time",
        "clock reset",
        "no deployment",
        "station not operating",
        "unidentifiable",
    ]
    assert (history.pending_event_count, history.pending_photo_count) == (1, 1)


def test_season_and_cub_filters_report_what_they_exclude(survey_catalogue):
    history = select(survey_catalogue, exclude_cubs=True)
    assert list_names(history) == ["Raja", "Raja", "Rani", "Raja"]
    assert "cub" in [exclusion.reason for exclusion in history.exclusions]
    history = select(survey_catalogue, season="2027")
    assert ([season.name for season in history.seasons], history.captures) == (["2027"], [])
    assert {exclusion.reason for exclusion in history.exclusions} == {"in another season"}
    with pytest.raises(tigersynth.TigersynthError, match=r'"2030" is not .* 2026, 2027'):
        select(survey_catalogue, season="2030")
