"""Inferring and stating the station and camera levels of card dumps."""

from pathlib import Path

import pytest

from reid.catalogue.database import Deployment
from reid.survey.layout import apply_layout, infer_layout
from reid.survey.layout_names import get_name_key
from synth.common.errors import TigersynthError

ROOT = Path("/data/survey")
CARD = "DCIM/100EK113"


def infer_locations(directories, deployments=(), aliases=None, root=ROOT):
    locations = infer_layout({root / name: root for name in directories}, deployments, aliases)
    return [locations[root / name] for name in directories]


def create_deployments(*names):
    return [Deployment(station=station, camera=camera) for station, camera in names]


@pytest.mark.parametrize(
    ("directories", "expected"),
    [
        (
            [f"2026/S01/CamA/{CARD}", f"2025/S02/CamB/{CARD}"],
            ("S01", "CamA", "season/station/camera"),
        ),
        ([f"S01/CamA/{CARD}", "S01/CamA/DCIM/101EK113"], ("S01", "CamA", "station/camera")),
        ([f"Waterhole/{CARD}", f"Ridge/{CARD}"], ("Waterhole", None, "station")),
        (["Waterhole/100RECNX", "Ridge/100RECNX"], ("Waterhole", None, "station")),
        (["Waterhole/left", "Waterhole/right"], ("Waterhole", "left", "station/camera")),
        (["S01/Cuddeback 17", "S01/Cuddeback 22"], ("S01", "Cuddeback 17", "station/camera")),
        (["S01/2026-02-01/CamA", "S01/card 2/CamA"], ("S01", "CamA", "station/*/camera")),
        (["S01/CamA/check 1/dcim/100MEDIA"], ("S01", "CamA", "station/camera")),
        (["S01/Season 1/A", "S01/Season 2/A"], ("S01", "A", "station/season/camera")),
        (["Kanha/S01/CamA", "Pench/S02/CamA"], ("S01", "CamA", "*/station/camera")),
        (["Kanha/S01", "Kanha/S02"], ("S01", None, "*/station")),
        (["Kanha 2025/S01/A", "Kanha 2026/S01/A"], ("S01", "A", "*/station/camera")),
        (["S01_CamA", "S01_CamB"], ("S01", "CamA", "station_camera")),
        (["Cam01", "Cam02", "Cam03"], ("Cam01", None, "station")),
        (["S01/PRIVATE/AVCHD/BDMV/STREAM"], ("S01", None, "station")),
        (["S01", "S02/CamA"], ("S01", None, "station")),
        (["Mayur1/CamA", "Marsh 2/CamA"], ("Mayur1", "CamA", "station/camera")),
    ],
)
def test_usual_layout_is_inferred_and_its_pattern_reproduces_it(directories, expected):
    locations = infer_locations(directories)
    assert locations[0] == expected
    for directory, location in zip(directories, locations):
        assert apply_layout(location.pattern, ROOT, ROOT / directory) == location


@pytest.mark.parametrize(
    ("root", "directory", "expected"),
    [
        ("S01", f"CamA/{CARD}", ("S01", "CamA", "../station/camera")),
        ("Waterhole", f"CamA/{CARD}", ("Waterhole", "CamA", "../station/camera")),
        ("S01/CamB", CARD, ("S01", "CamB", "../../station/camera")),
        ("S01", "", ("S01", None, "../station")),
        ("S01/DCIM", "100EK113", ("S01", None, "../../station")),
    ],
)
def test_directory_argument_may_be_a_station_or_a_camera(root, directory, expected):
    assert infer_locations([directory], root=ROOT / root) == [expected]
    assert apply_layout(expected[2], ROOT / root, ROOT / root / directory) == expected


@pytest.mark.parametrize(
    ("directories", "expected_message"),
    [
        (["North/Ridge", "North/Stream"], 'could be "North" or "Ridge"'),
        ([CARD], "no directory in its path is named for a station"),
        (["", "S01"], "no directory in its path is named for a station"),
        (["Cam1", "Cam2"], "a station or a camera"),
        (["12A", "12B"], "station_camera"),
        (["Kanha/S01/CamA", "Pench/S01/CamA"], "may not be the station of"),
    ],
)
def test_ambiguous_layout_is_refused_with_the_option(directories, expected_message):
    with pytest.raises(TigersynthError, match=f"{expected_message}.*--layout"):
        infer_locations(directories)


@pytest.mark.parametrize(
    ("table", "directory", "expected"),
    [
        ([("Ridge", None)], "North/ridge", ("Ridge", None)),
        ([("North", "Ridge")], "North/Ridge", ("North", "Ridge")),
        ([("1", "1"), ("1", "2"), ("2", "1")], f"01/2/{CARD}", ("1", "2")),
        ([("12", "A"), ("12", "B")], "12B", ("12", "B")),
        ([("S01", "A")], "s-1/Camera A", ("S01", "A")),
        ([("S01", "C17"), ("S02", "C18")], f"C18/{CARD}", ("S02", "C18")),
        ([("101_EAST", None)], "101_EAST", ("101_EAST", None)),
        ([("S01", "CamA")], "S02/CamA", ("S02", "CamA")),
    ],
)
def test_table_names_determine_the_layout(table, directory, expected):
    (location,) = infer_locations([directory], create_deployments(*table))
    assert location[:2] == expected


def test_station_that_the_table_omits_is_at_the_level_of_the_others():
    deployments = create_deployments(("Ridge", "CamA"))
    locations = infer_locations(["North/Ridge/CamA", "North/Stream/CamA"], deployments)
    assert [location[:2] for location in locations] == [("Ridge", "CamA"), ("Stream", "CamA")]


def test_directory_may_be_named_for_a_camtrap_dp_deployment():
    deployments = create_deployments(("Ridge", "320"))
    aliases = {get_name_key("00a2c20d"): deployments[0]}
    assert infer_locations(["media/00a2c20d"], deployments, aliases)[0][:2] == ("Ridge", "320")


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("Station/Camera/DCIM/100EK113", ("North", "12B")),
        ("*/station/camera", ("12B", None)),
        ("{season}\\station-camera", ("12", "B")),
        ("station=S01/camera=A", ("S01", "A")),
    ],
)
def test_stated_layout_is_applied(pattern, expected):
    assert apply_layout(pattern, ROOT, ROOT / "North/12B" / CARD)[:2] == expected


@pytest.mark.parametrize(
    ("pattern", "expected_message"),
    [
        ("site/camera", 'unknown level "site"'),
        ("season/camera", "one station level"),
        ("*/*/station", "above the station level"),
    ],
)
def test_invalid_layout_is_refused(pattern, expected_message):
    with pytest.raises(TigersynthError, match=expected_message):
        apply_layout(pattern, ROOT, ROOT / "North/12B" / CARD)
