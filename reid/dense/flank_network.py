"""The flank network: from a crop to its stripe map, and from that map to local descriptors."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, fields
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from reid.models.backbones import BackboneFactory
from reid.models.convnet import Convnet
from reid.models.layers import build_conv_block, upsample_2x
from reid.models.minutia_density import CELL_SIZE_PIXELS, build_density_head
from reid.settings import DenseSettings

FINE_STRIDE_PIXELS = 2  # input pixels per pixel of the coat and stripe maps
FINE_PIXELS_PER_CELL = CELL_SIZE_PIXELS // FINE_STRIDE_PIXELS
CONTEXT_CHANNELS, CONTEXT_LAYER_COUNT, CONTEXT_HEAD_COUNT = 192, 3, 6
# The skin head predicts an offset from this point of the skin chart, in units of the scale.
SKIN_CENTRE_METRES = (1.25, 0.45)
SKIN_SCALE_METRES = 0.3
MAX_LOG_DENSITY = 2
NOISE_FLOOR = 0.01  # of white; contrast below it is not amplified


@dataclass(frozen=True)
class FlankMaps:
    """A network's output for a batch of crops.

    Fine maps are (height, width) at a stride of FINE_STRIDE_PIXELS, and cell maps are
    (rows, columns) at a stride of CELL_SIZE_PIXELS.
    """

    coat_logits: Tensor  # (batch, height, width) the animal that the crop is of, and no other
    stripe_logits: Tensor  # (batch, height, width), meaningful only on the coat
    skin_coordinates: Tensor  # (batch, 2, rows, columns) metres; v is unsigned, from the spine
    side_logits: Tensor  # (batch, rows, columns), positive for a right flank
    log_density: Tensor  # (batch, MINUTIA_CLASS_COUNT, rows, columns) log of minutiae per cell
    descriptors: Tensor  # (batch, d, rows, columns) unit vectors
    matchability_logits: Tensor  # (batch, rows, columns) that another view would match the cell
    tiger_logits: Tensor  # (batch,) that the crop is of a tiger

    def __getitem__(self, index: int | slice | Tensor) -> Self:
        """Return the maps of the crops that `index` selects."""
        return type(self)(*(getattr(self, field.name)[index] for field in fields(self)))


def normalise_contrast(images: Tensor) -> Tensor:
    """Convert (n, 1, h, w) grey `images`, from 0 to 1, to three planes that ignore exposure.

    The planes are standardised as a whole, standardised after a logarithm, which lifts shadows,
    and standardised locally, which removes dappled light.
    """
    planes = torch.cat([images, (images + 3 * NOISE_FLOOR).log() / 3], 1)
    deviation, mean = torch.std_mean(planes, (2, 3), keepdim=True)
    detail = images - _compute_local_mean(images)
    local = detail / (_compute_local_mean(detail.abs()) + NOISE_FLOOR)
    planes = torch.cat([(planes - mean) / (deviation + NOISE_FLOOR), 0.7 * local], 1)
    return planes.contiguous(memory_format=torch.channels_last)


def _compute_local_mean(images: Tensor) -> Tensor:
    coarse = functional.avg_pool2d(images, 8)
    coarse = functional.avg_pool2d(coarse, 3, 1, 1, count_include_pad=False)
    return functional.interpolate(coarse, scale_factor=8, mode="bilinear")


class ResidualBlock(nn.Module):
    """Two 3×3 convolutions with a shortcut."""

    def __init__(self, channels: int) -> None:
        """Build a block that keeps `channels` channels."""
        super().__init__()
        self.layers = nn.Sequential(
            build_conv_block(channels, channels), build_conv_block(channels, channels)[:2]
        )

    def forward(self, features: Tensor) -> Tensor:
        """Return features of the same shape."""
        return (features + self.layers(features)).relu_()


class StripeDescriptor(nn.Module):
    """Describes each cell by the stripe map around it, so light and background cannot matter."""

    def __init__(self, settings: DenseSettings) -> None:
        """Build a network that outputs `settings.descriptor` channels."""
        super().__init__()
        channels = 4 * settings.channels // 3
        self.layers = nn.Sequential(
            build_conv_block(2, channels // 4, stride=2, kernel_size=6),
            build_conv_block(channels // 4, channels // 2),
            build_conv_block(channels // 2, channels, stride=2, kernel_size=4),
            *(ResidualBlock(channels) for _ in range(settings.descriptor_blocks)),
            nn.Conv2d(channels, settings.descriptor + 1, 3, padding=1),
        )
        self.normalisation = nn.BatchNorm2d(settings.descriptor, affine=False)

    def forward(
        self, masks: Tensor, autocast: AbstractContextManager[object]
    ) -> tuple[Tensor, Tensor]:
        """Return the descriptors and matchability logits for fine stripe and coat `masks`."""
        with autocast:
            output = self.layers(masks.contiguous(memory_format=torch.channels_last))
        output = output.float()
        return functional.normalize(self.normalisation(output[:, 1:]), dim=1), output[:, 0]


class FlankNetwork(nn.Module):
    """A backbone to stride 16, attention over the whole crop, a decoder, and the descriptor."""

    def __init__(self, settings: DenseSettings, backbone_factory: BackboneFactory) -> None:
        """Build the backbone that `settings` names, and a decoder of `settings.channels`."""
        super().__init__()
        channels = settings.channels
        self.backbone = Convnet(settings, backbone_factory, [1, 2, 3])
        self.backbone.remove_head()
        channels_4, channels_8, channels_16 = self.backbone.channel_counts  # by stride
        self.to_tokens = build_conv_block(channels_16, CONTEXT_CHANNELS, kernel_size=1)
        grid_shape = (settings.height // 16, settings.width // 16)
        self.positions = nn.Parameter(0.1 * torch.randn(*grid_shape, CONTEXT_CHANNELS))
        self.context = nn.Sequential(
            *(
                nn.TransformerEncoderLayer(
                    CONTEXT_CHANNELS,
                    CONTEXT_HEAD_COUNT,
                    3 * CONTEXT_CHANNELS,
                    dropout=0,
                    batch_first=True,
                    norm_first=True,
                )
                for _ in range(CONTEXT_LAYER_COUNT)
            ),
            nn.LayerNorm(CONTEXT_CHANNELS),
        )
        self.tiger_head = nn.Linear(CONTEXT_CHANNELS, 1)
        self.from_tokens = nn.Linear(CONTEXT_CHANNELS, channels)
        self.cell_decoder = nn.Sequential(
            build_conv_block(channels + channels_8, channels, kernel_size=1),
            ResidualBlock(channels),
        )
        self.skin_side_head = nn.Conv2d(channels, 3, 1)
        self.density_decoder = build_conv_block(channels, channels)
        self.density_head = build_density_head(channels)
        self.cell_projection = nn.Conv2d(channels, 32, 1)
        self.fine_decoder = nn.Sequential(
            build_conv_block(32 + channels_4 + 16, 48, kernel_size=1), ResidualBlock(48)
        )
        self.mask_head = nn.Conv2d(48, 2 * FINE_STRIDE_PIXELS**2, 1)
        self.descriptor = StripeDescriptor(settings)
        self.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor, autocast: AbstractContextManager[object]) -> FlankMaps:
        """Return the maps of (batch, 1, height, width) grey `images`, from 0 to 1.

        `autocast` is the precision context of all but the heads, which use float32.
        """
        planes = normalise_contrast(images)
        with autocast:
            features_4, features_8, features_16 = self.backbone(planes)
            tokens = self.to_tokens(features_16).permute(0, 2, 3, 1) + self.positions
            tokens = self.context(tokens.flatten(1, 2)).view_as(tokens)
            context = _upsample(self.from_tokens(tokens).permute(0, 3, 1, 2))
            cells = self.cell_decoder(torch.cat([context, features_8], 1))
            density_features = self.density_decoder(cells)
            local_contrast = functional.pixel_unshuffle(planes[:, 2:], 4).to(features_4.dtype)
            local_contrast = local_contrast.contiguous(memory_format=torch.channels_last)
            cell_context = _upsample(self.cell_projection(cells))
            fine = self.fine_decoder(torch.cat([cell_context, features_4, local_contrast], 1))
            mask_logits = self.mask_head(fine)
        mask_logits = functional.pixel_shuffle(mask_logits.float(), FINE_STRIDE_PIXELS)
        coat, stripes = mask_logits.sigmoid().split(1, 1)
        masks = torch.cat([stripes * coat.detach(), coat.detach()], 1)
        descriptors, matchability_logits = self.descriptor(masks, autocast)
        u, v, side_logits = self.skin_side_head(cells.float()).unbind(1)
        offsets = zip(SKIN_CENTRE_METRES, (u, v))
        return FlankMaps(
            coat_logits=mask_logits[:, 0],
            stripe_logits=mask_logits[:, 1],
            skin_coordinates=torch.stack([at + SKIN_SCALE_METRES * x for at, x in offsets], 1),
            side_logits=side_logits,
            log_density=self.density_head(density_features.float()).clamp(max=MAX_LOG_DENSITY),
            descriptors=descriptors,
            matchability_logits=matchability_logits,
            tiger_logits=self.tiger_head(tokens.float().mean((1, 2)))[:, 0],
        )


def _upsample(features: Tensor) -> Tensor:
    """Double the resolution in the input's precision; autocast would switch to float32."""
    with torch.autocast(features.device.type, enabled=False):
        return upsample_2x(features)
