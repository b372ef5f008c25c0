"""Crops of the images of datasets, to mix with online crops: path-traced renders or photographs."""

import functools
from pathlib import Path

import cv2
import numpy as np

from reid.data import preprocessing
from reid.data.loader import Example
from reid.data.samples import SIDE_SIGNS, Sample
from reid.dense.crops import compute_body_box, compute_close_up_window
from reid.dense.prediction import crop_image
from reid.settings import DenseSettings
from synth.baking.bake import MILLIMETRES_PER_METRE, Bake
from synth.common.arrays import Array, find_nearest_mask_indices, sample_bilinear
from synth.compositing.framing import apply_affine
from synth.io.images import read_generated_image
from synth.io.npz import read_npz
from synth.online.library import MAX_MINUTIA_COUNT
from synth.runs.plan import Plan

WINDOW_JITTER = 0.035  # standard deviation, as a fraction of the window's size
SCENE_CACHE_SIZE = 2048  # about 0.4 MB each


def load_render_example(
    sample: Sample, settings: DenseSettings, rng: np.random.Generator
) -> Example:
    """Return a jittered crop of the render `sample`, under the field names of `Crops`."""
    labels = sample.render_labels
    assert labels is not None, f"{sample.path} is not a render"
    run, coat = labels.run, read_generated_image(labels.mask_path, grey=True)
    nearest = {"flags": cv2.INTER_NEAREST, "borderMode": cv2.BORDER_REPLICATE}
    roots = _load_root_coordinates(run.get_bake_path(labels.scene_index).absolute())
    skin_mm = cv2.warpAffine(roots, labels.affine, coat.shape[::-1], **nearest)
    box = compute_body_box(coat > 127, skin_mm[..., 0] / MILLIMETRES_PER_METRE, settings.chart)
    example, affine = _crop_sample(sample, compute_close_up_window(box), settings, rng)

    size = (settings.width, settings.height)
    skin = cv2.warpAffine(skin_mm, affine, size, **nearest) / np.float32(MILLIMETRES_PER_METRE)
    coat = cv2.warpAffine(coat, affine, size) / np.float32(255)
    # The far flank has another stripe map, so its pixels are read from that one.
    texels = abs(skin).reshape(-1, 2) * run.generate_settings.pixels_per_metre - 0.5
    identity = int(sample.identity)
    near, far = (
        sample_bilinear(run.read_stripe_map(flank), texels, 255).reshape(coat.shape)
        for flank in (identity, Plan.from_run(run).get_opposite_flank(identity))
    )
    minutiae = labels.minutiae[:MAX_MINUTIA_COUNT]
    example["minutiae"][: len(minutiae)] = np.c_[
        apply_affine(affine, minutiae[:, :2]), minutiae[:, 2:]
    ]
    return example | {
        "coat": coat[None],
        "stripes": 1 - np.where(skin[..., 1] >= 0, near, far)[None] / np.float32(255),
        "skin_coordinates": skin.transpose(2, 0, 1),
        "has_minutiae": np.bool_(run.has_paired_flanks),
    }


def load_photograph_example(
    sample: Sample,
    window: Array,
    side_sign: float,
    settings: DenseSettings,
    rng: np.random.Generator,
) -> Example:
    """Return a jittered crop of the (2, 2) `window` of a photograph, with empty dense labels.

    `side_sign`, -1 for left or 1 for right, applies if the dataset gives no side.
    """
    example, _ = _crop_sample(sample, window, settings, rng)
    return example | {"side_signs": np.float32(SIDE_SIGNS[sample.side] or side_sign)}


def _crop_sample(
    sample: Sample, window: Array, settings: DenseSettings, rng: np.random.Generator
) -> tuple[Example, Array]:
    """Return an example without dense labels, and the (2, 3) transform from the image to it."""
    window = window + np.ptp(window, axis=0) * rng.normal(0, WINDOW_JITTER, (2, 2))
    affine = preprocessing.compute_input_affine(window, settings, rng)
    image = preprocessing.read_sample_image(sample, settings, greyscale=True)
    empty = np.zeros((2, settings.height, settings.width), np.float32)
    example = {
        "images": crop_image(image, affine, settings)[None] / np.float32(255),
        "coat": empty[:1],
        "stripes": empty[:1],
        "skin_coordinates": empty,
        "side_signs": np.float32(SIDE_SIGNS[sample.side]),
        "is_tiger": np.True_,
        "minutiae": np.full((MAX_MINUTIA_COUNT, 4), -1, np.float32),
        "has_minutiae": np.False_,
        "is_synthetic": np.bool_(sample.is_synthetic),
    }
    return example, affine


@functools.lru_cache(SCENE_CACHE_SIZE)
def _load_root_coordinates(bake_path: Path) -> Array:
    """Return each pixel's median hair-root coordinates, as (height, width, 2) millimetres.

    A pixel shows the pigment of its hairs, so their roots locate it in the stripe map more
    accurately than the skin under the pixel does. Background pixels copy the nearest coat pixel.
    """
    bake = read_npz(bake_path, Bake)
    medians = np.sort(bake.root_chart_mm, 1)[:, bake.root_chart_mm.shape[1] // 2].T
    coordinates = (medians * (1, 1 if bake.is_left_flank else -1)).astype(np.int16)
    return coordinates[find_nearest_mask_indices(bake.alpha > 0)]
