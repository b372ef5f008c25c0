"""Grey images of furred animals from G-buffers and coats, under widely randomised light."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from synth.online.geometry import GBuffers
from synth.online.random_fields import BatchRng, apply_ramp, blur_box, sample_texture


@dataclass(frozen=True)
class Animals:
    """n shaded animals. Each field is (n, channels, h, w)."""

    levels: Tensor  # gamma-encoded, with white near 1
    alpha: Tensor
    stripes: Tensor  # the stripe mask that was shaded
    skin_coordinates: Tensor  # where the coat was read, after the skin slid over the body

    @property
    def layers(self) -> Tensor:
        """The (n, 2, h, w) premultiplied levels and alpha, for compositing."""
        return torch.cat([self.levels * self.alpha, self.alpha], 1)


def shade_animals(
    gbuffers: GBuffers, stripe_masks: Tensor, chart_size: tuple[float, float], rng: BatchRng
) -> Animals:
    """Shade each G-buffer with its (1, H, W) stripe mask, which spans `chart_size` metres.

    The far flank takes the stripe mask of another image.
    """
    shape = (gbuffers.mask.shape[2], gbuffers.mask.shape[3])
    fur = rng.sample_noise(shape, 1.2, 2.2, 3).lerp(
        rng.sample_noise(shape, 3, 2.5, 3), rng.sample_uniform(0, 0.7)
    )
    folds, mottling = rng.sample_noise(shape, 26, 13, 3), rng.sample_noise(shape, 7, 7, 2)
    is_near_flank = gbuffers.skin_coordinates[:, 1:] >= 0
    slip = rng.sample_noise(shape, 70, 70, 2) * rng.sample_uniform(0.003, 0.022)
    skin = gbuffers.skin_coordinates.abs() + slip + folds[:, :2] * rng.sample_uniform(0, 0.006)
    roots = skin + fur[:, :2] * rng.sample_uniform(0, 0.005)
    x, y = 2 * roots[:, :1] / chart_size[0] - 1, 2 * roots[:, 1:] / chart_size[1] - 1
    flanks = sample_texture(torch.cat([stripe_masks, stripe_masks.roll(2, 0)], 1), x, y)
    stripes = torch.where(is_near_flank, flanks[:, :1], flanks[:, 1:])
    skin[:, 1:] = torch.where(is_near_flank, skin[:, 1:], -skin[:, 1:].abs())

    tone = gbuffers.tone + rng.sample_uniform(-0.15, 0.2) + 0.06 * folds[:, 2:]
    spine_darkening = rng.sample_uniform(0, 0.45) * (1 - 2 * tone).clamp(0, 1)
    albedo = rng.sample_uniform(0.35, 0.85) * (1 - spine_darkening)
    albedo = albedo.lerp(rng.sample_uniform(0.6, 1), apply_ramp(tone - 0.78, 0.4))
    albedo = albedo.lerp(gbuffers.marks[:, :1], gbuffers.marks[:, 1:] * rng.sample_uniform(0.5, 1))
    # Long pale fur veils a stripe, more in some patches than in others.
    veil = 0.62 * rng.sample_uniform(0.3, 1) ** 3 * (1 + 0.2 * folds[:, :1])
    pigment = stripes.clamp(min=1e-4) ** rng.sample_log_uniform(0.55, 1.8)
    albedo = albedo * (1 - pigment * (1 - veil.clamp(0, 0.85)))
    texture = fur[:, 2:] * rng.sample_uniform(0, 0.16)
    albedo = albedo * (1 + texture + mottling[:, :1] * rng.sample_uniform(0, 0.09))

    normals = functional.normalize(gbuffers.normals + folds * rng.sample_uniform(0.03, 0.3), dim=1)
    sun = rng.sample_normal(1, 3, 1, 1)
    sun[:, 1] -= 0.5
    sun[:, 2] += 0.9
    direct = (normals * functional.normalize(sun, dim=1)).sum(1, keepdim=True).clamp(min=0)
    ambient = (1 + normals[:, 2:] * rng.sample_uniform(-0.1, 0.8)) * rng.sample_log_uniform(0.16, 1)
    flash = normals[:, 1:2].square() * rng.sample_flags(0.15)
    light = ambient + flash + direct * rng.sample_uniform(0, 1.3)
    sheen = direct**6 * 0.3 * rng.sample_uniform(0, 1) ** 3 * (1 + 0.3 * mottling[:, 1:] + texture)
    levels = albedo * light.clamp(min=0.02) ** 0.6 + sheen

    fringe = 0.5 * (1 + fur[:, 2:]).clamp(0, 2) * rng.sample_uniform(0, 0.8)
    alpha = gbuffers.mask * (1 - (1 - blur_box(gbuffers.mask, 3)) * (1.5 + 2 * fringe)).clamp(0, 1)
    return Animals(levels, alpha, stripes, skin)
