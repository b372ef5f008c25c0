"""A run of format 1 keeps its own plan. `test_stored.py` describes the archive."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import tigersynth
from synth.common.errors import TigersynthError
from synth.config.settings import GenerateSettings, RenderSettings
from synth.pipeline.render import prepare_render, start_render
from synth.runs.directory import RunDirectory
from synth.runs.plan import Format1Plan, Plan


@pytest.mark.parametrize(
    ("individual_count", "expected_scene_count", "expected_hash"),
    [(21, 12, "367b21bfba19"), (450, 54, "58b3c70e9af3"), (650, 78, "9c8e5756cafc")],
)
def test_format_1_plan_equals_that_of_release_0_2(
    individual_count, expected_scene_count, expected_hash
):
    plan = Format1Plan(GenerateSettings(individuals=individual_count), RenderSettings(), True)
    batches = [
        (batch.scene, batch.split, list(map(tuple, batch.images))) for batch in plan.iter_batches()
    ]
    assert plan.scene_count == expected_scene_count
    assert hashlib.sha256(json.dumps(batches).encode()).hexdigest()[:12] == expected_hash


def test_unfinished_run_keeps_its_format_settings_and_labels():
    original = shutil.copytree("run", Path("original"))
    shutil.rmtree("run/labels")
    Path("run/metadata.csv").unlink()
    assert tigersynth.render("run", workers=1)["finished"]
    expected, actual = (
        json.loads((root / "run.json").read_text()) for root in (original, Path("run"))
    )
    assert (actual["format"], actual["render"]["settings"]) == (1, expected["render"]["settings"])
    for image_id in range(12):
        expected, actual = (tigersynth.labels(root, image_id) for root in (original, "run"))
        for key in ("scene", "split", "pose", "camera", "light", "background", "affine"):
            assert actual[key] == expected[key]


def test_preset_resumes_with_the_settings_that_format_1_implies():
    run = RunDirectory(Path("run"))
    settings = prepare_render(run, {}, {}, "draft", None).settings
    assert (settings.cameras_per_pose, settings.share_backgrounds, settings.scenes) == (6, True, 12)
    with pytest.raises(TigersynthError, match="share_backgrounds was True, not False"):
        tigersynth.render("run", share_backgrounds=False)


def test_run_whose_render_has_not_started_moves_to_format_2():
    run = RunDirectory(Path("run"))
    record = run.read_record()
    del record["render"]
    run.record_path.write_text(json.dumps(record))
    for name in (".render.json", "metadata.csv"):
        (run.root / name).unlink()
    start_render(prepare_render(run, {}, {}, None, None))
    assert run.read_record()["format"] == 2
    assert type(Plan.from_run(run)) is Plan


def test_export_has_a_card_that_reports_the_shared_pose():
    tigersynth.export("run", format="coco", output="out")
    card = json.loads(Path("out/datacard.json").read_text())
    assert (card["format"], card["version"], card["shared"]["poses"]) == (1, "0.1.0", 1)


def test_labels_have_a_camera_although_the_bakes_store_none():
    labels = tigersynth.labels("run", 3)
    rotation, translation = labels["world_to_camera"][:3, :3], labels["world_to_camera"][:3, 3]
    assert rotation @ rotation.T == pytest.approx(np.eye(3))
    assert 0.3 < (-rotation.T @ translation)[2] < 3.1  # the range of camera heights
    assert 2 < np.nanmedian(labels["depth"]) < 9
