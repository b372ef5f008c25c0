"""Reconciling the side that the user assigned to an image with the side that the model predicts."""

import math
from dataclasses import replace

from reid.dense.features import KNOWN_SIDE_LOGIT, LABELLED_SIDE_LOGITS, FlankFeatures
from reid.dense.quality import CONFIDENT_SIDE_LOGIT, DETECTION_MINIMUMS, find_quality_failure
from synth.ace.sequence import Side


def find_side_conflict(predicted: FlankFeatures, assigned_side: Side | None) -> str | None:
    """Return a reason if `assigned_side` contradicts a confident side in `predicted`, else None."""
    side_logit = predicted.metrics.side_logit
    if (
        assigned_side in (None, predicted.side)
        or abs(side_logit) < CONFIDENT_SIDE_LOGIT
        # Catalogues of release 0.2 and earlier store an assigned side in place of the prediction.
        or side_logit in LABELLED_SIDE_LOGITS.values()
        or find_quality_failure(predicted, DETECTION_MINIMUMS)
    ):
        return None
    return f'flank is "{assigned_side}", but the model is confident that it is "{predicted.side}"'


def apply_assigned_side(predicted: FlankFeatures, assigned_side: Side | None) -> FlankFeatures:
    """Return `predicted` with `assigned_side`, if it is given, as its `side`.

    If the two conflict, `known_side` becomes None, so that the flank is matched against both
    sides. A mistyped side then cannot make an enrolled tiger look new.
    """
    features = predicted.with_side(assigned_side)
    if not find_side_conflict(predicted, assigned_side):
        return features
    ambiguous_logit = math.copysign(KNOWN_SIDE_LOGIT / 2, features.metrics.side_logit)
    return replace(features, metrics=replace(features.metrics, side_logit=ambiguous_logit))
