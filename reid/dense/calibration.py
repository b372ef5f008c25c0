"""Fitting `Thresholds` to labelled images, and to synthetic distractors for larger galleries."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import optimize, special, stats

from reid.data.samples import Sample
from reid.dense.features import FlankFeatures
from reid.dense.impostor_tail import (
    estimate_growth,
    estimate_threshold,
    find_suspect_pairs,
)
from reid.dense.matching import Gallery
from reid.dense.thresholds import (
    FALSE_NEW_RATE,
    MIN_SHARED_FRACTION,
    UNCALIBRATED_THRESHOLDS,
    Thresholds,
    can_measure_rates,
)
from reid.dense.trials import ImageLabels, Trials, search_across_cameras
from reid.dense.verification import NetworkName
from synth.common.arrays import Array
from synth.common.rng import create_rng

logger = logging.getLogger(__name__)

MIN_INDIVIDUAL_COUNT = 6  # with fewer, a query may have no impostor of its side to score against
MAX_QUERY_COUNT = 2000
MAX_DISTRACTOR_QUERY_COUNT = 1000
MAX_QUERIES_PER_INDIVIDUAL = 8  # in weight, so that a long video clip does not dominate the fit
MAX_TABLE_SIZE_RATIO = 3  # between the flank counts of two rows of `match_by_flanks`
SINGLE_FRAME_TRIAL_COUNT = 10
MIN_FITTED_SCORE_RATIO = 0.3  # the probability is fitted where a verdict depends on it
LABEL_ERROR_RATE = 0.01  # bounds the influence of one wrong label on that fit
LOG_ODDS_PRIOR_WEIGHT = 0.05  # keeps the fit finite if no impostor outscores a genuine match


def run_trials(
    features: Sequence[FlankFeatures], samples: Sequence[Sample], network: NetworkName
) -> Trials | None:
    """Search among labelled images, for up to MAX_QUERY_COUNT of them.

    Args:
        features: The features of each sample.
        samples: Images of individuals that the model did not train on, each with a camera.
        network: The kind of network that computed `features`.

    Returns:
        The trials, or None if there are fewer than MIN_INDIVIDUAL_COUNT individuals, or fewer than
        MIN_QUERY_COUNT good images whose individual also has a usable image from another camera.
    """
    labels = ImageLabels.from_samples(features, samples)
    order = create_rng(0, "calibration").permutation(np.flatnonzero(labels.is_usable))
    query_indices = order[:MAX_QUERY_COUNT]
    if not _has_enough_queries(labels, query_indices):
        return None
    results = search_across_cameras(Gallery(features, network), labels, query_indices)
    return Trials.from_results(labels, query_indices, results)


def run_distractor_trials(
    features: Sequence[FlankFeatures], view_groups: Array, network: NetworkName
) -> Trials:
    """Search among the usable `features` of distinct synthetic flanks of one side.

    Images with equal (n,) `view_groups` may share a pose and a camera, so are not compared.
    """
    indices, is_usable = np.arange(len(features)), np.ones(len(features), bool)
    labels = ImageLabels(indices.astype(str), indices, view_groups, is_usable, is_usable)
    query_indices = create_rng(0, "distractors").permutation(indices)[:MAX_DISTRACTOR_QUERY_COUNT]
    results = search_across_cameras(Gallery(features, network), labels, query_indices)
    return Trials.from_results(labels, query_indices, results)


def fit_thresholds(trials: Trials, data_kind: str, distractors: Trials | None = None) -> Thresholds:
    """Fit thresholds that give FALSE_MATCH_RATE and FALSE_NEW_RATE.

    Args:
        trials: The result of `run_trials`.
        data_kind: The value of `Thresholds.data`.
        distractors: The result of `run_distractor_trials`, or None to extrapolate the growth.
    """
    suspect_pairs = find_suspect_pairs(trials)
    if suspect_pairs:
        logger.warning(
            "These pairs of individuals score like one flank under two names, so calibration "
            "ignores them. Check their labels: %s",
            ", ".join(f'"{first}" and "{second}"' for first, second in suspect_pairs),
        )
    clean_trials = trials.ignore_pairs(suspect_pairs)
    thresholds = _fit_match_threshold(clean_trials, distractors)
    if distractors and not thresholds.distractors:
        logger.warning(
            "%d distractors cannot measure the growth from %d flanks per side, so it is "
            "extrapolated. Use at least twice as many distractors as flanks",
            len(distractors.labels.individuals),
            thresholds.flanks,
        )
    thresholds = _fit_probability(clean_trials, _fit_new_threshold(clean_trials, thresholds))
    clean_rate, raw_rate = _measure_held_out_rates(trials, clean_trials, distractors)
    return replace(
        thresholds,
        data=data_kind,
        suspect_pairs=len(suspect_pairs),
        held_out_false_match=clean_rate,
        held_out_false_match_with_suspects=raw_rate,
    )


def _fit_match_threshold(trials: Trials, distractors: Trials | None) -> Thresholds:
    """Return thresholds in which the fields that `get_match_threshold` reads are fitted."""
    labels, weights = trials.labels, _compute_query_weights(trials)
    flank_count = labels.count_flanks(labels.is_usable)
    individual_count = len(np.unique(labels.individuals[labels.is_usable]))
    frame_count = float(labels.is_usable.sum() / individual_count)
    thresholds = replace(
        UNCALIBRATED_THRESHOLDS,
        flanks=flank_count,
        frames=round(frame_count, 1),
        queries=len(weights),
        area_exponent=_fit_area_exponent(trials),
    )
    # A gallery of one frame per flank is a random sample of 1 / frame_count of the images.
    scores = thresholds.adjust_score(trials.scores, trials.shared_fractions) * ~trials.is_genuine
    thresholds = replace(
        thresholds,
        match=estimate_threshold(scores, weights, 1 / frame_count),
        growth=estimate_growth(scores, weights, 1 / frame_count),
    )
    if distractors:
        thresholds = _add_distractor_growth(thresholds, distractors)

    # Choose the least exponent at which the whole gallery meets the rate, or else scale up.
    for frame_exponent in np.linspace(0, 1, 21).round(2).tolist():
        thresholds = replace(thresholds, frame_exponent=frame_exponent)
        ratios = trials.compute_match_outcomes(thresholds, labels.is_usable).impostor
        scale = max(estimate_threshold(ratios[:, None], weights, 1), 1)
        if scale == 1:
            break
    return replace(
        thresholds,
        match=round(scale * thresholds.match, 3),
        growth=round(scale * thresholds.growth, 3),
        match_by_flanks=[[n, round(scale * score, 3)] for n, score in thresholds.match_by_flanks],
    )


def _fit_area_exponent(trials: Trials) -> float:
    """Return the power of the shared area that the best impostor's score is proportional to."""
    scores = trials.scores * ~trials.is_genuine
    rows = np.flatnonzero(scores.any(1))
    best = rows, scores[rows].argmax(1)
    log_fractions = np.log(trials.shared_fractions[best].clip(MIN_SHARED_FRACTION))
    if len(np.unique(log_fractions)) < 2:
        return 0
    slope = stats.theilslopes(np.log(scores[best]), log_fractions).slope
    # Above 1, a small patch of equally good matches would outscore a whole flank.
    return round(float(np.clip(slope, 0, 1)), 2)


def _add_distractor_growth(thresholds: Thresholds, distractors: Trials) -> Thresholds:
    """Return `thresholds` with the `match_by_flanks` that `distractors` measure.

    Synthetic impostors score unlike real ones, so they give only the shape of the curve. Its
    level and its slope at `thresholds.flanks` are those of the calibration data.
    """
    distractor_count = len(distractors.labels.individuals)
    scores = thresholds.adjust_score(distractors.scores, distractors.shared_fractions)
    weights = np.ones(len(scores))
    initial_fraction = thresholds.flanks / distractor_count
    growth = estimate_growth(scores, weights, initial_fraction) if initial_fraction <= 0.5 else 0
    if not growth:
        return thresholds
    initial_score = estimate_threshold(scores, weights, initial_fraction)
    point_count = math.ceil(math.log(1 / initial_fraction, MAX_TABLE_SIZE_RATIO))
    sizes = np.geomspace(thresholds.flanks, distractor_count, point_count + 1)[1:].round()
    increases = np.maximum.accumulate(
        [estimate_threshold(scores, weights, n / distractor_count) - initial_score for n in sizes]
    )
    matches = thresholds.match + increases.clip(0) * thresholds.growth / growth
    return replace(
        thresholds,
        match_by_flanks=[[int(size), float(score)] for size, score in zip(sizes, matches)],
        distractors=distractor_count,
        distractor_growth=round(growth, 3),
    )


def _fit_new_threshold(trials: Trials, thresholds: Thresholds) -> Thresholds:
    """Return `thresholds` with `new`, `new_single_frame` and `false_new_alone` fitted."""
    labels, unit_thresholds = trials.labels, replace(thresholds, new=1)
    single_frame_scores = []
    for trial_index in range(SINGLE_FRAME_TRIAL_COUNT):
        rng = create_rng(0, "single frames", trial_index)
        shuffled = rng.permutation(np.flatnonzero(labels.is_usable))
        is_enrolled = np.zeros_like(labels.is_usable)
        is_enrolled[shuffled[np.unique(labels.individuals[shuffled], return_index=True)[1]]] = True
        is_known = _mask_known_queries(labels, trials.query_indices, is_enrolled)
        outcomes = trials.compute_new_outcomes(unit_thresholds, is_enrolled)
        single_frame_scores += outcomes.best[is_known].tolist()
    single_frame = float(np.quantile(single_frame_scores or [0], FALSE_NEW_RATE, method="lower"))

    # Choose the greatest `new` at which the whole gallery meets the rate. 0 always does.
    is_known = _mask_known_queries(labels, trials.query_indices, labels.is_usable)
    weights = _compute_query_weights(trials)[is_known]
    for new in np.linspace(thresholds.match, 0, 101).round(3).tolist():
        thresholds = replace(thresholds, new=new, new_single_frame=min(round(single_frame, 3), new))
        outcomes = trials.compute_new_outcomes(thresholds, labels.is_usable)
        if np.average(outcomes.best[is_known] < 1, weights=weights) <= FALSE_NEW_RATE:
            break
    false_new_alone = round(float(np.average(outcomes.genuine[is_known] < 1, weights=weights)), 3)
    return replace(thresholds, false_new_alone=false_new_alone)


def _fit_probability(trials: Trials, thresholds: Thresholds) -> Thresholds:
    """Return `thresholds` with a logistic model of each candidate individual's best score."""
    labels = trials.labels
    ratios = trials.compute_match_ratios(thresholds, labels.is_usable)
    rows, columns = np.nonzero(ratios > MIN_FITTED_SCORE_RATIO)
    order = np.argsort(-ratios[rows, columns], kind="stable")
    rows, columns = rows[order], columns[order]
    candidates = np.c_[rows, labels.individuals[trials.image_indices[rows, columns]]]
    best = np.unique(candidates, axis=0, return_index=True)[1]
    rows, columns = rows[best], columns[best]
    is_genuine, log_ratios = trials.is_genuine[rows, columns], np.log(ratios[rows, columns])

    # Impostors are always present, and a query's own flank half of the time.
    query_weights = _compute_query_weights(trials)
    is_known = labels.count_other_camera_frames(labels.is_usable)[trials.query_indices] > 0
    known_fraction = np.average(is_known, weights=query_weights)
    weights = query_weights[rows] * np.where(is_genuine, 0.5 / known_fraction, 1)
    prior = np.array([thresholds.log_odds, thresholds.log_odds_slope])

    def compute_loss(coefficients: Array) -> float:
        log_odds = coefficients[0] + coefficients[1] * log_ratios
        likelihoods = special.expit(np.where(is_genuine, log_odds, -log_odds))
        penalty = LOG_ODDS_PRIOR_WEIGHT * np.square(coefficients - prior).sum()
        return penalty - weights @ np.log(LABEL_ERROR_RATE + likelihoods)

    fitted = optimize.minimize(compute_loss, prior, bounds=[(None, None), (1, None)]).x
    log_odds, log_odds_slope = fitted.round(3).tolist()
    return replace(thresholds, log_odds=log_odds, log_odds_slope=log_odds_slope)


def _measure_held_out_rates(
    trials: Trials, clean_trials: Trials, distractors: Trials | None
) -> tuple[float | None, float | None]:
    """Return the two-fold false-match rates of `clean_trials` and of `trials`, by individual."""
    individuals = trials.labels.individuals
    is_first = create_rng(0, "folds").permutation(individuals.max() + 1)[individuals] % 2 == 0
    rates = []
    for is_fitted in (is_first, ~is_first):
        fitted = trials.select_images(is_fitted)
        if not _has_enough_queries(fitted.labels, fitted.query_indices):
            return None, None
        fitted = fitted.ignore_pairs(find_suspect_pairs(fitted))
        thresholds = _fit_match_threshold(fitted, distractors)
        for held_out in (clean_trials.select_images(~is_fitted), trials.select_images(~is_fitted)):
            if not len(held_out.query_indices):
                return None, None
            ratios = held_out.compute_match_outcomes(thresholds, ~is_fitted).impostor
            rates.append(np.average(ratios >= 1, weights=_compute_query_weights(held_out)))
    clean_rate, raw_rate = np.reshape(rates, (2, 2)).mean(0).round(4).tolist()
    return clean_rate, raw_rate


def _has_enough_queries(labels: ImageLabels, query_indices: Array) -> bool:
    """Return whether the queries at `query_indices` can measure both error rates."""
    known_count = _mask_known_queries(labels, query_indices, labels.is_usable).sum()
    individual_count = len(np.unique(labels.individuals[labels.is_usable]))
    return individual_count >= MIN_INDIVIDUAL_COUNT and can_measure_rates(int(known_count))


def _mask_known_queries(labels: ImageLabels, query_indices: Array, is_enrolled: Array) -> Array:
    """Return which queries are good, and have a usable enrolled image from another camera."""
    has_match = labels.count_other_camera_frames(is_enrolled & labels.is_usable) > 0
    return (labels.is_good & has_match)[query_indices]


def _compute_query_weights(trials: Trials) -> Array:
    individuals = trials.labels.individuals[trials.query_indices]
    return (MAX_QUERIES_PER_INDIVIDUAL / np.bincount(individuals)[individuals]).clip(max=1)
