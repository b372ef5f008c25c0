"""Decoding of a predicted minutia density into minutiae and an ACE sequence."""

import itertools
from dataclasses import dataclass

import cv2
import numpy as np

from reid.dense.prediction import DensePrediction
from reid.models.minutia_density import CELL_SIZE_PIXELS
from synth.ace.sequence import HIDDEN_TOKEN, MINUTIA_KINDS, TURN_TOKEN, Sequence
from synth.common.arrays import Array
from synth.compositing.framing import apply_affine

ROW_COUNT = 2
RIDGE_INDEX = 0  # in MINUTIA_KINDS; the other kinds are landmarks
MIN_CELL_COVERAGE = 0.3  # density in cells with less coat is discarded
LANDMARK_KERNEL_CELLS = (3, 5)  # width and height over which one landmark's density is spread
MIN_LANDMARK_MASS = 0.36  # density summed over that kernel; a certain landmark has 1
ROW_HALF_WIDTH_METRES = 0.06  # in the skin chart, on each side of a scan row
MIN_HIDDEN_GAP_METRES = 0.16  # a longer interval of a row without coat could hide a stripe


@dataclass(frozen=True)
class DetectedMinutia:
    """One minutia found in an image."""

    x: float  # image pixels
    y: float
    row: int  # scan row: 0 is the upper and 1 the lower
    token: str  # one of MINUTIA_KINDS
    chart_u: float  # metres along the body in the skin chart


def detect_minutiae(prediction: DensePrediction) -> list[DetectedMinutia]:
    """Return the minutiae of `prediction` in the order of the scan path."""
    coverage = prediction.cell_coverage
    density = prediction.minutia_density * (coverage > MIN_CELL_COVERAGE)[..., None]
    density = density.reshape(*coverage.shape, ROW_COUNT, -1)
    cell_grid = np.dstack(np.meshgrid(*(np.arange(size) for size in coverage.shape[::-1])))
    cell_locations = np.dstack(
        [(cell_grid + 0.5) * CELL_SIZE_PIXELS - 0.5, prediction.skin_coordinates[..., 0]]
    )
    detections = _extract_landmarks(density, cell_grid, cell_locations)
    detections += _count_ridges(density, cell_locations)

    locations = np.array([(m.x, m.y, m.chart_u) for m in detections], np.float32).reshape(-1, 3)
    locations[:, :2] = apply_affine(cv2.invertAffineTransform(prediction.affine), locations[:, :2])
    minutiae = [
        DetectedMinutia(x, y, detection.row, detection.token, chart_u)
        for detection, (x, y, chart_u) in zip(detections, locations.tolist())
    ]
    # The scan path runs toward the tail along the upper row and returns along the lower.
    return sorted(minutiae, key=lambda m: (m.row, -m.chart_u if m.row else m.chart_u))


def decode_sequence(prediction: DensePrediction, minutiae: list[DetectedMinutia]) -> Sequence:
    """Return the ACE sequence of `minutiae`, with `?` for each hidden interval of a scan row."""
    coat_u, coat_v = prediction.fine_skin_coordinates[prediction.coat_probability > 0.5].T
    row_tokens = []
    for row_index, row in enumerate(prediction.chart.rows):
        located_tokens = [(m.chart_u, m.token) for m in minutiae if m.row == row_index]
        row_coat_u = coat_u[abs(coat_v - row.v) < ROW_HALF_WIDTH_METRES].clip(*row.span)
        visible_u = np.sort([*row.span, *row_coat_u, *(chart_u for chart_u, _ in located_tokens)])
        located_tokens += [
            ((start + end) / 2, HIDDEN_TOKEN)
            for start, end in itertools.pairwise(visible_u)
            if end - start > MIN_HIDDEN_GAP_METRES
        ]
        row_tokens.append([token for _, token in sorted(located_tokens, reverse=bool(row_index))])
    tokens = (*row_tokens[0], TURN_TOKEN, *row_tokens[1])
    return Sequence(tokens, "right" if prediction.side_logit > 0 else "left")


def _extract_landmarks(
    density: Array, cell_grid: Array, cell_locations: Array
) -> list[DetectedMinutia]:
    """Detect landmarks greedily, strongest first, and subtract each from `density` in place.

    Args:
        density: (rows, columns, ROW_COUNT, kinds) minutiae per cell.
        cell_grid: (rows, columns, 2) x and y index of each cell.
        cell_locations: (rows, columns, 3) x and y in input pixels, and u in the skin chart.

    Returns:
        The landmarks, located in the pixels of the network's input.
    """
    landmarks: list[DetectedMinutia] = []
    while True:
        landmark_density = density[..., 1:].sum((2, 3))
        mass = cv2.boxFilter(
            landmark_density,
            -1,
            LANDMARK_KERNEL_CELLS,
            normalize=False,
            borderType=cv2.BORDER_CONSTANT,
        )
        if mass.max() < MIN_LANDMARK_MASS:
            return landmarks
        peak_index = np.where(mass >= MIN_LANDMARK_MASS, mass * landmark_density, -1).argmax()
        peak_y, peak_x = np.unravel_index(peak_index, mass.shape)
        kernel_radius = np.array(LANDMARK_KERNEL_CELLS) // 2
        in_kernel = (abs(cell_grid - (peak_x, peak_y)) <= kernel_radius).all(-1)
        class_mass = density[in_kernel].sum(0)
        row = int(class_mass[:, 1:].sum(1).argmax())
        kind_index = 1 + int(class_mass[:, 1:].sum(0).argmax())
        x, y, chart_u = np.average(cell_locations[in_kernel], 0, landmark_density[in_kernel])
        landmarks.append(DetectedMinutia(x, y, row, MINUTIA_KINDS[kind_index], chart_u))
        density[in_kernel, :, 1:] = 0
        # The part of a unit mass that the landmark lacks was predicted as a ridge.
        ridge_mass = max(class_mass[row, RIDGE_INDEX], 1e-6)
        density[in_kernel, row, RIDGE_INDEX] *= np.clip(1 - (1 - mass.max()) / ridge_mass, 0, 1)


def _count_ridges(density: Array, cell_locations: Array) -> list[DetectedMinutia]:
    """Return one ridge per unit of `density`, since adjacent ridges form no separate peaks.

    The arguments and the result are as in `_extract_landmarks`.
    """
    u_order = np.argsort(cell_locations[..., 2], axis=None)
    sorted_locations = cell_locations.reshape(-1, 3)[u_order]
    ridges = []
    for row in range(ROW_COUNT):
        mass = density[:, :, row].sum(-1).ravel()[u_order]
        ridge_count = round(mass.sum())
        cumulative_mass = mass.cumsum() * ridge_count / max(mass.sum(), 1e-6)
        for index in range(ridge_count):
            weights = np.diff(cumulative_mass.clip(index, index + 1), prepend=index)
            x, y, chart_u = np.average(sorted_locations, 0, weights)
            ridges.append(DetectedMinutia(x, y, row, MINUTIA_KINDS[RIDGE_INDEX], chart_u))
    return ridges
