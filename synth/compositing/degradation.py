"""Image degradation: the paper's downscaling, noise and motion blur, and a camera sensor model."""

import functools
from dataclasses import dataclass

import cv2
import numpy as np

from synth.common.arrays import LUMA_WEIGHTS, Array, blur_gaussian
from synth.common.rng import create_rng, sample_log_uniform
from synth.config.settings import TrapSettings

JPEG_QUALITY_WITHOUT_SENSOR = 95
JPEG_QUALITY_RANGE = (65, 95)
SENSOR_NOISE_SIGMA_RANGE = (0.003, 0.02)  # fractions of the full intensity range
SHARPENING_PROBABILITY = 0.45
# Noise is sliced from a precomputed buffer, because sampling it takes longer than shading.
NOISE_BLOCK_SAMPLE_COUNT = 1 << 20


@dataclass(frozen=True)
class DegradedImage:
    """An image that is ready for JPEG encoding."""

    image: Array  # (height, width, 3) uint8 RGB
    jpeg_quality: int
    blur_radius: float  # of the motion blur, in pixels; narrower gaps are not resolved


def degrade_image(
    canvas: Array, trap: TrapSettings, is_infrared: bool, seed: int, rng: np.random.Generator
) -> DegradedImage:
    """Downscale a composite, and apply the noise, motion blur and sensor model of `trap`.

    Args:
        canvas: (height, width, 3) uint8 RGB.
        trap: The strength and probability of each effect.
        is_infrared: Whether to double the sensor noise and convert the result to greyscale.
        seed: The run's seed, which determines the shared noise buffer.
        rng: The image's random number generator.
    """
    size = [max(round(length * trap.downscale), 1) for length in canvas.shape[1::-1]]
    # OpenCV's Lanczos filter is faster on float32 than on uint8.
    image = cv2.resize(canvas.astype(np.float32), size, interpolation=cv2.INTER_LANCZOS4)
    image = cv2.add(image, 0, dtype=cv2.CV_8U)
    blur_radius, jpeg_quality = 0.0, JPEG_QUALITY_WITHOUT_SENSOR
    if rng.random() < trap.noisy:
        image = _add_noise(image, trap.noise, seed, rng)
    if rng.random() < trap.moving:
        kernel = _build_motion_kernel(trap.motion_radius, rng.normal(0, 0.25))
        image = cv2.filter2D(image, -1, kernel)
        blur_radius = trap.motion_radius
    if trap.sensor:
        image = _simulate_sensor(image, is_infrared, seed, rng)
        jpeg_quality = int(rng.integers(*JPEG_QUALITY_RANGE))
    if is_infrared:
        image = cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    return DegradedImage(image, jpeg_quality, blur_radius)


def apply_colour_grade(image: Array, rng: np.random.Generator) -> Array:
    """Return a (height, width, 3) uint8 RGB `image` with a randomly sampled colour grade.

    The grade consists of exposure, white balance, a tone curve, lens flare and saturation.
    """
    warmth, green_tint = rng.normal((-0.01, -0.002), (0.05, 0.014))
    gains = np.exp(rng.normal(0.02, 0.2) + np.array([warmth, green_tint, -warmth]))
    levels = (np.arange(256)[:, None] / 255 * gains).clip(0, 1)
    levels += rng.uniform(-0.2, 1.0) * (levels**2 * (3 - 2 * levels) - levels)
    flare = min(rng.exponential(0.04), 0.22)
    levels = levels * (1 - flare) + flare * np.array([0.85, 0.88, 1.0])
    saturation = rng.uniform(0.6, 1.1)
    colour_matrix = saturation * np.eye(3) + (1 - saturation) * LUMA_WEIGHTS
    lookup_table = np.round(levels * 255).astype(np.uint8)[None]
    return cv2.LUT(cv2.transform(image, colour_matrix), lookup_table)


def _simulate_sensor(image: Array, is_infrared: bool, seed: int, rng: np.random.Generator) -> Array:
    """Apply noise, noise reduction, a colour grade and sharpening, in a camera's order."""
    noise_sigma = sample_log_uniform(rng, *SENSOR_NOISE_SIGMA_RANGE) * (1 + is_infrared)
    image = _add_noise(image, noise_sigma, seed, rng)
    image = apply_colour_grade(_reduce_noise(image, rng), rng)
    if rng.random() < SHARPENING_PROBABILITY:
        strength = rng.uniform(0.3, 1.3)
        blurred = blur_gaussian(image, rng.uniform(1, 2))
        image = cv2.addWeighted(image, 1 + strength, blurred, -strength, 0)
    return image


def _add_noise(image: Array, sigma: float, seed: int, rng: np.random.Generator) -> Array:
    block_count = 1 + 2 * image.size // NOISE_BLOCK_SAMPLE_COUNT
    buffer = _get_noise_buffer(seed, NOISE_BLOCK_SAMPLE_COUNT * block_count)
    offset = rng.integers(len(buffer) - image.size)
    noise = buffer[offset : offset + image.size].reshape(image.shape)
    return cv2.addWeighted(image, 1, noise, 255 * sigma, 0, dtype=cv2.CV_8U)


def _reduce_noise(image: Array, rng: np.random.Generator) -> Array:
    """Apply a bilateral filter to the luma, and a box filter to the chroma."""
    luma, *chroma = cv2.split(cv2.cvtColor(image, cv2.COLOR_RGB2YCrCb))
    luma = blur_gaussian(luma, rng.uniform(0.3, 0.7))
    luma = cv2.bilateralFilter(luma, 5, rng.uniform(4, 22), 2)
    blurred_chroma = [cv2.blur(channel, (3, 3)) for channel in chroma]
    return cv2.cvtColor(cv2.merge([luma, *blurred_chroma]), cv2.COLOR_YCrCb2RGB)


def _build_motion_kernel(radius: int, angle_radians: float) -> Array:
    y, x = np.mgrid[-radius : radius + 1, -radius : radius + 1]
    cosine, sine = np.cos(angle_radians), np.sin(angle_radians)
    parallel, perpendicular = x * cosine + y * sine, y * cosine - x * sine
    kernel = (radius + 0.5 - abs(parallel)).clip(0) * (1 - abs(perpendicular)).clip(0)
    return kernel / kernel.sum()


@functools.lru_cache(4)
def _get_noise_buffer(seed: int, sample_count: int) -> Array:
    return create_rng(seed, "noise").standard_normal(sample_count, np.float32)
