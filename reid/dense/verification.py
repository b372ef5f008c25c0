"""Geometric verification: the score of a pair of flanks, from the cells that correspond."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from reid.dense.features import DESCRIPTOR_SCALE, FlankFeatures
from synth.common.arrays import Array

type NetworkName = Literal["compact", "full"]

VERIFICATION_BLOCK_CELL_COUNT = 3072  # keeps a matrix product within the processor's cache

# The area that two images share is counted on a grid over the skin chart.
SKIN_BIN_METRES = 0.125
SKIN_GRID_SHAPE = (24, 16)  # from u = 0, and from v = MIN_SKIN_V_METRES
MIN_SKIN_V_METRES = -0.5  # v is negative on the far flank
WHOLE_FLANK_BIN_COUNT = 64  # shared by two good side views


@dataclass(frozen=True)
class MatchingParameters:
    """The matching constants of one network. Changing one invalidates a model's thresholds."""

    window_size_cells: tuple[int, int]  # the unit of every distance below
    coarse_cell_count: int  # of a gallery image, that the shortlist search compares
    coarse_query_step: int  # the coarse pass compares every so many of those cells of the query
    shortlist_size: int  # the number of candidates that are verified
    neighbour_count: int  # a match's displacement is compared with that of so many others
    displacement_tolerance_cells: float
    strain_tolerance: float  # additional cells of tolerance per cell between two matches
    similarity_range: tuple[float, float]  # cosines at which a match has strength 0 and 1
    max_skin_distance_metres: float  # between the skin coordinates of two matched cells
    min_normalising_cell_count: int  # of both flanks together


MATCHING_PARAMETERS: dict[NetworkName, MatchingParameters] = {
    "compact": MatchingParameters(
        window_size_cells=(32, 20),
        coarse_cell_count=128,
        coarse_query_step=3,
        shortlist_size=100,
        neighbour_count=20,
        displacement_tolerance_cells=0.9,
        strain_tolerance=0.3,
        similarity_range=(0.5, 0.9),
        max_skin_distance_metres=0.35,
        min_normalising_cell_count=256,
    ),
    "full": MatchingParameters(
        window_size_cells=(48, 30),
        coarse_cell_count=192,
        coarse_query_step=4,
        shortlist_size=64,
        neighbour_count=28,
        displacement_tolerance_cells=1.1,
        strain_tolerance=0.3,
        similarity_range=(0.5, 0.9),
        max_skin_distance_metres=0.35,
        min_normalising_cell_count=576,
    ),
}


@dataclass(frozen=True)
class Correspondences:
    """The best match of each of a query's n cells in each of k candidates."""

    cell_indices: Tensor  # (k, n) index of the matched cell in the candidate
    weights: Tensor  # (k, n) from 0 to 1: descriptor similarity times geometric consistency


def score_candidates(
    query: FlankFeatures, candidates: Sequence[FlankFeatures], parameters: MatchingParameters
) -> Array:
    """Return (k,) scores from 0 to 100, roughly the percentage of the coat that matches."""
    cell_counts = np.array([candidate.cell_count for candidate in candidates]) + query.cell_count
    # The lower bound stops a few matches between two small flanks from scoring highly.
    mean_cell_counts = cell_counts.clip(parameters.min_normalising_cell_count) / 2
    match_counts = find_correspondences(query, candidates, parameters).weights.sum(1).numpy()
    return (100 * match_counts / mean_cell_counts).astype(np.float32)


@torch.inference_mode()
def find_correspondences(
    query: FlankFeatures, candidates: Sequence[FlankFeatures], parameters: MatchingParameters
) -> Correspondences:
    """Match each cell of `query` to its most similar cell in each of one or more `candidates`.

    A match is weighted by how well its displacement agrees with those of its neighbours, so
    `query` needs more than `parameters.neighbour_count` cells.
    """
    query_descriptors = dequantise_descriptors(query.descriptors)
    descriptors = _stack_padded([candidate.descriptors for candidate in candidates])
    batches = descriptors.split(max(VERIFICATION_BLOCK_CELL_COUNT // descriptors.shape[1], 1))
    batch_results = [_find_nearest_cells(query_descriptors, batch) for batch in batches]
    similarities, cell_indices = (torch.cat(tensors) for tensors in zip(*batch_results))

    def gather_matched(arrays: list[Array]) -> Tensor:
        return _stack_padded(arrays).gather(1, cell_indices[..., None].expand(-1, -1, 2)).float()

    window_size = torch.tensor(parameters.window_size_cells)
    query_positions = torch.from_numpy(query.cell_positions).float() * window_size
    matched_positions = gather_matched([candidate.cell_positions for candidate in candidates])
    displacements = matched_positions * window_size - query_positions
    matched_skin = gather_matched([candidate.skin_coordinates for candidate in candidates])
    skin_distances = (matched_skin - torch.from_numpy(query.skin_coordinates)).norm(dim=2)

    low, high = parameters.similarity_range
    strengths = ((similarities - low) / (high - low)).clamp(0, 1)
    strengths *= skin_distances < parameters.max_skin_distance_metres
    support = _compute_neighbour_support(query_positions, displacements, strengths, parameters)
    return Correspondences(cell_indices, strengths.sqrt() * support**2)


def compute_skin_mask(features: FlankFeatures) -> Array:
    """Return a flat boolean mask of the bins of SKIN_GRID_SHAPE that contain a cell."""
    bins = (features.skin_coordinates - (0, MIN_SKIN_V_METRES)) // SKIN_BIN_METRES
    mask = np.zeros(SKIN_GRID_SHAPE, bool)
    mask[*bins.astype(int).clip(0, np.array(SKIN_GRID_SHAPE) - 1).T] = True
    return mask.ravel()


def compute_shared_fractions(query_skin_mask: Array, candidate_skin_masks: Array) -> Array:
    """Return the (k,) fraction of a flank that both the query and each of k candidates show."""
    shared_bin_counts = (candidate_skin_masks & query_skin_mask).sum(1)
    return (shared_bin_counts / WHOLE_FLANK_BIN_COUNT).clip(max=1)


def dequantise_descriptors(descriptors: Array) -> Tensor:
    """Return int8 `descriptors` as float32 unit vectors."""
    return torch.from_numpy(descriptors).float() / DESCRIPTOR_SCALE


def _find_nearest_cells(query_descriptors: Tensor, candidates: Tensor) -> tuple[Tensor, Tensor]:
    """Return the (k, n) cosine and index of the best cell in each of k candidates.

    Args:
        query_descriptors: (n, d) unit vectors.
        candidates: (k, m, d) int8 descriptors.
    """
    cosines = (query_descriptors / DESCRIPTOR_SCALE) @ candidates.flatten(0, 1).float().T
    cosines = cosines.unflatten(1, candidates.shape[:2])
    cell_indices = torch.from_numpy(cosines.numpy().argmax(2))  # much faster than torch's argmax
    return cosines.gather(2, cell_indices[..., None])[..., 0].T, cell_indices.T


def _compute_neighbour_support(
    query_positions: Tensor,
    displacements: Tensor,
    strengths: Tensor,
    parameters: MatchingParameters,
) -> Tensor:
    """Return the (k, n) mean agreement of each match with its nearest matches.

    Args:
        query_positions: (n, 2) positions of the query's cells, in cells.
        displacements: (k, n, 2) offsets from those positions to the matched ones.
        strengths: (k, n) descriptor similarity of each match, from 0 to 1.
        parameters: The number of neighbours, and the tolerances.
    """
    all_distances = torch.cdist(query_positions, query_positions)
    nearest = all_distances.topk(parameters.neighbour_count + 1, largest=False)
    distances, neighbours = nearest.values[:, 1:], nearest.indices[:, 1:]  # 0 is the cell itself
    dx, dy = displacements.permute(2, 1, 0).contiguous()
    squared_errors = (dx[neighbours] - dx[:, None]).square_()
    squared_errors += (dy[neighbours] - dy[:, None]).square_()
    tolerances = parameters.displacement_tolerance_cells + parameters.strain_tolerance * distances
    agreement = (1 - squared_errors / (2 * tolerances[..., None] ** 2)).clamp_(0)
    return (agreement * strengths.T.contiguous()[neighbours].sqrt_()).mean(1).T


def _stack_padded(arrays: list[Array]) -> Tensor:
    """Stack (n, c) arrays to (arrays, max n, c). The zero padding matches nothing."""
    row_count = max(1, *map(len, arrays))
    stacked = np.zeros((len(arrays), row_count, arrays[0].shape[1]), arrays[0].dtype)
    for padded, array in zip(stacked, arrays):
        padded[: len(array)] = array
    return torch.from_numpy(stacked)
