"""A constructed crop and its features, for catalogues that are built with no model."""

import numpy as np

from reid.dense.features import DESCRIPTOR_SCALE, FlankFeatures, FlankMetrics
from synth.common.rng import create_rng
from synth.io.images import encode_image

CROP_SIZE_PIXELS = (768, 480)
GRID_SIZE_CELLS = (24, 15)


def create_flank(shift_pixels=0):
    """Return the JPEG and the feature blob of one striped coat, moved right by `shift_pixels`."""
    rng = create_rng(0, "review flank")
    width, height = CROP_SIZE_PIXELS
    is_stripe = np.sin((np.arange(width) - shift_pixels) / 6) > 0.4
    pixels = np.where(is_stripe[:, None], 30, (210, 130, 50)) + rng.normal(0, 6, (height, width, 3))
    axes = [(np.arange(count) + 0.5) / count for count in GRID_SIZE_CELLS]
    positions = np.dstack(np.meshgrid(*axes)).reshape(-1, 2)
    descriptors = rng.normal(size=(len(positions), 64))
    descriptors *= DESCRIPTOR_SCALE / np.linalg.norm(descriptors, axis=1, keepdims=True)
    features = FlankFeatures(
        descriptors=descriptors.astype(np.int8),
        cell_positions=positions.astype(np.float16),
        skin_coordinates=(positions * (1.6, 0.7) + (0.4, 0)).astype(np.float16),
        window=np.array([(100 + shift_pixels, 80), (580 + shift_pixels, 380)], np.float32),
        metrics=FlankMetrics(-5, 0.3, 0.9, 0.9, 300, 0.95),
    )
    return encode_image(pixels.clip(0, 255).astype(np.uint8)), features.to_bytes()
