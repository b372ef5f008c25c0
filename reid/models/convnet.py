"""A timm network as an extractor of feature maps."""

from typing import Self, override

import torch
from torch import Tensor, nn

from reid.models.backbones import BackboneFactory, ChannelStatistics
from reid.settings import TrainingSettings
from synth.common.errors import TigersynthError

LEVEL_STRIDES = [2, 4, 8, 16, 32]


class Convnet(nn.Module):
    """The feature maps of a timm network, with `settings.fixed_layers` frozen.

    Attributes:
        channel_counts: The number of channels of each of `levels`.
        input_statistics: What to pass to `standardise_images` for RGB input.
    """

    def __init__(
        self, settings: TrainingSettings, backbone_factory: BackboneFactory, levels: list[int]
    ) -> None:
        """Create `settings.backbone`. `levels` are ascending indices into `LEVEL_STRIDES`."""
        super().__init__()
        self.net, self.input_statistics = backbone_factory.create_convnet(
            settings.backbone, settings.pretrained
        )
        self.levels = levels
        feature_info = getattr(self.net, "feature_info", [])
        if [level["reduction"] for level in feature_info] != LEVEL_STRIDES:
            raise TigersynthError(
                f"backbone {settings.backbone} lacks feature maps of strides 2 to 32. "
                "Use a network that has all five, such as a ResNet or a MobileNet"
            )
        self.channel_counts = [feature_info[level]["num_chs"] for level in levels]
        if levels[-1] < len(feature_info) - 1:
            self.net.prune_intermediate_layers(levels)
        self.net.get_classifier().requires_grad_(False)
        modules = dict(self.net.named_modules())
        if unknown_names := set(settings.fixed_layers) - set(modules):
            raise TigersynthError(
                f'fixed_layers: {settings.backbone} has no "{min(unknown_names)}". Its top-level '
                f"layers are {', '.join(name for name, _ in self.net.named_children())}"
            )
        self._frozen_layers = [
            modules[name].requires_grad_(False) for name in settings.fixed_layers
        ]
        self.to(memory_format=torch.channels_last)

    @override
    def train(self, mode: bool = True) -> Self:
        """Set the training `mode`, but keep the frozen layers' batch statistics fixed."""
        super().train(mode)
        for layer in self._frozen_layers:
            layer.eval()
        return self

    def forward(self, images: Tensor) -> list[Tensor]:
        """Return the feature map at each of `levels` for standardised (batch, 3, h, w) `images`."""
        return self.net.forward_intermediates(
            images.contiguous(memory_format=torch.channels_last),
            indices=self.levels,
            stop_early=True,
            intermediates_only=True,
        )

    def remove_head(self) -> None:
        """Remove the unused pretrained classification head, so that it is not stored."""
        self.net.reset_classifier(0)
        if hasattr(self.net, "conv_head"):
            self.net.conv_head = nn.Identity()

    def use_resnet_d_shortcuts(self) -> None:
        """Replace the stride of each 1×1 shortcut, which skips pixels, with average pooling."""
        blocks = [
            module
            for module in self.net.modules()
            if getattr(module, "downsample", None) is not None
        ]
        if not blocks:
            raise TigersynthError(
                f"d_block needs a ResNet as the backbone, got a {type(self.net).__name__}"
            )
        for block in blocks:
            if getattr(block.downsample[0], "stride", None) == (2, 2):
                block.downsample[0].stride = (1, 1)
                pooling = nn.AvgPool2d(2, ceil_mode=True, count_include_pad=False)
                block.downsample = nn.Sequential(pooling, *block.downsample)


def standardise_images(images: Tensor, statistics: ChannelStatistics) -> Tensor:
    """Convert (batch, h, w, 3) uint8 RGB `images` to standardised (batch, 3, h, w) floats."""
    mean, std = 255 * torch.tensor(statistics, device=images.device)
    return ((images - mean) / std).permute(0, 3, 1, 2)
