"""Detecting minutiae in a stripe map, to verify that a painted coat matches its label."""

from dataclasses import dataclass

import cv2
import numpy as np

from synth.ace.sequence import TURN_TOKEN, Sequence
from synth.coats.records import Point
from synth.common.arrays import Array
from synth.config.species import SkinChart

# The key is the number of holes, upper ends and lower ends.
KIND_BY_TOPOLOGY = {(0, 1, 1): "r", (0, 2, 1): "b", (0, 1, 2): "c", (1, 1, 1): "e"}
MIN_ARM_LENGTH_METRES = 0.012  # a shorter protrusion is edge noise


@dataclass(frozen=True)
class StripeTopology:
    """The ends, junctions and holes of one connected stripe. Points are x, y."""

    upper_ends: list[Array]
    lower_ends: list[Array]
    junctions: list[Array]  # on the outer contour, where two arms meet
    holes: list[Array]  # the (n, 2) contour of each

    @property
    def kind(self) -> str | None:
        """The minutia kind with this topology, or None if there is none."""
        return KIND_BY_TOPOLOGY.get((len(self.holes), len(self.upper_ends), len(self.lower_ends)))


@dataclass(frozen=True)
class DetectedStripe:
    """A connected stripe that the scan path crosses. Points are x, y in map pixels."""

    kind: str | None  # None if it is not one of the four minutia kinds
    row: int
    crossing: Point
    opening: tuple[Point, Point] | None  # the ends of the widest gap between its arms
    origin: tuple[int, int]  # the top left corner of `mask`
    mask: Array  # (height, width) bool

    def contains_points(self, points: Array) -> bool:
        """Return whether all of the (n, 2) `points` are within one pixel of this stripe."""
        return all(
            self.mask[max(y - 1, 0) : max(y + 2, 0), max(x - 1, 0) : max(x + 2, 0)].any()
            for x, y in (points.round().astype(int) - self.origin).tolist()
        )


def trace_topology(mask: Array, min_arm_length: float) -> StripeTopology:
    """Find a stripe's ends and junctions as the vertical extrema of its outer contour.

    Args:
        mask: A (height, width) bool array with one connected component.
        min_arm_length: The vertical distance in pixels by which the contour must reverse for an
            extremum to count.
    """
    contours, hierarchy = cv2.findContours(
        mask.view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE
    )
    parents = hierarchy[0, :, 3]
    holes = [contour[:, 0] for contour, parent in zip(contours, parents) if parent >= 0]
    outer_contour = next(contour[:, 0] for contour, parent in zip(contours, parents) if parent < 0)
    # The contour starts at the top and runs down the left side.
    extremum_indices, candidate_index, direction = [0], 0, 1
    y_values = outer_contour[:, 1].tolist()
    y_values.append(y_values[0])
    for index, y in enumerate(y_values):
        if direction * (y - y_values[candidate_index]) > 0:
            candidate_index = index
        elif direction * (y_values[candidate_index] - y) >= min_arm_length:
            extremum_indices.append(candidate_index)
            candidate_index, direction = index, -direction
    upper_ends, lower_ends, junctions = list[Array](), list[Array](), list[Array]()
    for number, point in enumerate(outer_contour[extremum_indices]):
        x, y = point
        # Highest and lowest points alternate. One with stripe beyond it is a junction.
        if number % 2 == 0:
            is_end = y == 0 or not mask[y - 1, x]
            (upper_ends if is_end else junctions).append(point)
        else:
            is_end = y == len(mask) - 1 or not mask[y + 1, x]
            (lower_ends if is_end else junctions).append(point)
    return StripeTopology(upper_ends, lower_ends, junctions, holes)


def detect_stripes(stripe_map: Array, chart: SkinChart) -> list[DetectedStripe]:
    """Return the dark stripes of a (height, width) uint8 `stripe_map`, in scan path order."""
    pixels_per_metre = stripe_map.shape[1] / chart.size[0]
    band_top, band_bottom = (round(v * pixels_per_metre) for v in chart.band)
    _, labels, statistics, _ = cv2.connectedComponentsWithStats((stripe_map < 128).view(np.uint8))
    stripes, visited_labels = [], {0}  # label 0 is the background
    for row_index, row in enumerate(chart.rows):
        y = int(row.v * pixels_per_metre)
        start, end = (round(u * pixels_per_metre) for u in row.span)
        row_labels = labels[y, start:end]
        for label in dict.fromkeys((row_labels[::-1] if row_index else row_labels).tolist()):
            left, top, width, height, _ = statistics[label].tolist()
            is_too_short = max(width, height) < chart.shortest_mark * pixels_per_metre
            if label in visited_labels or is_too_short:
                continue
            visited_labels.add(label)
            mask = labels[top : top + height, left : left + width] == label
            kind = trace_topology(mask, MIN_ARM_LENGTH_METRES * pixels_per_metre).kind
            x_values = np.flatnonzero(row_labels == label).tolist()
            crossing = (start + sum(x_values) / len(x_values), float(y))
            opening = None
            if kind != "r":
                first_line = max(band_top - top, 0)
                mask_in_band = mask[first_line : band_bottom - top]
                opening = _find_widest_gap(mask_in_band, left, top + first_line)
            stripes.append(DetectedStripe(kind, row_index, crossing, opening, (left, top), mask))
    return stripes


def decode_sequence(stripes: list[DetectedStripe]) -> Sequence | None:
    """Return the sequence of `stripes`, or None if any of them is not a minutia."""
    if any(stripe.kind is None for stripe in stripes):
        return None
    upper_row, lower_row = (
        [str(stripe.kind) for stripe in stripes if stripe.row == row] for row in (0, 1)
    )
    return Sequence((*upper_row, TURN_TOKEN, *lower_row))


def _find_widest_gap(mask: Array, left: int, top: int) -> tuple[Point, Point] | None:
    """Return the ends of the widest horizontal gap in a `mask` whose corner is at `left`, `top`."""
    has_stripe_to_left = np.maximum.accumulate(mask, 1)
    has_stripe_to_right = np.maximum.accumulate(mask[:, ::-1], 1)[:, ::-1]
    gaps = has_stripe_to_left & has_stripe_to_right & ~mask
    if not gaps.any():
        return None
    line = gaps.sum(1).argmax()
    x_values = np.flatnonzero(gaps[line])
    y = top + float(line)
    return (left + (x_values[0] - 0.5), y), (left + (x_values[-1] + 0.5), y)
