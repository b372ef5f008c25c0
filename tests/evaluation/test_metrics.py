"""Ranking metrics, their intervals and re-ranking, checked against reference implementations."""

import importlib.util
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reid.data.samples import Sample
from reid.data.sources import open_dataset
from reid.evaluation.evaluate import write_ranking
from reid.evaluation.metrics import (
    METRIC_NAMES,
    get_image_protocols,
    rank_queries,
    summarise_metrics,
)
from reid.evaluation.rerank import rerank_scores


def create_samples(identities):
    return [
        Sample(Path(str(index)), str(identity), individual=str(identity))
        for index, identity in enumerate(identities)
    ]


def compute_metrics(similarities, samples):
    protocols = get_image_protocols(samples)
    query_metrics = rank_queries(similarities.__getitem__, samples, samples, protocols)
    return summarise_metrics(query_metrics, samples)


def sample_similarities(identities, noise_std, seed=0):
    """Return the cosine matrix of noisy embeddings that cluster by integer identity."""
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(max(identities) + 1, 12))
    embeddings = centres[identities] + rng.normal(0, noise_std, (len(identities), 12))
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    return embeddings @ embeddings.T


@settings(max_examples=30)
@given(st.integers(0, 10**6))
def test_metrics_equal_those_of_a_full_sort(seed):
    identities = np.arange(20) // 4
    similarities = sample_similarities(identities, 2, seed)
    expected = []
    for query, scores in enumerate(similarities):
        is_correct = [identities[i] == identities[query] for i in np.argsort(-scores) if i != query]
        ranks = 1 + np.flatnonzero(is_correct)
        expected.append((np.mean(np.arange(1, 4) / ranks), ranks[0] == 1, ranks[0] <= 5))
    metrics = compute_metrics(similarities, create_samples(identities))
    actual = [metrics[name] for name in METRIC_NAMES]
    assert actual == pytest.approx(100 * np.mean(expected, 0), abs=0.06)


@settings(max_examples=30)
@given(st.integers(0, 10**6))
def test_metrics_depend_only_on_rank_and_never_fall_when_correct_matches_rise(seed):
    rng = np.random.default_rng(seed)
    identities = rng.integers(6, size=20)
    similarities = sample_similarities(identities, 2, seed).round(1)  # rounding creates ties
    order = rng.permutation(20)
    metrics = compute_metrics(similarities, create_samples(identities))
    transformed = np.exp(similarities)[order][:, order]
    assert compute_metrics(transformed, create_samples(identities[order])) == metrics
    increase = rng.random((20, 20)) * (identities[:, None] == identities)
    improved = compute_metrics(similarities + increase, create_samples(identities))
    assert all(improved[name] >= metrics[name] for name in METRIC_NAMES)
    assert metrics["top1"] <= metrics["top5"] <= 100


def test_constant_similarities_give_zero_top5():
    assert compute_metrics(np.ones((20, 20)), create_samples(np.arange(20) // 2))["top5"] == 0


def test_interval_narrows_with_more_individuals_but_not_with_more_images():
    def compute_interval_width(individual_count, images_per_individual):
        identities = np.repeat(np.arange(individual_count), images_per_individual)
        query_metrics = {"": np.tile(identities % 2, (3, 1)).T * 1.0}
        metrics = summarise_metrics(query_metrics, create_samples(identities))
        return np.ptp(metrics["intervals"]["top1"])

    assert compute_interval_width(25, 2) == compute_interval_width(25, 50)
    assert compute_interval_width(25, 2) == pytest.approx(2 * 1.96 * 50 / 5, abs=4)
    assert compute_interval_width(400, 2) == pytest.approx(2 * 1.96 * 50 / 20, abs=1)


def test_atrw_metrics_and_ranking_agree_with_official_protocol(shared_directory, tmp_path):
    script_path = shared_directory / "tools/atrw_score.py"
    spec = importlib.util.spec_from_file_location("official_scorer", script_path)
    official_scorer = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(official_scorer)
    samples = open_dataset(shared_directory / "atrw").get_split("test")
    _, identities = np.unique([sample.identity for sample in samples], return_inverse=True)
    similarities = sample_similarities(identities, 0.8)
    write_ranking(tmp_path / "ranking.json", similarities.__getitem__, samples)
    rankings = json.loads((tmp_path / "ranking.json").read_text())
    expected = official_scorer.score({row["query_id"]: row["ans_ids"] for row in rankings})
    assert len(expected) == 10
    assert expected.items() < compute_metrics(similarities, samples).items()


def test_reranking_equals_published_algorithm_and_raises_map():
    identities = np.arange(120) // 12
    item_count = len(identities)
    similarities = sample_similarities(identities, 0.8)
    distances = (1 - similarities) / (1 - similarities).max(1, keepdims=True)
    order = np.argsort(distances, 1)

    def find_reciprocal_neighbours(item, k):
        return {other for other in order[item, : k + 1] if item in order[other, : k + 1]}

    weights = np.zeros_like(distances)
    for item in range(item_count):
        neighbours = find_reciprocal_neighbours(item, 20)
        candidate_sets = [find_reciprocal_neighbours(other, 10) for other in neighbours]
        expansions = [s for s in candidate_sets if 3 * len(s & neighbours) > 2 * len(s)]
        members = list(neighbours.union(*expansions))
        weights[item, members] = np.exp(-distances[item, members])
    weights = (weights / weights.sum(1, keepdims=True))[order[:, :6]].mean(1)
    intersections = np.minimum(weights[:, None], weights).sum(2)
    expected_distances = 0.7 * (1 - intersections / (2 - intersections)) + 0.3 * distances

    score_function = rerank_scores(lambda rows: similarities[rows].copy(), item_count)
    reranked = score_function(slice(0, item_count))
    assert 0.7 - reranked == pytest.approx(expected_distances, abs=1e-6)
    samples = create_samples(identities)
    original_map = compute_metrics(similarities, samples)["mAP"]
    assert compute_metrics(reranked, samples)["mAP"] > original_map + 3
