import json

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageDraw

import tigersynth
from synth.coats.cutouts import read_cutout
from synth.coats.library import TEMPLATES_PER_KIND, TemplateLibrary
from synth.coats.templates import CANVAS_SHAPE, KEYPOINT_ROLES, Template
from synth.coats.warps import LocalWarp, augment_template
from synth.common.errors import TigersynthError
from synth.config.settings import AugmentationSettings


def measure_max_keypoint_distance(template):
    """Return the largest distance from a keypoint to the nearest stripe pixel."""
    stripe_pixels = np.argwhere(template.stripe_mask > 127)[:, ::-1]
    return np.linalg.norm(stripe_pixels - template.keypoints[:, None], axis=2).min(1).max()


def draw_bifurcation(mode="L", background="white"):
    image = Image.new(mode, (120, 400), background)
    for polyline in ([(25, 20), (60, 220), (60, 380)], [(95, 20), (60, 220)]):
        ImageDraw.Draw(image).line(polyline, "black", 22)
    return image


@given(st.integers(0, 10**6))
def test_augmentation_moves_keypoints_with_their_pixels(seed):
    keypoints = np.array([(80.0, 70), (115, 75), (96, 250), (96, 160)])
    mask = np.zeros(CANVAS_SHAPE, np.uint8)
    for keypoint in keypoints:
        cv2.circle(mask, keypoint.astype(int), 2, 255, -1)
    settings, rng = AugmentationSettings(rotation=15), np.random.default_rng(seed)
    augmented = augment_template(Template("b", mask, keypoints), settings, rng)
    assert (augmented.stripe_mask > 100).sum() < 400
    assert measure_max_keypoint_distance(augmented) < 1


def test_local_warp_matches_the_gustafsson_formula():
    warp = LocalWarp(np.zeros(2), np.array([10.0, 0]), radius=50, strength=200)
    source_points = warp.compute_source_points(np.array([(30.0, 0), (0, 51)]))
    assert source_points == pytest.approx(np.array([(30 - 10 * (1600 / 1650) ** 2, 0), (0, 51)]))


@given(st.integers(0, 10**6))
def test_local_warp_decreases_from_its_centre_to_zero_at_its_radius(seed):
    rng = np.random.default_rng(seed)
    centre, displacement = rng.uniform(0, 200, 2), rng.uniform(-30, 30, 2)
    warp = LocalWarp(centre, displacement, *rng.uniform((1, 10), (200, 500)))
    distances = np.linspace(0, 2 * warp.radius, 41)
    points = centre + np.outer(distances, (np.cos(seed), np.sin(seed)))
    offsets = np.linalg.norm(warp.compute_source_points(points) - points, axis=1)
    assert 0 < offsets[0] <= np.linalg.norm(displacement)
    assert (np.diff(offsets) <= 1e-9).all()
    assert not offsets[21:].any()


@pytest.mark.parametrize("kind", KEYPOINT_ROLES)
def test_templates_thicken_with_index_and_have_keypoints_on_the_stripe(kind):
    library = TemplateLibrary(0, AugmentationSettings())
    templates = [library.get_template(kind, index) for index in range(0, TEMPLATES_PER_KIND, 8)]
    widths = [(template.stripe_mask > 127).sum(1).mean() for template in templates]
    assert np.mean(widths[-4:]) > 1.4 * np.mean(widths[:4])
    for template in templates:
        assert len(template.keypoints) == len(KEYPOINT_ROLES[kind])
        assert measure_max_keypoint_distance(template) < 3


@pytest.mark.parametrize(
    "file_name", ["grey.png", "lossy.JPG", "transparent.png", "rotated.jpg", "16-bit.tif"]
)
def test_cutout_keypoints_do_not_depend_on_the_file_format(tmp_path, file_name):
    image, exif = draw_bifurcation(), Image.Exif()
    if file_name == "transparent.png":
        image = draw_bifurcation("RGBA", (0, 0, 0, 0))
    elif file_name == "rotated.jpg":
        image, exif[ExifTags.Base.Orientation] = image.rotate(90, expand=True), 6
    elif file_name == "16-bit.tif":
        image = Image.fromarray(np.asarray(image).astype(np.uint16) * 200 + 3000)
    image.save(tmp_path / file_name, exif=exif)
    draw_bifurcation().save(tmp_path / "reference.png")
    template, expected = read_cutout(tmp_path / file_name), read_cutout(tmp_path / "reference.png")
    assert template.kind == "b"
    assert template.keypoints == pytest.approx(expected.keypoints, abs=2)
    assert template.keypoints[3] == pytest.approx((96, 130), abs=10)


def test_cutout_in_the_directory_of_another_kind_is_rejected(tmp_path):
    (tmp_path / "Ridges").mkdir()
    draw_bifurcation().save(path := tmp_path / "Ridges" / "y.png")
    with pytest.raises(
        TigersynthError, match=r"y\.png: its directory .* ridge, but .* bifurcation"
    ):
        read_cutout(path)


def test_custom_templates_change_the_stripe_map_but_not_the_sequence(tmp_path, generated_run):
    (template_directory := tmp_path / "templates").mkdir()
    draw_bifurcation().save(template_directory / "y.png")
    report = tigersynth.generate(
        tmp_path / "run", individuals=2, seed=3, templates=template_directory
    )
    assert report["templates"]["bifurcation"] == "yours"
    assert report["templates"]["ridge"] == "ours"
    custom, default = (root / "coats/000/000000.json" for root in (tmp_path / "run", generated_run))
    assert json.loads(custom.read_text())["ace"] == json.loads(default.read_text())["ace"]
    assert custom.with_suffix(".png").read_bytes() != default.with_suffix(".png").read_bytes()
