"""Matching sets of frames, on constructed features."""

from dataclasses import replace

import numpy as np
import pytest

from reid.dense.matcher import MAX_QUERY_FRAME_COUNT, Matcher, select_query_frames
from reid.dense.thresholds import Thresholds

THRESHOLDS = Thresholds(
    match=40, growth=2, new=5, false_new_alone=0, flanks=10, queries=100, data="renders",
    area_exponent=1, frame_exponent=1,
)  # fmt: skip


@pytest.fixture
def matcher(create_view):
    matcher = Matcher(THRESHOLDS, "compact")
    matcher.add([create_view(0, noise=3), create_view(0), create_view(1)], ["a", "a", "b"])
    return matcher


def test_best_pair_of_frames_decides_and_unusable_frame_is_ignored(matcher, create_view):
    frames = [create_view(1, size_pixels=5), create_view(0, 3, seed=1), create_view(0, seed=2)]
    result = matcher.identify(frames)
    best, second = result.matches
    assert (result.verdict, best.label, best.frame_index, best.image_index) == ("match", "a", 2, 1)
    assert best.probability > 0.99
    assert second.probability < 0.01


def test_more_frames_lower_the_probability_of_the_same_score(matcher, create_view):
    query, poor = create_view(0, seed=1), create_view(0, noise=3, seed=2)
    alone, in_burst = (matcher.find_matches(frames)[0] for frames in ([query], [query, poor]))
    matcher.add([poor], ["a"])
    among_more = matcher.find_matches([query])[0]
    assert alone.score == in_burst.score == pytest.approx(among_more.score, abs=0.01)
    assert alone.probability > among_more.probability > in_burst.probability


def test_partial_view_is_judged_on_the_area_that_it_shows(matcher, create_view):
    whole = create_view(0, noise=0.6, seed=1)
    names = ("descriptors", "cell_positions", "skin_coordinates")
    half = replace(whole, **{name: getattr(whole, name)[:64] for name in names})
    match = matcher.find_matches([half])[0]
    assert 0.4 < match.shared_fraction < 0.6
    assert match.score < THRESHOLDS.match
    assert match.is_firm


def test_masked_flank_is_new(matcher, create_view):
    result = matcher.identify([create_view(1, seed=1)], np.array([True, True, False]))
    assert (result.verdict, [match.label for match in result.matches]) == ("new", ["a"])


def test_set_label_moves_image_and_updates_flank_count(matcher, create_view):
    matcher.set_label(2, "a")
    assert (matcher.count_flanks("right"), matcher.count_flanks("left")) == (1, 0)
    assert [match.label for match in matcher.find_matches([create_view(1, seed=1)])] == ["a"]


def test_long_burst_is_reduced_to_its_best_frames(create_features):
    frames = [create_features(size_pixels=size) for size in range(40, 140, 10)]
    assert select_query_frames(frames) == list(range(9, 9 - MAX_QUERY_FRAME_COUNT, -1))
