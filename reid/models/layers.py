"""Layers and tensor operations that several networks share."""

import math

from torch import Tensor, nn
from torch.nn import functional


def build_conv_block(
    in_channels: int, out_channels: int, stride: int = 1, kernel_size: int = 3
) -> nn.Sequential:
    """Return a convolution, batch norm and ReLU that divide the resolution by `stride`."""
    padding = (kernel_size - stride + 1) // 2
    convolution = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))


def upsample_2x(feature_maps: Tensor) -> Tensor:
    """Bilinearly resize (batch, channels, h, w) `feature_maps` to (batch, channels, 2h, 2w)."""
    return functional.interpolate(feature_maps, scale_factor=2, mode="bilinear")


def pool_to_grid(feature_maps: Tensor, grid_shape: tuple[int, int]) -> Tensor:
    """Average (batch, channels, h, w) `feature_maps` into (batch, channels * rows * columns)."""
    # Adaptive pooling on MPS requires the input size to be a multiple of the output size.
    divisible_shape = [
        math.ceil(size / cell_count) * cell_count
        for size, cell_count in zip(feature_maps.shape[2:], grid_shape)
    ]
    if divisible_shape != list(feature_maps.shape[2:]):
        feature_maps = functional.interpolate(feature_maps, divisible_shape, mode="bilinear")
    return functional.adaptive_avg_pool2d(feature_maps, grid_shape).flatten(1)


def normalise_embeddings(embeddings: Tensor) -> Tensor:
    """Return the (batch, dimensions) `embeddings` in fp32, scaled to unit length."""
    return functional.normalize(embeddings.float(), dim=1)
