import cv2
import numpy as np
import OpenEXR
import pytest

import tigersynth
from synth.common.errors import TigersynthError
from synth.scenes.sky import read_hdri

HDRI = np.broadcast_to(np.float32([4, 1, 0.25]), (32, 64, 3)).copy()


def test_hdr_and_exr_files_decode_to_equal_rgb(tmp_path):
    cv2.imwrite(str(tmp_path / "a.hdr"), HDRI[..., ::-1])
    OpenEXR.File({}, {"RGB": HDRI}).write(str(tmp_path / "a.EXR"))
    for file_name in ("a.hdr", "a.EXR"):
        assert read_hdri(tmp_path / file_name).mean((0, 1)) == pytest.approx(HDRI[0, 0], rel=0.02)


@pytest.mark.parametrize("file_name", ["corrupt.hdr", "corrupt.exr"])
def test_corrupt_hdri_gives_one_error_line_with_its_name(
    start_cli, read_error_line, generated_run_copy, tmp_path, file_name
):
    (tmp_path / file_name).write_bytes(b"not an image")
    assert file_name in read_error_line(start_cli("render", generated_run_copy, "--hdri", tmp_path))


@pytest.mark.parametrize(
    ("image", "expected_message"),
    [(HDRI[:, :32], "twice as wide .* got 32 × 32"), (0 * HDRI, "every pixel is black")],
    ids=["square", "black"],
)
def test_unusable_hdri_is_rejected(tmp_path, image, expected_message):
    cv2.imwrite(str(tmp_path / "a.hdr"), image)
    with pytest.raises(TigersynthError, match=expected_message):
        read_hdri(tmp_path / "a.hdr")


def test_paper_preset_path_traces_in_sunlight_with_user_hdri(
    generated_run_copy, tiny_config, tmp_path
):
    run = generated_run_copy
    cv2.imwrite(str(tmp_path / "a.hdr"), HDRI)
    tigersynth.render(run, preset="Paper", config=tiny_config, views=1, hdri=tmp_path, workers=1)
    assert {tigersynth.labels(run, image_id)["light"] for image_id in range(24)} == {"sun"}
    assert '"exact": true' in (run / "run.json").read_text()
