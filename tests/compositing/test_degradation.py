"""Downscaling, noise and motion blur."""

import numpy as np
import pytest

from synth.compositing.degradation import degrade_image
from synth.config.settings import TrapSettings


def test_default_degradation_has_the_scale_noise_and_probabilities_of_the_paper():
    canvas, rng = np.full((100, 200, 3), 128, np.uint8), np.random.default_rng(0)
    trap = TrapSettings(sensor=False)
    results = [degrade_image(canvas, trap, False, 0, rng) for _ in range(600)]
    assert results[0].image.shape == (70, 140, 3)
    unblurred = [result.image for result in results if not result.blur_radius]
    assert 1 - len(unblurred) / len(results) == pytest.approx(0.1, abs=0.04)
    noise_sigmas = np.array([image.std() / 255 for image in unblurred])
    assert (noise_sigmas > 0).mean() == pytest.approx(0.2, abs=0.05)
    assert noise_sigmas[noise_sigmas > 0] == pytest.approx(0.07, abs=0.003)
