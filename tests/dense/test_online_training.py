"""Training the dense model: with no data, for its detector alone, and on another species."""

import json
import shutil

import pytest
import torch

import tigersynth
from reid.settings import BUNDLED_MODEL
from reid.storage.model_directory import ModelDirectory
from reid.storage.weights import read_tensors
from synth.common.errors import TigersynthError

TINY_SETTINGS = {"batch": 4, "frames": 2, "steps": 1, "library_coats": 64}
TINY_NETWORK = {"height": 48, "width": 64, "channels": 12, "pretrained": False}


def test_dense_training_needs_no_data_and_repeats_without_any(
    write_train_config, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    config_path = write_train_config(**TINY_SETTINGS, **TINY_NETWORK)
    assert tigersynth.train_reid(method="dense", config=config_path)["steps"] == 1
    assert json.loads((tmp_path / "model/model.json").read_text())["data"] == []
    assert tigersynth.train_reid()["steps"] == 1  # and does not look for ./run


def test_detector_preset_changes_only_detector(write_train_config, tmp_path):
    config_path, output = write_train_config(**TINY_SETTINGS), tmp_path / "model"
    tigersynth.train_reid(method="dense", preset="detector", config=config_path, output=output)
    before, after = (
        read_tensors(ModelDirectory.from_name(name).weights_path)[0]
        for name in (BUNDLED_MODEL, str(output))
    )
    changed_keys = [key for key in after if not torch.equal(before[key].to(after[key]), after[key])]
    assert {key.split(".")[0] for key in changed_keys} == {"detector"}


def test_model_stores_skin_chart_of_its_run(reference_run, write_train_config, tmp_path):
    species_path = shutil.copytree(reference_run, tmp_path / "run") / "species.toml"
    species_path.write_text(species_path.read_text().replace("hip = 1.74", "hip = 1.7"))
    config_path, output = write_train_config(**TINY_SETTINGS, **TINY_NETWORK), tmp_path / "model"
    tigersynth.train_reid(tmp_path / "run", method="dense", config=config_path, output=output)
    assert ModelDirectory(output).load_model().settings.chart.hip == 1.7
    with pytest.raises(TigersynthError, match=r"skin chart of .* is not the model's"):
        tigersynth.train_reid(
            tmp_path / "run",
            reference_run,
            method="dense",
            config=config_path,
            output=tmp_path / "b",
        )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"frames": 0}, "leave the detector untrained"),
        ({"detector_only": True}, "detector_only needs --from"),
        ({"epochs": 1}, "online data has none"),
    ],
)
def test_settings_that_cannot_train_are_rejected(write_train_config, tmp_path, settings, message):
    config_path = write_train_config(**settings)
    with pytest.raises(TigersynthError, match=message):
        tigersynth.train_reid(method="dense", config=config_path, output=tmp_path / "model")
