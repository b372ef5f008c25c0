"""Probabilities and verdicts from scores and from the quality of a flank."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest

from reid.dense.thresholds import UNCALIBRATED_THRESHOLDS, SearchSize, Thresholds, ThresholdsRecord

FORMAT_1_RECORD = {
    "match": 10, "growth": 2, "new": 3, "false_new_alone": 0, "flanks": 50, "queries": 100,
    "data": "renders",
}  # fmt: skip
FORMAT_1_THRESHOLDS = Thresholds.from_record(FORMAT_1_RECORD)
THRESHOLDS = replace(
    FORMAT_1_THRESHOLDS,
    match_by_flanks=[[500, 13], [5000, 18]],
    area_exponent=0.8,
    frame_exponent=0.7,
    frames=8,
    new_single_frame=1,
)


def decide_verdict(thresholds, frames, scores, size=None):
    size = size or SearchSize(50)
    matches = [thresholds.create_match(*item, 0.5, size) for item in enumerate(scores)]
    return thresholds.decide_verdict(frames, matches)


@pytest.mark.parametrize(
    ("scores", "flank_count", "expected"),
    [
        pytest.param([12], 50, "match", id="above match threshold"),
        pytest.param([12], 1000, "uncertain", id="larger catalogue raises match threshold"),
        pytest.param([30, 25], 50, "uncertain", id="two strong matches"),
        pytest.param([60, 12], 50, "match", id="second match much weaker"),
        pytest.param([5], 50, "uncertain", id="between thresholds"),
        pytest.param([2], 50, "new", id="below new threshold"),
        pytest.param([2], 2, "uncertain", id="smaller catalogue lowers new threshold"),
        pytest.param([], 0, "new", id="empty catalogue"),
    ],
)
def test_format_1_verdict_depends_on_scores_and_catalogue_size(
    create_features, scores, flank_count, expected
):
    size = SearchSize(flank_count, candidate_frame_count=9)
    assert decide_verdict(FORMAT_1_THRESHOLDS, [create_features()], scores, size)[0] == expected


@pytest.mark.parametrize("flank_count", [0, 10, 30, 50, 5000])
def test_format_1_match_threshold_is_unchanged(flank_count):
    expected = 10 + 2 * math.log(max(flank_count, 10) / 50)
    assert FORMAT_1_THRESHOLDS.get_match_threshold(flank_count, 7) == pytest.approx(expected)


def test_match_threshold_of_large_catalogue_is_the_measured_one():
    thresholds = THRESHOLDS.get_match_threshold(np.array([50, 500, 5000, 50_000]))
    assert thresholds == pytest.approx([10, 13, 18, 22])


def test_candidate_with_one_frame_is_harder_to_rule_out():
    assert THRESHOLDS.get_new_threshold(50, np.array([1, 8, 80])) == pytest.approx([1, 3, 3])


def test_probability_rises_with_score_and_falls_with_area_and_search_size():
    axes = [(60, 9, 0.5), (0.4, 0.7, 1), (10, 400, 9000), (1, 6), (1, 30)]
    probabilities = np.reshape(
        [
            THRESHOLDS.create_match("a", score, fraction, SearchSize(*size)).probability
            for score, fraction, *size in itertools.product(*axes)
        ],
        [len(axis) for axis in axes],
    )
    assert ((probabilities > 0) & (probabilities < 1)).all()
    for axis_index in range(len(axes)):
        assert (np.diff(probabilities, axis=axis_index) < 0).all()


@pytest.mark.parametrize(
    ("metric_overrides", "expected"),
    [
        ({"tiger_probability": 0.3}, ("unusable", "it may not be a tiger")),
        ({"stripe_fraction": 0.05}, ("unusable", "no striped coat was found")),
        ({"coat_confidence": 0.7}, ("unusable", "nothing is clearly a tiger's coat")),
        ({"size_pixels": 30}, ("unusable", "the animal is too small")),
        ({"stripe_confidence": 0.3}, ("unusable", "the stripes are not clear")),
        ({"visible_fraction": 0.5}, ("uncertain", "too little of the flank shows")),
        ({"side_logit": -2}, ("uncertain", "it is not clear which flank this is")),
    ],
)
def test_low_quality_frame_is_called_new_only_with_a_good_one(
    create_features, metric_overrides, expected
):
    poor_frame = create_features(**metric_overrides)
    assert decide_verdict(THRESHOLDS, [poor_frame], []) == expected
    assert decide_verdict(THRESHOLDS, [poor_frame, create_features()], []) == ("new", None)


def test_query_without_frames_is_no_tiger():
    assert decide_verdict(THRESHOLDS, [], [])[0] == "no tiger"


@pytest.mark.parametrize("scores", [[], [99]])
def test_uncalibrated_model_is_always_uncertain(create_features, scores):
    assert decide_verdict(UNCALIBRATED_THRESHOLDS, [create_features()], scores)[0] == "uncertain"
    assert not UNCALIBRATED_THRESHOLDS.create_match("a", 99, 1, SearchSize(50)).is_firm


def test_record_keeps_format_1_keys_and_round_trips():
    record = THRESHOLDS.to_record()
    assert list(record) == list(ThresholdsRecord.__annotations__)
    assert list(record)[: len(FORMAT_1_RECORD)] == list(FORMAT_1_RECORD)
    assert Thresholds.from_record(record) == THRESHOLDS


@pytest.mark.parametrize("table", [[[500]], [[20, 5]], [[900, 15], [500, 13]]])
def test_malformed_size_table_is_refused(table):
    with pytest.raises(ValueError, match="match_by_flanks must hold"):
        replace(THRESHOLDS, match_by_flanks=table)
