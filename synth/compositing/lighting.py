"""Sampling the light and the coat albedos of one image."""

from dataclasses import dataclass

import numpy as np

from synth.common.arrays import (
    GAMMA,
    LUMA_WEIGHTS,
    Array,
    normalise_vectors,
    sample_bilinear,
    sample_noise_2d,
    smoothstep,
)
from synth.common.rng import sample_log_uniform
from synth.config.settings import LightingWeights
from synth.config.species import Colours

NIGHT_LIGHT_KINDS = ("flash", "infrared")
# In near infrared, orange fur is almost white and black stripes are dark grey.
INFRARED_CHANNEL_WEIGHTS = np.array([0.85, 0.15, 0.0])
MIN_INFRARED_ALBEDO = 0.035
MAX_ALBEDO = 0.95
CANOPY_SIZE_TEXELS = 144
CANOPY_SIZE_METRES = 4


@dataclass(frozen=True)
class Light:
    """The illumination of one image."""

    kind: str  # a field name of `LightingWeights`
    intensities: dict[str, Array]  # (3,) linear RGB of each active light: "sun", "sky", "flash"
    canopy_transmittance: Array | None  # (n, n) fraction of sunlight; only for "dappled"
    background_gain: Array  # (3,) sRGB factors that apply this light to a daytime background


def sample_light(
    weights: LightingWeights, fixed_kind: str | None, rng: np.random.Generator
) -> Light:
    """Sample a light whose kind is `fixed_kind` or, if that is None, follows `weights`."""
    kinds, kind_weights = zip(*weights)
    cumulative_weights = np.cumsum(kind_weights)
    if fixed_kind:
        kind = fixed_kind
    else:
        threshold = rng.random() * cumulative_weights[-1]
        kind = kinds[cumulative_weights.searchsorted(threshold, side="right")]

    canopy_transmittance, background_gain = None, _compute_tint(0)
    if kind in NIGHT_LIGHT_KINDS:
        tint = _compute_tint(rng.uniform(-0.15, 0.05) * (kind == "flash"))
        intensities = {"flash": tint * rng.uniform(0.55, 1.3)}
    elif kind == "overcast":
        intensities = {"sky": _compute_tint(rng.normal(-0.04, 0.06)) * rng.uniform(0.85, 1.2)}
    elif kind == "dusk":
        sky = _compute_tint(rng.uniform(-0.3, 0.1)) * sample_log_uniform(rng, 0.16, 0.45)
        intensities = {"sky": sky, "sun": _compute_tint(0.4) * sky[1] * rng.uniform(0, 0.6)}
        background_gain = sky ** (1 / GAMMA)
    else:
        sky = _compute_tint(rng.uniform(-0.2, 0)) * sample_log_uniform(rng, 0.25, 0.75)
        sun = _compute_tint(rng.uniform(0, 0.1)) * rng.uniform(0.9, 2.2)
        intensities = {"sky": sky, "sun": sun}
        if kind == "dappled":
            noise = sample_noise_2d(rng, (CANOPY_SIZE_TEXELS,) * 2, rng.uniform(3, 14))
            canopy_transmittance = smoothstep(-0.25, 0.25, noise - rng.uniform(-0.3, 0.7))
    return Light(kind, intensities, canopy_transmittance, background_gain)


def compute_sun_transmittance(canopy: Array, positions: Array, sun_direction: Array) -> Array:
    """Return the (n,) fraction of sunlight that reaches each position.

    Args:
        canopy: A square transmittance texture, perpendicular to `sun_direction`.
        positions: (n, 3) world positions, in metres.
        sun_direction: (3,) unit vector towards the sun.
    """
    tangent = normalise_vectors(np.cross(sun_direction, (0, 0, 1)))
    basis = np.stack([tangent, np.cross(sun_direction, tangent)], 1).astype(np.float32)
    world_to_texels = basis * len(canopy) / CANOPY_SIZE_METRES
    offsets = positions - positions[len(positions) // 2]
    return sample_bilinear(canopy, offsets @ world_to_texels + len(canopy) / 2)


def sample_albedos(colours: Colours, light: Light, rng: np.random.Generator) -> Array:
    """Return the (4, 3) linear albedos of spine, flank, underside and stripe.

    Each is sampled from its range in `colours`, and is grey if `light` is infrared.
    """
    ranges = np.array([colours.spine, colours.flank, colours.underside, colours.stripe])
    base_fraction = rng.random()  # shared by the spine and the flank
    fractions = np.array([base_fraction, base_fraction, *rng.random(2)])[:, None]
    albedos = ((ranges[:, 0] + fractions * (ranges[:, 1] - ranges[:, 0])) / 255) ** GAMMA
    if light.kind == "infrared":
        infrared_albedos = albedos @ INFRARED_CHANNEL_WEIGHTS + MIN_INFRARED_ALBEDO
        albedos = np.repeat(infrared_albedos[:, None], 3, 1)
    return albedos.clip(0, MAX_ALBEDO).astype(np.float32)


def relight_background(image: Array, light: Light, relative_depth: Array) -> Array:
    """Return a daytime background as (height, width, 3) float RGB under another light.

    Args:
        image: (height, width, 3) sRGB in [0, 255].
        light: The light to apply.
        relative_depth: (height,) distance of each row from the camera; 1 at the animal's paws.
    """
    if light.kind not in NIGHT_LIGHT_KINDS:
        return image * light.background_gain
    falloff = (0.75 / np.maximum(relative_depth, 0.8) ** 1.4).astype(np.float32)
    relit = image * falloff[:, None, None]
    return relit if light.kind == "flash" else np.repeat((relit @ LUMA_WEIGHTS)[..., None], 3, 2)


def _compute_tint(warmth: float) -> Array:
    """Return (3,) RGB gains: towards red if `warmth` is positive, towards blue if negative."""
    return np.exp(warmth * np.array([1, 0, -1.3], np.float32))
