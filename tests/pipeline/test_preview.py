import numpy as np
import pytest
from PIL import Image

import tigersynth
from synth.common.errors import TigersynthError
from synth.io.npz import get_stored_keys
from synth.pipeline.blend_file import ArmatureData


def test_preview_needs_no_blender_and_starts_no_render(generated_run_copy, tmp_path, monkeypatch):
    monkeypatch.setenv("TIGERSYNTH_BLENDER", "absent")

    def render_sheet(file_name, overlay):
        output_path = tmp_path / file_name
        report = tigersynth.preview(
            generated_run_copy, output=output_path, count=2, overlay=overlay
        )
        return np.asarray(Image.open(report["sheet"]))

    plain_sheet = render_sheet("plain.png", overlay=False)
    overlaid_sheet = render_sheet("overlaid.png", overlay=True)
    assert plain_sheet.shape == (216, 720, 3)
    assert 0.005 < (plain_sheet != overlaid_sheet).any(2).mean() < 0.1
    assert '"render"' not in (generated_run_copy / "run.json").read_text()


@pytest.mark.parametrize("option", ["output", "blend"])
def test_preview_does_not_overwrite_an_existing_file(generated_run_copy, tmp_path, option):
    path = tmp_path / "existing.png"
    path.write_bytes(b"original")
    with pytest.raises(TigersynthError, match=r"existing\.png already exists"):
        tigersynth.preview(generated_run_copy, **{option: path})
    assert path.read_bytes() == b"original"


def test_armature_data_keeps_the_keys_that_blender_reads():
    assert " ".join(get_stored_keys(ArmatureData).values()) == (
        "names parents joints weights local build uv root_faces root_weights"
    )
