"""Random scalars and noise fields for a batch of images, and the helpers that shape them."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

type Shape = tuple[int, int]  # height and width


@dataclass(frozen=True)
class BatchRng:
    """Draws one value for each of `count` images, as a (count, 1, 1, 1) tensor by default."""

    generator: torch.Generator
    count: int

    @classmethod
    def from_numpy(cls, rng: np.random.Generator, count: int, device: torch.device) -> Self:
        """Return a generator on `device` whose seed is the next draw of `rng`."""
        return cls(torch.Generator(device).manual_seed(int(rng.integers(2**63))), count)

    @property
    def device(self) -> torch.device:
        """The device of every tensor that is drawn."""
        return self.generator.device

    def with_count(self, count: int) -> Self:
        """Return a view of the same random stream that draws for `count` images."""
        return replace(self, count=count)

    def sample_uniform(self, low: float, high: float, *shape: int) -> Tensor:
        """Return (count, *shape) values from `low` to `high`."""
        return self._allocate(shape).uniform_(low, high, generator=self.generator)

    def sample_log_uniform(self, low: float, high: float) -> Tensor:
        """Return ratios from `low` to `high`, for which halving is as likely as doubling."""
        return self.sample_uniform(math.log(low), math.log(high)).exp_()

    def sample_normal(self, deviation: float, *shape: int) -> Tensor:
        """Return (count, *shape) normal values of mean 0."""
        return self._allocate(shape).normal_(0, deviation, generator=self.generator)

    def sample_flags(self, probability: float, *shape: int) -> Tensor:
        """Return (count, *shape) floats that are 1 with `probability`, and otherwise 0."""
        return self._allocate(shape).bernoulli_(probability, generator=self.generator)

    def sample_indices(self, size: int) -> Tensor:
        """Return (count,) indices below `size`."""
        return torch.randint(size, (self.count,), generator=self.generator, device=self.device)

    def sample_noise(
        self, shape: Shape, cell_height: float, cell_width: float, channel_count: int = 1
    ) -> Tensor:
        """Return (count, channel_count, *shape) noise of variance 1, correlated over a cell."""
        rows = _build_gaussian_basis(shape[0], cell_height, self.device)
        columns = _build_gaussian_basis(shape[1], cell_width, self.device)
        weights = self.sample_normal(1, channel_count, rows.shape[1], columns.shape[1])
        return rows @ (weights @ columns.T)

    def sample_oriented_noise(
        self, shape: Shape, length: float, thickness: float, angle_deviation: float = 0.6
    ) -> Tensor:
        """Return noise of streaks whose angle from the vertical varies, in radians, by image."""
        x, y = build_grid(shape, self.device)
        angle, scale = self.sample_normal(angle_deviation), self.sample_uniform(0.35, 1.1)
        cosine, sine, aspect = scale * angle.cos(), scale * angle.sin(), shape[1] / shape[0]
        noise = self.sample_noise(shape, length, thickness)
        return sample_texture(noise, x * cosine + y * sine / aspect, y * cosine - x * sine * aspect)

    def _allocate(self, shape: tuple[int, ...]) -> Tensor:
        return torch.empty(self.count, *(shape or (1, 1, 1)), device=self.device)


@functools.lru_cache(16)
def build_grid(shape: Shape, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the pixel centres' x, (1, 1, 1, w), and y, (1, 1, h, 1); the edges are at ±1."""
    y, x = ((2 * torch.arange(size, device=device) + 1) / size - 1 for size in shape)
    return x.view(1, 1, 1, -1), y.view(1, 1, -1, 1)


def sample_texture(textures: Tensor, x: Tensor, y: Tensor, padding: str = "reflection") -> Tensor:
    """Read (n, c, H, W) `textures` bilinearly at `x` and `y`, which broadcast to (n, 1, h, w)."""
    grid = torch.stack(torch.broadcast_tensors(x[:, 0], y[:, 0]), -1)
    return functional.grid_sample(textures, grid, padding_mode=padding, align_corners=False)


def apply_ramp(values: Tensor, width: Tensor | float) -> Tensor:
    """Return 0 where `values` is below -`width` / 2, 1 above `width` / 2, and a line between."""
    return (values / width).add_(0.5).clamp_(0, 1)


def blur_box(images: Tensor, size: int) -> Tensor:
    """Return the mean of each `size` by `size` neighbourhood of (n, c, h, w) `images`."""
    return functional.avg_pool2d(images, size, 1, size // 2, count_include_pad=False)


@functools.lru_cache(256)
def _build_gaussian_basis(size: int, cell_size: float, device: torch.device) -> Tensor:
    centres = torch.arange(-1, size / cell_size + 2, device=device) * cell_size
    distances = (torch.arange(size, device=device)[:, None] - centres) / cell_size
    # The cut-off avoids denormal floats, which are slow on a CPU.
    return functional.normalize((-distances.square()).exp() * (distances.abs() < 4), dim=1)
