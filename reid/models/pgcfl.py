"""Pose-guided complementary feature learning (Liu et al., ICCV Workshops 2019)."""

from pathlib import Path
from typing import Any, ClassVar, override

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from reid.data.loader import Batch, Example, collate_examples, move_batch
from reid.data.preprocessing import load_colour_input
from reid.data.samples import SIDE_SIGNS, Sample
from reid.models.backbones import BackboneFactory
from reid.models.base import ReidModel
from reid.models.convnet import Convnet, standardise_images
from reid.models.layers import normalise_embeddings, pool_to_grid
from reid.models.losses import compute_triplet_loss
from reid.models.stored_keys import StoredKeyModule
from reid.settings import PgcflSettings
from synth.io.images import write_image

NECK_SIZE = 512
VISUALISED_IMAGE_COUNT = 8  # rows of erased.jpg


class ClassificationHead(StoredKeyModule):
    """A linear neck with batch norm, followed by dropout and identity and side classifiers."""

    stored_keys: ClassVar = {"identity_classifier": "identity", "side_classifier": "heading"}

    def __init__(self, in_features: int, class_count: int, settings: PgcflSettings) -> None:
        """Create a head for `in_features` pooled features and `class_count` identities."""
        super().__init__()
        self.settings = settings
        self.neck = nn.Sequential(nn.Linear(in_features, NECK_SIZE), nn.BatchNorm1d(NECK_SIZE))
        self.identity_classifier = nn.Linear(NECK_SIZE, class_count)
        self.side_classifier = nn.Linear(NECK_SIZE, 2)
        for classifier in (self.identity_classifier, self.side_classifier):
            nn.init.normal_(classifier.weight, std=0.001)

    def compute_losses(self, features: Tensor, class_indices: Tensor, side_signs: Tensor) -> Tensor:
        """Return the (2,) identity and side losses of the (batch, NECK_SIZE) neck `features`.

        An image whose entry in `side_signs` is 0 contributes no side loss.
        """
        features = functional.dropout(features, self.settings.dropout, self.training)
        identity_losses, side_losses = (
            functional.cross_entropy(
                classifier(features),
                targets,
                reduction="none",
                label_smoothing=self.settings.smoothing,
            )
            for classifier, targets in (
                (self.identity_classifier, class_indices),
                (self.side_classifier, (side_signs > 0).long()),
            )
        )
        return torch.stack([identity_losses.mean(), (side_losses * side_signs.abs()).mean()])


class PgcflModel(ReidModel):
    """Several backbones, each trained on images with the preceding ones' salient regions erased."""

    settings: PgcflSettings

    def __init__(
        self, settings: PgcflSettings, backbone_factory: BackboneFactory, class_count: int
    ) -> None:
        """Create a backbone and a head per branch, and a last head for the fused features."""
        super().__init__()
        self.settings = settings
        branch_count = 1 + settings.branches
        backbones = [
            Convnet(settings, backbone_factory, [settings.stages]) for _ in range(branch_count)
        ]
        if settings.d_block:
            for backbone in backbones:
                backbone.use_resnet_d_shortcuts()
        self.backbones = nn.ModuleList(backbones)
        self._input_statistics = backbones[0].input_statistics
        if settings.flip == "new":
            class_count *= 2
        branch_size = backbones[0].channel_counts[0] * settings.grid[0] * settings.grid[1]
        head_input_sizes = [branch_size] * branch_count
        if branch_count > 1:
            head_input_sizes.append(branch_size * branch_count)
        self.heads: Any = nn.ModuleList(
            ClassificationHead(size, class_count, settings) for size in head_input_sizes
        )

    @override
    def get_group_size(self, progress_fraction: float) -> int:
        uses_triplets = progress_fraction >= self.settings.triplet_from
        return self.settings.per_individual if uses_triplets else 1

    @override
    def load_example(self, sample: Sample, rng: np.random.Generator | None) -> Example:
        """Return the (h, w, 3) uint8 "pixels", and the scalars "side_sign" and "is_mirrored"."""
        mirror = bool(rng and self.settings.flip != "none" and rng.random() < 0.5)
        return {
            "pixels": load_colour_input(sample, self.settings, rng, mirror),
            "side_sign": np.float32(SIDE_SIGNS[sample.side] * (-1 if mirror else 1)),
            "is_mirrored": np.bool_(mirror),
        }

    @override
    def forward(self, batch: Batch, step_index: int, step_count: int) -> dict[str, Tensor]:
        """Return those of the "identity", "heading" and "triplet" losses active at this step."""
        settings, class_indices = self.settings, batch["class_indices"]
        progress_fraction = step_index / step_count
        if settings.flip == "new":
            class_indices = 2 * class_indices + batch["is_mirrored"]
        with torch.set_grad_enabled(progress_fraction >= settings.frozen):
            pooled_features, _ = self.run_branches(batch["pixels"], erase=True)
        neck_features = self._apply_necks(pooled_features)
        uses_triplets = progress_fraction >= settings.triplet_from
        losses = {}
        if settings.keep_softmax or not uses_triplets:
            head_losses = [
                head.compute_losses(features, class_indices, batch["side_sign"])
                for head, features in zip(self.heads, neck_features)
            ]
            losses["identity"], side_loss = sum(head_losses[1:], head_losses[0])
            if settings.heading:
                losses["heading"] = side_loss
        if uses_triplets:
            losses["triplet"] = compute_triplet_loss(
                normalise_embeddings(neck_features[-1]), class_indices, settings.triplet_margin
            )
        return losses

    def run_branches(self, images: Tensor, erase: bool) -> tuple[list[Tensor], list[Tensor]]:
        """Return each branch's (batch, features) pooled output, and each branch's input.

        Args:
            images: (batch, h, w, 3) uint8 RGB.
            erase: Whether a branch's input is black where earlier branches responded most.
        """
        pooled_features, branch_inputs = [], [images]
        for branch_number, backbone in enumerate(self.backbones, 1):
            with self.autocast():
                standardised_images = standardise_images(branch_inputs[-1], self._input_statistics)
                feature_maps = backbone(standardised_images)[0].float()
            pooled_features.append(pool_to_grid(feature_maps, self.settings.grid))
            if branch_number == len(self.backbones):
                break
            next_input = branch_inputs[-1]
            if erase:
                erasure_mask = compute_erasure_mask(
                    feature_maps.detach(), images.shape[1:3], self.settings.threshold
                )
                next_input = next_input * ~erasure_mask[..., None]
            branch_inputs.append(next_input)
        return pooled_features, branch_inputs

    @override
    def embed_batch(self, batch: Batch) -> Tensor:
        views = [batch["pixels"]]
        if self.settings.mirror_test:
            views.append(batch["pixels"].flip(2))
        view_features = []
        for view in views:
            pooled_features, _ = self.run_branches(view, erase=False)
            features_by_name = dict(zip(("f11", "f21"), pooled_features))
            features_by_name["f32"] = self._apply_necks(pooled_features)[-1]
            view_features.append(features_by_name[self.settings.features])
        return normalise_embeddings(torch.cat(view_features, 1))

    @override
    @torch.inference_mode()
    def write_visualisations(self, samples: list[Sample], output_directory: Path) -> None:
        """Write erased.jpg, with a row per sample and each branch's input as a column."""
        if not self.settings.branches:
            return
        stride = max(len(samples) // VISUALISED_IMAGE_COUNT, 1)
        examples = [
            self.load_example(sample, None) for sample in samples[::stride][:VISUALISED_IMAGE_COUNT]
        ]
        batch = move_batch(collate_examples(examples), self.device_config.device)
        _, branch_inputs = self.run_branches(batch["pixels"], erase=True)
        grid_image = torch.cat(branch_inputs, 2).flatten(0, 1).cpu().numpy()
        write_image(output_directory / "erased.jpg", grid_image)

    def _apply_necks(self, pooled_features: list[Tensor]) -> list[Tensor]:
        """Return the (batch, NECK_SIZE) output of each head's neck; the fused one is last."""
        head_inputs = [*pooled_features, torch.cat(pooled_features, 1)]
        return [head.neck(features) for head, features in zip(self.heads, head_inputs)]


def compute_erasure_mask(
    feature_maps: Tensor, image_shape: tuple[int, ...], threshold: float
) -> Tensor:
    """Return the (batch, *image_shape) mask of the regions where `feature_maps` respond most.

    The (batch, channels, h, w) maps are summed over channels, scaled per image to the range 0 to 1,
    resized to `image_shape` and compared with `threshold`.
    """
    activation = feature_maps.sum(1, keepdim=True)
    activation = activation - activation.amin((2, 3), keepdim=True)
    activation = activation / activation.amax((2, 3), keepdim=True).clamp(1e-12)
    return functional.interpolate(activation, image_shape, mode="bilinear")[:, 0] > threshold
