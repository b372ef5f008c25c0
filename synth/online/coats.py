"""New coats: library coats, spliced with each other and with spectral stripes, and warped."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from synth.config.species import SkinChart
from synth.online.library import SourceLibrary
from synth.online.random_fields import (
    BatchRng,
    Shape,
    apply_ramp,
    blur_box,
    build_grid,
    sample_texture,
)

STYLE_GROUP_SIZE = 8  # coats that share a style, so that only their layouts tell them apart
LABELLED_PROBABILITY = 0.35  # the trunk is one library coat, so its minutiae are known


@dataclass(frozen=True)
class Coats:
    """The coats of n flanks."""

    stripe_masks: Tensor  # (n, 1, h, w) from 0 to 1, in the skin chart
    minutiae: Tensor  # (n, m, 4) as in SourceLibrary
    has_minutiae: Tensor  # (n,) whether `minutiae` is true of the coat


class CoatSampler:
    """Holds the library's coats on a device, and derives new coats from them."""

    def __init__(self, library: SourceLibrary, chart: SkinChart, device: torch.device) -> None:
        """Copy the coats of `library`, which were painted in `chart`, to `device`."""
        self._stripe_masks = torch.as_tensor(library.stripe_masks, device=device)
        self._minutiae = torch.as_tensor(library.minutiae, device=device)
        self._chart, self._shape = chart, library.stripe_masks.shape[1:]
        self._chart_size = torch.tensor(chart.size, device=device)
        self._x, self._y = build_grid(self._shape, device)
        self._u, self._v = (self._x + 1) / 2 * chart.size[0], (self._y + 1) / 2 * chart.size[1]

    def sample_coats(self, rng: BatchRng) -> Coats:
        """Return `rng.count` striped coats."""
        shape, u, v, chart = self._shape, self._u, self._v, self._chart
        indices = rng.sample_indices(len(self._stripe_masks))
        first, second = (
            self._stripe_masks[rows][:, None] / 255
            for rows in (indices, rng.sample_indices(len(self._stripe_masks)))
        )
        is_labelled = (_sample_style(rng, 0, 1) < LABELLED_PROBABILITY).float()
        scanned_rows = apply_ramp(chart.belly - v, 0.04) * apply_ramp(
            u - chart.shoulder + 0.15, 0.04
        )
        freedom = 1 - is_labelled * scanned_rows  # 0 where the minutiae must be kept
        is_spliced = apply_ramp(rng.sample_noise(shape, 120, 70) - 0.5, 0.15)
        stripes = first.lerp(second, freedom * is_spliced)
        spectral, spectral_weight = self._sample_spectral_coats(rng)
        stripes = stripes.lerp(spectral, freedom * spectral_weight)
        spots = apply_ramp(rng.sample_noise(shape, 6, 3) - _sample_style(rng, 2.0, 3.6), 0.5)
        stripes = stripes.maximum(spots * freedom)

        warp_metres = 0.022 * rng.sample_noise(shape, 70, 70, 2)
        warp_metres += rng.sample_noise(shape, 14, 18, 2) * _sample_style(rng, 0, 0.006)
        warp_metres[:, 1:] *= 1 - 0.6 * is_labelled  # or stripes would leave their scan rows
        offsets = 2 * warp_metres / self._chart_size.view(1, 2, 1, 1)
        stripes = sample_texture(stripes, self._x + offsets[:, :1], self._y + offsets[:, 1:])

        # A threshold on the blurred mask makes stripes bolder or thinner, and breaks thin ones.
        level = _sample_style(rng, 0.25, 0.6) + 0.09 * rng.sample_noise(shape, 20, 14)
        shoulder = (-(((u - chart.shoulder - 0.06) / 0.2) ** 2) - ((v - 0.55) / 0.3) ** 2).exp()
        level = level.clamp(min=0.22) + 0.7 * rng.sample_flags(0.5) * shoulder
        stripes = stripes.lerp(apply_ramp(blur_box(blur_box(stripes, 3), 3) - level, 0.45), freedom)
        fading = _sample_style(rng, 0, 0.6) * apply_ramp(rng.sample_noise(shape, 40, 12) - 0.7, 1)

        minutiae = self._minutiae[indices]
        x, y = (2 * minutiae[:, None, None, :, :2] / self._chart_size - 1).unbind(-1)
        shifts = sample_texture(warp_metres, x, y)[:, :, 0].mT
        minutiae = minutiae - torch.cat([shifts, 0 * shifts[..., :1], shifts[..., :1]], -1)
        return Coats(stripes * (1 - fading), minutiae, is_labelled.flatten() > 0)

    def sample_other_species(self, rng: BatchRng) -> Tensor:
        """Return (count, 1, h, w) markings that are no tiger's: none, spots, rosettes or bands."""
        shape = self._shape
        field = rng.sample_noise(shape, 4, 4).lerp(
            rng.sample_noise(shape, 7, 9), rng.sample_flags(0.5)
        )
        field = field.lerp(rng.sample_noise(shape, 6, 22), rng.sample_flags(0.15))
        level = rng.sample_uniform(0.2, 1.3)
        centres = apply_ramp(field - level - rng.sample_uniform(0.6, 3), 0.3)
        return apply_ramp(field - level, 0.3) * (1 - centres) * rng.sample_flags(0.6)

    def _sample_spectral_coats(self, rng: BatchRng) -> tuple[Tensor, Tensor]:
        """Return stripes that curve around the thigh and ring the legs, and where to use them."""
        shape, u, v, chart = self._shape, self._u, self._v, self._chart
        stripes = _sample_spectral_stripes(shape, rng)
        shift = _sample_style(rng, -0.25, 0.25) * v + 0.02 * rng.sample_noise(shape, 45, 60)
        shift += _sample_style(rng, -0.3, 1.4) * apply_ramp(u - chart.hip + 0.1, 0.5) * v.square()
        trunk = sample_texture(stripes, self._x + 2 * shift / chart.size[0], self._y)
        slant = _sample_style(rng, -0.5, 0.5) * self._x
        legs = sample_texture(stripes, self._y * 0.45 + slant, self._x * 2.2)
        face = sample_texture(stripes, self._x * 2 + rng.sample_normal(0.4) * self._y, self._y * 3)
        is_leg = apply_ramp(v - _sample_style(rng, 0.85, 1.15) * chart.belly, 0.05)
        is_face = apply_ramp(0.52 * chart.shoulder - u, 0.04)
        weight = rng.sample_noise(shape, 130, 90) + _sample_style(rng, -2.5, 2.5)
        weight = apply_ramp(weight + 1.5 * apply_ramp(u - chart.hip, 0.2), 0.15)
        return trunk.lerp(legs, is_leg).lerp(face, is_face), weight


def _sample_style(rng: BatchRng, low: float, high: float) -> Tensor:
    values = rng.sample_uniform(low, high)
    return values[::STYLE_GROUP_SIZE].repeat_interleave(STYLE_GROUP_SIZE, 0)[: rng.count]


def _sample_spectral_stripes(shape: Shape, rng: BatchRng) -> Tensor:
    """Level sets of oriented band-pass noise have forks, tapered ends and loops."""
    x_frequency = torch.fft.rfftfreq(shape[1], device=rng.device)
    y_frequency = torch.fft.fftfreq(shape[0], device=rng.device)[:, None]
    across = (x_frequency * _sample_style(rng, 13, 30) - 1) / _sample_style(rng, 0.3, 0.7)
    exponent = across.square() + (y_frequency * _sample_style(rng, 45, 140)).square()
    spectrum = (-exponent.clamp(max=30)).exp()
    phases = torch.view_as_complex(rng.sample_normal(1, *spectrum.shape[1:], 2))
    field = torch.fft.irfft2(spectrum * phases, shape)
    field = field / field.std((2, 3), keepdim=True)
    envelope = functional.avg_pool2d(field.square(), (1, 31), 1, (0, 15)).sqrt()
    field = field / (envelope + 0.05) ** _sample_style(rng, 0.3, 0.9)
    field = field - _sample_style(rng, 0.4, 1.1) - 0.25 * rng.sample_noise(shape, 50, 50)
    hollow = apply_ramp(rng.sample_noise(shape, 30, 22) - _sample_style(rng, 0, 2.5), 1)
    return apply_ramp(field + 0.8 * hollow, 0.45) * (
        1 - apply_ramp(field - 2.6 + 2.5 * hollow, 0.45)
    )
