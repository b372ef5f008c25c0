"""The array type, and the vector, noise and filter functions that several packages use."""

import math
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type ArrayOrTensor = Any  # for functions that work alike on NumPy arrays and torch tensors

LUMA_WEIGHTS = np.array([0.2126, 0.7152, 0.0722], np.float32)  # Rec. 709
GAMMA = 2.2
REMAP_ROW_LENGTH = 1024  # cv2.remap rejects a map with a side above 32,767


def normalise_vectors(vectors: Array) -> Array:
    """Scale (..., n) `vectors` to length 1. A zero vector stays zero."""
    lengths = np.sqrt(np.einsum("...i,...i->...", vectors, vectors))
    return vectors / np.maximum(lengths, 1e-30)[..., None]


def smoothstep(low: float | Array, high: float | Array, x: Array) -> Array:
    """Interpolate `x` by a cubic from 0 at `low` to 1 at `high`, which may be below `low`."""
    t = np.clip((x - low) / (high - low), 0, 1)
    return t * t * (3 - 2 * t)


def sample_noise_2d(rng: np.random.Generator, shape: tuple[int, ...], cell_size: float) -> Array:
    """Sample smooth float32 noise of about unit variance.

    Args:
        rng: The random generator.
        shape: The (height, width) of the result. Further dimensions are ignored.
        cell_size: The width of the noise's features, in pixels.
    """
    grid_shape = (int(shape[0] / cell_size) + 2, int(shape[1] / cell_size) + 2)
    return resize_bicubic(rng.standard_normal(grid_shape, np.float32), shape)


def sample_noise_3d(points: Array, frequency: float, rng: np.random.Generator) -> Array:
    """Sample a smooth vector field whose components are each a sum of five plane waves.

    Args:
        points: (n, 3) positions in metres.
        frequency: The approximate spatial frequency, in cycles per metre.
        rng: The random generator.

    Returns:
        (n, 3) float32 values, mostly between -1 and 1.
    """
    directions = normalise_vectors(rng.normal(size=(15, 3)))
    wave_vectors = 2 * np.pi * frequency * directions * rng.uniform(0.4, 1.2, (15, 1))
    phases = (points @ wave_vectors.T + rng.uniform(0, 2 * np.pi, 15)).astype(np.float32)
    return np.sin(phases).reshape(-1, 3, 5).sum(2) * 0.36


def resize_bicubic(image: Array, shape: tuple[int, ...]) -> Array:
    """Resize `image` to the (height, width) that `shape` starts with."""
    return cv2.resize(image, (shape[1], shape[0]), interpolation=cv2.INTER_CUBIC)


def blur_gaussian(image: Array, sigma: float) -> Array:
    """Return `image` blurred with a standard deviation of `sigma` pixels."""
    return cv2.GaussianBlur(image, (0, 0), sigma)


def find_nearest_mask_indices(mask: Array) -> Array:
    """Find the nearest true pixel of a (height, width) bool `mask` for every pixel.

    Returns:
        (height, width) indices into the true pixels in row-major order, as in `image[mask]`.
    """
    inverted_mask = (~mask).view(np.uint8)
    _, labels = cv2.distanceTransformWithLabels(
        inverted_mask, cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
    )
    return labels - 1


def blur_sparse(values: Array, pixel_indices: Array, shape: tuple[int, ...], sigma: float) -> Array:
    """Blur an image that is zero except at the listed pixels.

    Args:
        values: (n,) pixel values.
        pixel_indices: (n,) indices of those pixels in the flattened image.
        shape: The (height, width) of the image.
        sigma: The Gaussian's standard deviation, in pixels.

    Returns:
        (n,) blurred float32 values at the same pixels.
    """
    image = np.zeros(shape, np.float32)
    image.ravel()[pixel_indices] = values
    kernel_size = 2 * math.ceil(2.5 * sigma) + 1
    return cv2.GaussianBlur(image, (kernel_size, kernel_size), sigma).ravel().take(pixel_indices)


def sample_bilinear(image: Array, points: Array, border_value: float = 0) -> Array:
    """Interpolate an image at arbitrary points.

    Args:
        image: A (height, width) or (height, width, channels) array.
        points: (n, 2) x, y coordinates. Integers are pixel centres.
        border_value: The value of every channel outside the image.

    Returns:
        (n,) or (n, channels) values with the dtype of `image`.
    """
    grid = np.zeros((len(points) // REMAP_ROW_LENGTH + 1, REMAP_ROW_LENGTH, 2), np.float32)
    grid.reshape(-1, 2)[: len(points)] = points
    values = cv2.remap(image, grid, None, cv2.INTER_LINEAR, borderValue=(border_value,) * 4)
    return values.reshape(-1, *image.shape[2:])[: len(points)]
