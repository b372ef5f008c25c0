"""Compare shaded images and 128-sample path traces with 512-sample traces of the same scene.

    python benchmarks/fidelity.py RUN [--samples 128]

PSNR is measured in sRGB inside the animal at the final scale, over six test scenes, one for each
camera, in six lighting conditions. Grain is the contrast of pixel-sized detail between the
stripes, as a fraction of the reference's.
"""

import argparse
import json
from pathlib import Path

import cv2
import numpy as np

from synth.baking.bake import Bake
from synth.common.arrays import blur_gaussian
from synth.common.rng import create_rng
from synth.compositing.compositor import tone_map
from synth.compositing.lighting import sample_light
from synth.config.settings import LightingWeights
from synth.io.npz import read_npz
from synth.pipeline.resources import RenderResources

LIGHT_CONDITIONS = ("sun", "overcast", "dappled", "sun", "dusk", "flash")
REFERENCE_SAMPLE_FACTOR = 4


class Trial:
    """One individual in one scene and lighting condition."""

    def __init__(self, resources, split, trial_index, bake=None, light_condition=None):
        """Select the scene and the individual of `split` that `trial_index` determines.

        `bake` defaults to the run's, and `light_condition` to `LIGHT_CONDITIONS[trial_index]`.
        """
        self.resources, self.scene = resources, self.select_scene(resources, split, trial_index)
        self.bake = bake or read_npz(resources.run.get_bake_path(self.scene), Bake)
        identities = resources.plan.identities_by_split[split]
        identity = identities[2 * trial_index % len(identities)]
        self.coat_input = resources.load_coat_input(identity, self.bake)
        weights = dict.fromkeys(LightingWeights.model_fields, 0)
        weights[light_condition or LIGHT_CONDITIONS[trial_index]] = 1
        rng = create_rng(0, "light", trial_index)
        self.light = sample_light(LightingWeights(**weights), None, rng)
        white = np.full((1, np.count_nonzero(self.bake.alpha)), 1.0)
        self.interior_mask = self.to_final_scale(white)[..., 0] > 0.99

    @staticmethod
    def select_scene(resources, split, trial_index):
        """Return the scene of `split` for `trial_index`. A stride of 7 varies camera and pose."""
        scenes = resources.plan.scenes_by_split[split]
        return scenes[7 * trial_index % len(scenes)]

    def to_final_scale(self, rgb):
        """Return the (3, n) pixels `rgb` as a premultiplied image at the scale of the output."""
        alpha = self.bake.alpha
        image = np.zeros((*alpha.shape, 3), np.float32)
        image[alpha > 0] = rgb.T * (alpha[alpha > 0, None] / 255)
        scale = self.resources.settings.trap.downscale
        return cv2.resize(image, None, None, scale, scale, cv2.INTER_LANCZOS4).clip(0, 1)

    def render_image(self, shade_function):
        """Return the (height, width, 3) sRGB image of the animal that `shade_function` shades."""
        compositor = self.resources.create_compositor(self.bake)
        rng = create_rng(0, "colours", self.scene)
        return self.to_final_scale(
            compositor.shade_animal(self.coat_input, shade_function, self.light, rng)
        )

    def trace_image(self, sample_count):
        """Return the image of the animal, path traced with `sample_count` paths per pixel."""
        path_tracer = self.resources.create_path_tracer(
            self.scene, self.bake, sample_count, "fidelity", sample_count
        )
        return self.render_image(path_tracer.shade_coat)

    def compute_psnr(self, image, reference):
        """Return the PSNR of `image` against `reference` inside the animal, in decibels."""
        return -10 * np.log10(((image - reference)[self.interior_mask] ** 2).mean())

    def measure_grain(self, image):
        """Return the standard deviation of the pixel-sized detail of `image` between stripes."""
        colours = np.float32([[1] * 3] * 3 + [[0] * 3])
        shader = self.resources.create_shader(self.bake)
        strengths = {"sky": np.ones((3, 1), np.float32)}
        striped, unstriped = (
            self.to_final_scale(tone_map(shader.shade_coat(mask, colours, strengths)))[..., 1]
            for mask in (self.coat_input.stripe_mask, 0 * self.coat_input.stripe_mask)
        )
        gap_mask = self.interior_mask & (striped > 0.97 * unstriped)
        gap_mask = cv2.erode(gap_mask.view(np.uint8), np.ones((3, 3))) > 0
        return (image - blur_gaussian(image, 0.7))[gap_mask].std()


def measure_fidelity(trials, sample_count):
    """Return each metric for each of `trials`, the metrics' means, and the gap in mean PSNR."""
    traced_key = f"psnr_{sample_count}_samples"
    metrics = {traced_key: [], "psnr_shaded": [], "grain": []}
    for trial in trials:
        reference = trial.trace_image(REFERENCE_SAMPLE_FACTOR * sample_count)
        traced = trial.trace_image(sample_count)
        shaded = trial.render_image(trial.resources.create_shader(trial.bake).shade_coat)
        metrics[traced_key].append(float(trial.compute_psnr(traced, reference)))
        metrics["psnr_shaded"].append(float(trial.compute_psnr(shaded, reference)))
        metrics["grain"].append(float(trial.measure_grain(shaded) / trial.measure_grain(reference)))
    means = {name: np.mean(values).round(2) for name, values in metrics.items()}
    report = {name: np.round(values, 2).tolist() for name, values in metrics.items()}
    return report | {"means": means, "gap_db": round(means[traced_key] - means["psnr_shaded"], 2)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--samples", type=int, default=128, help="a quarter of the reference's")
    arguments = parser.parse_args()
    resources = RenderResources.from_run(arguments.run)
    trials = [Trial(resources, "test", index) for index in range(len(LIGHT_CONDITIONS))]
    print(json.dumps(measure_fidelity(trials, arguments.samples)))
