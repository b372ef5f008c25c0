"""Estimating the steady offset between the clocks of the cameras at one station.

Facing cameras fire together, so the differences between their trigger times have a peak at the
offset. A peak is accepted only if unrelated triggers would rarely produce it.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import gammainc

from synth.common.arrays import Array

MAX_OFFSET_SECONDS = 25 * 3600  # covers daylight saving, a.m. for p.m., and a date off by one
MAX_BURST_INTERVAL_SECONDS = 10  # between consecutive frames of one trigger
PEAK_WIDTH_SECONDS = 30  # trigger delay, and drift over a deployment
MINUTE_SECONDS = 60
MIN_COINCIDENCE_COUNT = 2
MAX_FALSE_PEAK_PROBABILITY = 0.01


@dataclass(frozen=True)
class Triggers:
    """The sorted start times, in seconds, of the bursts of one or more cameras."""

    all_seconds: Array
    tiger_seconds: Array  # the bursts with a tiger in any frame

    @classmethod
    def from_frames(cls, seconds: Array, has_tiger: Array) -> Self:
        """Group n frames with sorted (n,) `seconds` and boolean (n,) `has_tiger` into bursts."""
        starts = np.flatnonzero(np.diff(seconds, prepend=-np.inf) > MAX_BURST_INTERVAL_SECONDS)
        return cls(seconds[starts], seconds[starts[np.logical_or.reduceat(has_tiger, starts)]])


class OffsetEstimate(NamedTuple):
    """The `seconds` to add to a clock, and the number of triggers that agree on it."""

    seconds: int
    trigger_count: int


def estimate_offset(reference: Triggers, other: Triggers) -> OffsetEstimate | None:
    """Return the offset that aligns `other` with `reference`, or None if none is significant.

    Every compared pair has a tiger in at least one burst, because time-lapse frames follow each
    camera's own clock and would always agree on an offset of zero.
    """
    has_minute_resolution = any(
        not (triggers.all_seconds % MINUTE_SECONDS).any() for triggers in (reference, other)
    )
    peak_width = PEAK_WIDTH_SECONDS + MINUTE_SECONDS * has_minute_resolution
    tiger_differences = _compute_differences(reference.tiger_seconds, other.tiger_seconds)
    if estimate := _find_peak(tiger_differences, peak_width):
        return estimate
    # The detector may have missed the tiger in one of the two bursts.
    other_empty_seconds = np.setdiff1d(other.all_seconds, other.tiger_seconds)
    differences = [
        _compute_differences(reference.all_seconds, other.tiger_seconds),
        _compute_differences(reference.tiger_seconds, other_empty_seconds),
    ]
    return _find_peak(np.concatenate(differences), peak_width)


def _compute_differences(reference_seconds: Array, other_seconds: Array) -> Array:
    """Return each difference `reference_seconds` - `other_seconds` within MAX_OFFSET_SECONDS."""
    starts = np.searchsorted(reference_seconds, other_seconds - MAX_OFFSET_SECONDS)
    stops = np.searchsorted(reference_seconds, other_seconds + MAX_OFFSET_SECONDS, side="right")
    differences = [
        reference_seconds[start:stop] - seconds
        for start, stop, seconds in zip(starts, stops, other_seconds)
    ]
    return np.concatenate([np.empty(0), *differences])


def _find_peak(differences: Array, peak_width: int) -> OffsetEstimate | None:
    """Return the median of the densest `peak_width` seconds of `differences`, if significant."""
    if len(differences) < MIN_COINCIDENCE_COUNT:
        return None
    differences = np.sort(differences)
    stops = np.searchsorted(differences, differences + peak_width, side="right")
    counts = stops - np.arange(len(differences))
    start = int(counts.argmax())
    peak_count = int(counts[start])
    offset = float(np.median(differences[start : stops[start]]))
    # The expected number of peaks this high, if the differences were uniformly distributed.
    poisson_mean = len(differences) * peak_width / (2 * MAX_OFFSET_SECONDS)
    false_peak_count = len(differences) * gammainc(peak_count - 1, poisson_mean)
    # Periodic triggers have several peaks of similar height, and do not determine the offset.
    is_elsewhere = np.abs(differences - offset) > 2 * peak_width
    if (
        peak_count < max(MIN_COINCIDENCE_COUNT, 1.5 * counts[is_elsewhere].max(initial=0))
        or -math.expm1(-false_peak_count) > MAX_FALSE_PEAK_PROBABILITY
    ):
        return None
    return OffsetEstimate(round(offset), peak_count)
