"""Composites with one camera-trap effect enabled at a time."""

import dataclasses

import cv2
import numpy as np
import pytest

from synth.baking.bake import Bake
from synth.compositing import compositor as compositor_module
from synth.compositing.backgrounds import Background, generate_background
from synth.config.settings import LightingWeights, TrapSettings
from synth.io.npz import read_npz


def select_light(kind):
    return LightingWeights(**dict.fromkeys(LightingWeights.model_fields, 0) | {kind: 1})


NO_EFFECTS = TrapSettings(
    lighting=select_light("overcast"), occluded=0, cut_by_frame=0, sensor=False, noisy=0, moving=0
)


@pytest.fixture
def compose_image(render_resources):
    def compose_image(*, scene=0, identity=0, seed=0, background=None, framing="crop", **effects):
        bake = read_npz(render_resources.run.get_bake_path(scene), Bake)
        settings = render_resources.settings.model_copy(
            update={"trap": NO_EFFECTS.model_copy(update=effects), "framing": framing}
        )
        compositor = dataclasses.replace(
            render_resources.create_compositor(bake), settings=settings
        )
        return compositor.compose_image(
            render_resources.load_coat_input(identity, bake),
            render_resources.create_shader(bake).shade_coat,
            background or generate_background(0, 0),
            np.random.default_rng(seed),
        )

    return compose_image


@pytest.mark.parametrize(("framing", "min_mask_fraction"), [("crop", 0.15), ("frame", 0.02)])
def test_mask_covers_exactly_the_visible_animal(compose_image, framing, min_mask_fraction):
    forest = generate_background(0, 0)
    blue_screen = dataclasses.replace(forest, image=np.full_like(forest.image, (0, 0, 255)))
    kernel = np.ones((3, 3))
    for seed in range(6):
        composite = compose_image(
            scene=seed,
            identity=seed // 2,
            seed=seed,
            background=blue_screen,
            framing=framing,
            occluded=1,
            cut_by_frame=0.5,
            shadow=False,
            harmonise=False,
        )
        red, _, blue = np.moveaxis(composite.image.astype(int), 2, 0)
        is_interior = cv2.erode(composite.mask, kernel) > 0
        is_exterior = cv2.dilate(composite.mask, kernel, iterations=2) == 0
        blue_excess = (blue - red)[is_interior]  # 255 on the background
        assert blue_excess.max() < 200
        assert np.percentile(blue_excess, 99) < 128
        assert (red[is_exterior] > 60).mean() < 0.002
        assert (composite.mask > 0).mean() > min_mask_fraction


def test_caption_omits_occluded_minutiae(compose_image, monkeypatch):
    def create_vertical_bar_mask(canvas_shape, animal_box, rng):
        mask = np.zeros(canvas_shape, np.uint8)
        bar_left = animal_box[0] + int(0.45 * animal_box[2])
        mask[:, bar_left : bar_left + 30] = 255
        return mask

    monkeypatch.setattr(compositor_module, "sample_occluder_mask", create_vertical_bar_mask)
    unoccluded, occluded = (compose_image(seed=1, occluded=fraction) for fraction in (0, 1))
    bar_columns = np.flatnonzero(((unoccluded.mask > 0) & (occluded.mask == 0)).sum(0) > 20)
    minutiae_under_bar = [
        minutia
        for minutia in unoccluded.labels["minutiae"]
        if bar_columns[0] < minutia["place"][0] < bar_columns[-1]
    ]
    assert len(minutiae_under_bar) >= 2
    assert not any(minutia in occluded.labels["minutiae"] for minutia in minutiae_under_bar)
    assert len(occluded.labels["minutiae"]) > 8


def test_animal_and_crop_never_overlap_an_information_bar(compose_image):
    image = generate_background(0, 1).image.copy()
    image[:90] = image[-90:] = 0
    background = Background("bars", image, (90, 510), np.array([(480, 500), (30, 300)]), None)
    for seed in range(8):
        arguments = {"scene": seed % 6, "seed": seed, "background": background}
        frame = compose_image(**arguments, framing="frame", occluded=1).image
        bar_height = int(len(frame) * 0.14)
        assert frame[:bar_height].max() == frame[-bar_height:].max() == 0
        crop = compose_image(**arguments).image
        assert crop.max((1, 2)).min() > 20


def test_infrared_is_grey_dusk_is_dark_and_flash_darkens_the_background(compose_image):
    images, background_to_animal_ratios = {}, {}
    for kind in ("overcast", "dusk", "flash", "infrared"):
        composite = compose_image(seed=5, lighting=select_light(kind))
        assert composite.labels["light"] == kind
        image, is_animal = composite.image.astype(int), composite.mask > 0
        images[kind] = image
        background_to_animal_ratios[kind] = image[~is_animal].mean() / image[is_animal].mean()
    assert np.ptp(images["infrared"], axis=2).max() == 0
    assert np.ptp(images["overcast"], axis=2).mean() > 0
    assert images["dusk"].mean() < 0.8 * images["overcast"].mean()
    assert background_to_animal_ratios["flash"] < 0.7 * background_to_animal_ratios["overcast"]


def test_dusk_darkens_a_whole_frame_including_its_information_bars(compose_image):
    grey_image = np.full((600, 960, 3), 200, np.uint8)
    background = Background("grey", grey_image, (40, 540), np.array([(480, 500)]), None)
    composite = compose_image(
        background=background, framing="frame", lighting=select_light("dusk"), shadow=False
    )
    first_column = composite.image[:, 0]
    assert np.ptp(first_column, axis=0).max() < 3
    assert first_column.mean() < 160


def test_shadow_darkens_only_the_ground_under_the_animal(compose_image):
    with_shadow, without_shadow = (
        compose_image(seed=2, shadow=shadow).image.astype(int) for shadow in (True, False)
    )
    darkening = (without_shadow - with_shadow).mean(2)
    assert darkening[-len(darkening) // 6 :].mean() > 3
    assert abs(darkening[: len(darkening) // 3]).max() < 2
