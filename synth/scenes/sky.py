"""Environment lighting: an HDRI and a uniform sky, combined in one equirectangular map."""

from pathlib import Path

import cv2
import numpy as np
import OpenEXR

from synth.common.arrays import LUMA_WEIGHTS, Array, smoothstep
from synth.common.errors import TigersynthError

HDRI_SUFFIXES = (".hdr", ".exr")
SKY_MAP_SHAPE = (64, 128)  # scattering in the fur hides any finer detail
UNIFORM_SKY_STRENGTH = 0.6 / 5  # relative to the HDRI, as in the paper
UNIFORM_SKY_COLOUR = np.array([0.85, 1.0, 1.25], np.float32)
ZENITH_GAIN_RANGE = (0.0, 3.0)
# The next two are multiples of the mean radiance.
MAX_RELATIVE_RADIANCE = 25  # clips the HDRI's sun, since the sun is a separate light
GROUND_RADIANCE_RANGE = (0.02, 0.2)  # added below the horizon


def read_hdri(path: Path) -> Array:
    """Return the .hdr or .exr image at `path` as (*SKY_MAP_SHAPE, 3) linear RGB.

    Raises:
        TigersynthError: The file is unreadable, is not equirectangular, or is entirely black.
    """
    try:
        if path.suffix.lower() == ".exr":
            channels = OpenEXR.File(str(path), separate_channels=True).channels()
            image = np.stack([channels[name].pixels for name in "RGB"], -1)
        else:
            image = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)[..., ::-1]
    except (RuntimeError, KeyError, TypeError, IndexError, cv2.error) as error:
        raise TigersynthError(f"cannot read {path} as an RGB HDRI") from error
    image = np.nan_to_num(image.astype(np.float32), posinf=0).clip(0)
    height, width = image.shape[:2]
    if abs(width / height - 2) > 0.1:
        raise TigersynthError(
            f"{path}: an HDRI must be equirectangular, twice as wide as it is tall, "
            f"got {width} × {height} pixels"
        )
    if not image.any():
        raise TigersynthError(f"{path}: an HDRI must emit light, but every pixel is black")
    return cv2.resize(image, SKY_MAP_SHAPE[::-1], interpolation=cv2.INTER_AREA)


def compute_pixel_directions(shape: tuple[int, ...]) -> Array:
    """Return the (height, width, 3) unit direction of each pixel, in Cycles' sky map layout."""
    height, width = shape[:2]
    elevation = np.pi * (0.5 - (np.arange(height)[:, None] + 0.5) / height)
    azimuth = 2 * np.pi * (0.5 - (np.arange(width) + 0.5) / width)
    horizontal = np.cos(elevation)
    components = np.broadcast_arrays(
        horizontal * np.cos(azimuth), horizontal * np.sin(azimuth), np.sin(elevation)
    )
    return np.stack(components, -1).astype(np.float32)


def sample_sky(hdri: Array, rng: np.random.Generator) -> Array:
    """Return the (height, width, 3) `hdri` with a random rotation, sky light and ground light.

    The result is white-balanced so that the mean irradiance on vertical surfaces is (1, 1, 1).
    """
    sky = np.roll(hdri, rng.integers(hdri.shape[1]), 1)
    directions = compute_pixel_directions(sky.shape)
    sky = np.minimum(sky, MAX_RELATIVE_RADIANCE * sky.mean())
    above_horizon = smoothstep(-0.05, 0.1, directions[..., 2:])
    # Trees around a camera trap block the horizon, so more of the light comes from the zenith.
    sky *= 1 + rng.uniform(*ZENITH_GAIN_RANGE) * directions[..., 2:].clip(0)
    sky = sky / sky.mean() + UNIFORM_SKY_STRENGTH * UNIFORM_SKY_COLOUR * above_horizon
    sky += rng.uniform(*GROUND_RADIANCE_RANGE) * (1 - above_horizon)
    horizontal_normals = directions[len(directions) // 2, ::8]
    return (sky / compute_irradiance(sky, horizontal_normals).mean(0)).astype(np.float32)


def compute_irradiance(sky: Array, normals: Array) -> Array:
    """Return the (n, 3) RGB of unshadowed white surfaces with (n, 3) `normals` under `sky`."""
    coarse_sky = cv2.resize(sky, (16, 8), interpolation=cv2.INTER_AREA)
    directions = compute_pixel_directions(coarse_sky.shape).reshape(-1, 3)
    solid_angles = np.sqrt(1 - directions[:, 2] ** 2)
    weights = (normals @ directions.T).clip(0) * solid_angles
    return weights @ coarse_sky.reshape(-1, 3) / weights.sum(1, keepdims=True).clip(1e-9)


def convert_to_greyscale(sky: Array) -> Array:
    """Return the (height, width, 3) `sky` with its luminance in all three channels."""
    return np.repeat((sky @ LUMA_WEIGHTS)[..., None], 3, -1)
