"""Bakes and shading, compared with the rasteriser and with path traces by real Blender."""

import cv2
import numpy as np
import pytest

from synth.baking import tracing
from synth.baking.bake import Bake, Skin
from synth.compositing.compositor import tone_map
from synth.io.npz import get_stored_keys, read_npz
from synth.pipeline.bake_worker import trace_scene
from synth.pipeline.resources import RenderResources
from synth.scenes.gbuffer import rasterise_gbuffer

COLOURS = np.float32([(0.4, 0.15, 0.05), (0.6, 0.3, 0.1), (0.8, 0.8, 0.75), (0.02, 0.015, 0.01)])


def test_bake_fields_keep_their_stored_keys_and_order():
    expected = [
        ("is_left_flank", "left"),
        ("alpha", "alpha"),
        ("skin_chart_mm", "skin"),
        ("pose", "pose"),
        ("light_coefficients", "light"),
        ("sky_tint", "sky_tint"),
        ("root_chart_mm", "roots"),
        ("tone", "tone"),
        ("markings", "marks"),
        ("positions", "positions"),
        ("sun_direction", "sun"),
        ("flank_pixels", "flank"),
        ("keypoints", "keypoints"),
        ("shadows", "shadows"),
        ("projection_matrix", "projection"),
    ]
    assert list(get_stored_keys(Bake).items()) == expected
    assert list(get_stored_keys(Skin).items()) == expected[:3]


@pytest.mark.parametrize("scene", range(6))
def test_traced_silhouette_and_hair_roots_match_the_gbuffer(render_resources, scene):
    bake = read_npz(render_resources.run.get_bake_path(scene), Bake)
    setup = render_resources.sample_setup(scene)
    gbuffer = rasterise_gbuffer(render_resources.body, setup, scene, render_resources.skin_chart)
    skin_mask, fur_mask = gbuffer.mask, bake.alpha > 127
    assert (skin_mask & fur_mask).sum() / skin_mask.sum() > 0.995
    assert (skin_mask & fur_mask).sum() / fur_mask.sum() > 0.85
    assert not fur_mask[[0, -1]].any() and not fur_mask[:, [0, -1]].any()
    # A visible hair has its root nearby, and on the flank that faces the camera.
    root_offsets_mm = bake.root_chart_mm[:, 4] - bake.skin_chart_mm.astype(float)
    assert np.median(np.linalg.norm(root_offsets_mm, axis=0)) < 25
    assert (np.median(bake.skin_chart_mm[1]) > 0) == bake.is_left_flank == (scene < 3)


@pytest.mark.parametrize("light", ["sun", "sky", "flash"])
def test_shaded_coat_matches_its_path_trace_better_than_another_coat_does(render_resources, light):
    bakes = [read_npz(render_resources.run.get_bake_path(scene), Bake) for scene in range(6)]
    sun_levels = [bake.light_coefficients[0, 1].mean(dtype=float) for bake in bakes]
    scene = int(np.argmax(sun_levels))
    bake = bakes[scene]
    stripe_mask, other_stripe_mask = (
        render_resources.load_coat_input(identity, bake).stripe_mask for identity in (0, 2)
    )

    def render_interior(shader, mask):
        image = np.zeros((*bake.alpha.shape, 3), np.float32)
        rgb = shader.shade_coat(mask, COLOURS, {light: np.ones((3, 1), np.float32)})
        image[bake.alpha > 0] = tone_map(rgb).T
        return cv2.blur(image, (3, 3))[cv2.erode(bake.alpha, np.ones((3, 3))) == 255]

    path_tracer = render_resources.create_path_tracer(scene, bake, 16)
    render_interior(path_tracer, other_stripe_mask)  # must not affect the next render
    expected = render_interior(path_tracer, stripe_mask)
    shader = render_resources.create_shader(bake)
    actual = render_interior(shader, stripe_mask)
    other_coat_error = abs(render_interior(shader, other_stripe_mask) - expected).mean()
    assert abs(actual - expected).mean() < min(0.025, other_coat_error / 2)
    assert actual.mean(0) == pytest.approx(expected.mean(0), abs=0.015)


def test_bake_traced_in_bands_matches_one_traced_whole(reference_run, monkeypatch):
    resources, bakes = RenderResources.from_run(reference_run), []
    with resources.renderer:
        for max_path_count in (10**6, 900):
            monkeypatch.setattr(tracing, "MAX_PATHS_PER_BAND", max_path_count)
            bakes.append(tracing.build_bake(*trace_scene(resources, 0)))
    whole_alpha, banded_alpha = (cv2.blur(bake.alpha, (3, 3)).astype(int) for bake in bakes)
    shifted_error = abs(whole_alpha - np.roll(banded_alpha, 1, 0)).mean()
    assert abs(whole_alpha - banded_alpha).mean() < shifted_error / 2
    assert np.median(abs(bakes[1].root_chart_mm[:, 0] - bakes[1].skin_chart_mm)) < 30
