"""The corresponding points of two crops. No other module of the package needs torch."""

from dataclasses import dataclass

import numpy as np

from reid.catalogue.database import Catalogue
from reid.catalogue.index import read_flank_features
from reid.catalogue.pair_figure import (
    MIN_CORRESPONDENCE_WEIGHT,
    PANEL_SIZE_PIXELS,
    select_marker_indices,
)
from reid.catalogue.reindex import load_crop
from reid.dense.verification import MATCHING_PARAMETERS, find_correspondences
from reid.settings import BUNDLED_MODEL
from reid.storage.model_directory import ModelDirectory

POINT_DECIMALS = 4


@dataclass(frozen=True)
class StripesView:
    """Points of the coat that two crops share."""

    points: list[list[list[float]]]  # (n, 2, 2): x and y in fractions of the first and second crop
    marker_indices: list[int]  # the well-separated points to highlight


def find_shared_stripes(catalogue: Catalogue, first_id: int, second_id: int) -> StripesView:
    """Return the points that correspond in the crops of the images `first_id` and `second_id`."""
    model_directory = ModelDirectory.from_name(catalogue.get_model_name() or BUNDLED_MODEL)
    parameters = MATCHING_PARAMETERS[model_directory.read_metadata()["settings"]["network"]]
    images = [catalogue.get_image(image_id) for image_id in (first_id, second_id)]
    first, second = read_flank_features(catalogue, images)
    if min(first.cell_count, second.cell_count) <= parameters.neighbour_count:
        return StripesView([], [])

    correspondences = find_correspondences(first, [second], parameters)
    weights = correspondences.weights[0].numpy()
    first_cells = np.flatnonzero(weights > MIN_CORRESPONDENCE_WEIGHT)
    second_cells = correspondences.cell_indices[0].numpy()[first_cells]
    crop_sizes = np.array([load_crop(catalogue, image.image_id).shape[1::-1] for image in images])
    pixels = np.stack([first.image_points[first_cells], second.image_points[second_cells]], 1) + 0.5
    panel_points = pixels[:, 0] * (PANEL_SIZE_PIXELS / crop_sizes[0]).min()
    return StripesView(
        (pixels / crop_sizes).round(POINT_DECIMALS).tolist(),
        select_marker_indices(panel_points, weights[first_cells]),
    )
