"""Minimum quality that a flank needs to count as a tiger, to be matched and to be called new."""

from typing import Literal

from reid.dense.features import FlankFeatures

type QualityMetric = Literal[
    "cell_count",
    "coat_confidence",
    "side_confidence",
    "size_pixels",
    "stripe_confidence",
    "stripe_fraction",
    "tiger_probability",
    "visible_fraction",
]
type QualityMinimums = dict[QualityMetric, float]

CONFIDENT_SIDE_LOGIT = 3
SUFFICIENT_SIZE_PIXELS = 150  # a larger animal is downscaled for the network, so gains nothing

# The order of a table decides which failure is reported.
DETECTION_MINIMUMS: QualityMinimums = {  # below these, the compact network found no tiger
    "stripe_fraction": 0.1,
    "coat_confidence": 0.76,
    "cell_count": 12,
}
# Below these, a detection is a doubtful tiger, and its verdict is "unusable".
TIGER_MINIMUMS: QualityMinimums = {"tiger_probability": 0.5, **DETECTION_MINIMUMS}
MATCHING_MINIMUMS: QualityMinimums = {  # below these, a certain tiger is "unusable" too
    "size_pixels": 35,
    "cell_count": 40,
    "stripe_confidence": 0.38,
}
NEW_VERDICT_MINIMUMS: QualityMinimums = {  # below these, "new" becomes "uncertain"
    "size_pixels": 100,
    "visible_fraction": 0.9,
    "stripe_confidence": 0.47,
    "coat_confidence": 0.85,
    "side_confidence": CONFIDENT_SIDE_LOGIT,
}
USABLE_MINIMUMS = TIGER_MINIMUMS | MATCHING_MINIMUMS

# These are `reason` values in the reports of `identify` and `describe`.
FAILURE_REASONS: dict[QualityMetric, str] = {
    "size_pixels": "the animal is too small",
    "cell_count": "too little of the coat shows",
    "visible_fraction": "too little of the flank shows",
    "stripe_confidence": "the stripes are not clear",
    "side_confidence": "it is not clear which flank this is",
    "stripe_fraction": "no striped coat was found",
    "coat_confidence": "nothing is clearly a tiger's coat",
    "tiger_probability": "it may not be a tiger",
}


def find_quality_failure(features: FlankFeatures, minimums: QualityMinimums) -> str | None:
    """Return the reason for the first metric of `features` below its value in `minimums`.

    Return None if every metric meets its minimum.
    """
    metrics = features.metrics
    values: dict[QualityMetric, float] = {
        "cell_count": features.cell_count,
        "coat_confidence": metrics.coat_confidence,
        "side_confidence": abs(metrics.side_logit),
        "size_pixels": metrics.size_pixels,
        "stripe_confidence": metrics.stripe_confidence,
        "stripe_fraction": metrics.stripe_fraction,
        "tiger_probability": metrics.tiger_probability,
        "visible_fraction": metrics.visible_fraction,
    }
    for metric, minimum in minimums.items():
        if values[metric] < minimum:
            return FAILURE_REASONS[metric]
    return None


def find_unusable_reason(features: FlankFeatures) -> str | None:
    """Return the reason why `features` cannot be matched or enrolled, or None if they can."""
    return find_quality_failure(features, USABLE_MINIMUMS)


def is_doubtful_tiger(features: FlankFeatures) -> bool:
    """Return whether the detection may be no tiger at all. Such a detection is also unusable."""
    return find_quality_failure(features, TIGER_MINIMUMS) is not None


def compute_quality(features: FlankFeatures) -> float:
    """Return a value from 0 (unusable) to 1 that ranks the frames of one flank for matching."""
    if find_unusable_reason(features):
        return 0
    metrics = features.metrics
    resolution = min(metrics.size_pixels / SUFFICIENT_SIZE_PIXELS, 1)
    return resolution * metrics.stripe_confidence * (0.1 + 0.9 * metrics.visible_fraction)
