"""k-reciprocal re-ranking (Zhong et al., CVPR 2017), using sparse matrices and no n × n array."""

import numpy as np
from scipy import sparse

from reid.evaluation.metrics import iterate_score_rows
from reid.models.base import SimilarityFunction
from synth.common.arrays import Array

NEIGHBOUR_COUNT = 20  # k1 in the paper
QUERY_EXPANSION_COUNT = 6  # k2
ORIGINAL_DISTANCE_WEIGHT = 0.3  # lambda


def rerank_scores(score_function: SimilarityFunction, item_count: int) -> SimilarityFunction:
    """Return similarities that combine `score_function` with the Jaccard index of neighbourhoods.

    Both functions return rows of an (item_count, item_count) matrix.
    """
    encodings = _encode_neighbourhoods(score_function, item_count)
    inverted_index = encodings.T.tocsr()

    def compute_reranked_rows(rows: slice) -> Array:
        distances = np.array([_compute_distances(scores) for scores in score_function(rows)])
        result = -ORIGINAL_DISTANCE_WEIGHT * distances
        for result_row, item_index in zip(result, range(item_count)[rows]):
            entries = slice(*encodings.indptr[item_index : item_index + 2])
            overlapping = inverted_index[encodings.indices[entries]]
            item_weights = np.repeat(encodings.data[entries], np.diff(overlapping.indptr))
            intersection = np.bincount(
                overlapping.indices, np.minimum(overlapping.data, item_weights), item_count
            )
            result_row += (1 - ORIGINAL_DISTANCE_WEIGHT) * intersection / (2 - intersection)
        return result

    return compute_reranked_rows


def _encode_neighbourhoods(score_function: SimilarityFunction, item_count: int) -> sparse.csr_array:
    """Return the weights of each item's expanded k-reciprocal neighbours. Each row sums to 1."""
    neighbours = _find_nearest_neighbours(score_function, item_count)
    reciprocal = _build_reciprocal_graph(neighbours)
    half_reciprocal = _build_reciprocal_graph(neighbours[:, : NEIGHBOUR_COUNT // 2 + 1])
    # A neighbour's own set is added if more than two thirds of it is already in the item's set.
    overlap = (reciprocal @ half_reciprocal.T).multiply(reciprocal)
    is_expanded = overlap.multiply(1 / half_reciprocal.sum(1)) > 2 / 3 + 1e-9
    encodings = (reciprocal + is_expanded @ half_reciprocal).tocsr()
    for item_index, scores in enumerate(iterate_score_rows(score_function, item_count)):
        entries = slice(*encodings.indptr[item_index : item_index + 2])
        weights = np.exp(-_compute_distances(scores)[encodings.indices[entries]])
        encodings.data[entries] = weights / weights.sum()
    expansion = neighbours[:, :QUERY_EXPANSION_COUNT]
    return (_build_neighbour_graph(expansion) @ encodings / expansion.shape[1]).tocsr()


def _find_nearest_neighbours(score_function: SimilarityFunction, item_count: int) -> Array:
    """Return (item_count, k) indices: each item, then up to NEIGHBOUR_COUNT others by distance."""
    column_count = min(NEIGHBOUR_COUNT + 1, item_count)
    neighbours = np.empty((item_count, column_count), int)
    for item_index, scores in enumerate(iterate_score_rows(score_function, item_count)):
        distances = _compute_distances(scores)
        distances[item_index] = -1
        nearest = np.argpartition(distances, column_count - 1)[:column_count]
        neighbours[item_index] = nearest[np.argsort(distances[nearest], kind="stable")]
    return neighbours


def _build_neighbour_graph(neighbours: Array) -> sparse.csr_array:
    """Return the (n, n) adjacency matrix of the (n, k) indices `neighbours`."""
    item_count, column_count = neighbours.shape
    row_starts = np.arange(0, neighbours.size + 1, column_count)
    return sparse.csr_array(
        (np.ones(neighbours.size), neighbours.flatten(), row_starts), (item_count, item_count)
    )


def _build_reciprocal_graph(neighbours: Array) -> sparse.csr_array:
    """Return the (n, n) adjacency matrix of the pairs that are each other's `neighbours`."""
    graph = _build_neighbour_graph(neighbours)
    return graph.multiply(graph.T).tocsr()


def _compute_distances(scores: Array) -> Array:
    """Return distances from 0 to 1; for cosines, the paper's normalised squared distances."""
    return (scores.max() - scores) / max(np.ptp(scores), 1e-12)
