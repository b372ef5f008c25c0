"""The network that predicts filter arguments from thumbnails of an animal and its background."""

from pathlib import Path
from types import ModuleType

import cv2
import numpy as np
from safetensors import SafetensorError, safe_open

from synth.common.arrays import Array
from synth.common.errors import TigersynthError
from synth.harmoniser.filters import FILTERS, ArrayOrTensor, apply_filters

type HarmoniserWeights = dict[str, Array]  # keys are "LAYER.weight" and "LAYER.bias"

FORMAT_VERSION = 1
FORMAT_METADATA_KEY = "harmoniser_format"
THUMBNAIL_SIZE_PIXELS = 16
# Input and output feature counts. The layer names are stored in harmoniser files.
LAYER_SHAPES = {
    "animal_1": (3, 32),
    "animal_2": (32, 48),
    "background_1": (3, 32),
    "background_2": (32, 48),
    "head_1": (96, 128),
    "head_2": (128, 64),
    "head_3": (64, len(FILTERS)),
}
MAX_FILTER_ARGUMENT = 0.85


def predict_filter_arguments(
    xp: ModuleType,
    weights: dict[str, ArrayOrTensor],
    animal: ArrayOrTensor,
    background: ArrayOrTensor,
) -> ArrayOrTensor:
    """Return the (..., 6) filter arguments that match an animal to its background.

    Pixels are encoded independently and then averaged. The result is a learnt colour histogram,
    which is sufficient because the filters are global.

    Args:
        xp: numpy or torch.
        weights: The weight and bias of each layer in `LAYER_SHAPES`.
        animal: (..., 3, n) RGB thumbnail in [0, 1].
        background: (..., 3, n) RGB thumbnail in [0, 1].
    """

    def apply_linear(layer_name: str, inputs: ArrayOrTensor) -> ArrayOrTensor:
        return inputs @ weights[f"{layer_name}.weight"] + weights[f"{layer_name}.bias"]

    def encode_thumbnail(branch_name: str, rgb: ArrayOrTensor) -> ArrayOrTensor:
        hidden = apply_linear(f"{branch_name}_1", 4 * rgb.swapaxes(-1, -2) - 2).clip(0)
        return apply_linear(f"{branch_name}_2", hidden).clip(0).mean(-2)

    features = xp.concatenate(
        [encode_thumbnail("animal", animal), encode_thumbnail("background", background)], -1
    )
    hidden = apply_linear("head_2", apply_linear("head_1", features).clip(0)).clip(0)
    return MAX_FILTER_ARGUMENT * xp.tanh(apply_linear("head_3", hidden))


def make_animal_thumbnail(rgb: Array) -> Array:
    """Return (3, 256) evenly spaced pixels of the (3, n) array `rgb`."""
    return rgb[:, np.linspace(0, rgb.shape[1] - 1, THUMBNAIL_SIZE_PIXELS**2).astype(int)]


def make_background_thumbnail(image: Array) -> Array:
    """Return (3, 256) evenly spaced pixels, in [0, 1], of a (height, width, 3) uint8 `image`."""
    # Area averaging would reduce the contrast, which the network has to measure.
    thumbnail = cv2.resize(image, (THUMBNAIL_SIZE_PIXELS,) * 2, interpolation=cv2.INTER_NEAREST)
    return thumbnail.reshape(-1, 3).T.astype(np.float32) / 255


def load_harmoniser(path: Path) -> HarmoniserWeights:
    """Return the weights in the safetensors file at `path`.

    Raises:
        TigersynthError: The file is unreadable, or its format is not `FORMAT_VERSION`.
    """
    try:
        with safe_open(path, "numpy") as file:
            stored_version = (file.metadata() or {}).get(FORMAT_METADATA_KEY)
            if stored_version != str(FORMAT_VERSION):
                raise TigersynthError(
                    f"{path} is not a harmoniser of format {FORMAT_VERSION}: its "
                    f"{FORMAT_METADATA_KEY} is {stored_version or 'missing'}. "
                    "Use a file that train-harmoniser wrote"
                )
            return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (OSError, SafetensorError) as error:
        raise TigersynthError(f"cannot read the harmoniser {path}: {error}") from error


def harmonise_animal(
    weights: HarmoniserWeights, rgb: Array, background: Array, strength: float
) -> Array:
    """Return the (3, n) pixels of an animal, filtered to match its background.

    Args:
        weights: The result of `load_harmoniser`.
        rgb: (3, n) sRGB pixels of the animal, in [0, 1].
        background: (height, width, 3) uint8 RGB.
        strength: Factor, from 0 to 1, applied to the predicted filter arguments.
    """
    arguments = predict_filter_arguments(
        np, weights, make_animal_thumbnail(rgb), make_background_thumbnail(background)
    )
    return apply_filters(np, rgb, (strength * arguments).astype(np.float32))
