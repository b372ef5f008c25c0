"""The data that calibration refuses."""

import pytest

import tigersynth
from reid.data.samples import Dataset
from reid.evaluation.calibrate import calibrate_model
from reid.storage.model_directory import ModelDirectory
from synth.common.errors import TigersynthError
from synth.io.assets import get_asset_path


def test_calibration_refuses_atrw_test_split(shared_directory):
    with pytest.raises(TigersynthError, match="published figures"):
        tigersynth.calibrate(shared_directory / "atrw", model=get_asset_path("dense"), split="test")


@pytest.mark.parametrize("distractor_count", [-1, 20, 10**6])
def test_calibration_refuses_distractor_count_out_of_range(distractor_count, tmp_path):
    dataset = Dataset(tmp_path, "folders", [])
    with pytest.raises(
        TigersynthError, match=f"--distractors must be 0, .* got {distractor_count}"
    ):
        calibrate_model(dataset, ModelDirectory(tmp_path), "val", False, distractor_count)
