"""Boxes: x, y, width and height, as fractions of the upright frame."""

from collections.abc import Sequence

from reid.catalogue.database import Box
from reid.catalogue.database.schema import BOX_DECIMALS

BOX_TOLERANCE = 0.05  # the fraction of the image by which a detector's box may exceed it


def validate_box(values: Sequence[float]) -> Box:
    """Return the x, y, width and height in `values`, rounded to BOX_DECIMALS.

    Raises:
        ValueError: If they are not four fractions that describe a box with a positive area.
    """
    x, y, width, height = (round(value, BOX_DECIMALS) for value in values)
    has_valid_origin = all(-BOX_TOLERANCE < coordinate < 1 for coordinate in (x, y))
    has_valid_size = all(0 < length < 1 + BOX_TOLERANCE for length in (width, height))
    if not (has_valid_origin and has_valid_size):
        raise ValueError(f"a box must be x, y, width and height from 0 to 1, got {values}")
    return x, y, width, height


def compute_iou(first: Box, second: Box) -> float:
    """Return the area of the intersection of two boxes, divided by that of their union."""
    width, height = (
        min(first[axis] + first[axis + 2], second[axis] + second[axis + 2])
        - max(first[axis], second[axis])
        for axis in (0, 1)
    )
    intersection = max(width, 0) * max(height, 0)
    return intersection / (first[2] * first[3] + second[2] * second[3] - intersection)
