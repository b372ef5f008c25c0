"""Calibration on simulated scores, whose true error rates are known."""

import math

import numpy as np
import pytest

from reid.dense.calibration import fit_thresholds
from reid.dense.impostor_tail import estimate_threshold, find_suspect_pairs
from reid.dense.trials import ImageLabels, Trials
from reid.evaluation.open_set import measure_open_set

SHORTLIST_SIZE = 60


def simulate_trials(seed, flanks_per_side=60, frame_count=6, scale=1.0, duplicate_count=0):
    """Return all searches among images whose impostor scores are exponential with `scale`.

    Scores are proportional to the area that the query shows. The first `duplicate_count`
    individuals of each side also appear under the next name of that side.
    """
    rng = np.random.default_rng(seed)
    individuals = np.repeat(np.arange(2 * flanks_per_side), frame_count)
    sides, numbers = individuals % 2, individuals // 2
    coats = np.where(numbers < 2 * duplicate_count, numbers // 2 * 2, numbers)
    scores = rng.exponential(scale, (len(individuals),) * 2)
    scores += (coats[:, None] == coats) * rng.gamma(2, 5, scores.shape)
    scores *= sides[:, None] == sides
    np.fill_diagonal(scores, 0)
    fractions = rng.uniform(0.4, 1, (len(individuals), 1)).repeat(SHORTLIST_SIZE, 1)
    image_indices = np.argsort(-scores)[:, :SHORTLIST_SIZE]
    indices, is_usable = np.arange(len(individuals)), np.ones(len(individuals), bool)
    labels = ImageLabels(individuals.astype(str), individuals, indices, is_usable, is_usable)
    scores = fractions * np.take_along_axis(scores, image_indices, 1)
    return Trials(labels, indices, image_indices, scores, fractions)


def simulate_distractors(count, draw_scores):
    """Return the searches of 500 queries among `count` distractors."""
    scores = np.sort(draw_scores((500, count)))[:, -SHORTLIST_SIZE:]
    indices, is_usable = np.arange(count), np.ones(count, bool)
    labels = ImageLabels(indices.astype(str), indices, indices, is_usable, is_usable)
    return Trials(labels, indices[:500], np.zeros(scores.shape, int), scores, np.ones_like(scores))


def get_true_threshold(impostor_count):
    return math.log(impostor_count / 0.01)


@pytest.fixture(scope="module")
def thresholds():
    return fit_thresholds(simulate_trials(0), "simulated")


@pytest.mark.parametrize("sampled_fraction", [0.02, 0.2, 1])
def test_estimate_equals_true_quantile_of_a_smaller_gallery(sampled_fraction):
    scores = np.random.default_rng(0).exponential(size=(2000, 500))
    estimate = estimate_threshold(np.sort(scores)[:, -80:], np.ones(2000), sampled_fraction)
    assert estimate == pytest.approx(get_true_threshold(500 * sampled_fraction), rel=0.04)


def test_fit_recovers_effects_of_area_size_and_frames(thresholds):
    assert thresholds.area_exponent == pytest.approx(1, abs=0.1)
    assert thresholds.growth == pytest.approx(1, abs=0.15)
    for frame_count in (1, 6):
        expected = get_true_threshold(60 * frame_count)
        assert thresholds.get_match_threshold(60, frame_count) == pytest.approx(expected, rel=0.06)


def test_error_rates_hold_on_other_individuals(thresholds):
    rates = measure_open_set(simulate_trials(1, flanks_per_side=120), thresholds)
    assert 0.3 < rates["new matched"] < 2.5
    assert rates["known called new, at the model's threshold"] < 2.5
    assert rates["known matched rightly"] > 85
    assert thresholds.held_out_false_match < 0.03


def test_probability_equals_frequency_of_genuine_matches_on_other_individuals(thresholds):
    trials = simulate_trials(2)
    outcomes = trials.compute_match_outcomes(thresholds, trials.labels.is_usable)
    genuine, impostor = map(thresholds.compute_probability, (outcomes.genuine, outcomes.impostor))
    # A query's own flank is enrolled half of the time.
    probabilities = np.r_[genuine[::2], impostor]
    is_genuine = np.arange(len(probabilities)) < len(genuine[::2])
    for low, high in ((0.02, 0.5), (0.5, 1)):
        is_in_bin = (probabilities > low) & (probabilities <= high)
        assert is_genuine[is_in_bin].mean() == pytest.approx(
            probabilities[is_in_bin].mean(), abs=0.05
        )


def test_one_flank_under_two_names_is_reported_and_does_not_raise_threshold(thresholds, caplog):
    trials = simulate_trials(0, duplicate_count=5)  # a sixth of the queries
    assert {("0", "2"), ("1", "3"), ("17", "19")} <= set(find_suspect_pairs(trials))
    noisy = fit_thresholds(trials, "simulated")
    assert 10 <= noisy.suspect_pairs <= 13
    assert '"0" and "2"' in caplog.text
    assert noisy.match == pytest.approx(thresholds.match, rel=0.05)
    assert noisy.held_out_false_match < 0.03 < noisy.held_out_false_match_with_suspects


def test_distractors_give_the_growth_with_size_but_not_the_level(thresholds):
    rng = np.random.default_rng(3)
    distractors = simulate_distractors(5000, lambda shape: 7 + rng.exponential(3, shape))
    measured = fit_thresholds(simulate_trials(0), "simulated", distractors)
    assert measured.distractors == measured.match_by_flanks[-1][0] == 5000
    assert measured.distractor_growth == pytest.approx(3, rel=0.1)
    for flank_count in (60, 500, 5000):
        expected = get_true_threshold(flank_count)
        assert measured.get_match_threshold(flank_count) == pytest.approx(expected, rel=0.07)

    heavy_tailed = simulate_distractors(5000, lambda shape: rng.lognormal(size=shape))
    stricter = fit_thresholds(simulate_trials(0), "simulated", heavy_tailed)
    assert stricter.get_match_threshold(5000) > thresholds.get_match_threshold(5000) + 2


def test_too_few_distractors_are_reported(caplog):
    distractors = simulate_distractors(100, np.random.default_rng(0).standard_exponential)
    assert not fit_thresholds(simulate_trials(0), "simulated", distractors).match_by_flanks
    assert "100 distractors cannot measure the growth from 60 flanks" in caplog.text
