"""Synthetic left flanks of distinct individuals, which enlarge a gallery during calibration."""

from collections.abc import Callable, Iterator

import numpy as np
import torch

from reid.data import preprocessing
from reid.dense.features import FlankFeatures
from reid.dense.prediction import DensePrediction
from reid.dense.quality import find_unusable_reason
from reid.settings import DenseSettings
from synth.coats.library import TemplateLibrary
from synth.coats.sampling import sample_designs
from synth.coats.stripe_map import paint_coat
from synth.common.arrays import Array
from synth.common.errors import TigersynthError
from synth.common.progress import create_progress_bar
from synth.common.rng import create_rng
from synth.config.settings import AugmentationSettings
from synth.config.species import Species, load_species
from synth.online import effects
from synth.online.geometry import GeometrySampler
from synth.online.library import PIXELS_PER_METRE, build_source_library
from synth.online.random_fields import BatchRng, Shape
from synth.online.shading import shade_animals

MIN_DISTRACTOR_COUNT, MAX_DISTRACTOR_COUNT = 500, 20_000
MIN_USABLE_FRACTION = 0.25
BATCH_SIZE = 8
# Rasterising costs more than painting and shading together, and a view says nothing about
# identity. So each batch of views is shared by this many batches of coats.
BATCHES_PER_VIEW_BATCH = 12
BACKGROUND_ZOOM_RANGE = (0.6, 3.5)
MAX_BLUR_PIXELS = 1.0  # a catalogue holds good images


def extract_distractors(
    predict_windows: Callable[[list[Array], list[Array]], list[DensePrediction]],
    settings: DenseSettings,
    count: int,
) -> tuple[list[FlankFeatures], Array]:
    """Return the features of `count` usable distractors, and the (count,) group of each one's view.

    Args:
        predict_windows: Runs the model on one (2, 2) window of each image.
        settings: The model's settings.
        count: The number of distractors.
    """
    species = load_species()
    if species.chart != settings.chart:
        raise TigersynthError(
            "distractors are tigers, and the model has the skin chart of another species. "
            "Use --distractors 0"
        )
    features: list[FlankFeatures] = []
    view_groups: list[int] = []
    batches = generate_distractor_crops(species, (settings.height, settings.width))
    with create_progress_bar("distractors", count, unit="image") as progress_bar:
        for batch_index, crops in enumerate(batches):
            predictions = predict_windows(crops, list(map(preprocessing.get_image_box, crops)))
            usable = [
                flank.with_side("left")
                for flank in map(FlankFeatures.from_prediction, predictions)
                if flank.side == "left" and not find_unusable_reason(flank)
            ][: count - len(features)]
            features += usable
            view_groups += [batch_index // BATCHES_PER_VIEW_BATCH] * len(usable)
            progress_bar.update(len(usable))
            if len(features) == count:
                break
            generated_count = BATCH_SIZE * (batch_index + 1)
            if len(features) < MIN_USABLE_FRACTION * (generated_count - MIN_DISTRACTOR_COUNT):
                raise TigersynthError(
                    f"the model can match only {len(features)} of {generated_count} synthetic "
                    "tigers. Train it for longer, or use --distractors 0"
                )
    return features, np.array(view_groups)


def generate_distractor_crops(species: Species, shape: Shape) -> Iterator[list[Array]]:
    """Yield an endless, reproducible sequence of batches of uint8 crops of `shape`.

    Every crop has a newly painted coat, which no model has trained on.
    """
    seed, device = int(create_rng(0, "distractors").integers(2**62)), torch.device("cpu")
    library = build_source_library(species, seed, 1)
    geometry, textures = GeometrySampler(library, device), torch.as_tensor(library.textures)
    templates = TemplateLibrary(seed, AugmentationSettings())
    rng = create_rng(seed, "distractor crops")
    while True:
        gbuffers = geometry.sample_gbuffers(BATCH_SIZE, shape, rng)
        for coat_seed in rng.integers(2**62, size=BATCHES_PER_VIEW_BATCH).tolist():
            stripe_maps = [
                paint_coat(design, species, templates, PIXELS_PER_METRE, coat_seed).stripe_map
                for design in sample_designs(coat_seed, BATCH_SIZE, species)
            ]
            stripe_masks = 1 - torch.from_numpy(np.stack(stripe_maps))[:, None] / 255
            batch_rng = BatchRng.from_numpy(rng, BATCH_SIZE, device)
            animals = shade_animals(gbuffers, stripe_masks, species.chart.size, batch_rng)
            images = effects.sample_backgrounds(textures, shape, BACKGROUND_ZOOM_RANGE, batch_rng)
            images = images.lerp(animals.levels, animals.alpha)
            images = effects.apply_camera(images, batch_rng, MAX_BLUR_PIXELS)
            yield list((255 * images[:, 0]).round().byte().numpy())
