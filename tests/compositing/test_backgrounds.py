"""Analysis of a user's backgrounds, and rendering with them."""

import pytest
from PIL import Image

import tigersynth
from synth.common.errors import TigersynthError
from synth.compositing.backgrounds import generate_background, read_background


@pytest.mark.parametrize("bar_level", [0, 255])
@pytest.mark.parametrize("bar_height", [20, 110])
def test_ground_excludes_information_bars_and_sky(tmp_path, bar_level, bar_height):
    image = generate_background(0, 3).image.copy()
    image[:430, :480] = (110, 160, 240)  # sky
    image[:bar_height] = image[-bar_height:] = bar_level
    image[-bar_height + 6 : -6, 10:600:3] = 255 - bar_level  # the bottom bar's text
    Image.fromarray(image).save(tmp_path / "frame.jpg")
    background = read_background(tmp_path / "frame.jpg")
    top_row, bottom_row = background.content_rows
    bottom_bar_start = len(image) - bar_height
    assert bar_height < top_row < bar_height + 40
    assert bottom_bar_start - 40 < bottom_row < bottom_bar_start
    x, y = background.ground_points.T
    assert y.max() < bottom_bar_start
    assert y[x < 450].min(initial=len(image)) > 415


def test_undersized_background_error_gives_its_size(tmp_path):
    Image.new("RGB", (200, 63)).save(tmp_path / "strip.png")
    with pytest.raises(TigersynthError, match=r"strip\.png: .* at least 64 pixels .* 200 x 63"):
        read_background(tmp_path / "strip.png")


@pytest.mark.parametrize(
    ("expected_light", "file_numbers"),
    [("infrared", (2, 3, 19)), ("flash", (5, 6, 13)), (None, (0, 1, 4, 7, 8, 9, 11, 12, 14, 15))],
)
def test_night_light_is_detected_in_real_frames(shared_directory, expected_light, file_numbers):
    for number in file_numbers:
        background = read_background(shared_directory / f"traps/empty/{number:02}.jpg")
        assert background.night_light == expected_light, number


def test_whole_frames_keep_the_aspect_bars_and_light_of_their_backgrounds(
    generated_run_copy, shared_directory, tiny_config
):
    directory = shared_directory / "traps/empty"
    tigersynth.render(
        generated_run_copy, backgrounds=directory, framing="frame", config=tiny_config, workers=1
    )
    for image_id in range(48):
        labels = tigersynth.labels(generated_run_copy, image_id)
        background = read_background(directory / labels["background"])
        height, width = labels["mask"].shape
        background_height, background_width = background.image.shape[:2]
        assert width / height == pytest.approx(background_width / background_height, rel=0.02)
        _, box_top, _, box_height = labels["bbox"]
        scale = background_height / height
        assert box_top * scale > background.content_rows[0] - 8
        assert (box_top + box_height) * scale < background.content_rows[1] + 8
        assert background.night_light in (None, labels["light"])


def test_directory_without_a_readable_background_is_rejected_before_settings_are_recorded(
    generated_run_copy, tmp_path
):
    (tmp_path / "frames").mkdir()
    (tmp_path / "frames/truncated.jpg").write_bytes(b"\xff\xd8\xff")
    with pytest.raises(TigersynthError, match=r"truncated\.jpg"):
        tigersynth.render(generated_run_copy, backgrounds=tmp_path / "frames")
    assert '"render"' not in (generated_run_copy / "run.json").read_text()
