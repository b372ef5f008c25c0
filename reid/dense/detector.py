"""The detector: each cell of a frame that lies on a tiger votes for the box of its body."""

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn import functional

from reid.dense.flank_network import normalise_contrast
from reid.models.backbones import BackboneFactory
from reid.models.convnet import Convnet
from reid.models.layers import build_conv_block
from reid.models.minutia_density import CELL_SIZE_PIXELS
from reid.settings import DenseSettings

if TYPE_CHECKING:
    from synth.online.frames import Frames

DETECTOR_CHANNELS = 64
DISTANCE_UNIT_PIXELS = 32  # from a cell to a box's edge, at an output of 0
INITIAL_SCORE_LOGIT = -4
MIN_OWNER_COVERAGE = 0.3  # of a cell, for it to vote for that tiger's box


class Detector(nn.Module):
    """A light backbone and a feature pyramid, for frames of any size that 32 divides."""

    def __init__(self, settings: DenseSettings, backbone_factory: BackboneFactory) -> None:
        """Build the backbone that `settings.detector_backbone` names."""
        super().__init__()
        own = settings.model_copy(
            update={"backbone": settings.detector_backbone, "fixed_layers": ()}
        )
        self.backbone = Convnet(own, backbone_factory, [2, 3, 4])
        self.backbone.remove_head()
        channels = DETECTOR_CHANNELS
        self.laterals = nn.ModuleList(
            build_conv_block(count, channels, kernel_size=1)
            for count in reversed(self.backbone.channel_counts)
        )
        self.blocks = nn.ModuleList(build_conv_block(channels, channels) for _ in self.laterals)
        self.head = nn.Conv2d(channels, 5, 1)
        assert self.head.bias is not None
        nn.init.constant_(self.head.bias[:1], INITIAL_SCORE_LOGIT)
        self.to(memory_format=torch.channels_last)

    def forward(
        self, images: Tensor, autocast: AbstractContextManager[object]
    ) -> tuple[Tensor, Tensor]:
        """Return each cell's vote in (n, 1, h, w) grey `images`, from 0 to 1.

        Returns:
            (n, rows, columns) logits of the cell's coverage by a tiger times the IoU of its box,
            and (n, rows, columns, 4) boxes: left, top, right and bottom, in pixels.
        """
        planes, features = normalise_contrast(images), None
        with autocast:
            for level, lateral, block in zip(
                reversed(self.backbone(planes)), self.laterals, self.blocks
            ):
                coarser = (
                    0 if features is None else functional.interpolate(features, scale_factor=2)
                )
                features = block(lateral(level) + coarser)
        assert features is not None
        output = self.head(features.float()).permute(0, 2, 3, 1)
        y, x = torch.meshgrid(
            *(torch.arange(size, device=images.device) for size in output.shape[1:3]), indexing="ij"
        )
        centres = (torch.stack([x, y], -1) + 0.5) * CELL_SIZE_PIXELS
        before, after = (DISTANCE_UNIT_PIXELS * output[..., 1:].clamp(-4, 3).exp()).split(2, -1)
        return output[..., 0], torch.cat([centres - before, centres + after], -1)


def compute_box_iou(first: Tensor, second: Tensor) -> Tensor:
    """Return the intersection over union of (..., 4) boxes that broadcast against each other."""
    overlap = first[..., 2:].minimum(second[..., 2:]) - first[..., :2].maximum(second[..., :2])
    first_area, second_area, intersection = (
        size[..., 0] * size[..., 1]
        for size in (
            first[..., 2:] - first[..., :2],
            second[..., 2:] - second[..., :2],
            overlap.clamp(min=0),
        )
    )
    return intersection / (first_area + second_area - intersection).clamp(min=1e-6)


def compute_detection_losses(logits: Tensor, boxes: Tensor, frames: Frames) -> dict[str, Tensor]:
    """Return the quality focal loss and the box loss of the detector's output for `frames`."""
    coverages = functional.avg_pool2d(frames.tiger_masks, CELL_SIZE_PIXELS)
    coverage, owners = coverages.max(1)
    image_indices = torch.arange(len(owners), device=owners.device)[:, None, None]
    iou = compute_box_iou(boxes, frames.boxes[image_indices, owners])
    # A small tiger has few cells, so each of them counts for more.
    cell_counts = coverages.sum((2, 3))[image_indices, owners]
    weights = (coverage > MIN_OWNER_COVERAGE) * (40 / cell_counts.clamp(min=4)).sqrt()
    total_weight = weights.sum().clamp(min=1)
    targets = (2 * coverage).clamp(max=1) * iou.detach()
    errors = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    errors = errors * (logits.sigmoid() - targets).square() * torch.where(weights > 0, weights, 1)
    return {
        "detection": 4 * errors.sum() / total_weight,
        "box": (-iou.clamp(min=0.01).log() * weights).sum() / total_weight,
    }
