"""Grouping files into events, and estimating clock offsets."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reid.survey.events import TimedFile, group_files, to_seconds
from synth.common.rng import create_rng

DAY_SECONDS = 86_400
PASSAGE_SECONDS = [DAY_SECONDS * day for day in (1.25, 4.5, 9.75, 20.125)]


def create_files(*bursts):
    """Return 3 frames for each (camera, seconds, has_tiger[, deployment ID]) at one station."""
    files = []
    for camera, seconds, has_tiger, *deployment_id in bursts:
        for delay in range(3):
            deployment = deployment_id[0] if deployment_id else None
            files.append(
                TimedFile(seconds + delay, len(files), "S1", camera, deployment, 0, has_tiger)
            )
    return files


def create_paired_bursts(offset_seconds, passages=PASSAGE_SECONDS, b_has_tiger=True):
    return [
        burst
        for seconds in passages
        for burst in (("A", seconds, True, 1), ("B", seconds + offset_seconds, b_has_tiger, 2))
    ]


def count_files(groups):
    return [len(group.files) for group in groups]


@pytest.mark.parametrize("offset_seconds", [40, -300, 3600, -12 * 3600, DAY_SECONDS])
@pytest.mark.parametrize("b_has_tiger", [True, False])
def test_steady_offset_is_estimated_and_pairs_the_bursts(offset_seconds, b_has_tiger):
    files = create_files(*create_paired_bursts(offset_seconds, b_has_tiger=b_has_tiger))
    groups, (offset,) = group_files(files, 60)
    assert count_files(groups) == [6] * 4
    assert [to_seconds(group.start) for group in groups] == PASSAGE_SECONDS
    assert (offset["camera"], offset["reference_camera"]) == ("B", "A")
    assert (offset["seconds"], offset["triggers"]) == (-offset_seconds, 4)


def test_each_season_has_its_own_offset():
    next_year = [seconds + 365 * DAY_SECONDS for seconds in PASSAGE_SECONDS]
    files = create_files(*create_paired_bursts(600), *create_paired_bursts(-3600, next_year))
    groups, offsets = group_files(files, 60)
    assert count_files(groups) == [6] * 8
    assert [offset["seconds"] for offset in offsets] == [-600, 3600]


def test_offset_from_the_table_makes_its_camera_the_reference():
    files = create_files(*create_paired_bursts(600))
    _, (offset,) = group_files(files, 60, corrected_deployment_ids={2})
    assert (offset["camera"], offset["seconds"]) == ("A", 600)
    groups, offsets = group_files(files, 60, corrected_deployment_ids={1, 2})
    assert (count_files(groups), offsets) == ([3] * 8, [])


def test_one_coincidence_gives_no_offset():
    groups, offsets = group_files(create_files(("A", 0, True), ("B", 600, True)), 60)
    assert (count_files(groups), offsets) == ([3, 3], [])


def test_time_lapse_frames_do_not_hide_the_offset():
    noon_frames = [
        (camera, DAY_SECONDS * (day + 0.4), False, deployment_id)
        for day in range(30)
        for camera, deployment_id in (("A", 1), ("B", 2))
    ]
    _, (offset,) = group_files(create_files(*create_paired_bursts(900), *noon_frames), 60)
    assert offset["seconds"] == -900


def test_unrelated_cameras_rarely_get_an_offset():
    rng, offset_count = create_rng(0, "unrelated cameras"), 0
    for _ in range(100):
        bursts = [
            (camera, float(seconds), bool(rng.random() < 0.2))
            for camera in "AB"
            for seconds in rng.integers(30 * DAY_SECONDS, size=100)
        ]
        offset_count += len(group_files(create_files(*bursts), 60)[1])
    assert offset_count <= 3


def test_clocks_without_seconds_are_paired():
    files = [
        TimedFile(seconds + 60 * minutes, 2 * index + (camera == "B"), "S1", camera, None, 0, True)
        for index, seconds in enumerate(PASSAGE_SECONDS)
        for camera, minutes in (("A", 0), ("B", 7 + index % 2))
    ]
    assert count_files(group_files(files, 60)[0]) == [2] * 4


def test_continuous_empty_frames_do_not_join_two_passages():
    wind = [("A", seconds, False) for seconds in range(20, 1200, 20)]
    groups, _ = group_files(create_files(("A", 0, True), ("A", 1200, True), *wind), 60)
    assert count_files(groups) == [12, 12]


def test_gap_is_measured_from_the_end_of_a_video():
    video = TimedFile(0, 0, "S1", "A", None, 90, True)
    still = TimedFile(120, 1, "S1", "A", None, 0, True)
    assert count_files(group_files([video, still], 60)[0]) == [2]


def test_tiger_file_without_a_time_is_its_own_event():
    files = [TimedFile(None, index, "S1", "A", None, 0, index > 0) for index in range(3)]
    groups, _ = group_files(files, 60)
    assert [(group.start, len(group.files)) for group in groups] == [(None, 1), (None, 1)]


@settings(max_examples=50, derandomize=True, deadline=None)
@given(
    st.lists(
        st.tuples(st.integers(0, 900), st.sampled_from("12"), st.sampled_from("AB"), st.booleans())
    )
)
def test_every_tiger_file_is_in_one_event_whatever_the_order(rows):
    files = [
        TimedFile(seconds, index, station, camera, None, 0, has_tiger)
        for index, (seconds, station, camera, has_tiger) in enumerate(rows)
    ]
    groups, _ = group_files(files, 60)
    file_ids = [file.file_id for group in groups for file in group.files]
    assert len(file_ids) == len(set(file_ids))
    assert {file.file_id for file in files if file.has_tiger} <= set(file_ids)
    assert all(file.station == group.station for group in groups for file in group.files)
    assert group_files(files[::-1], 60)[0] == groups
