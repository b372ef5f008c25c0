"""Crop windows for the network. A box or window is (2, 2): two corners, each x and y."""

import cv2
import numpy as np

from synth.common.arrays import Array
from synth.config.species import SkinChart

TAIL_START_FRACTION = 0.263  # of the way from the hip to the tip of the tail
CLOSE_UP_MARGIN_FRACTION = 0.03  # on each side
CLOSE_UP_ASPECT_RANGE = (1.05, 2.3)  # as in training; stretching the box undoes an oblique view


def get_tail_start(chart: SkinChart) -> float:
    """Return the u beyond which the coat is tail, whose pose would perturb a crop's scale."""
    return round(chart.hip + TAIL_START_FRACTION * (chart.tail_tip - chart.hip), 3)


def compute_body_box(coat_mask: Array, chart_u: Array, chart: SkinChart) -> Array:
    """Return the box of the coat without the tail, or of the whole map if there is no coat.

    Args:
        coat_mask: (height, width) boolean mask.
        chart_u: (height, width) metres along the body in `chart`.
        chart: The layout of the skin chart.
    """
    body_mask = coat_mask & (chart_u < get_tail_start(chart))
    body_mask = cv2.morphologyEx(body_mask.view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3)))
    if not body_mask.any():
        body_mask = np.ones_like(body_mask)
    x, y, width, height = cv2.boundingRect(body_mask)
    return np.array([(x, y), (x + width, y + height)]) - 0.5


def compute_close_up_window(body_box: Array) -> Array:
    """Return the window around `body_box` in which descriptors are extracted."""
    return expand_box(body_box, CLOSE_UP_ASPECT_RANGE, 1 + 2 * CLOSE_UP_MARGIN_FRACTION)


def expand_box(box: Array, aspect_range: tuple[float, float], scale: float = 1) -> Array:
    """Return `box` enlarged until width / height is in `aspect_range`, then times `scale`.

    The centre does not move.
    """
    width, height = box[1] - box[0]
    min_aspect, max_aspect = aspect_range
    size = scale * np.array([max(width, min_aspect * height), max(height, width / max_aspect)])
    return box.mean(0) + np.outer((-0.5, 0.5), size)
