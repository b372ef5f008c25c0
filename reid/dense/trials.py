"""Searches among labelled images, and their outcomes under given thresholds and enrolments."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from reid.data.samples import Sample
from reid.dense.features import FlankFeatures
from reid.dense.matching import Gallery, SearchResult
from reid.dense.quality import NEW_VERDICT_MINIMUMS, find_quality_failure, find_unusable_reason
from reid.dense.thresholds import Thresholds
from synth.common.arrays import Array


@dataclass(frozen=True)
class ImageLabels:
    """What is known of each of n images. Every array is (n,)."""

    identities: Array  # the name of the image's individual
    individuals: Array  # its index
    cameras: Array  # an index that is distinct for each individual and camera
    is_usable: Array
    is_good: Array  # usable, and of the quality that the verdict "new" needs

    @classmethod
    def from_samples(cls, features: Sequence[FlankFeatures], samples: Sequence[Sample]) -> Self:
        """Label the `features` of `samples`, each of which has a camera."""
        is_usable = np.array([not find_unusable_reason(flank) for flank in features])
        is_clear = [not find_quality_failure(flank, NEW_VERDICT_MINIMUMS) for flank in features]
        camera_keys = [f"{sample.individual} {sample.camera}" for sample in samples]
        return cls(
            identities=np.array([sample.identity for sample in samples]),
            individuals=np.unique([s.individual for s in samples], return_inverse=True)[1],
            cameras=np.unique(camera_keys, return_inverse=True)[1],
            is_usable=is_usable,
            is_good=is_usable & is_clear,
        )

    def count_flanks(self, is_enrolled: Array) -> int:
        """Return the number of enrolled flanks per side, taking the sides to be equally common."""
        return (len(np.unique(self.individuals[is_enrolled])) + 1) // 2

    def count_frames(self, is_enrolled: Array) -> Array:
        """Return the (n,) number of enrolled images of each image's individual."""
        return np.bincount(self.individuals, is_enrolled)[self.individuals]

    def count_other_camera_frames(self, is_enrolled: Array) -> Array:
        """Return `count_frames` without the images from each image's own camera."""
        return self.count_frames(is_enrolled) - np.bincount(self.cameras, is_enrolled)[self.cameras]


@dataclass(frozen=True)
class Outcomes:
    """The (q,) best adjusted scores of q queries, as multiples of a threshold."""

    genuine: Array  # with the query's own individual, from another camera
    impostor: Array  # with any other individual

    @property
    def best(self) -> Array:
        """The best multiple in the whole gallery."""
        return np.maximum(self.genuine, self.impostor)


@dataclass(frozen=True)
class Trials:
    """The k verified candidates of each of q queries. An ignored candidate has a score of 0."""

    labels: ImageLabels
    query_indices: Array  # (q,) into `labels`
    image_indices: Array  # (q, k)
    scores: Array  # (q, k)
    shared_fractions: Array  # (q, k)

    @classmethod
    def from_results(
        cls, labels: ImageLabels, query_indices: Array, results: Sequence[SearchResult]
    ) -> Self:
        """Tabulate the `results` of the queries at `query_indices`.

        Unusable images are ignored, and so are those of a query's own individual and camera,
        which would be too easy to match.
        """
        shape = (len(results), max([1, *(len(result.shared_fractions) for result in results)]))
        image_indices, scores, fractions = np.zeros(shape, int), np.zeros(shape), np.zeros(shape)
        for row, result in enumerate(results):
            count = len(result.shared_fractions)
            image_indices[row, :count] = result.image_indices[:count]
            scores[row, :count] = result.scores[:count]
            fractions[row, :count] = result.shared_fractions
        scores *= labels.cameras[image_indices] != labels.cameras[query_indices, None]
        scores *= labels.is_usable[image_indices] & labels.is_usable[query_indices, None]
        return cls(labels, query_indices, image_indices, scores, fractions)

    @property
    def is_genuine(self) -> Array:
        """Whether each of the (q, k) candidates is of the query's individual."""
        individuals = self.labels.individuals
        return individuals[self.image_indices] == individuals[self.query_indices, None]

    def ignore_pairs(self, identity_pairs: Iterable[tuple[str, str]]) -> Self:
        """Return these trials without the comparisons between each pair of identities."""
        is_ignored = mask_identity_pairs(self.labels.identities, self.query_indices, identity_pairs)
        is_ignored = np.take_along_axis(is_ignored, self.image_indices, 1)
        return replace(self, scores=self.scores * ~is_ignored)

    def select_images(self, is_selected: Array) -> Self:
        """Return the trials among the images of the (n,) mask `is_selected`."""
        is_usable, is_good = self.labels.is_usable & is_selected, self.labels.is_good & is_selected
        rows = is_selected[self.query_indices]
        return type(self)(
            replace(self.labels, is_usable=is_usable, is_good=is_good),
            self.query_indices[rows],
            self.image_indices[rows],
            (self.scores * is_selected[self.image_indices])[rows],
            self.shared_fractions[rows],
        )

    def compute_match_ratios(self, thresholds: Thresholds, is_enrolled: Array) -> Array:
        """Return the (q, k) multiples of the match threshold, with the (n,) mask `is_enrolled`."""
        scores, flank_count, frame_counts = self._enroll_images(thresholds, is_enrolled)
        return scores / thresholds.get_match_threshold(flank_count, frame_counts)

    def compute_match_outcomes(self, thresholds: Thresholds, is_enrolled: Array) -> Outcomes:
        """Return the best of `compute_match_ratios`. A multiple of at least 1 is a firm match."""
        return self._reduce_ratios(self.compute_match_ratios(thresholds, is_enrolled))

    def compute_new_outcomes(self, thresholds: Thresholds, is_enrolled: Array) -> Outcomes:
        """Return the best multiples of the new threshold. A good query below 1 is called new."""
        scores, flank_count, frame_counts = self._enroll_images(thresholds, is_enrolled)
        return self._reduce_ratios(
            (scores + 1e-9) / (thresholds.get_new_threshold(flank_count, frame_counts) + 1e-9)
        )

    def _enroll_images(
        self, thresholds: Thresholds, is_enrolled: Array
    ) -> tuple[Array, int, Array]:
        """Return the (q, k) adjusted scores, the flank count and the (q, k) frame counts."""
        labels = self.labels
        is_enrolled = is_enrolled & labels.is_usable
        frame_counts = np.where(
            self.is_genuine,
            labels.count_other_camera_frames(is_enrolled)[self.query_indices, None],
            labels.count_frames(is_enrolled)[self.image_indices],
        )
        scores = thresholds.adjust_score(self.scores, self.shared_fractions)
        scores *= is_enrolled[self.image_indices]
        return scores, labels.count_flanks(is_enrolled), frame_counts.clip(1)

    def _reduce_ratios(self, ratios: Array) -> Outcomes:
        is_genuine = self.is_genuine
        return Outcomes((ratios * is_genuine).max(1), (ratios * ~is_genuine).max(1))


def search_across_cameras(
    gallery: Gallery, labels: ImageLabels, query_indices: Array
) -> list[SearchResult]:
    """Search `gallery` for each of its images at `query_indices`, without that image's camera."""
    return gallery.search_own_images(
        query_indices.tolist(), lambda index: labels.cameras != labels.cameras[index]
    )


def mask_identity_pairs(
    identities: Array, query_indices: Array, identity_pairs: Iterable[tuple[str, str]]
) -> Array:
    """Return whether each query and each of (n,) `identities` form one of the pairs, as (q, n)."""
    is_pair = np.zeros((len(query_indices), len(identities)), bool)
    for pair in identity_pairs:
        for first, second in (pair, pair[::-1]):
            is_pair[np.ix_(identities[query_indices] == first, identities == second)] = True
    return is_pair
