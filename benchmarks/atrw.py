"""Evaluate a dense model on an ATRW split: ranking, two controls, open set and descriptions.

    python benchmarks/atrw.py ATRW [--model shipped] [--split test] [--sift]

The training split has no camera labels, so pseudo-cameras replace both cameras and clips there.
`--sift` also times SIFT voting, as in HotSpotter, on the same images.
"""

import argparse
import json
import time
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from reid.catalogue.extractor import FeatureExtractor
from reid.data import preprocessing
from reid.data.pseudo_cameras import assign_pseudo_cameras
from reid.data.samples import Sample
from reid.data.sources import open_dataset
from reid.dense.ace_decoding import decode_sequence, detect_minutiae
from reid.dense.features import FlankFeatures
from reid.dense.matching import Gallery
from reid.dense.model import DenseModel
from reid.dense.trials import ImageLabels, Trials
from reid.evaluation.metrics import (
    RankingMetrics,
    get_image_protocols,
    rank_queries,
    summarise_metrics,
)
from reid.evaluation.open_set import measure_open_set
from reid.evaluation.rerank import rerank_scores
from reid.models.base import SimilarityFunction
from reid.settings import BUNDLED_MODEL
from synth.ace.alignment import score_alignments
from synth.ace.sequence import Sequence
from synth.common.arrays import Array

QUERY_STRIDE = 6  # the controls and the descriptions use every sixth image as a query


def compute_metrics(
    score_function: SimilarityFunction, queries: list[Sample], samples: list[Sample]
) -> RankingMetrics:
    """Return the ranking metrics of `queries` against the gallery `samples`."""
    query_metrics = rank_queries(score_function, queries, samples, get_image_protocols(samples))
    return summarise_metrics(query_metrics, queries)


def mask_animal(image: Array, features: FlankFeatures) -> Array:
    """Return a copy of the greyscale `image` with the dilated hull of `features` filled in."""
    masked = image.copy()
    if features.cell_count:
        hull = cv2.convexHull(features.image_points.round().astype(np.int32))
        cv2.fillConvexPoly(masked, hull, image.mean())
        cv2.polylines(masked, [hull], True, image.mean(), image.shape[1] // 8)
    return masked


def evaluate_controls(
    model: DenseModel, samples: list[Sample], gallery: Gallery
) -> dict[str, RankingMetrics]:
    """Return the metrics of masked and of mirrored queries, each matched on its original side."""
    queries = samples[::QUERY_STRIDE]
    scores_by_control: dict[str, list[Array]] = {"animal hidden": [], "query mirrored": []}
    for sample, features in zip(queries, gallery.features[::QUERY_STRIDE]):
        image = preprocessing.read_sample_image(sample, model.settings, greyscale=True)
        control_images = [mask_animal(image, features), image[:, ::-1].copy()]
        predictions = model.predict_images(control_images, [None, None])
        for score_rows, prediction in zip(scores_by_control.values(), predictions):
            query = FlankFeatures.from_prediction(prediction).with_side(features.side)
            score_rows.append(gallery.score_query(query))
    return {
        control: compute_metrics(np.array(score_rows).__getitem__, queries, samples)
        for control, score_rows in scores_by_control.items()
    }


def evaluate_descriptions(
    sequences: list[Sequence], individuals: Array, clips: Array
) -> dict[str, float]:
    """Return the top-1 accuracy of matching decoded `sequences`, excluding a query's own clip."""
    is_correct = []
    for query_index in range(0, len(sequences), QUERY_STRIDE):
        is_genuine = individuals == individuals[query_index]
        is_positive = is_genuine & (clips != clips[query_index])
        if is_positive.any():
            scores = score_alignments(sequences[query_index], sequences)
            is_correct.append(scores[is_positive].max() > scores[~is_genuine].max())
    return {"queries": len(is_correct), "top1": round(100 * np.mean(is_correct), 1)}


def time_sift_voting(samples: list[Sample]) -> int:
    """Return the seconds that RootSIFT extraction and all-pairs voting take on `samples`."""
    start_time, sift = time.perf_counter(), cv2.SIFT_create(500)
    descriptor_sets = []
    for sample in samples:
        image = cv2.imread(str(sample.path), cv2.IMREAD_GRAYSCALE)
        _, descriptors = sift.detectAndCompute(image, None)
        if descriptors is not None:
            descriptor_sets.append(np.sqrt(descriptors / descriptors.sum(1, keepdims=True)))
    image_indices = np.repeat(np.arange(len(descriptor_sets)), list(map(len, descriptor_sets)))
    kd_tree = cv2.flann_Index(np.vstack(descriptor_sets), {"algorithm": 1, "trees": 4})
    for descriptors in descriptor_sets:
        neighbours, distances = kd_tree.knnSearch(descriptors, 7, params={"checks": 256})
        vote_weights = distances[:, -1:] - distances[:, 1:-1]
        np.bincount(image_indices[neighbours[:, 1:-1]].ravel(), vote_weights.ravel())
    return round(time.perf_counter() - start_time)


def main() -> None:
    """Parse the command line and print the report as JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("atrw", type=Path)
    parser.add_argument("--model", default=BUNDLED_MODEL)
    parser.add_argument("--split", default="test")
    parser.add_argument("--sift", action="store_true")
    arguments = parser.parse_args()
    extractor = FeatureExtractor(arguments.model)
    samples = assign_pseudo_cameras(open_dataset(arguments.atrw).get_split(arguments.split))

    start_time = time.perf_counter()
    predictions = list(extractor.model.predict_samples(samples))
    features = [FlankFeatures.from_prediction(prediction) for prediction in predictions]
    gallery = Gallery(features, extractor.model.settings.network)
    results = gallery.search_own_images(range(len(samples)))
    score_function = gallery.create_score_function(results)
    matching_seconds = round(time.perf_counter() - start_time)

    # The open set and the descriptions exclude a query's own clip, not its whole camera.
    clip_samples = [replace(s, camera=f"{s.camera} {s.frame and s.frame[0]}") for s in samples]
    labels = ImageLabels.from_samples(features, clip_samples)
    trials = Trials.from_results(labels, np.arange(len(samples)), results)
    sequences = [decode_sequence(p, detect_minutiae(p)) for p in predictions]
    report = {
        "all against all, seconds": matching_seconds,
        "scores": compute_metrics(score_function, samples, samples),
        "reranked": compute_metrics(rerank_scores(score_function, len(samples)), samples, samples),
        **evaluate_controls(extractor.model, samples, gallery),
        "open set": measure_open_set(trials, extractor.thresholds),
        "descriptions": evaluate_descriptions(sequences, labels.individuals, labels.cameras),
    }
    if arguments.sift:
        report["SIFT voting, seconds"] = time_sift_voting(samples)
    print(json.dumps(report))


if __name__ == "__main__":
    main()
