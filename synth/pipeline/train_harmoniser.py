"""Training the harmoniser on a run's own renders.

The target of a training pair is an animal that has the same light and colour grade as its
background. The input is that animal after random filters have been applied in reverse.
"""

from pathlib import Path
from typing import TypedDict

import numpy as np
import safetensors.numpy
import torch

from synth.baking.bake import Bake
from synth.common.arrays import Array
from synth.common.errors import TigersynthError
from synth.common.progress import create_progress_bar
from synth.common.rng import create_rng
from synth.compositing.backgrounds import generate_background
from synth.compositing.degradation import apply_colour_grade
from synth.compositing.lighting import NIGHT_LIGHT_KINDS, Light, relight_background, sample_light
from synth.config.settings import LightingWeights
from synth.harmoniser import network
from synth.harmoniser.filters import TRAINING_ARGUMENT_RANGES, apply_filters
from synth.io.atomic import write_new_file
from synth.io.npz import read_npz
from synth.io.output_checks import check_path_is_new
from synth.pipeline.resources import RenderResources
from synth.runs.directory import RunDirectory

# Images lit by a flash are never harmonised.
DAYLIGHT_WEIGHTS = LightingWeights(**dict.fromkeys(NIGHT_LIGHT_KINDS, 0))
# Each animal and background is rendered once, and is then paired and graded many times.
ANIMAL_COUNTS = {"train": 2400, "val": 300}
BACKGROUND_COUNTS = {"train": 300, "val": 60}
PAIR_COUNTS = {"train": 24_000, "val": 1500}
BACKGROUND_STRIDE_PIXELS = 8

BATCH_SIZE = 64
LEARNING_RATE = 3e-3
MAX_GRADIENT_NORM = 0.05
OUTPUT_LAYER_NAME = "head_3"
OUTPUT_LAYER_GAIN = 0.05  # the untrained network is close to the identity
# Mild mismatches are as common as severe ones, so the network learns to keep a good composite.
AUGMENTATION_STRENGTH_RANGE = (0.1, 1.4)


class HarmoniserReport(TypedDict):
    """The mean squared error of each method on the animal's pixels, in squared 8-bit levels."""

    pairs: int
    composite: float  # with no correction
    mean_and_variance: float  # with each channel's moments matched to the background
    harmonised: float


def train_harmoniser(
    run: RunDirectory, output_path: Path, step_count: int, seed: int
) -> HarmoniserReport:
    """Train for `step_count` steps on the rendered `run`, and write the weights to `output_path`.

    Return the errors on validation individuals, scenes and backgrounds. `seed` determines the
    training pairs and the initial weights.
    """
    run.check_finished("render")
    resources = RenderResources.from_run(run.root)
    check_path_is_new(output_path)
    if not resources.plan.identities_by_split["val"]:
        raise TigersynthError(
            f"{run.root} has no validation individuals. Generate a run with more --individuals, "
            "and with validation_share above 0"
        )
    animals, backgrounds = build_pairs(resources, "train", seed)
    weights = _fit_weights(animals, backgrounds, step_count, create_rng(seed, "harmoniser"))
    validation_pairs = build_pairs(resources, "val", seed)
    report = measure_errors(weights, *validation_pairs, create_rng(seed, "spoil"))
    metadata = {
        network.FORMAT_METADATA_KEY: str(network.FORMAT_VERSION),
        "data": "tigersynth's own renders and forests",
    }
    write_new_file(output_path, safetensors.numpy.save(weights, metadata))
    return report


def augment_thumbnails(
    animals: Array, rng: np.random.Generator, strength: Array | float = 1.0
) -> Array:
    """Return the (n, 3, pixels) thumbnails `animals` with random filters applied in reverse.

    The filter arguments are uniform in the paper's ranges, scaled by `strength`, which is a scalar
    or has shape (n, 1) and is capped at 1.
    """
    unit_arguments = rng.uniform(-1, 1, (len(animals), len(TRAINING_ARGUMENT_RANGES)))
    arguments = unit_arguments * TRAINING_ARGUMENT_RANGES * np.minimum(strength, 1)
    return apply_filters(np, animals, arguments.astype(np.float32), reverse=True)


def measure_errors(
    weights: network.HarmoniserWeights,
    animals: Array,
    backgrounds: Array,
    rng: np.random.Generator,
) -> HarmoniserReport:
    """Augment `animals`, and measure how well `weights` and two baselines restore them.

    `animals` and `backgrounds` are the (n, 3, pixels) results of `build_pairs`.
    """

    def compute_error(estimate: Array) -> float:
        return round(float(((255 * (estimate.clip(0, 1) - animals)) ** 2).mean()), 1)

    augmented = augment_thumbnails(animals, rng)
    centred = augmented - augmented.mean(2, keepdims=True)
    standardised = centred / (augmented.std(2, keepdims=True) + 1e-6)
    matched = standardised * backgrounds.std(2, keepdims=True) + backgrounds.mean(2, keepdims=True)
    arguments = network.predict_filter_arguments(np, weights, augmented, backgrounds)
    return {
        "pairs": len(animals),
        "composite": compute_error(augmented),
        "mean_and_variance": compute_error(matched),
        "harmonised": compute_error(apply_filters(np, augmented, arguments)),
    }


def build_pairs(
    resources: RenderResources, split: str, seed: int, fraction: float = 1.0
) -> tuple[Array, Array]:
    """Return thumbnails of animals, and of backgrounds with the same light and colour grade.

    Args:
        resources: The resources of a rendered run.
        split: "train" or "val".
        seed: The seed of every random choice.
        fraction: The factor applied to the split's numbers of animals, backgrounds and pairs.

    Returns:
        The animals and the backgrounds, each (n, 3, pixels) float32 sRGB in [0, 1].
    """
    rng = create_rng(seed, "pairs", split)
    shaded_animals = _shade_thumbnails(resources, split, int(fraction * ANIMAL_COUNTS[split]), rng)
    background_seed = int(rng.integers(2**62))
    background_images = [
        generate_background(background_seed, index).image
        for index in range(int(fraction * BACKGROUND_COUNTS[split]) + 1)
    ]
    pairs = []
    for _ in range(int(fraction * PAIR_COUNTS[split])):
        animal, light = shaded_animals[rng.integers(len(shaded_animals))]
        image = background_images[rng.integers(len(background_images))]
        crop_height, crop_width = image.shape[0] // 2, image.shape[1] // 2
        top, left = rng.integers(crop_height), rng.integers(crop_width)
        crop = image[
            top : top + crop_height : BACKGROUND_STRIDE_PIXELS,
            left : left + crop_width : BACKGROUND_STRIDE_PIXELS,
        ]
        thumbnail = 255 * network.make_background_thumbnail(crop).T[None]
        background = relight_background(thumbnail, light, np.ones(1))
        # As two rows of one image, the animal and its background receive the same grade.
        pair = np.vstack([animal, background]).round().clip(0, 255).astype(np.uint8)
        pairs.append(apply_colour_grade(pair, rng).transpose(0, 2, 1))
    stacked_pairs = np.array(pairs, np.float32) / 255
    return stacked_pairs[:, 0].copy(), stacked_pairs[:, 1].copy()


def _shade_thumbnails(
    resources: RenderResources, split: str, animal_count: int, rng: np.random.Generator
) -> list[tuple[Array, Light]]:
    """Return about `animal_count` (1, pixels, 3) thumbnails in [0, 255], each with its light."""
    batches = [batch for batch in resources.plan.list_batches() if batch.split == split]
    thumbnails = []
    with create_progress_bar(f"{split} pairs", len(batches), unit="scene") as progress_bar:
        for batch in batches:
            bake = read_npz(resources.run.get_bake_path(batch.scene), Bake)
            shader, compositor = resources.create_shader(bake), resources.create_compositor(bake)
            for identity, _ in batch.images[: animal_count // len(batches) + 1]:
                light = sample_light(DAYLIGHT_WEIGHTS, None, rng)
                coat = resources.load_coat_input(identity, bake)
                animal = compositor.shade_animal(coat, shader.shade_coat, light, rng)
                thumbnails.append((255 * network.make_animal_thumbnail(animal).T[None], light))
            progress_bar.update()
    return thumbnails


def _initialise_weights(rng: np.random.Generator) -> dict[str, torch.Tensor]:
    """Return trainable weights with He initialisation and zero biases."""
    weights = {}
    for name, (input_size, output_size) in network.LAYER_SHAPES.items():
        gain = OUTPUT_LAYER_GAIN if name == OUTPUT_LAYER_NAME else 1
        values = rng.normal(0, (2 / input_size) ** 0.5 * gain, (input_size, output_size))
        weights[f"{name}.weight"] = torch.tensor(values).float().requires_grad_()
        weights[f"{name}.bias"] = torch.zeros(output_size, requires_grad=True)
    return weights


def _fit_weights(
    animals: Array, backgrounds: Array, step_count: int, rng: np.random.Generator
) -> network.HarmoniserWeights:
    """Return the weights after `step_count` steps on the (n, 3, pixels) training pairs."""
    weights = _initialise_weights(rng)
    optimiser = torch.optim.AdamW(list(weights.values()), LEARNING_RATE)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, step_count)
    with create_progress_bar("training", step_count, unit="step") as progress_bar:
        for _ in range(step_count):
            indices = rng.integers(len(animals), size=BATCH_SIZE)
            strengths = rng.uniform(*AUGMENTATION_STRENGTH_RANGE, (BATCH_SIZE, 1))
            augmented = torch.from_numpy(augment_thumbnails(animals[indices], rng, strengths))
            arguments = network.predict_filter_arguments(
                torch, weights, augmented, torch.from_numpy(backgrounds[indices])
            )
            restored = apply_filters(torch, augmented, arguments)
            loss = (restored - torch.from_numpy(animals[indices])).square().mean()
            optimiser.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(weights.values(), MAX_GRADIENT_NORM)
            optimiser.step()
            scheduler.step()
            progress_bar.update()
    return {name: weight.detach().numpy() for name, weight in weights.items()}
