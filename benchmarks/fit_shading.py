"""Fit `RELIEF_WEIGHTS` and `FITTED_SCATTERING` to path traces of a run, and print them.

    python benchmarks/fit_shading.py RUN [--scenes 12] [--samples 96]

The fit uses training scenes. The run's render must have started, and need not have finished.
"""

import argparse
import dataclasses
from pathlib import Path
from typing import NamedTuple

import numpy as np
from fidelity import LIGHT_CONDITIONS, Trial
from scipy.optimize import least_squares

from synth.baking.shading import FITTED_SCATTERING, ScatteringParameters
from synth.baking.tracing import RELIEF_WEIGHTS, ReliefWeights, build_bake
from synth.pipeline.bake_worker import TracedScene, trace_scene
from synth.pipeline.resources import RenderResources

FINITE_DIFFERENCE_STEP = 0.03  # scipy's default is below the resolution of a float16 bake
# Penalises distance from the current values, so that terms that nearly cancel stay small.
REGULARISATION_WEIGHT = 0.3


class FitCase(NamedTuple):
    """A trial, the traced passes of its scene, and its path-traced reference image."""

    trial: Trial
    traced_scene: TracedScene
    reference: np.ndarray


def fit_parameters(cases, is_flash):
    """Return the `ReliefWeights` and `ScatteringParameters` that best reproduce `cases`."""
    groups = [*RELIEF_WEIGHTS[is_flash], *dataclasses.astuple(FITTED_SCATTERING[is_flash])]
    initial_values = np.concatenate(groups)
    split_indices = np.cumsum([len(group) for group in groups])[:-1]

    def unpack_parameters(values):
        fields = [tuple(group.tolist()) for group in np.split(values, split_indices)]
        return ReliefWeights(*fields[:2]), ScatteringParameters(*fields[2:])

    def compute_residuals(values):
        relief_weights, scattering = unpack_parameters(values)
        residuals = [REGULARISATION_WEIGHT * (values - initial_values)]
        for trial, traced_scene, reference in cases:
            bake = build_bake(*traced_scene, (relief_weights, relief_weights))
            shader = trial.resources.create_shader(bake)
            shader.scattering = (scattering, scattering)
            errors = trial.render_image(shader.shade_coat) - reference
            residuals.append(errors[trial.interior_mask].ravel())
        return np.concatenate(residuals)

    def compute_jacobian(values):
        residuals = compute_residuals(values)
        steps = FINITE_DIFFERENCE_STEP * np.eye(len(values))
        differences = [compute_residuals(values + step) - residuals for step in steps]
        return np.transpose(differences) / FINITE_DIFFERENCE_STEP

    solution = least_squares(compute_residuals, initial_values, compute_jacobian, max_nfev=3)
    return unpack_parameters(solution.x.round(2))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--scenes", type=int, default=12)
    parser.add_argument("--samples", type=int, default=96)
    arguments = parser.parse_args()
    resources = RenderResources.from_run(arguments.run)
    daylight_conditions, daylight_cases, flash_cases = LIGHT_CONDITIONS[:-1], [], []
    for index in range(arguments.scenes):
        traced_scene = trace_scene(resources, Trial.select_scene(resources, "train", index))
        is_flash = index % 4 == 3
        condition = "flash" if is_flash else daylight_conditions[index % len(daylight_conditions)]
        trial = Trial(resources, "train", index, build_bake(*traced_scene), condition)
        case = FitCase(trial, traced_scene, trial.trace_image(arguments.samples))
        (flash_cases if is_flash else daylight_cases).append(case)
    print("by day:", *fit_parameters(daylight_cases, is_flash=False))
    print("by flash:", *fit_parameters(flash_cases, is_flash=True))
