"""Reading the image formats, orientations and corrupt files that cameras produce."""

import contextlib
import io
import shutil
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageOps

import tigersynth
from reid.catalogue.camera_metadata import read_capture_metadata
from synth.common.errors import TigersynthError
from synth.io.images import decode_grey_image, list_images, list_media, open_image, read_image

Y, X = np.mgrid[:120, :200]
RGB_IMAGE = Image.fromarray(np.dstack([X, 2 * Y, 255 - X]).astype(np.uint8))
GREY_IMAGE = RGB_IMAGE.convert("L")
GREY_16_BIT = np.asarray(GREY_IMAGE).astype(np.uint16) * 257
# The `Image.Transpose` value that turns an upright image into one stored with this orientation.
TRANSPOSE_BY_ORIENTATION = {2: 0, 3: 3, 4: 1, 5: 5, 6: 2, 7: 6, 8: 4}


def create_exif(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation], exif[ExifTags.Base.Make] = orientation, "Reconyx"
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = "2026:03:04 21:15:00"
    return exif


def save_with_orientation(path, orientation):
    stored_image = RGB_IMAGE.transpose(TRANSPOSE_BY_ORIENTATION[orientation])
    stored_image.save(path, exif=create_exif(orientation))


def assert_images_close(actual, expected_image):
    expected = np.asarray(expected_image.convert("RGB"), int)
    assert actual.shape == expected.shape
    assert abs(actual - expected).mean() < 3


@pytest.mark.parametrize("suffix", [".JPG", ".png", ".webp", ".tif", ".avif"])
@pytest.mark.parametrize("orientation", TRANSPOSE_BY_ORIENTATION)
def test_exif_orientation_is_applied(tmp_path, orientation, suffix):
    save_with_orientation(path := tmp_path / f"बाघ é{suffix}", orientation)
    assert_images_close(read_image(path), RGB_IMAGE)


@pytest.mark.parametrize(
    ("file_name", "image", "save_options", "expected"),
    [
        (
            "pair.MPO",
            RGB_IMAGE,
            {"save_all": True, "append_images": [GREY_IMAGE.convert("RGB")]},
            RGB_IMAGE,
        ),
        (
            "pair.jpg",
            RGB_IMAGE,
            {"format": "MPO", "save_all": True, "append_images": [GREY_IMAGE]},
            RGB_IMAGE,
        ),
        ("png.jpg", RGB_IMAGE, {"format": "PNG"}, RGB_IMAGE),
        ("progressive.jfif", RGB_IMAGE, {"progressive": True}, RGB_IMAGE),
        ("cmyk.jpg", RGB_IMAGE.convert("CMYK"), {}, RGB_IMAGE),
        ("alpha.png", RGB_IMAGE.convert("RGBA"), {}, RGB_IMAGE),
        ("transparent.png", Image.new("LA", (9, 9)), {}, Image.new("L", (9, 9), 255)),
        ("palette.png", GREY_IMAGE.convert("P"), {}, GREY_IMAGE),
        ("grey.jpeg", GREY_IMAGE, {}, GREY_IMAGE),
        ("16.png", Image.fromarray(GREY_16_BIT), {}, GREY_IMAGE),
        ("16.TIFF", Image.fromarray(GREY_16_BIT.astype(">u2")), {}, GREY_IMAGE),
    ],
)
def test_each_format_is_listed_and_read_as_rgb(tmp_path, file_name, image, save_options, expected):
    image.save(tmp_path / file_name, **save_options)
    (path,) = list_images(tmp_path)
    assert_images_close(read_image(path), expected)
    with open_image(path, path.read_bytes()) as file:
        grey_image = decode_grey_image(file, max_side=200)
    assert_images_close(np.dstack([grey_image] * 3), expected.convert("L"))


@pytest.mark.parametrize("orientation", [3, 6])
def test_heic_is_read_upright_without_registering_a_pillow_plugin(tmp_path, orientation):
    stored_image = RGB_IMAGE.transpose(TRANSPOSE_BY_ORIENTATION[orientation])
    path = tmp_path / "a.HEIC"
    pillow_heif.from_pillow(stored_image).save(path, exif=create_exif(orientation).tobytes())
    assert_images_close(read_image(path), RGB_IMAGE)
    assert str(read_capture_metadata(path).capture_time) == "2026-03-04 21:15:00"
    assert ".heic" not in Image.registered_extensions()


def test_raw_file_is_listed_but_its_tiff_thumbnail_is_not_read(tmp_path):
    RGB_IMAGE.save(path := tmp_path / "a.NEF", "TIFF")
    assert list_media(tmp_path) == [path]
    with pytest.raises(TigersynthError, match=r"the format \.nef is unsupported"):
        read_image(path)


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
def test_grey_decoding_matches_the_luminance_of_read_image(tmp_path, suffix):
    save_with_orientation(path := tmp_path / f"a{suffix}", 6)
    with open_image(path) as file:
        grey_image = decode_grey_image(file, max_side=70)
    expected_image = Image.fromarray(read_image(path, max_side=70)).convert("L")
    assert_images_close(np.dstack([grey_image] * 3), expected_image)


def test_rotated_image_with_a_malformed_exif_tag_is_readable(tmp_path):
    save_with_orientation(path := tmp_path / "malformed.jpg", 6)
    # Relabel the ASCII Make tag as XResolution, which must be a number.
    make_tag, resolution_tag = b"\x01\x0f\x00\x02", b"\x01\x1a\x00\x02"
    assert make_tag in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(make_tag, resolution_tag))
    assert_images_close(read_image(path), RGB_IMAGE)


def test_large_image_is_scaled_down_to_max_side(tmp_path):
    path = tmp_path / "large.jpg"
    ImageOps.mirror(RGB_IMAGE).resize((6000, 4000)).save(path, exif=create_exif(2))
    assert_images_close(read_image(path, max_side=1536), RGB_IMAGE.resize((1536, 1024)))


@pytest.mark.parametrize(
    ("size", "expected_shape"), [((1920, 1), (1, 64, 3)), ((2, 5000), (64, 1, 3))]
)
def test_downscaling_keeps_at_least_one_pixel_per_side(tmp_path, size, expected_shape):
    Image.new("RGB", size).save(path := tmp_path / "thin.png")
    assert read_image(path, max_side=64).shape == expected_shape


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side_length", [9000, 12_000, 60_000])
def test_image_over_the_pixel_limit_is_rejected_from_its_header(tmp_path, side_length):
    GREY_IMAGE.save(path := tmp_path / "oversized.png")
    data = bytearray(path.read_bytes())
    data[16:24] = struct.pack(">II", side_length, side_length)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    path.write_bytes(data)
    with pytest.raises(TigersynthError, match="more than 80,000,000 pixels"):
        read_image(path)


def test_list_images_follows_links_and_skips_system_files(tmp_path, caplog):
    names = ["a/1.jpg", "a/._1.jpg", "a/Thumbs.db", "a/2.AVI", "$RECYCLE.BIN/3.jpg", ".t/4.jpg"]
    for name in (*(f"card/{name}" for name in names), "linked/5.jpg"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    for link, target in (("card/b", "linked"), ("card/a/cycle", "card")):
        (tmp_path / link).symlink_to(tmp_path / target)
    paths = list_images(tmp_path / "card", warn_unsupported=True)
    assert paths == [tmp_path / "card/a/1.jpg", tmp_path / "card/b/5.jpg"]
    assert "Left out: 1 .avi" in caplog.text


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")
@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_corrupt_header_is_read_or_raises_tigersynth_error(tmp_path, image_format):
    RGB_IMAGE.save(valid_file := io.BytesIO(), image_format, exif=create_exif(6))
    rng, path, readable_count = np.random.default_rng(0), tmp_path / "image", 0
    for _ in range(300):
        data = np.frombuffer(valid_file.getvalue(), np.uint8).copy()
        data[rng.integers(-150, 200, 3)] = rng.integers(256, size=3)
        path.write_bytes(data)
        with contextlib.suppress(TigersynthError):
            readable_count += read_image(path, 64).shape[2] == 3
            assert len(read_capture_metadata(path)) == 2
    assert 0 < readable_count < 300


def test_describe_reads_camera_trap_files_and_reports_the_truncated_one(shared_directory):
    report = tigersynth.describe(shared_directory / "traps/field")
    unreadable_paths = [
        description["photo"]
        for description in report["descriptions"]
        if "cannot read" in description.get("reason", "")
    ]
    assert unreadable_paths == [str(shared_directory / "traps/field/cut_short.jpg")]
    assert (len(report["descriptions"]), report["unreadable"], report["ok"]) == (5, 1, False)


def test_render_reports_a_truncated_background_and_resumes_after_its_deletion(
    start_cli, generated_run_copy, tiny_config, tmp_path
):
    (backgrounds := tmp_path / "backgrounds").mkdir()
    RGB_IMAGE.save(backgrounds / "valid.jpg")
    (backgrounds / "truncated.jpg").write_bytes((backgrounds / "valid.jpg").read_bytes()[:900])
    run = generated_run_copy
    options = ["--config", tiny_config, "--backgrounds", backgrounds, "--share-backgrounds"]
    process = start_cli("render", run, *options)
    stdout_text, _ = process.communicate()
    assert "unreadable:" in stdout_text
    assert "truncated.jpg" in stdout_text
    assert process.returncode == 1
    used_backgrounds = {tigersynth.labels(run, image_id)["background"] for image_id in range(48)}
    assert used_backgrounds == {"valid.jpg"}
    (backgrounds / "truncated.jpg").unlink()
    assert tigersynth.render(run)["finished"]


def test_training_and_evaluation_skip_and_report_a_truncated_image(image_set, tmp_path):
    for identity in ("001", "004"):
        shutil.copytree(image_set / identity, tmp_path / "tigers" / identity)
    truncated_path = tmp_path / "tigers/004/03.jpg"
    truncated_path.write_bytes(truncated_path.read_bytes()[:3000])
    training_report = tigersynth.train_reid(
        tmp_path / "tigers", method="dense", preset="finetune", steps=1, output=tmp_path / "model"
    )
    evaluation_report = tigersynth.evaluate(tmp_path / "tigers", model="shipped")
    for report in (training_report, evaluation_report):
        assert report["ok"] is False
        assert [image["photo"] for image in report["unreadable"]] == [str(truncated_path)]
    assert (training_report["steps"], evaluation_report["pictures"]) == (1, 11)
