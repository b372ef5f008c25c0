"""Decoding, resizing and augmentation of a sample's image into a network's input."""

import functools
from pathlib import Path

import cv2
import numpy as np

from reid.data.samples import Sample
from reid.settings import TrainingSettings
from synth.common.arrays import LUMA_WEIGHTS, Array, blur_gaussian
from synth.io.images import read_generated_image, read_image

MAX_CACHED_IMAGES = 4000  # decoded, at about 0.3 MB each
CONTRAST_RADIUS_PIXELS = 8
CONTRAST_EPSILON = 3  # grey levels; keeps noise in flat regions from being amplified
# Random erasing (Zhong et al., 2020).
ERASED_AREA_FRACTION_RANGE = (0.02, 0.4)
ERASED_ASPECT_RATIO_RANGE = (0.3, 3.3)  # height / width


def read_sample_image(sample: Sample, settings: TrainingSettings, greyscale: bool = False) -> Array:
    """Return the uint8 image of `sample`: (height, width, 3) RGB, or (height, width) greyscale.

    A synthetic image keeps its size, because its labels are in pixels. A real image is downscaled
    to suit the input size in `settings` and cached, so callers must not modify it.
    """
    if sample.is_synthetic:
        return read_generated_image(sample.path, greyscale)
    # The dense model reads greyscale and then crops to the animal, so it needs more resolution.
    max_side = round((2 if greyscale else 1.5) * max(settings.width, settings.height))
    return _read_cached_image(sample.path, sample.path.stat().st_mtime_ns, max_side, greyscale)


@functools.lru_cache(MAX_CACHED_IMAGES)
def _read_cached_image(path: Path, _mtime_ns: int, max_side: int, greyscale: bool) -> Array:
    """Decode `path`. `_mtime_ns` only invalidates the cache entry when the file changes."""
    image = read_image(path, max_side)
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if greyscale else image


def compute_input_affine(
    box: Array, settings: TrainingSettings, rng: np.random.Generator | None, mirror: bool = False
) -> Array:
    """Return the (2, 3) affine map from image pixels to input pixels.

    Args:
        box: (2, 2) top-left and bottom-right (x, y) of the region that fills the input.
        settings: Supplies the input size, `margin` and `skew`.
        rng: The source of jitter, or None for no jitter.
        mirror: Whether to flip horizontally.
    """
    input_size = np.array([settings.width, settings.height])
    affine, centre = np.eye(2, 3), (input_size - 1) / 2
    if rng:
        affine[:, :2] += rng.normal(0, settings.skew, (2, 2))
        centre = centre + input_size * rng.uniform(-0.5, 0.5, 2) * (settings.margin + settings.skew)
    affine[0] *= -1 if mirror else 1
    affine[:, :2] *= (1 + settings.margin) * input_size / (box[1] - box[0])
    affine[:, 2] = centre - affine[:, :2] @ box.mean(0)
    return affine


def get_image_box(image: Array) -> Array:
    """Return the (2, 2) outer corners (x, y) of `image`, where pixel centres are integers."""
    return np.array([(0, 0), image.shape[1::-1]]) - 0.5


def antialias_image(image: Array, affine: Array) -> Array:
    """Return `image` without the detail that the (2, 3) `affine` would shrink below a pixel."""
    downscale_factor = 1 / float(np.linalg.norm(affine[0, :2]))
    return blur_gaussian(image, 0.4 * downscale_factor) if downscale_factor > 1.5 else image


def warp_image(
    image: Array,
    affine: Array,
    settings: TrainingSettings,
    border_colour: tuple[float, ...] | None = None,
) -> Array:
    """Resample `image` by the (2, 3) `affine` to the input size in `settings`.

    Pixels outside `image` take `border_colour`, or are reflected if that is None.
    """
    border = {"borderValue": border_colour} if border_colour else {"borderMode": cv2.BORDER_REFLECT}
    input_size = (settings.width, settings.height)
    return cv2.warpAffine(antialias_image(image, affine), affine, input_size, **border)


def load_colour_input(
    sample: Sample,
    settings: TrainingSettings,
    rng: np.random.Generator | None,
    mirror: bool = False,
) -> Array:
    """Return the (height, width, 3) uint8 RGB input for `sample`, augmented if `rng` is given."""
    image = read_sample_image(sample, settings)
    affine = compute_input_affine(get_image_box(image), settings, rng, mirror)
    image = warp_image(image, affine, settings)
    if rng and settings.tint:
        image = _jitter_colours(image, settings.tint, rng)
    if rng and rng.random() < settings.erasing:
        _erase_random_rectangle(image, rng)
    return image


def compute_contrast_planes(grey_image: Array) -> Array:
    """Return two (height, width) float32 planes of `grey_image`, stacked on the first axis.

    The first is standardised locally, which removes dappled light and shade; the second globally.
    """
    image, kernel_size = grey_image.astype(np.float32), (2 * CONTRAST_RADIUS_PIXELS + 1,) * 2
    high_pass = image - cv2.blur(image, kernel_size)
    local_plane = high_pass / (cv2.blur(abs(high_pass), kernel_size) + CONTRAST_EPSILON)
    global_plane = (image - image.mean()) / (image.std() + CONTRAST_EPSILON)
    return np.stack([local_plane, global_plane])


def _jitter_colours(image: Array, strength: float, rng: np.random.Generator) -> Array:
    """Return `image` with random gain, saturation, white balance and brightness offset."""
    log_gain, saturation, offset = rng.normal(0, strength, 3)
    colour_matrix = LUMA_WEIGHTS + (1 + 2 * saturation) * (np.eye(3) - LUMA_WEIGHTS)
    colour_matrix *= np.exp(log_gain + rng.normal(0, strength / 4, (3, 1)))
    return cv2.transform(image, np.c_[colour_matrix, np.full(3, 60 * offset)])


def _erase_random_rectangle(image: Array, rng: np.random.Generator) -> None:
    """Fill a random rectangle of `image` in place with the mean colour."""
    area = rng.uniform(*ERASED_AREA_FRACTION_RANGE) * image.shape[0] * image.shape[1]
    aspect_ratio = rng.uniform(*ERASED_ASPECT_RATIO_RANGE)
    erased_shape = np.sqrt(area * aspect_ratio ** np.array([1, -1])).astype(int)
    top, left = rng.integers(np.maximum(image.shape[:2] - erased_shape, 1))
    image[top : top + erased_shape[0], left : left + erased_shape[1]] = cv2.mean(image)[:3]
