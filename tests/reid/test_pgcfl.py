"""PGCFL against its paper."""

import numpy as np
import pytest
import torch

from reid.data.loader import BatchLoader, collate_examples
from reid.data.sources import open_dataset
from reid.models.backbones import BackboneFactory
from reid.models.losses import compute_triplet_loss
from reid.models.pgcfl import NECK_SIZE, PgcflModel, compute_erasure_mask
from reid.settings import PRESETS, PgcflSettings
from reid.training.optimiser import compute_learning_rate_factor


@pytest.fixture
def build_pgcfl(small_settings):
    def build_pgcfl(**overrides):
        torch.manual_seed(0)
        return PgcflModel(PgcflSettings(**small_settings | overrides), BackboneFactory(), 12)

    return build_pgcfl


def load_first_batch(model, dataset_path):
    loader = BatchLoader(open_dataset(dataset_path).samples, model.settings)
    return loader.load_batch(0, 4, model.load_example)


def test_paper_preset_has_the_published_size_shortcuts_and_schedule():
    settings = PgcflSettings(**PRESETS["pgcfl"]["paper"], pretrained=False)
    with torch.device("meta"):
        model = PgcflModel(settings, BackboneFactory(), 107)
    assert round(sum(parameter.numel() for parameter in model.parameters()) / 1e6, 2) == 60.54
    assert sum(isinstance(module, torch.nn.AvgPool2d) for module in model.modules()) == 2 * 3
    learning_rates = [
        0.01 * compute_learning_rate_factor(settings, epoch / 40) for epoch in (0, 3, 19, 20, 35)
    ]
    assert learning_rates == pytest.approx([1e-4, 0.01, 0.01, 0.001, 0.001])


def test_stages_train_the_heads_then_the_backbones_then_by_triplet_loss(build_pgcfl, image_set):
    model = build_pgcfl(frozen=0.1, keep_softmax=False)
    batch, stages = load_first_batch(model, image_set), []
    for step_index in (0, 5, 9):
        model.zero_grad()
        losses = model(batch, step_index, 10)
        sum(losses.values()).backward()
        backbone_has_gradient = model.backbones[1].net.conv1[0].weight.grad is not None
        stages.append((set(losses), backbone_has_gradient))
    softmax_losses = {"identity", "heading"}
    assert stages == [(softmax_losses, False), (softmax_losses, True), ({"triplet"}, True)]


def test_erasure_masks_the_strongest_response_and_accumulates(build_pgcfl, image_set):
    feature_maps = torch.tensor([[[[5.0, 6], [7, 15]]]])
    assert compute_erasure_mask(feature_maps, (2, 2), 0.6).tolist() == [[[0, 0], [0, 1]]]
    assert compute_erasure_mask(feature_maps, (2, 2), 0.15).tolist() == [[[0, 0], [1, 1]]]
    model = build_pgcfl(branches=2)
    images = load_first_batch(model, image_set)["pixels"].clamp(min=1)
    _, erased_inputs = model.run_branches(images, erase=True)
    masks = [(branch_input == 0).all(-1) for branch_input in erased_inputs]
    assert masks[0].sum() == 0 < masks[1].sum() < masks[2].sum()
    assert (masks[2] >= masks[1]).all()
    _, intact_inputs = model.run_branches(images, erase=False)
    assert all(torch.equal(branch_input, images) for branch_input in intact_inputs)


def test_mirroring_inverts_the_side_and_swaps_the_embedding_halves(build_pgcfl, rendered_run):
    model, sample = build_pgcfl(skew=0).eval(), open_dataset(rendered_run).samples[0]
    unaugmented = model.load_example(sample, None)
    examples = [model.load_example(sample, np.random.default_rng(seed)) for seed in range(8)]
    assert {float(example["side_sign"]) for example in examples} == {-1, 1}
    for example in examples:
        unmirrored_pixels = example["pixels"][:, :: -int(example["side_sign"])]
        assert abs(unmirrored_pixels.astype(int) - unaugmented["pixels"]).max() <= 2
    images = collate_examples([unaugmented])["pixels"]
    embedding = model.embed_batch({"pixels": images})
    mirrored_embedding = model.embed_batch({"pixels": images.flip(2)})
    assert torch.allclose(embedding.roll(NECK_SIZE, 1), mirrored_embedding, atol=1e-6)


@pytest.mark.parametrize(
    ("overrides", "expected_losses", "embedding_size"),
    [
        ({"heading": False}, {"identity"}, 1024),
        ({"branches": 0}, {"identity", "heading"}, 1024),
        ({"features": "f11", "mirror_test": False}, {"identity", "heading"}, 96),
        ({"features": "f21", "flip": "new"}, {"identity", "heading"}, 192),
    ],
)
def test_each_ablation_is_a_setting(
    build_pgcfl, image_set, overrides, expected_losses, embedding_size
):
    model = build_pgcfl(**overrides)
    batch = load_first_batch(model, image_set)
    assert set(model(batch, 0, 10)) == expected_losses
    assert model.eval().embed_batch(batch).shape == (8, embedding_size)


def test_hardness_scales_positive_distances_up_and_negative_distances_down():
    points, class_indices = torch.tensor([[0.0], [2], [3], [5]]), torch.tensor([0, 0, 1, 1])
    plain_loss = compute_triplet_loss(points, class_indices, margin=0.5)
    weighted_loss = compute_triplet_loss(points, class_indices, margin=0.5, hardness=0.5)
    assert plain_loss == pytest.approx((0 + 1.5 + 1.5 + 0) / 4)
    assert weighted_loss == pytest.approx((2 + 3 + 3 + 2) / 4)
