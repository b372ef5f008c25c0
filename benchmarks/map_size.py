"""Measure how the resolution of the stripe map affects the sharpness of a shaded image.

    python benchmarks/map_size.py RUN

Each coat is shaded from a reference map of 1,024 pixels per metre, and from downsampled copies.
Sharpness is the mean horizontal gradient inside the animal, as a fraction of the reference's.
"""

import argparse
import json
from pathlib import Path

import cv2
import numpy as np
from fidelity import LIGHT_CONDITIONS, Trial

from synth.baking.shading import Shader, stack_flanks
from synth.coats.library import TemplateLibrary
from synth.coats.sampling import sample_designs
from synth.coats.stripe_map import compute_map_shape, paint_coat
from synth.common.arrays import Array
from synth.pipeline.resources import RenderResources

REFERENCE_PIXELS_PER_METRE = 1024
TESTED_PIXELS_PER_METRE = (64, 128, 256, 512)


def render_with_map(trial: Trial, stripe_map: Array, pixels_per_metre: int) -> Array:
    """Return the image of `trial`, shaded with `stripe_map` resized to `pixels_per_metre`."""
    chart = trial.resources.skin_chart
    map_shape = compute_map_shape(chart, pixels_per_metre)
    resized_map = cv2.resize(stripe_map, map_shape[::-1], interpolation=cv2.INTER_AREA)
    shader = Shader(trial.bake, chart, map_shape)
    stripe_mask = stack_flanks(resized_map, resized_map)
    return trial.render_image(
        lambda _, colours, light_strengths: shader.shade_coat(stripe_mask, colours, light_strengths)
    )


def compute_mean_gradient(image: Array, mask: Array) -> float:
    """Return the mean absolute horizontal gradient of `image` inside the (height, width) `mask`."""
    return abs(np.gradient(image, axis=1))[mask].mean()


def measure_map_sizes(resources: RenderResources) -> dict[int, dict[str, float]]:
    """Return the mean "sharpness" and "psnr" for each of TESTED_PIXELS_PER_METRE."""
    species = resources.run.species
    library = TemplateLibrary(0, resources.run.generate_settings.augmentation)
    scores = {resolution: {"sharpness": [], "psnr": []} for resolution in TESTED_PIXELS_PER_METRE}
    for trial_index, design in enumerate(sample_designs(0, len(LIGHT_CONDITIONS), species)):
        trial = Trial(resources, "test", trial_index)
        stripe_map = paint_coat(design, species, library, REFERENCE_PIXELS_PER_METRE, 0).stripe_map
        reference = render_with_map(trial, stripe_map, REFERENCE_PIXELS_PER_METRE)
        reference_gradient = compute_mean_gradient(reference, trial.interior_mask)
        for resolution, metrics in scores.items():
            image = render_with_map(trial, stripe_map, resolution)
            gradient = compute_mean_gradient(image, trial.interior_mask)
            metrics["sharpness"].append(gradient / reference_gradient)
            metrics["psnr"].append(trial.compute_psnr(image, reference))
    return {
        resolution: {
            name: np.mean(values, dtype=float).round(3) for name, values in metrics.items()
        }
        for resolution, metrics in scores.items()
    }


def main() -> None:
    """Parse the command line and print the scores as JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    print(json.dumps(measure_map_sizes(RenderResources.from_run(parser.parse_args().run))))


if __name__ == "__main__":
    main()
