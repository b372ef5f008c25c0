"""mAP and top-k accuracy under each protocol, with bootstrap intervals over individuals."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypedDict, cast

import numpy as np

from reid.data.samples import Sample
from reid.models.base import SimilarityFunction
from synth.common.arrays import Array
from synth.common.rng import create_rng

METRIC_NAMES = ("mAP", "top1", "top5")
QUERY_BATCH_SIZE = 256  # bounds memory to a multiple of the gallery size
BOOTSTRAP_SAMPLE_COUNT = 1000
MAX_DUPLICATE_FRAME_DISTANCE = 3  # ATRW ignores frames of one clip that are this close


class RankingMetrics(TypedDict, total=False):
    """Percentages under each protocol that has a valid query.

    A key's prefix names its protocol: none for the standard one, `single_` and `cross_` for
    ATRW's two kinds of query, `strict_` for matches from another camera only, and
    `other_pictures_` for text queries without the captioned image. `mmAP` is the mean of
    `single_mAP` and `cross_mAP`, and `intervals` holds each metric's 95% confidence interval.
    """

    # The metrics keep their published spelling, which is not snake case.
    mAP: float
    top1: float
    top5: float
    single_mAP: float
    single_top1: float
    single_top5: float
    cross_mAP: float
    cross_top1: float
    cross_top5: float
    strict_mAP: float
    strict_top1: float
    strict_top5: float
    other_pictures_mAP: float
    other_pictures_top1: float
    other_pictures_top5: float
    mmAP: float
    strict_top1_per_flank: float
    intervals: dict[str, list[float]]


@dataclass(frozen=True)
class Protocol:
    """Selects the queries, and the correct matches that are excluded from their rankings."""

    ignores_match: Callable[[Sample, Sample], bool]  # takes the query and a gallery image
    includes_query: Callable[[Sample], bool] = lambda query: True


def _is_near_duplicate(query: Sample, match: Sample) -> bool:
    """Return whether `match` is `query` itself, or an adjacent frame of the same video clip."""
    if not (query.frame and match.frame):
        return query is match
    (query_clip, query_frame), (match_clip, match_frame) = query.frame, match.frame
    is_same_clip = (query.camera, query_clip) == (match.camera, match_clip)
    return is_same_clip and abs(query_frame - match_frame) <= MAX_DUPLICATE_FRAME_DISTANCE


TEXT_PROTOCOLS = {
    "": Protocol(lambda query, match: False),
    "other_pictures_": Protocol(_is_near_duplicate),
}


def get_image_protocols(gallery: list[Sample]) -> dict[str, Protocol]:
    """Return the protocols for image queries on `gallery`, by their prefix in the report."""
    protocols = {"": Protocol(_is_near_duplicate)}
    if gallery[0].frame:
        protocols["single_"] = Protocol(_is_near_duplicate, lambda query: not query.cross_camera)
        protocols["cross_"] = Protocol(_is_near_duplicate, lambda query: query.cross_camera)
    protocols["strict_"] = Protocol(
        # An image without a camera label may be from the query's camera.
        ignores_match=lambda query, match: match.camera in (query.camera, None),
        includes_query=lambda query: query.camera is not None,
    )
    return protocols


def iterate_score_rows(score_function: SimilarityFunction, row_count: int) -> Iterator[Array]:
    """Yield the first `row_count` rows of `score_function`, computing them in batches."""
    for start in range(0, row_count, QUERY_BATCH_SIZE):
        yield from score_function(slice(start, min(start + QUERY_BATCH_SIZE, row_count)))


def rank_queries(
    score_function: SimilarityFunction,
    queries: list[Sample],
    gallery: list[Sample],
    protocols: dict[str, Protocol],
) -> dict[str, Array]:
    """Compute the metrics of each query under each protocol.

    Args:
        score_function: Returns rows of the (queries, gallery) similarity matrix.
        queries: The samples of its rows.
        gallery: The samples of its columns.
        protocols: The protocols, by their prefix in the report.

    Returns:
        For each protocol with a valid query, a (queries, METRIC_NAMES) array from 0 to 1. A row is
        NaN if the protocol excludes the query or leaves it no correct match.
    """
    indices_by_individual = defaultdict[str, list[int]](list)
    for index, sample in enumerate(gallery):
        indices_by_individual[sample.individual].append(index)
    results = {prefix: np.full((len(queries), len(METRIC_NAMES)), np.nan) for prefix in protocols}
    score_rows = iterate_score_rows(score_function, len(queries))
    for query_index, (query, scores) in enumerate(zip(queries, score_rows)):
        genuine_indices = indices_by_individual[query.individual]
        impostor_scores = np.sort(np.delete(scores, genuine_indices))
        for prefix, protocol in protocols.items():
            positives = [
                i for i in genuine_indices if not protocol.ignores_match(query, gallery[i])
            ]
            if not positives or not protocol.includes_query(query):
                continue
            hit_counts = np.arange(1, len(positives) + 1)
            # Impostors win ties, so a model with constant scores gets the worst ranks.
            beaten_counts = impostor_scores.searchsorted(np.sort(scores[positives])[::-1])
            ranks = hit_counts + len(impostor_scores) - beaten_counts
            results[prefix][query_index] = (hit_counts / ranks).mean(), ranks[0] <= 1, ranks[0] <= 5
    return {prefix: values for prefix, values in results.items() if not np.isnan(values).all()}


def summarise_metrics(query_metrics: dict[str, Array], queries: list[Sample]) -> RankingMetrics:
    """Average the result of `rank_queries` over `queries`, as percentages with 95% intervals.

    The bootstrap resamples individuals, because the queries of one individual are correlated.
    """
    individuals, individual_indices = np.unique(
        [query.individual for query in queries], return_inverse=True
    )
    individual_count = len(individuals)
    resampled_counts = create_rng(0, "bootstrap").multinomial(
        individual_count, [1 / individual_count] * individual_count, BOOTSTRAP_SAMPLE_COUNT
    )
    # Row 0 gives the point estimate, and the other rows give the bootstrap estimates.
    weights = np.vstack([np.ones(individual_count), resampled_counts])

    def sum_weighted(values: Array) -> Array:
        return weights @ np.bincount(individual_indices, values, individual_count)

    estimates = {}
    for prefix, metrics in query_metrics.items():
        query_counts = sum_weighted(~np.isnan(metrics[:, 0]))
        query_counts = np.where(query_counts > 0, query_counts, np.nan)
        for name, values in zip(METRIC_NAMES, np.nan_to_num(metrics).T):
            estimates[prefix + name] = 100 * sum_weighted(values) / query_counts
    if "single_mAP" in estimates and "cross_mAP" in estimates:
        # Rounded first, so that it equals the mean of the two reported values.
        estimates["mmAP"] = (estimates["single_mAP"].round(1) + estimates["cross_mAP"].round(1)) / 2

    report = cast(
        RankingMetrics, {name: round(float(values[0]), 1) for name, values in estimates.items()}
    )
    if "strict_" in query_metrics:
        top1 = query_metrics["strict_"][:, METRIC_NAMES.index("top1")]
        flank_means = [
            np.nanmean(top1[individual_indices == index])
            for index in np.unique(individual_indices[~np.isnan(top1)])
        ]
        report["strict_top1_per_flank"] = round(100 * float(np.mean(flank_means)), 1)
    report["intervals"] = {
        name: np.nanpercentile(values[1:], (2.5, 97.5)).round(1).tolist()
        for name, values in estimates.items()
    }
    return report
