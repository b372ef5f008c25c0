"""An inverted file of cell descriptors, which finds similar images in near-constant time.

Each cell is stored in the list of its nearest centroid, and an HNSW graph finds the centroids. The
number of centroids grows with the number of cells, so the lists stay short. A graph over the cells
themselves would be slower to build, and one burst's frames would fill all of a query's neighbours.
"""

from collections.abc import Mapping

import numpy as np
import voyager

from reid.dense.features import DESCRIPTOR_SCALE, FlankFeatures
from reid.dense.verification import MatchingParameters
from synth.common.arrays import Array
from synth.common.rng import create_rng

CELLS_PER_CENTROID = 32
PROBE_COUNT = 4  # lists that are read for each cell of a query
GRAPH_DEGREE, GRAPH_BUILD_WIDTH, GRAPH_SEARCH_WIDTH = 12, 48, 16  # HNSW's M, ef_construction, ef


class CellIndex:
    """The most matchable cells of a growing set of images. Equal inputs give equal results.

    Attributes:
        initial_image_count: The number of images that the centroids were sampled from.
    """

    def __init__(self, images: Mapping[int, FlankFeatures], parameters: MatchingParameters) -> None:
        """Index `images`, which are keyed by image index and have at least one cell in all."""
        self.initial_image_count = len(images)
        self._parameters = parameters
        descriptors = np.concatenate(
            [features.descriptors[: parameters.coarse_cell_count] for features in images.values()]
        )
        sample_size = max(len(descriptors) // CELLS_PER_CENTROID, 1)
        rng = create_rng(0, "centroids")
        # Equal vectors can disconnect the graph.
        centroids = np.unique(rng.choice(descriptors, sample_size, replace=False), axis=0)
        dimension_count = descriptors.shape[1]
        self._graph = voyager.Index(
            voyager.Space.Cosine,
            dimension_count,
            M=GRAPH_DEGREE,
            ef_construction=GRAPH_BUILD_WIDTH,
            max_elements=len(centroids),
        )
        # With several threads, the graph would depend on their timing.
        self._graph.add_items(rng.permutation(centroids).astype(np.float32), num_threads=1)
        self._lists = [bytearray() for _ in centroids]
        self._record_type = np.dtype(
            [("image", "i4"), ("skin", "f4", 2), ("descriptor", "i1", dimension_count)], align=True
        )
        for image_index, features in images.items():
            self.add(image_index, features)

    def add(self, image_index: int, features: FlankFeatures) -> None:
        """Store the most matchable cells of `features` under `image_index`."""
        cell_count = min(features.cell_count, self._parameters.coarse_cell_count)
        if not cell_count:
            return
        records = np.zeros(cell_count, self._record_type)
        records["image"] = image_index
        records["skin"] = features.skin_coordinates[:cell_count]
        records["descriptor"] = features.descriptors[:cell_count]
        list_indices = self._find_centroids(records["descriptor"], 1).ravel().tolist()
        for list_index, record in zip(list_indices, records.view(f"V{records.itemsize}").tolist()):
            self._lists[list_index] += record

    def compute_votes(self, query: FlankFeatures, image_count: int) -> Array:
        """Return (`image_count`,) similarities to `query`: 0 for most images, and rarely over 1."""
        descriptors = query.descriptors[: self._parameters.coarse_cell_count].astype(np.float32)
        list_indices = self._find_centroids(descriptors, min(PROBE_COUNT, len(self._lists)))
        probed_lists = [self._lists[index] for index in list_indices.ravel().tolist()]
        records = np.frombuffer(b"".join(probed_lists), self._record_type)
        byte_counts = np.reshape([*map(len, probed_lists)], list_indices.shape).sum(1)
        cell_indices = np.repeat(np.arange(len(descriptors)), byte_counts // records.itemsize)

        offsets = records["skin"] - query.skin_coordinates.astype(np.float32).take(cell_indices, 0)
        is_near = np.hypot(*offsets.T) < self._parameters.max_skin_distance_metres
        products = np.einsum(
            "ij,ij->i", records["descriptor"].astype(np.float32), descriptors.take(cell_indices, 0)
        )
        cosines, cell_indices = products[is_near] / DESCRIPTOR_SCALE**2, cell_indices[is_near]
        # A cell that resembles every image is uninformative, so its mean cosine is subtracted.
        mean_cosines = np.bincount(cell_indices, cosines) / np.bincount(cell_indices).clip(1)
        weights = (cosines - mean_cosines[cell_indices]).clip(0)
        return np.bincount(records["image"][is_near], weights, image_count) / len(descriptors)

    def _find_centroids(self, descriptors: Array, count: int) -> Array:
        """Return the (n, `count`) indices of the centroids nearest to (n, d) `descriptors`."""
        vectors = np.ascontiguousarray(descriptors, np.float32)
        return self._graph.query(vectors, count, num_threads=1, query_ef=GRAPH_SEARCH_WIDTH)[0]
