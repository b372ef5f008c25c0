"""Estimates of the upper tail of impostor scores, which label noise and small samples distort."""

import math

import numpy as np

from reid.dense.thresholds import FALSE_MATCH_RATE
from reid.dense.trials import Trials
from synth.common.arrays import Array

TAIL_RATE = 0.05  # the best scores of this fraction of queries are modelled as exponential
GROWTH_SIZE_RATIO = 5  # between the two gallery sizes at which the growth is measured

# A pair of individuals is suspect above the score that a Gumbel distribution through these
# quantiles exceeds at SUSPECT_RATE. Wrong labels barely move such central quantiles.
CENTRAL_QUANTILES = (0.3, 0.7)
SUSPECT_RATE = 1e-3
MIN_SUSPECT_GENUINE_QUANTILE = 0.25  # nor is it suspect below this quantile of genuine scores


def estimate_threshold(scores: Array, weights: Array, sampled_fraction: float) -> float:
    """Return the score that a query's best impostor exceeds at FALSE_MATCH_RATE.

    Args:
        scores: (q, k) the highest impostor scores of each query in a gallery.
        weights: (q,) the weight of each query.
        sampled_fraction: The estimate is for a random sample of this fraction of that gallery.
    """
    ranked_scores = np.c_[np.sort(scores)[:, ::-1], np.zeros(len(scores))]
    # The score of rank r is the best of the sample if it is sampled, and none above it is.
    rank_probabilities = sampled_fraction * (1 - sampled_fraction) ** np.arange(scores.shape[1])
    rank_probabilities = np.append(rank_probabilities, max(1 - rank_probabilities.sum(), 0))
    order = np.argsort(-ranked_scores.ravel(), kind="stable")
    values = ranked_scores.ravel()[order]
    cumulative = np.outer(weights / weights.sum(), rank_probabilities).ravel()[order].cumsum()
    tail_start = values[cumulative.searchsorted(TAIL_RATE)]
    tail_probabilities = np.diff(cumulative.clip(max=TAIL_RATE), prepend=0) / TAIL_RATE
    mean_excess = tail_probabilities @ (values - tail_start)
    return float(tail_start + mean_excess * math.log(TAIL_RATE / FALSE_MATCH_RATE))


def estimate_growth(scores: Array, weights: Array, sampled_fraction: float) -> float:
    """Return the increase of `estimate_threshold` per factor of e, just below that fraction."""
    upper, lower = (
        estimate_threshold(scores, weights, sampled_fraction / divisor)
        for divisor in (1, GROWTH_SIZE_RATIO)
    )
    return max(upper - lower, 0) / math.log(GROWTH_SIZE_RATIO)


def find_suspect_pairs(trials: Trials) -> list[tuple[str, str]]:
    """Return the sorted pairs of identities that score too highly to be two flanks."""
    identities, is_genuine = trials.labels.identities, trials.is_genuine
    genuine_scores = (trials.scores * is_genuine).max(1)
    if not genuine_scores.any():
        return []
    min_score = np.quantile(genuine_scores[genuine_scores > 0], MIN_SUSPECT_GENUINE_QUANTILE)
    low, high, limit = -np.log(-np.log([*CENTRAL_QUANTILES, 1 - SUSPECT_RATE]))
    pairs: set[tuple[str, str]] = set()
    # Each round removes the worst pairs, which lowers the limit for the next.
    while True:
        scores = trials.ignore_pairs(pairs).scores * ~is_genuine
        low_score, high_score = np.quantile(scores.max(1), CENTRAL_QUANTILES)
        max_score = low_score + (high_score - low_score) * (limit - low) / (high - low)
        rows, columns = np.nonzero(scores > max(max_score, min_score))
        if not len(rows):
            return sorted(pairs)
        queries, images = trials.query_indices[rows], trials.image_indices[rows, columns]
        for first, second in zip(identities[queries].tolist(), identities[images].tolist()):
            pairs.add((min(first, second), max(first, second)))
