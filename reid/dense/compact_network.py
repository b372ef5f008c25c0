"""The compact flank network, which the dense models of format 1 use. It has no detector."""

from contextlib import AbstractContextManager
from types import MappingProxyType

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from reid.data.preprocessing import compute_contrast_planes
from reid.dense.flank_network import (
    FINE_PIXELS_PER_CELL,
    FINE_STRIDE_PIXELS,
    MAX_LOG_DENSITY,
    SKIN_CENTRE_METRES,
    SKIN_SCALE_METRES,
    FlankMaps,
)
from reid.models.backbones import BackboneFactory
from reid.models.convnet import Convnet
from reid.models.layers import build_conv_block, upsample_2x
from reid.models.minutia_density import build_density_head
from reid.models.stored_keys import StoredKeyModule
from reid.settings import DenseSettings

CERTAIN_LOGIT = 20.0


class DescriptorNetwork(StoredKeyModule):
    """Computes a descriptor per cell from the predicted stripes around it.

    It has no access to the image, so lighting and background cannot affect it. Its receptive field
    is small, because a larger one learns position on the body and discriminates coats less well.
    """

    stored_keys = MappingProxyType({"normalisation": "centred"})

    def __init__(self, channels: int, descriptor_size: int) -> None:
        """Build layers of up to `channels` channels that output `descriptor_size` channels."""
        super().__init__()
        self.layers = nn.Sequential(
            build_conv_block(4, channels // 3),
            build_conv_block(channels // 3, 2 * channels // 3, stride=2, kernel_size=4),
            build_conv_block(2 * channels // 3, channels),
            build_conv_block(channels, channels, kernel_size=1),
            nn.Conv2d(channels, descriptor_size, 3, padding=1, bias=False),
        )
        self.normalisation = nn.BatchNorm2d(descriptor_size, affine=False)

    def forward(
        self, stripe_mask: Tensor, coat_mask: Tensor, autocast: AbstractContextManager[object]
    ) -> Tensor:
        """Return (batch, descriptor_size, rows, columns) unit vectors.

        Args:
            stripe_mask: (batch, height, width) fine map from 0 to 1.
            coat_mask: (batch, height, width) fine map from 0 to 1.
            autocast: The precision context of the convolutions.
        """
        masks = torch.stack([stripe_mask * coat_mask, coat_mask], 1)
        cell_means = functional.avg_pool2d(masks, FINE_PIXELS_PER_CELL)
        local_stripe, local_coat = functional.avg_pool2d(cell_means, 3, 1, 1).split(1, 1)
        local_mean = functional.interpolate(
            local_stripe / (local_coat + 1e-3), scale_factor=FINE_PIXELS_PER_CELL, mode="bilinear"
        )
        centred = (stripe_mask[:, None] - local_mean) * coat_mask[:, None]
        centred = functional.pixel_unshuffle(centred, 2)
        with autocast:
            descriptors = self.layers(centred.contiguous(memory_format=torch.channels_last))
        return functional.normalize(self.normalisation(descriptors.float()), dim=1)


class CompactNetwork(StoredKeyModule):
    """Predicts `FlankMaps`, with constants for the matchability and the tiger logit."""

    stored_keys = MappingProxyType(
        {
            "coarse_block": "coarse",
            "global_context": "whole",
            "medium_block": "medium",
            "detail_block": "detail",
            "cell_decoder": "cells",
            "descriptor_network": "describer",
            "skin_side_head": "place",
            "density_head": "find",
            "cell_projection": "narrow",
            "fine_decoder": "pixels",
            "mask_head": "outline",
        }
    )

    def __init__(self, settings: DenseSettings, backbone_factory: BackboneFactory) -> None:
        """Build the backbone that `settings` names, and a decoder of `settings.channels`."""
        super().__init__()
        channels = settings.channels
        # The order of these assignments indexes the optimiser state in a checkpoint.
        self.backbone = Convnet(settings, backbone_factory, [1, 2, 3, 4])
        self.backbone.remove_head()
        channels_4, channels_8, channels_16, channels_32 = self.backbone.channel_counts  # by stride
        self.coarse_block = build_conv_block(channels_32, channels, kernel_size=1)
        self.global_context = nn.Linear(channels, channels)
        self.medium_block = build_conv_block(channels_16 + channels, channels)
        self.detail_block = build_conv_block(channels_4, channels // 2, stride=2, kernel_size=4)
        self.cell_decoder = nn.Sequential(
            build_conv_block(channels + channels_8 + channels // 2, channels, kernel_size=1),
            build_conv_block(channels, channels),
        )
        self.descriptor_network = DescriptorNetwork(channels, settings.descriptor)
        self.skin_side_head = nn.Conv2d(channels, 3, 1)
        self.density_head = build_density_head(channels)
        self.cell_projection = nn.Conv2d(channels, 16, 1)
        self.fine_decoder = nn.Sequential(
            build_conv_block(16 + channels_4 + 16, 32, kernel_size=1), build_conv_block(32, 32)
        )
        self.mask_head = nn.Conv2d(32, 2 * FINE_STRIDE_PIXELS**2, 1)
        # Until it is trained on renders, it predicts coat everywhere, one skin point and no side.
        for head, bias in ((self.skin_side_head, 0.0), (self.mask_head, 0.5)):
            assert head.bias is not None
            nn.init.zeros_(head.weight[: FINE_STRIDE_PIXELS**2])
            nn.init.constant_(head.bias, bias)
        self.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor, autocast: AbstractContextManager[object]) -> FlankMaps:
        """Return the maps of (batch, 1, height, width) grey `images`, from 0 to 1.

        `autocast` is the precision context of all but the heads, which use float32.
        """
        levels = (255 * images[:, 0]).round().cpu().numpy()
        planes = torch.from_numpy(np.stack(list(map(compute_contrast_planes, levels))))
        planes = planes.to(images.device)
        with autocast:
            features_4, features_8, features_16, features_32 = self.backbone(
                torch.stack([planes[:, 1], planes.mean(1), planes[:, 0]], 1)
            )
            coarse = self.coarse_block(features_32)
            coarse = coarse + self.global_context(coarse.mean((2, 3)))[..., None, None]
            medium = self.medium_block(torch.cat([features_16, upsample_2x(coarse)], 1))
            cell_features = self.cell_decoder(
                torch.cat([upsample_2x(medium), features_8, self.detail_block(features_4)], 1)
            )
            local_contrast = functional.pixel_unshuffle(planes[:, :1], 4)
            local_contrast = local_contrast.contiguous(memory_format=torch.channels_last)
            cell_context = upsample_2x(self.cell_projection(cell_features))
            fine_features = self.fine_decoder(
                torch.cat([cell_context, features_4, local_contrast], 1)
            )
        cell_features = cell_features.float()
        mask_logits = functional.pixel_shuffle(
            self.mask_head(fine_features.float()), FINE_STRIDE_PIXELS
        )
        skin_and_side = self.skin_side_head(cell_features)
        skin_centre = torch.tensor(SKIN_CENTRE_METRES, device=skin_and_side.device)[:, None, None]
        coat, stripes = mask_logits.sigmoid().unbind(1)
        descriptors = self.descriptor_network(stripes, coat.detach(), autocast)
        return FlankMaps(
            coat_logits=mask_logits[:, 0],
            stripe_logits=mask_logits[:, 1],
            skin_coordinates=skin_centre + SKIN_SCALE_METRES * skin_and_side[:, :2],
            side_logits=skin_and_side[:, 2],
            log_density=self.density_head(cell_features).clamp(max=MAX_LOG_DENSITY),
            descriptors=descriptors,
            matchability_logits=torch.zeros_like(descriptors[:, 0]),
            tiger_logits=descriptors.new_full((len(images),), CERTAIN_LOGIT),
        )
