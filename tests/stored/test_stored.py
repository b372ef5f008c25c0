"""Backward compatibility: every release must read all that release 0.1.0 stored.

format-1.zip contains a run with a coarse body, three small models, a model whose training was
interrupted, a harmoniser, a catalogue of four renders, and the values that 0.1.0 read from them.
Never regenerate it. A new format version adds an archive of its own.
"""

import contextlib
import json
import shutil
import sqlite3
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import tigersynth
from reid.data.sources import open_dataset
from reid.dense.features import FlankFeatures
from reid.storage.model_directory import ModelDirectory
from synth.common.errors import TigersynthError
from synth.harmoniser.network import LAYER_SHAPES, load_harmoniser


def test_run_returns_stored_labels_and_exports(expected_values):
    labels, expected_labels = tigersynth.labels("run", 3), expected_values["labels"]
    expected_skin = expected_labels.pop("skin")
    assert np.nanmean(labels["skin"], (0, 1)) == pytest.approx(expected_skin, abs=1e-3)
    assert {key: labels[key] for key in expected_labels} == expected_labels
    assert tigersynth.status("run")["finished"]
    tigersynth.export("run", format="rstpreid", output="out")
    assert len(open_dataset(Path("out")).samples) == 12


def test_unfinished_run_completes_from_stored_and_new_bakes():
    shutil.copytree("run", "original")
    for path in (*Path("run/labels").iterdir(), max(Path("run/bakes").iterdir())):
        path.unlink()
    Path("run/metadata.csv").unlink()
    assert tigersynth.render("run", workers=1)["finished"]
    for image_id in range(8):  # the images of the scenes whose bakes were not deleted
        expected, actual = (tigersynth.labels(root, image_id) for root in ("original", "run"))
        assert actual["caption"] == expected["caption"]
        assert abs(actual["image"].astype(int) - expected["image"]).mean() < 6
    assert json.loads(Path("run/run.json").read_text())["render"]["tools"]["tigersynth"] != "0.1.0"


def test_render_refuses_to_resume_run_of_later_release():
    path = Path("run/run.json")
    path.write_text(path.read_text().replace('"0.1.0"', '"10.0.0"'))
    Path("run/metadata.csv").unlink()
    with pytest.raises(TigersynthError, match=r"tigersynth was 10\.0\.0"):
        tigersynth.render("run")


def test_models_reproduce_stored_outputs(expected_values):
    samples = open_dataset(Path("run")).get_split("test")
    retrieval, pgcfl, dense = (
        ModelDirectory(Path(name)).load_model() for name in ("retrieval", "pgcfl", "dense")
    )
    outputs = {
        "retrieval": retrieval.compute_embeddings(samples)[0, :16],
        "pgcfl": pgcfl.compute_embeddings(samples)[0, :16],
        "text": retrieval.compute_text_embeddings(["4r, c, /, b"])[0, :16],
        "dense": next(dense.predict_samples(samples)).descriptors[2, 4],
    }
    for name, output in outputs.items():
        assert output == pytest.approx(expected_values[name], abs=2e-3), name
    assert tigersynth.evaluate("run", model="retrieval")["pictures"] == 4


def test_interrupted_training_resumes_from_checkpoint(capsys):
    assert tigersynth.train_retrieval("run", output="unfinished")["steps"] == 4
    assert "| 2/4 " in capsys.readouterr().err
    assert tigersynth.search("4r, c", "run", model="unfinished")["matches"]


def test_harmoniser_loads_with_expected_layer_shapes():
    weights = load_harmoniser(Path("harmoniser.safetensors"))
    assert {name: weights[f"{name}.weight"].shape for name in LAYER_SHAPES} == LAYER_SHAPES


def test_catalogue_features_keep_every_stored_value():
    with contextlib.closing(sqlite3.connect("tigers.db")) as connection:
        blobs = [blob for (blob,) in connection.execute("SELECT print FROM prints")]
    assert len(blobs) == 4
    for blob in blobs:
        stored = safetensors.numpy.load(blob)
        reencoded = safetensors.numpy.load(FlankFeatures.from_bytes(blob).to_bytes())
        np.testing.assert_equal(reencoded, stored | {"figures": [*stored["figures"], 1]})


def test_catalogue_keeps_individuals_records_proposals_and_history(expected_values):
    assert tigersynth.individuals("tigers.db") == expected_values["individuals"]
    (result,) = tigersynth.identify("tigers.db", "query.jpg", report="page.html")["results"]
    assert (result["verdict"], result["matches"][0]["identity"]) == ("match", "Rāṇī")
    tigersynth.records("tigers.db", output="records.csv")
    assert "S2,Panthera tigris,Rāṇī,2026-03-12 18:05:00" in Path("records.csv").read_text("utf-8")
    assert tigersynth.proposals("tigers.db", output="groups.csv")["photos"] == 1
    assert tigersynth.undo("tigers.db") == {"undone": 'renamed "T-2" to "Rāṇī"'}
    assert tigersynth.enroll("tigers.db", "query.jpg", name="T-2")["enrolled"] == 1


def test_newer_formats_are_rejected_and_left_unmodified(read_files):
    for path in (Path("run/run.json"), Path("dense/model.json")):
        path.write_text('{"format": 99}')
    with contextlib.closing(sqlite3.connect("tigers.db")) as connection:
        connection.executescript("PRAGMA user_version = 99")
    original_files = read_files(Path(), "**/*")
    for run_command in (
        lambda: tigersynth.generate("run"),
        lambda: tigersynth.render("run"),
        lambda: tigersynth.status("run"),
        lambda: tigersynth.labels("run", 0),
        lambda: tigersynth.describe("query.jpg", model="dense"),
        lambda: tigersynth.enroll("tigers.db", "query.jpg"),
        lambda: tigersynth.undo("tigers.db"),
    ):
        with pytest.raises(TigersynthError, match=r"has format 99\b.* up to \d\. Upgrade"):
            run_command()
    assert read_files(Path(), "**/*") == original_files
