"""The six white-box filters of Ke et al., "Harmonizer" (ECCV 2022), from their formulas.

Every filter has the same parameters, and returns an array of the shape of `rgb`:

    xp: The array module: numpy for rendering and torch for training, so both run the same code.
    rgb: (..., 3, n) pixels of the animal, in [0, 1].
    argument: (..., 1, 1) strength in (-1, 1), where 0 is the identity.

Means are computed over the animal only. The background is not filtered, so the result must not
depend on how much of it a crop contains.
"""

from types import ModuleType
from typing import Any

type ArrayOrTensor = Any  # a numpy array or a torch tensor; rendering must not import torch

EPSILON = 1e-6
TRAINING_ARGUMENT_RANGES = (0.3, 0.5, 0.5, 0.6, 0.4, 0.4)  # maximum magnitudes, in `FILTERS` order


def adjust_temperature(
    xp: ModuleType, rgb: ArrayOrTensor, argument: ArrayOrTensor
) -> ArrayOrTensor:
    """Shift the white balance of `rgb`: towards red if `argument` is positive, else blue."""
    means = rgb.mean(-1)[..., None]
    offsets = xp.concatenate([(-argument).clip(0), abs(argument) / 2, argument.clip(0)], -2)
    shifted_means = means + offsets

    def compute_grey_world_gains(channel_means: ArrayOrTensor) -> ArrayOrTensor:
        return channel_means.mean(-2)[..., None] / (channel_means + EPSILON)

    return rgb * (1 + compute_grey_world_gains(shifted_means) - compute_grey_world_gains(means))


def adjust_brightness(xp: ModuleType, rgb: ArrayOrTensor, argument: ArrayOrTensor) -> ArrayOrTensor:
    """Scale the HSV value of `rgb` by the gain of `argument`, up to a value of 1."""
    max_gain = 1 / (xp.amax(rgb, -2)[..., None, :] + EPSILON)
    return rgb * xp.minimum(_compute_gain(xp, argument), max_gain)


def adjust_contrast(xp: ModuleType, rgb: ArrayOrTensor, argument: ArrayOrTensor) -> ArrayOrTensor:
    """Scale the deviation of `rgb` from its mean by the gain of `argument`."""
    mean = rgb.mean(-1).mean(-1)[..., None, None]
    return mean + _compute_gain(xp, argument) * (rgb - mean)


def adjust_saturation(xp: ModuleType, rgb: ArrayOrTensor, argument: ArrayOrTensor) -> ArrayOrTensor:
    """Scale the HSL saturation of `rgb` by the gain of `argument`, up to a saturation of 1."""
    maximum, minimum = xp.amax(rgb, -2)[..., None, :], xp.amin(rgb, -2)[..., None, :]
    lightness = (maximum + minimum) / 2
    saturation = (maximum - minimum) / (1 - abs(2 * lightness - 1) + EPSILON)
    gain = xp.minimum(_compute_gain(xp, argument), 1 / (saturation + EPSILON))
    return lightness + (rgb - lightness) * gain


def adjust_highlights(xp: ModuleType, rgb: ArrayOrTensor, argument: ArrayOrTensor) -> ArrayOrTensor:
    """Return `1 - (1 - rgb) ** (1 + argument)`."""
    return 1 - xp.exp((1 + argument) * xp.log(1 - rgb + EPSILON))


def adjust_shadows(xp: ModuleType, rgb: ArrayOrTensor, argument: ArrayOrTensor) -> ArrayOrTensor:
    """Return `rgb ** (1 - argument)`."""
    return xp.exp((1 - argument) * xp.log(rgb + EPSILON))


FILTERS = (
    adjust_temperature,
    adjust_brightness,
    adjust_contrast,
    adjust_saturation,
    adjust_highlights,
    adjust_shadows,
)


def apply_filters(
    xp: ModuleType, rgb: ArrayOrTensor, arguments: ArrayOrTensor, reverse: bool = False
) -> ArrayOrTensor:
    """Return `rgb` after all six filters, clipped to [0, 1] after each.

    Args:
        xp: numpy or torch.
        rgb: (..., 3, n) pixels in [0, 1].
        arguments: (..., 6) arguments, in the order of `FILTERS`.
        reverse: Whether to apply the last filter first, as training does to perturb its inputs.
    """
    for index in sorted(range(len(FILTERS)), reverse=reverse):
        rgb = FILTERS[index](xp, rgb, arguments[..., index, None, None]).clip(0, 1)
    return rgb


def _compute_gain(xp: ModuleType, argument: ArrayOrTensor) -> ArrayOrTensor:
    """Map `argument` in (-1, 1) to a factor in (0, infinity), with 0 mapped to 1."""
    return xp.where(argument >= 0, 1 / (1 - argument + EPSILON), 1 + argument)
