"""The layout of the HTML report's figure that compares a query with one candidate.

The top row has the two crops, with markers on corresponding points. The bottom row has the two
flanks unwrapped into skin chart coordinates. All positions are in the figure's pixels.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.interpolate import RBFInterpolator
from scipy.spatial import cKDTree

from reid.catalogue.extractor import AnimalCrop
from reid.dense.verification import Correspondences
from synth.common.arrays import Array

PANEL_SIZE_PIXELS = np.array([520, 330])  # width and height
PANEL_GAP_PIXELS = 16

MIN_CORRESPONDENCE_WEIGHT = 0.12
MAX_MARKER_COUNT = 14
MIN_MARKER_SPACING_PIXELS = 20
PREFERRED_MARKER_SPACING_PIXELS = 60.0  # a larger distance gives a marker no more priority

MIN_ALIGNMENT_CELL_COUNT = 15
ALIGNMENT_NEIGHBOUR_COUNT = 8

UNWRAP_BOX_METRES = np.array([(0.45, 0.02), (2.0, 0.72)])  # two corners on the skin chart
UNWRAP_FIT_BOX_METRES = UNWRAP_BOX_METRES + np.array([[-0.1], [0.05]])  # cells that fit the spline
UNWRAP_PIXELS_PER_METRE = 335
UNWRAP_SIZE_PIXELS = np.round(np.ptp(UNWRAP_BOX_METRES, axis=0) * UNWRAP_PIXELS_PER_METRE).astype(
    int
)
UNWRAP_GRID_STEP_PIXELS = 8  # the spline is evaluated at this spacing, and then interpolated
UNWRAP_SPLINE_SMOOTHING = 0.03
MIN_UNWRAP_CELL_COUNT = 28
MAX_CELL_DISTANCE_METRES = 0.09  # skin that is further from every cell is drawn black


@dataclass(frozen=True)
class Panel:
    """An image and its rectangle in the figure."""

    image: Array  # (height, width, 3) RGB bytes, at any scale
    x: float
    y: float
    width: float
    height: float


@dataclass(frozen=True)
class Marker:
    """One point of the coat, in the query's panel and in the candidate's."""

    query_x: float
    query_y: float
    candidate_x: float
    candidate_y: float


@dataclass(frozen=True)
class PairFigure:
    """The size of a figure, its four panels and its markers."""

    width: int
    height: int
    panels: list[Panel]
    markers: list[Marker]


def build_pair_figure(
    query: AnimalCrop, candidate: AnimalCrop, correspondences: Correspondences
) -> PairFigure:
    """Return the figure of `query` and `candidate`, the only candidate in `correspondences`."""
    weights = correspondences.weights[0].numpy()
    query_cells = np.flatnonzero(weights > MIN_CORRESPONDENCE_WEIGHT)
    candidate_cells = correspondences.cell_indices[0].numpy()[query_cells]

    query_skin = query.features.skin_coordinates.astype(float)
    candidate_skin = candidate.features.skin_coordinates.astype(float)
    # Corresponding cells show the same skin, so the candidate is shifted locally to the query's
    # coordinates. That aligns the stripes of the two unwrapped flanks.
    if len(query_cells) >= MIN_ALIGNMENT_CELL_COUNT:
        offsets = query_skin[query_cells] - candidate_skin[candidate_cells]
        tree = cKDTree(candidate_skin[candidate_cells])
        _, neighbour_indices = tree.query(candidate_skin, ALIGNMENT_NEIGHBOUR_COUNT)
        candidate_skin += offsets[neighbour_indices].mean(axis=1)

    panel_width, panel_height = PANEL_SIZE_PIXELS.tolist()
    unwrap_width, unwrap_height = UNWRAP_SIZE_PIXELS.tolist()
    unwrap_top = panel_height + PANEL_GAP_PIXELS
    panels, panel_points = [], []
    for crop, skin_coordinates, cell_indices, left in (
        (query, query_skin, query_cells, 0),
        (candidate, candidate_skin, candidate_cells, panel_width + PANEL_GAP_PIXELS),
    ):
        crop_size = np.array(crop.image.shape[1::-1])
        scale = (PANEL_SIZE_PIXELS / crop_size).min()
        top_left = (PANEL_SIZE_PIXELS - scale * crop_size) / 2 + (left, 0)
        unwrapped_image = _unwrap_flank(crop, skin_coordinates)
        panels.append(Panel(crop.image, *top_left, *(scale * crop_size)))
        panels.append(Panel(unwrapped_image, left, unwrap_top, unwrap_width, unwrap_height))
        panel_points.append(top_left + scale * (crop.features.image_points[cell_indices] + 0.5))

    query_points, candidate_points = panel_points
    markers = [
        Marker(*query_points[point_index], *candidate_points[point_index])
        for point_index in select_marker_indices(query_points, weights[query_cells])
    ]
    return PairFigure(
        2 * panel_width + PANEL_GAP_PIXELS, unwrap_top + unwrap_height, panels, markers
    )


def select_marker_indices(points: Array, weights: Array) -> list[int]:
    """Return the indices of well-separated (n, 2) `points` that have high (n,) `weights`."""
    selected_indices: list[int] = []
    distances = np.full(len(points), PREFERRED_MARKER_SPACING_PIXELS)  # to the nearest marker
    while len(selected_indices) < MAX_MARKER_COUNT:
        is_separated = distances > MIN_MARKER_SPACING_PIXELS
        if not is_separated.any():
            break
        best_index = int((weights * distances * is_separated).argmax())
        selected_indices.append(best_index)
        distances = np.minimum(distances, np.linalg.norm(points - points[best_index], axis=1))
    return selected_indices


def _unwrap_flank(crop: AnimalCrop, skin_coordinates: Array) -> Array:
    """Return `crop` resampled over UNWRAP_BOX_METRES, with the spine up and the same facing.

    `skin_coordinates` has shape (cell count, 2). The result is black if too few cells are inside.
    """
    lower_corner, upper_corner = UNWRAP_FIT_BOX_METRES
    is_inside = ((skin_coordinates > lower_corner) & (skin_coordinates < upper_corner)).all(axis=1)
    fit_coordinates = skin_coordinates[is_inside]
    if (
        len(fit_coordinates) < MIN_UNWRAP_CELL_COUNT
        or np.linalg.matrix_rank(fit_coordinates - fit_coordinates[0]) < 2
    ):
        return np.zeros((*UNWRAP_SIZE_PIXELS[::-1], 3), np.uint8)

    axes = (
        np.linspace(start, stop, pixel_count // UNWRAP_GRID_STEP_PIXELS)
        for start, stop, pixel_count in zip(*UNWRAP_BOX_METRES, UNWRAP_SIZE_PIXELS)
    )
    grid = np.dstack(np.meshgrid(*axes))
    spline = RBFInterpolator(
        fit_coordinates, crop.features.image_points[is_inside], smoothing=UNWRAP_SPLINE_SMOOTHING
    )
    grid_points = spline(grid.reshape(-1, 2)).reshape(grid.shape).astype(np.float32)
    source_points = cv2.resize(grid_points, UNWRAP_SIZE_PIXELS)
    cell_distances = cv2.resize(cKDTree(skin_coordinates).query(grid)[0], UNWRAP_SIZE_PIXELS)
    image = cv2.remap(crop.image, source_points, None, cv2.INTER_CUBIC)
    image = image * (cell_distances < MAX_CELL_DISTANCE_METRES)[..., None]
    image = cv2.normalize(image, None, 0, 255, cv2.NORM_MINMAX)
    return image[:, ::-1] if crop.features.side == "right" else image
