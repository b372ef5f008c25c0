"""The colours of one animal and its sky, and the albedo that they give to skin and hair."""

from dataclasses import dataclass

import numpy as np

from synth.common.arrays import Array, sample_bilinear


@dataclass(frozen=True)
class Appearance:
    """The inputs of a render that can change while its geometry stays loaded.

    A renderer's child process reads these fields by name from an npz file.

    Attributes:
        sky: (height, width, 3) equirectangular linear RGB.
        colours: (4, 3) linear RGB of the spine, flank, underside and stripes.
        stripe_mask: (2 * height, width), 1 on a stripe. The upper half is the right flank, flipped
            vertically, and the lower half is the left flank. If the mask is empty, the whole
            animal has the albedo `colours[0]`.
        chart_size: (2,) extent of one flank's mask along u and v, in metres.
    """

    sky: Array
    colours: Array
    stripe_mask: Array
    chart_size: Array


def compute_tone_weights(tone: Array) -> Array:
    """Return the (3, n) weights of the spine, flank and underside colours for the (n,) `tone`."""
    return (1 - abs(2 * tone.astype(np.float32) - np.arange(3, dtype=np.float32)[:, None])).clip(0)


def sample_stripe_mask(appearance: Appearance, chart_points: Array) -> Array:
    """Return the (n,) stripe coverage, from 0 to 1, at (n, 2) `chart_points` in metres."""
    mask = appearance.stripe_mask
    texels = chart_points * mask.shape[::-1] / appearance.chart_size / (1, 2) + (0, len(mask) / 2)
    return sample_bilinear(mask.astype(np.float32), texels - 0.5)


def compute_albedo(appearance: Appearance, chart_points: Array, tone: Array, marks: Array) -> Array:
    """Return the (n, 3) linear RGB albedo of n points of skin, or of n hairs.

    Args:
        appearance: The animal's colours and stripes.
        chart_points: (n, 2) chart coordinates in metres.
        tone: (n,) values of `Body.tone`.
        marks: (n, 4) values of `Body.marks`.
    """
    if not appearance.stripe_mask.size:
        return np.tile(appearance.colours[0], (len(tone), 1))
    colours = appearance.colours.astype(np.float32)
    marks = marks.astype(np.float32, copy=False).T
    mark_colours, mark_opacity = marks[:3], marks[3]
    base = colours[:3].T @ compute_tone_weights(tone.clip(0, 1))
    striped = base + sample_stripe_mask(appearance, chart_points) * (colours[3, :, None] - base)
    return (striped + mark_opacity * (mark_colours - striped)).T
