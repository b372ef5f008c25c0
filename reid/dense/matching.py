"""Flank matching: descriptor similarity selects a shortlist, and geometric consistency ranks it."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from reid.dense import verification
from reid.dense.cell_index import CellIndex
from reid.dense.features import DESCRIPTOR_SCALE, FlankFeatures
from reid.dense.verification import MATCHING_PARAMETERS, Correspondences, NetworkName
from reid.models.base import SimilarityFunction
from synth.ace.sequence import Side
from synth.common.arrays import Array
from synth.common.progress import create_progress_bar

EXCLUDED_SCORE = -1
MAX_COARSE_SCORE = 0.01  # below any score that geometric verification supports
COARSE_BLOCK_CELL_COUNT = 4096  # keeps a matrix product within the processor's cache
SIDES: tuple[Side, ...] = ("left", "right")

MAX_EXHAUSTIVE_IMAGE_COUNT = 1200  # per side; also the number of images that a search reports
EXHAUSTIVE_SEARCHES_BEFORE_INDEXING = 64  # together they cost about half as much as an index
MAX_INDEX_GROWTH = 2  # an index is rebuilt, with more centroids, when it has grown by this factor


@dataclass(frozen=True)
class SearchResult:
    """The m gallery images most like a query, of which the first k were verified."""

    image_indices: Array  # (m,)
    scores: Array  # (m,) from 0 to 100; at most MAX_COARSE_SCORE for an unverified image
    shared_fractions: Array  # (k,) the fraction of a flank that both images show


class Gallery:
    """The features of the images that queries are matched against, in the order of addition.

    A search compares the query with every candidate, until there are more than
    MAX_EXHAUSTIVE_IMAGE_COUNT and it has done so EXHAUSTIVE_SEARCHES_BEFORE_INDEXING times. From
    then on a `CellIndex` selects the shortlist, so n searches among n images take linear time.
    """

    def __init__(self, features: Sequence[FlankFeatures], network: NetworkName) -> None:
        """Start with `features`, which may be empty, from a model whose network is `network`."""
        self.features: list[FlankFeatures] = []
        self.parameters = MATCHING_PARAMETERS[network]
        # An image whose side is unknown belongs to both sides.
        self._side_masks = {side: np.zeros(0, bool) for side in SIDES}
        self._cell_indexes: dict[Side, CellIndex] = {}
        self._large_search_count = 0
        self._skin_masks: dict[int, Array] = {}
        self.add(features)

    def add(self, features: Sequence[FlankFeatures]) -> range:
        """Append `features`, and return their image indices."""
        new_indices = range(len(self.features), len(self.features) + len(features))
        self.features += features
        for side in SIDES:
            is_of_side = np.array([flank.known_side in (side, None) for flank in features], bool)
            self._side_masks[side] = np.append(self._side_masks[side], is_of_side)
            if cell_index := self._cell_indexes.get(side):
                for image_index in itertools.compress(new_indices, is_of_side):
                    cell_index.add(image_index, self.features[image_index])
        return new_indices

    def search(self, query: FlankFeatures, candidate_mask: Array | None = None) -> SearchResult:
        """Score `query` against the images that are not of the opposite side.

        Args:
            query: The flank to search for.
            candidate_mask: (gallery size,) boolean mask of the images to consider; None for all.
        """
        sides = (query.known_side,) if query.known_side else SIDES
        is_candidate = np.logical_or.reduce([self._side_masks[side] for side in sides])
        if candidate_mask is not None:
            is_candidate &= candidate_mask
        candidates = np.flatnonzero(is_candidate).astype(np.int32)
        if not len(candidates) or query.cell_count <= self.parameters.neighbour_count:
            return SearchResult(candidates[:0], np.zeros(0, np.float32), np.zeros(0))

        is_large = len(candidates) > MAX_EXHAUSTIVE_IMAGE_COUNT * len(sides)
        self._large_search_count += is_large
        if is_large and self._large_search_count > EXHAUSTIVE_SEARCHES_BEFORE_INDEXING:
            coarse_scores = self._compute_votes(query, sides)[candidates]
        else:
            coarse_scores = self._compute_coarse_scores(query, candidates)
        order = np.argsort(-coarse_scores, kind="stable")[: MAX_EXHAUSTIVE_IMAGE_COUNT * len(sides)]
        candidates = candidates[order]
        scores = MAX_COARSE_SCORE * coarse_scores[order].clip(0, 1).astype(np.float32)
        shortlist = candidates[: self.parameters.shortlist_size].tolist()
        scores[: len(shortlist)] += verification.score_candidates(
            query, [self.features[index] for index in shortlist], self.parameters
        )
        shared_fractions = verification.compute_shared_fractions(
            verification.compute_skin_mask(query), np.array([*map(self._get_skin_mask, shortlist)])
        )
        return SearchResult(candidates, scores, shared_fractions)

    def score_query(self, query: FlankFeatures, candidate_mask: Array | None = None) -> Array:
        """Return the (gallery size,) scores of `search`, with EXCLUDED_SCORE for other images."""
        return self._expand_scores(self.search(query, candidate_mask))

    def find_correspondences(
        self, query: FlankFeatures, candidate_indices: Array
    ) -> Correspondences:
        """Match each cell of `query` to a cell of each image at (k,) `candidate_indices`."""
        candidates = [self.features[index] for index in candidate_indices]
        return verification.find_correspondences(query, candidates, self.parameters)

    def search_own_images(
        self, image_indices: Sequence[int], get_mask: Callable[[int], Array] | None = None
    ) -> list[SearchResult]:
        """Search for each image at `image_indices`, under the mask that `get_mask` gives for it."""
        results = []
        with create_progress_bar("matching", len(image_indices), unit="image") as progress_bar:
            for index in image_indices:
                candidate_mask = get_mask(index) if get_mask else None
                results.append(self.search(self.features[index], candidate_mask))
                progress_bar.update()
        return results

    def score_all_pairs(self) -> SimilarityFunction:
        """Search for every image, and return an accessor for rows of the matrix of scores."""
        return self.create_score_function(self.search_own_images(range(len(self.features))))

    def create_score_function(self, results: Sequence[SearchResult]) -> SimilarityFunction:
        """Return an accessor that expands `results` to dense rows, only when they are read."""
        return lambda rows: np.array([self._expand_scores(result) for result in results[rows]])

    def _expand_scores(self, result: SearchResult) -> Array:
        scores = np.full(len(self.features), EXCLUDED_SCORE, np.float32)
        scores[result.image_indices] = result.scores
        return scores

    def _get_skin_mask(self, image_index: int) -> Array:
        if image_index not in self._skin_masks:
            features = self.features[image_index]
            self._skin_masks[image_index] = verification.compute_skin_mask(features)
        return self._skin_masks[image_index]

    def _compute_votes(self, query: FlankFeatures, sides: tuple[Side, ...]) -> Array:
        """Return (gallery size,) coarse scores from the indexes of `sides`, building if needed."""
        side_votes = [np.zeros(len(self.features))]
        for side in sides:
            image_count, cell_index = self._side_masks[side].sum(), self._cell_indexes.get(side)
            if not cell_index or image_count > MAX_INDEX_GROWTH * cell_index.initial_image_count:
                image_indices = np.flatnonzero(self._side_masks[side]).tolist()
                images = {index: self.features[index] for index in image_indices}
                if not any(features.cell_count for features in images.values()):
                    continue
                cell_index = self._cell_indexes[side] = CellIndex(images, self.parameters)
            side_votes.append(cell_index.compute_votes(query, len(self.features)))
        return np.maximum.reduce(side_votes)

    @torch.inference_mode()
    def _compute_coarse_scores(self, query: FlankFeatures, candidates: Array) -> Array:
        """Return one score for each of `candidates`, from descriptor similarity alone."""
        cell_count, step = self.parameters.coarse_cell_count, self.parameters.coarse_query_step
        query_descriptors = verification.dequantise_descriptors(query.descriptors[:cell_count:step])
        query_descriptors = query_descriptors.T / DESCRIPTOR_SCALE
        block_size = max(COARSE_BLOCK_CELL_COUNT // cell_count, 1)
        block_cosines = []
        for start in range(0, len(candidates), block_size):
            indices = candidates[start : start + block_size].tolist()
            block = np.zeros((cell_count, len(indices), len(query_descriptors)), np.int8)
            for column, index in enumerate(indices):
                descriptors = self.features[index].descriptors[:cell_count]
                block[: len(descriptors), column] = descriptors
            block_cosines.append((torch.from_numpy(block).float() @ query_descriptors).amax(0))
        best_cosines = torch.cat(block_cosines)
        # A descriptor that matches every flank is uninformative, so its mean cosine is subtracted.
        distinctiveness = (best_cosines - best_cosines.mean(0)).relu().square().mean(1)
        return (distinctiveness + 1e-3 * best_cosines.mean(1).relu()).numpy()
