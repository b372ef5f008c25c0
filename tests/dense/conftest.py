"""Fixtures of the dense model's tests."""

from dataclasses import replace

import numpy as np
import pytest

from reid.dense.features import DESCRIPTOR_SCALE, FlankFeatures, FlankMetrics

GOOD_METRICS = FlankMetrics(
    side_logit=5,
    stripe_fraction=0.25,
    visible_fraction=1,
    stripe_confidence=0.75,
    size_pixels=200,
    coat_confidence=0.875,
)


@pytest.fixture(scope="session")
def create_features():
    """Return a factory of good right flanks, whose keyword arguments override metrics."""

    def create_features(descriptors=None, cell_positions=None, **metric_overrides):
        if descriptors is None:
            descriptors = np.ones((200, 8), np.int8)
        if cell_positions is None:
            cell_positions = np.zeros((len(descriptors), 2))
        return FlankFeatures(
            descriptors=descriptors,
            cell_positions=cell_positions,
            skin_coordinates=np.ones_like(cell_positions),
            window=np.eye(2),
            metrics=replace(GOOD_METRICS, **metric_overrides),
        )

    return create_features


@pytest.fixture(scope="session")
def create_view(create_features):
    """Return a factory of noisy views of the random coat `coat_index`, on a grid of cells."""

    def create_view(coat_index, noise=0.3, seed=0, grid=(16, 8), dimension_count=48, **overrides):
        cells = np.argwhere(np.ones(grid))
        shape = (len(cells), dimension_count)
        vectors = np.random.default_rng(coat_index).normal(size=shape)
        vectors += noise * np.random.default_rng([coat_index, seed, 1]).normal(size=shape)
        vectors *= DESCRIPTOR_SCALE / np.linalg.norm(vectors, axis=1, keepdims=True)
        features = create_features(vectors.astype(np.int8), cells / (32, 20), **overrides)
        return replace(features, skin_coordinates=(cells + 0.5) / grid * (1.5, 0.75))

    return create_view
