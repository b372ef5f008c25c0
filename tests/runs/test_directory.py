import csv
import json

import pytest
from PIL import Image

import tigersynth
from synth.common.errors import TigersynthError
from synth.runs.directory import METADATA_COLUMNS


def test_metadata_columns_keep_their_stored_order():
    assert ",".join(METADATA_COLUMNS) == (
        "image_id,identity,animal,path,split,orientation,camera,pose,scene,"
        "ace,caption,bbox,keypoints,light,mask,labels"
    )


def test_metadata_lists_every_image_in_order(rendered_run):
    rows = list(csv.DictReader((rendered_run / "metadata.csv").read_text().splitlines()))
    assert [int(row["image_id"]) for row in rows] == list(range(144))
    assert rows[43]["path"] == "images/000/000007/01.jpg"
    for row in rows:
        image, mask = (Image.open(rendered_run / row[column]) for column in ("path", "mask"))
        assert image.size == mask.size
        assert len(json.loads(row["keypoints"])) == 45
        assert (int(row["camera"]) < 3) == (row["orientation"] == "left")


def test_started_phase_rejects_other_settings_and_changes_no_file(
    rendered_run, read_files, tmp_path
):
    original_files = read_files(rendered_run, "**/*")
    with pytest.raises(TigersynthError, match="seed was 3, not 4"):
        tigersynth.generate(rendered_run, seed=4)
    with pytest.raises(TigersynthError, match="views was 6, not 7"):
        tigersynth.render(rendered_run, views=7)
    Image.new("RGB", (200, 100)).save(tmp_path / "empty.png")
    with pytest.raises(TigersynthError, match="backgrounds"):
        tigersynth.render(rendered_run, backgrounds=tmp_path)
    assert tigersynth.render(rendered_run)["pictures"] == 144
    assert read_files(rendered_run, "**/*") == original_files


def test_newer_format_is_rejected(generated_run_copy):
    record_path = generated_run_copy / "run.json"
    record_path.write_text(record_path.read_text().replace('"format": 2', '"format": 3'))
    with pytest.raises(TigersynthError, match=r"has format 3.*Upgrade"):
        tigersynth.render(generated_run_copy)


def test_training_rejects_an_unfinished_run(generated_run_copy, tmp_path):
    with pytest.raises(TigersynthError, match=r"unfinished.*tigersynth render"):
        tigersynth.train_retrieval(generated_run_copy, output=tmp_path / "model")
