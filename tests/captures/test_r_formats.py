import math

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tigersynth
from reid.captures.labels import create_labels

pytestmark = pytest.mark.usefixtures("without_plots")


def read_fields(path):
    """Split `path` as R's `read.table` does by default."""
    lines = (line.partition("#")[0].split() for line in path.read_text("utf-8").splitlines())
    return [fields for fields in lines if fields]


def test_secr_files_hold_occasions_usage_and_covariates(survey_catalogue, tmp_path):
    report = tigersynth.captures(survey_catalogue, format="secr", output=tmp_path / "secr")
    assert [" ".join(row) for row in read_fields(tmp_path / "secr/captures-2026.txt")] == [
        "2026 Raja 1 S01 both NA NA",
        "2026 Cub 4 S02 left NA cub",
        "2026 Rani 4 S02 left female adult",
        "2026 Raja 10 S02 both NA NA",
    ]
    first, second = read_fields(tmp_path / "secr/traps-2026.txt")
    assert " ".join(first[3:]) == "1 1 1 1 0 1 1 1 1 1"  # both cameras failed on only one day
    assert " ".join(second[3:]) == "0 0.5 1 1 1 1 1 1 1 1"
    expected_metres = [460073.4, 2467450.6]  # from PROJ
    assert [float(value) for value in first[1:3]] == pytest.approx(expected_metres, abs=0.1)
    assert read_fields(tmp_path / "secr/captures-2027.txt")[0][:3] == ["2027", "NONE", "4"]
    script = (tmp_path / "secr/read_secr.R").read_text()
    assert all(text in script for text in ("c(10, 4)", '"proximity"', 'c("flanks", "sex", "age")'))
    assert (report["coordinates"], report["repeats_in_an_occasion"]) == ("metres, EPSG:32644", 1)
    assert [season["trap_days"] for season in report["seasons"]] == [17.5, 4]


def test_occasion_detector_and_camera_options_change_the_secr_files(survey_catalogue, tmp_path):
    options = {"occasion_days": 7, "occasion_start_hour": 12, "require_all_cameras": True}
    output = tmp_path / "secr"
    tigersynth.captures(survey_catalogue, format="secr", output=output, detector="count", **options)
    assert [row[2] for row in read_fields(output / "captures-2026.txt")] == list("11112")
    assert read_fields(output / "traps-2026.txt")[0][3:] == ["2.5", "3.5"]


@pytest.mark.parametrize(
    ("first", "second", "expected_metres"),
    [((0.01, 101), (-0.01, 101), 2211.5), ((22, 77.99), (22, 78.01), 2065.2)],
)
def test_distance_is_true_across_the_equator_and_a_zone_boundary(
    build_catalogue, catalogue_path, tmp_path, first, second, expected_metres
):
    with build_catalogue() as builder:
        for station, (latitude, longitude) in (("A", first), ("B", second)):
            builder.add_deployment(station, latitude=latitude, longitude=longitude)
        builder.add_event("Raja", "A", "2026-01-10 05:00")
    tigersynth.captures(catalogue_path, format="secr", output=tmp_path / "secr")
    points = [map(float, row[1:3]) for row in read_fields(tmp_path / "secr/traps-2026.txt")]
    assert math.dist(*map(list, points)) == pytest.approx(expected_metres, rel=0.002)


def test_given_metres_and_unsafe_names_reach_secr(build_catalogue, catalogue_path, tmp_path):
    metres = {"latitude": None, "longitude": None, "easting": 5000.0, "northing": -20.0}
    with build_catalogue() as builder:
        builder.add_deployment("Ford_1 #2", season="dry/2026", **metres)
        builder.add_event(["Raja's son", "Raja-s-son"], "Ford_1 #2", "2026-01-10 05:00")
    report = tigersynth.captures(catalogue_path, format="secr", output=tmp_path / "secr")
    assert read_fields(tmp_path / "secr/traps-dry-2026.txt")[0][:3] == [
        "Ford-1-2",
        "5000.0",
        "-20.0",
    ]
    rows = read_fields(tmp_path / "secr/captures-dry-2026.txt")
    assert sorted(row[1] for row in rows) == ["Raja-s-son", "Raja-s-son-2"]
    assert {"name": "Raja's son", "written_as": "Raja-s-son-2"} in report["renamed"]


@given(st.lists(st.text("aA2 -_#'\"\\/न", min_size=1, max_size=3) | st.just("NONE"), max_size=8))
def test_labels_are_distinct_single_fields(names):
    labels = list(create_labels(names).values())
    assert len({label.casefold() for label in labels} - {"none"}) == len(set(names))
    assert not set("".join(labels)) & set(" _#'\"\\/")


def test_camtrapr_tables_merge_paired_cameras(survey_catalogue, tmp_path, read_table):
    tigersynth.captures(survey_catalogue, format="camtrapR", output=tmp_path / "out")
    stations, records = (
        read_table(tmp_path / f"out/{name}.csv") for name in ("stations", "records")
    )
    columns = ("Station", "session", "Setup_date", "Retrieval_date", "Problem1_from", "Problem1_to")
    assert [",".join(row[column] for column in columns) for row in stations] == [
        "S01,1,2026-01-10 00:00:00,2026-01-19 23:59:59,2026-01-14 00:00:00,2026-01-14 23:59:59",
        "S02,1,2026-01-11 12:00:00,2026-01-19 23:59:59,,",
        "S01,2,2027-01-01 00:00:00,2027-01-04 23:59:59,,",
    ]
    assert float(stations[1]["utm_y"]) - float(stations[0]["utm_y"]) == pytest.approx(2214, abs=2)
    assert [(row["Station"], row["Individual"], row["n_images"]) for row in records] == [
        ("S01", "Raja", "4"),
        ("S01", "Raja", "2"),
        ("S02", "Cub", "1"),
        ("S02", "Rani", "1"),
        ("S02", "Raja", "1"),
    ]
    assert "session" not in records[0]  # camtrapR refuses it in both tables
    tigersynth.records(survey_catalogue, output=tmp_path / "records.csv")
    assert read_table(tmp_path / "records.csv") == records
    tigersynth.records(survey_catalogue, output=tmp_path / "records.xlsx")
    header, first_row, *_ = openpyxl.load_workbook(tmp_path / "records.xlsx").active.values
    assert dict(zip(header, first_row))["DateTimeOriginal"] == records[0]["DateTimeOriginal"]


def test_camtrapr_refuses_more_gaps_than_it_can_read(build_catalogue, catalogue_path, tmp_path):
    with build_catalogue() as builder:
        outages = [(f"2026-01-{day}",) * 2 for day in range(11, 31, 2)]
        builder.add_deployment("S01", end="2026-01-31", outages=outages)
        builder.add_event("Raja", "S01", "2026-01-10 05:00")
    with pytest.raises(tigersynth.TigersynthError, match=r'"S01" has 10 gaps .* at most 9'):
        tigersynth.captures(catalogue_path, format="camtrapr", output=tmp_path / "out")
