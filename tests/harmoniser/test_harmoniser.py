"""The harmoniser's filters, its stored weights and its training."""

import colorsys

import numpy as np
import pytest
import safetensors.numpy
import torch

from synth.common.errors import TigersynthError
from synth.harmoniser import filters
from synth.harmoniser.network import LAYER_SHAPES, load_harmoniser
from synth.io.assets import get_asset_path
from synth.pipeline import train_harmoniser as training

RGB = np.random.default_rng(0).uniform(0.02, 0.98, (3, 200))


def apply_filter(filter_function, rgb, argument):
    return filter_function(np, rgb, np.array([[argument]]))


def test_zero_arguments_leave_pixels_unchanged():
    assert filters.apply_filters(np, RGB, np.zeros(6)) == pytest.approx(RGB, abs=1e-4)


@pytest.mark.parametrize(("argument", "gain"), [(0.4, 1 / 0.6), (-0.4, 0.6)])
def test_brightness_scales_hsv_value(argument, gain):
    expected = [
        colorsys.hsv_to_rgb(hue, saturation, min(value * gain, 1))
        for hue, saturation, value in (colorsys.rgb_to_hsv(*pixel) for pixel in RGB.T)
    ]
    actual = apply_filter(filters.adjust_brightness, RGB, argument).T
    assert actual == pytest.approx(np.array(expected), abs=1e-3)


@pytest.mark.parametrize(("argument", "gain"), [(0.4, 1 / 0.6), (-0.4, 0.6)])
def test_saturation_scales_hsl_saturation(argument, gain):
    expected = [
        colorsys.hls_to_rgb(hue, lightness, min(saturation * gain, 1))
        for hue, lightness, saturation in (colorsys.rgb_to_hls(*pixel) for pixel in RGB.T)
    ]
    actual = apply_filter(filters.adjust_saturation, RGB, argument).T
    assert actual == pytest.approx(np.array(expected), abs=1e-3)


def test_positive_temperature_shifts_grey_towards_red():
    actual = apply_filter(filters.adjust_temperature, np.full((3, 1), 0.5), 0.2)[:, 0]
    assert actual == pytest.approx(0.5 * 0.6 / np.array([0.5, 0.6, 0.7]), abs=1e-4)


@pytest.mark.parametrize(
    ("filter_function", "argument", "expected"),
    [
        (filters.adjust_contrast, -0.5, (RGB + RGB.mean()) / 2),
        (filters.adjust_highlights, 0.3, 1 - (1 - RGB) ** 1.3),
        (filters.adjust_shadows, 0.3, RGB**0.7),
    ],
)
def test_tone_filters_follow_their_formulas(filter_function, argument, expected):
    assert apply_filter(filter_function, RGB, argument) == pytest.approx(expected, abs=1e-4)


def test_filters_give_equal_results_in_numpy_and_torch():
    arguments = np.array([0.2, -0.3, 0.3, 0.4, -0.2, 0.1])
    torch_result = filters.apply_filters(torch, torch.tensor(RGB), torch.tensor(arguments))
    assert torch_result.numpy() == pytest.approx(filters.apply_filters(np, RGB, arguments))


def test_layer_shapes_match_the_stored_weights():
    # The order also determines the random initialisation.
    assert list(LAYER_SHAPES) == [
        *("animal_1", "animal_2", "background_1", "background_2"),
        *("head_1", "head_2", "head_3"),
    ]
    expected_shapes = {f"{name}.weight": shape for name, shape in LAYER_SHAPES.items()}
    expected_shapes |= {f"{name}.bias": shape[1:] for name, shape in LAYER_SHAPES.items()}
    weights = load_harmoniser(get_asset_path("harmoniser.safetensors"))
    assert {name: array.shape for name, array in weights.items()} == expected_shapes


@pytest.mark.parametrize(
    ("metadata", "expected_message"),
    [(None, "harmoniser_format is missing"), ({"harmoniser_format": "2"}, "format is 2")],
)
def test_loading_rejects_other_formats(tmp_path, metadata, expected_message):
    path = tmp_path / "other.safetensors"
    safetensors.numpy.save_file({"weight": np.zeros(1)}, path, metadata)
    with pytest.raises(TigersynthError, match=expected_message):
        load_harmoniser(path)


def test_bundled_weights_halve_the_error_and_outperform_moment_matching(render_resources):
    pairs = training.build_pairs(render_resources, "val", 99, fraction=0.25)
    weights = load_harmoniser(get_asset_path("harmoniser.safetensors"))
    errors = training.measure_errors(weights, *pairs, np.random.default_rng(0))
    assert errors["harmonised"] < min(errors["composite"] / 2, errors["mean_and_variance"])


def test_training_writes_weights_that_reduce_the_error(render_resources, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "BACKGROUND_COUNTS", {"train": 12, "val": 4})
    monkeypatch.setattr(training, "PAIR_COUNTS", {"train": 1000, "val": 200})
    weights_path = tmp_path / "harmoniser.safetensors"
    errors = training.train_harmoniser(render_resources.run, weights_path, 100, 0)
    assert errors["harmonised"] < 0.7 * errors["composite"]
    assert load_harmoniser(weights_path)["head_3.bias"].shape == (6,)
