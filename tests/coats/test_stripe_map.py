"""Stripe maps, checked by a skeleton-based decoder that shares no code with `synth.coats`."""

import collections
import json

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from scipy.sparse.csgraph import dijkstra
from skimage import graph, measure, morphology

from synth.ace.sequence import MINUTIA_NAMES
from synth.ace.text import parse_sequence
from synth.coats.library import TemplateLibrary
from synth.coats.sampling import sample_designs
from synth.coats.stripe_map import paint_coat
from synth.common.errors import TigersynthError
from synth.config.settings import GENERATE_PRESETS, AugmentationSettings

DEFAULT_PIXELS_PER_METRE = 256


def classify_stripe(mask, min_arm_length):
    """Return the minutia kind of the one stripe in `mask`, from its holes and its skeleton."""
    if hole_count := 1 - measure.euler_number(mask, 2):
        return "e" * hole_count
    edges, nodes = graph.pixel_graph(morphology.skeletonize(mask), connectivity=2)
    edges.data[:] = 1
    y = nodes // mask.shape[1]
    # The main path joins the highest and lowest nodes. An arm ends far from that path.
    _, predecessors = dijkstra(edges, indices=y.argmin(), return_predecessors=True)
    main_path = [y.argmax()]
    while predecessors[main_path[-1]] >= 0:
        main_path.append(predecessors[main_path[-1]])
    distances, _, sources = dijkstra(
        edges, indices=main_path, min_only=True, return_predecessors=True
    )
    tip = distances.argmax()
    # The skeleton of any thick stripe has spurs as long as the stripe's half-width.
    half_width = ndimage.distance_transform_edt(mask).flat[nodes[sources[tip]]]
    if distances[tip] - half_width < min_arm_length:
        return "r"
    return "b" if y[tip] < y[sources[tip]] else "c"


def decode_stripe_map(stripe_map, chart):
    """Return the tokens, the image of component labels, and the labels in scan path order."""
    pixels_per_metre = stripe_map.shape[1] / chart.size[0]
    label_image = measure.label(stripe_map < 128, connectivity=2)
    boxes = ndimage.find_objects(label_image)
    tokens, visited_labels = [], []
    for row, step in zip(chart.rows, (1, -1)):
        start, end = (round(u * pixels_per_metre) for u in row.span)
        for label in label_image[int(row.v * pixels_per_metre), start:end][::step]:
            if label and label not in visited_labels:
                visited_labels.append(label)
                mask = np.pad(label_image[boxes[label - 1]] == label, 1)
                tokens.append(classify_stripe(mask, 0.02 * pixels_per_metre))
        tokens.append("/")
    return tuple(tokens[:-1]), label_image, visited_labels


def test_stored_maps_decode_to_their_stored_records(generated_run, species):
    paths = sorted(generated_run.glob("coats/*/*.png"))
    assert len(paths) == 24
    for path in paths:
        record = json.loads(path.with_suffix(".json").read_text())
        tokens, label_image, labels = decode_stripe_map(np.asarray(Image.open(path)), species.chart)
        assert tokens == parse_sequence(record["ace"]).tokens
        expected_types = [MINUTIA_NAMES[token] for token in tokens if token != "/"]
        assert [minutia["type"] for minutia in record["minutiae"]] == expected_types
        for minutia, label in zip(record["minutiae"], labels, strict=True):
            stripe_pixels = np.argwhere(label_image == label)[:, ::-1]
            for keypoint in minutia["keypoints"]:
                assert np.linalg.norm(stripe_pixels - keypoint, axis=1).min() < 2.2


def test_minutia_records_keep_their_stored_keys(generated_run):
    keys = ("type", "region", "row", "template", "keypoints", "crossing", "opening", "orientation")
    stored_keys = {
        (minutia["type"], tuple(minutia))
        for path in generated_run.glob("coats/*/*.json")
        for minutia in json.loads(path.read_text())["minutiae"]
    }
    assert stored_keys == {
        ("ridge", keys),
        ("bifurcation", (*keys, "branching")),
        ("convergence", (*keys, "branching")),
        ("enclosure", (*keys, "branching", "closing")),
    }


@pytest.mark.parametrize(
    ("pixels_per_metre", "preset"), [(192, "default"), (512, "default"), (256, "paper")]
)
def test_maps_decode_at_other_resolutions_and_presets(species, pixels_per_metre, preset):
    augmentation = AugmentationSettings(**GENERATE_PRESETS[preset].get("augmentation", {}))
    library = TemplateLibrary(1, augmentation)
    for design in sample_designs(1, 12, species):
        coat = paint_coat(design, species, library, pixels_per_metre, seed=1)
        tokens, _, _ = decode_stripe_map(coat.stripe_map, species.chart)
        assert tokens == design.sequence.tokens


def test_upper_row_minutiae_lie_in_their_recorded_region(generated_run, species):
    spans = {region.name: region.span for region in species.regions}
    for path in generated_run.glob("coats/*/*.json"):
        for minutia in json.loads(path.read_text())["minutiae"]:
            if minutia["row"] == 0:
                start, end = spans[minutia["region"]]
                assert start - 0.02 < minutia["crossing"][0] / DEFAULT_PIXELS_PER_METRE < end + 0.02


def test_kind_frequencies_match_the_region_weights(species):
    designs = list(sample_designs(0, 2000, species))
    for index, region in enumerate(species.regions):
        counts = collections.Counter(
            kind for design in designs for row in design.region_kinds[index] for kind in row
        )
        for kind, weight in region.odds.items():
            assert 100 * counts[kind] / counts.total() == pytest.approx(weight, abs=1.2)
    assert 22 < np.mean([len(design.sequence.minutia_indices) for design in designs]) < 28


def test_sequences_are_unique_when_few_are_possible(species):
    one_region_species = species.model_copy(update={"regions": species.regions[:1]})
    assert len({design.sequence for design in sample_designs(0, 300, one_region_species)}) == 300


def test_species_with_too_few_sequences_is_rejected(species):
    ridges_only = species.regions[0].model_copy(update={"odds": {"r": 1, "b": 0, "c": 0, "e": 0}})
    with pytest.raises(TigersynthError, match="too few sequences for 300 individuals"):
        list(sample_designs(0, 300, species.model_copy(update={"regions": [ridges_only]})))


@pytest.mark.parametrize(
    "box_metres",
    [(0.1, 0.35, 0, 0.3), (0.4, 0.6, 0, 0.4), (1.6, 1.9, 0.65, 0.9), (2.0, 2.8, 0, 0.1)],
    ids=["face", "neck", "leg", "tail"],
)
def test_markings_outside_the_flank_differ_between_individuals(generated_run, box_metres):
    left, right, top, bottom = (int(DEFAULT_PIXELS_PER_METRE * bound) for bound in box_metres)
    paths = [generated_run / f"coats/000/{identity:06}.png" for identity in (0, 1)]
    first, second = (np.asarray(Image.open(path))[top:bottom, left:right] < 128 for path in paths)
    assert min(first.mean(), second.mean()) > 0.03
    assert (first & second).sum() / (first | second).sum() < 0.7
