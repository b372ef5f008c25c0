"""Gallery scores and the cell index, on constructed features."""

from dataclasses import replace

import numpy as np
import pytest

from reid.dense import matching
from reid.dense.matching import EXCLUDED_SCORE, Gallery
from reid.dense.verification import MATCHING_PARAMETERS

SMALL_GRID = (8, 5)


@pytest.fixture
def built_indexes(monkeypatch):
    """Index a gallery of over 110 images after 2 searches, and list each index that is built."""
    indexes, cell_index_class = [], matching.CellIndex

    def create_index(*arguments):
        indexes.append(cell_index_class(*arguments))
        return indexes[-1]

    monkeypatch.setattr(matching, "CellIndex", create_index)
    monkeypatch.setattr(matching, "MAX_EXHAUSTIVE_IMAGE_COUNT", 110)
    monkeypatch.setattr(matching, "EXHAUSTIVE_SEARCHES_BEFORE_INDEXING", 2)
    return indexes


@pytest.mark.parametrize("network", MATCHING_PARAMETERS)
def test_score_requires_consistent_geometry_and_same_side(create_view, network):
    query = create_view(0, grid=(20, 10))
    positions = query.cell_positions
    warped_positions = positions * (1.1, 0.9) + 0.02 * np.sin(6 * positions[:, ::-1]) + 0.1
    features = [
        replace(query, cell_positions=warped_positions),
        replace(query, cell_positions=np.random.default_rng(0).permutation(positions)),
        query.with_side("left"),
    ]
    warped, shuffled, opposite_side = Gallery(features, network).score_query(query)
    assert warped > 20 * shuffled
    assert opposite_side == EXCLUDED_SCORE


def test_compact_scores_equal_those_of_format_1(create_view):
    gallery = Gallery([create_view(0, noise, seed=1) for noise in (0.1, 0.6, 0.9)], "compact")
    expected = [99.279, 59.059, 27.944]  # from version 0.2.0
    assert gallery.score_query(create_view(0)) == pytest.approx(expected, abs=1e-3)


def test_empty_gallery_and_flanks_without_cells_match_nothing(create_view):
    flank, empty = create_view(0), create_view(0, grid=(0, 1))
    assert not len(Gallery([], "compact").search(flank).scores)
    assert Gallery([empty], "compact").score_query(flank).tolist() == [0]
    assert Gallery([flank], "compact").score_query(empty).tolist() == [EXCLUDED_SCORE]


@pytest.mark.parametrize(("network", "dimension_count"), [("compact", 48), ("full", 21)])
def test_index_is_built_lazily_and_keeps_the_best_match(
    create_view, built_indexes, network, dimension_count
):
    views = {"grid": SMALL_GRID, "dimension_count": dimension_count}
    gallery = Gallery([create_view(index, **views) for index in range(300)], network)
    query = create_view(255, seed=1, **views)
    exhaustive = gallery.search(query)
    gallery.search(query)
    assert not built_indexes
    indexed = gallery.search(query)
    assert len(built_indexes) == 1
    assert exhaustive.image_indices[0] == indexed.image_indices[0] == 255
    assert indexed.scores[0] == pytest.approx(exhaustive.scores[0], abs=matching.MAX_COARSE_SCORE)
    assert len(indexed.scores) == matching.MAX_EXHAUSTIVE_IMAGE_COUNT
    assert 255 not in gallery.search(query, np.arange(300) != 255).image_indices


def test_index_accepts_additions_and_is_rebuilt_only_after_doubling(create_view, built_indexes):
    gallery = Gallery([create_view(index, grid=SMALL_GRID) for index in range(120)], "compact")
    for first_index in range(120, 360, 20):
        added = range(first_index, first_index + 20)
        # Every third image has an unknown side, and so has the query for it.
        side_logit = 0 if first_index % 3 == 0 else 5
        views = {"grid": SMALL_GRID, "side_logit": side_logit}
        assert gallery.add([create_view(index, **views) for index in added]) == added
        result = gallery.search(create_view(first_index, seed=1, **views))
        assert result.image_indices[result.scores.argmax()] == first_index
    assert 2 <= len(built_indexes) <= 3  # one for each side, and one rebuild


def test_indexed_search_is_reproducible_with_duplicate_images(create_view, built_indexes):
    features = [create_view(index % 20, grid=SMALL_GRID) for index in range(200)]
    features.append(create_view(0, grid=(0, 1)))
    first, second = (
        np.array([result.scores for result in gallery.search_own_images(range(5))])
        for gallery in (Gallery(features, "compact"), Gallery(features, "compact"))
    )
    assert len(built_indexes) == 2
    assert np.array_equal(first, second)
