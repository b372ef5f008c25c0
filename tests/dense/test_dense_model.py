"""The bundled dense model, its training examples and its calibration, on real renders."""

import json
from dataclasses import fields

import numpy as np
import pytest
import torch

from reid.data.loader import BatchLoader
from reid.data.sources import open_dataset
from reid.dense.flank_network import normalise_contrast
from reid.dense.losses import compute_descriptor_losses, compute_pair_loss
from reid.dense.matcher import Matcher
from reid.dense.thresholds import Thresholds
from reid.dense.training_examples import load_render_example
from reid.settings import BUNDLED_MODEL
from reid.storage.model_directory import ModelDirectory
from synth.io.assets import get_asset_path
from synth.online.sampler import Crops


@pytest.fixture(scope="module")
def bundled_model():
    return ModelDirectory.from_name(BUNDLED_MODEL).load_model()


@pytest.fixture(scope="module")
def render_crops(bundled_model, rendered_run):
    settings = bundled_model.settings.model_copy(update={"batch": 16, "dataset_share": 0.5})
    loader = BatchLoader(open_dataset(rendered_run).samples, settings)
    batch = loader.load_batch(0, 2, lambda sample, rng: load_render_example(sample, settings, rng))
    return Crops(**{field.name: batch[field.name] for field in fields(Crops)})


@pytest.fixture(scope="module")
def render_maps(bundled_model, render_crops):
    with torch.no_grad():
        return bundled_model.network(render_crops.images, bundled_model.autocast())


def test_bundled_model_is_small_and_trained_only_on_renders():
    metadata = json.loads(get_asset_path("dense/model.json").read_text())
    assert get_asset_path("dense/model.safetensors").stat().st_size < 25e6
    assert metadata["data"] == []  # the detector saw only online frames
    assert [dataset["kind"] for dataset in metadata["started_from"]["data"]] == ["synthetic"]
    assert "started_from" not in metadata["started_from"]
    assert metadata["seen"]["photos"] == []


def test_stripe_targets_align_with_render_pixels(render_crops):
    is_coat = render_crops.coat > 0.9
    local_contrast = normalise_contrast(render_crops.images)[:, 2:]
    correlations = {
        shift: np.corrcoef(local_contrast.roll(shift, 3)[is_coat], render_crops.stripes[is_coat])
        for shift in (-2, 0, 2)
    }
    assert correlations[0][0, 1] < min(-0.5, correlations[-2][0, 1], correlations[2][0, 1])


def test_bundled_model_predicts_coat_skin_and_side_of_renders(render_crops, render_maps):
    coat = render_crops.coat[:, 0, ::2, ::2] > 0.5
    assert ((render_maps.coat_logits > 0) == coat).float().mean() > 0.92
    errors = render_maps.skin_coordinates - render_crops.skin_coordinates[..., 4::8, 4::8].abs()
    assert errors.norm(dim=1)[coat[:, 2::4, 2::4]].median() < 0.1
    side_logits = (render_maps.side_logits * coat[:, 2::4, 2::4]).sum((1, 2))
    assert side_logits.sign().tolist() == render_crops.side_signs.tolist()


def test_descriptor_loss_is_low_only_for_true_pairs(render_crops, render_maps):
    def compute_loss(order):
        torch.manual_seed(0)
        maps, crops = render_maps[order], render_crops[order]
        return compute_descriptor_losses(maps.descriptors, maps.matchability_logits, crops)

    true_order = torch.arange(8)
    true_loss, wrong_loss = (
        compute_loss(o)["descriptor"] for o in (true_order, true_order.roll(1))
    )
    assert true_loss < wrong_loss / 1.5


def test_pair_loss_is_low_only_for_true_individuals(render_crops, render_maps):
    individuals, sides = torch.arange(8) // 2, torch.ones(8)
    true_loss = compute_pair_loss(render_maps, individuals, sides)
    assert true_loss < compute_pair_loss(render_maps, individuals.roll(1), sides) / 3


def test_thresholds_meet_false_match_rate_on_calibration_data(
    bundled_model, rendered_run, monkeypatch
):
    samples = open_dataset(rendered_run).get_split("train")[:36]
    features = bundled_model.extract_features(samples)
    monkeypatch.setattr(bundled_model, "extract_features", lambda _: features)
    monkeypatch.setattr("reid.dense.thresholds.MIN_QUERY_COUNT", 10)
    monkeypatch.setattr("reid.dense.distractors.BATCHES_PER_VIEW_BATCH", 1)
    thresholds = Thresholds.from_record(bundled_model.compute_thresholds(samples, 24))
    matcher = Matcher(thresholds, bundled_model.settings.network)
    individuals = np.array([sample.individual for sample in samples])
    matcher.add(features, individuals.tolist())
    verdicts = [
        matcher.identify([query], individuals != individual).verdict
        for query, individual in zip(features, individuals)
    ]
    assert verdicts.count("match") <= 1  # the target is 1%, measured here on 36 images
    assert (thresholds.flanks, thresholds.data) == ((len(set(individuals)) + 1) // 2, "renders")
    assert 0 <= thresholds.new <= thresholds.match
    assert thresholds.distractors == thresholds.match_by_flanks[-1][0] == 24


def test_one_flank_of_each_side_gives_no_thresholds(bundled_model, rendered_run, monkeypatch):
    samples = open_dataset(rendered_run).get_split("train")[:12]
    monkeypatch.setattr("reid.dense.thresholds.MIN_QUERY_COUNT", 3)
    assert bundled_model.compute_thresholds(samples) is None
