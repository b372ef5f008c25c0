"""Open-set rates: how often known and unknown flanks are matched, or are called new."""

import numpy as np

from reid.dense.thresholds import FALSE_MATCH_RATE, FALSE_NEW_RATE, Thresholds
from reid.dense.trials import Trials
from synth.common.arrays import Array
from synth.common.rng import create_rng

ENROLMENT_COUNT = 10


def measure_open_set(trials: Trials, thresholds: Thresholds) -> dict[str, float]:
    """Return percentages by name, pooled over random enrolments of half of the individuals.

    A query is known if an image of its individual from another camera is enrolled, and new if its
    individual is not. A rate "at 1%" uses the threshold that gives that rate on these queries.
    The result is empty unless there are queries of both kinds.
    """
    enrolments = [_enroll_half(trials, thresholds, index) for index in range(ENROLMENT_COUNT)]
    is_known, is_unknown, match_ratios, is_correct, new_ratios = map(np.hstack, zip(*enrolments))
    if not (is_known.any() and is_unknown.any()):
        return {}
    match_limit = np.quantile(match_ratios[is_unknown], 1 - FALSE_MATCH_RATE, method="higher")
    new_limit = np.quantile(new_ratios[is_known], FALSE_NEW_RATE, method="lower")
    outcomes = {
        "known matched rightly, at 1% of new": (is_correct & (match_ratios > match_limit))[
            is_known
        ],
        "new called new, at 1% of known": new_ratios[is_unknown] < new_limit,
        "new called new, at the model's threshold": new_ratios[is_unknown] < 1,
        "known called new, at the model's threshold": new_ratios[is_known] < 1,
        "known matched rightly": (is_correct & (match_ratios >= 1))[is_known],
        "new matched": match_ratios[is_unknown] >= 1,
    }
    return {name: round(100 * float(flags.mean()), 1) for name, flags in outcomes.items()}


def _enroll_half(trials: Trials, thresholds: Thresholds, enrolment_index: int) -> list[Array]:
    """Return the (q,) arrays that `measure_open_set` unpacks, for one enrolment."""
    labels, queries = trials.labels, trials.query_indices
    ranks = create_rng(0, "enrolled", enrolment_index).permutation(labels.individuals.max() + 1)
    is_enrolled = ranks[labels.individuals] % 2 == 0
    outcomes = trials.compute_match_outcomes(thresholds, is_enrolled)
    new_ratios = trials.compute_new_outcomes(thresholds, is_enrolled).best
    return [
        labels.count_other_camera_frames(is_enrolled)[queries] > 0,
        ~is_enrolled[queries],
        outcomes.best,
        outcomes.genuine > outcomes.impostor,
        np.where(labels.is_good[queries], new_ratios, np.inf),  # a poor image is never called new
    ]
