"""Each method through the training loop, on small backbones."""

import json
import logging
import shutil
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch
from PIL import Image
from torch.overrides import TorchFunctionMode

import tigersynth
from reid.data.loader import BatchLoader
from reid.data.sources import open_dataset
from reid.device import DeviceConfig
from reid.models.backbones import BackboneFactory
from reid.models.pgcfl import PgcflModel
from reid.settings import PgcflSettings
from reid.storage.model_directory import ModelDirectory
from reid.training import loop
from synth.common.errors import TigersynthError


@pytest.mark.parametrize(
    ("method", "preset", "backbone_kind", "overrides"),
    [
        ("pgcfl", "paper", "resnet", {}),
        ("pgcfl", "default", "resnet", {"precision": "fp16", "height": 32, "width": 32}),
        ("triplet", "default", "resnet", {"precision": "bf16"}),
        ("triplet", "paper", "clip", {"inputs": "both"}),
        ("retrieval", "paper", "clip", {}),
        (
            "dense",
            "default",
            "resnet",
            {"batch": 4, "channels": 12, "frames": 1, "library_coats": 64},
        ),
        ("retrieval", "default", "none", {"height": 64, "width": 96, "channels": 4, "batch": 4}),
    ],
)
def test_interrupted_training_resumes_to_the_same_weights(
    rendered_run,
    small_settings,
    clip_directory,
    write_train_config,
    tmp_path,
    monkeypatch,
    method,
    preset,
    backbone_kind,
    overrides,
):
    clip_settings = {"backbone": str(clip_directory), "height": 64, "width": 64, "batch": 8}
    backbone_settings = {"resnet": small_settings, "clip": clip_settings, "none": {}}[backbone_kind]
    config_path = write_train_config(**backbone_settings | overrides, steps=5)

    def train_weights(name):
        tigersynth.train_reid(
            rendered_run, method=method, preset=preset, output=tmp_path / name, config=config_path
        )
        return (tmp_path / name / "model.safetensors").read_bytes()

    expected_weights = train_weights("uninterrupted")
    run_step, step_indices = loop.Trainer.run_step, []

    def interrupt_fourth_step(trainer, step_index):
        step_indices.append(step_index)
        if len(step_indices) == 4:
            raise KeyboardInterrupt
        return run_step(trainer, step_index)

    monkeypatch.setattr(loop, "CHECKPOINT_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(loop.Trainer, "run_step", interrupt_fourth_step)
    with pytest.raises(KeyboardInterrupt):
        train_weights("resumed")
    with pytest.raises(TigersynthError, match="unfinished"):
        tigersynth.evaluate(rendered_run, model=tmp_path / "resumed")
    assert train_weights("resumed") == expected_weights
    assert step_indices == [0, 1, 2, 3, 3, 4]


def test_text_triplet_model_does_not_load_images(
    rendered_run, clip_directory, write_train_config, tmp_path
):
    model_path = tmp_path / "model"
    config_path = write_train_config(backbone=str(clip_directory), steps=2)
    options = {"method": "triplet", "preset": "paper", "inputs": "text", "config": config_path}
    tigersynth.train_reid(rendered_run, output=model_path, **options)
    sample = open_dataset(rendered_run).samples[0]
    example = ModelDirectory(model_path).load_model().load_example(sample, None)
    assert example == {"caption": sample.captions[0]}
    assert tigersynth.evaluate(rendered_run, model=model_path)["queries"] == 12


def test_evaluation_rejects_training_individuals_by_image_hash_or_name(
    image_set, rendered_run, small_settings, write_train_config, tmp_path
):
    model_path, config_path = tmp_path / "model", write_train_config(**small_settings, steps=2)
    tigersynth.train_reid(image_set, method="pgcfl", output=model_path, config=config_path)
    is_black = np.asarray(Image.open(model_path / "erased.jpg")).max(2) < 6
    assert is_black[:, 96:].mean() > is_black[:, :96].mean() + 0.01
    assert tigersynth.evaluate(image_set, model=model_path, split="val")["individuals"] == 2

    seen_name = ModelDirectory(model_path).read_metadata()["seen"]["names"][0]
    shutil.copytree(image_set / seen_name, tmp_path / "renamed/Raja")
    with pytest.raises(TigersynthError, match="trained on 1 individuals of this test split"):
        tigersynth.evaluate(tmp_path / "renamed", model=model_path, other_animals=True)

    same_name_set = tmp_path / "same_name"
    for name, identity in ((seen_name, 22), ("Rani", 23)):
        shutil.copytree(rendered_run / f"images/000/{identity:06}", same_name_set / name)
    with pytest.raises(TigersynthError, match="--other-animals"):
        tigersynth.evaluate(same_name_set, model=model_path)
    report = tigersynth.evaluate(same_name_set, model=model_path, other_animals=True)
    assert (report["individuals"], report["pictures"]) == (2, 12)
    assert report["intervals"]["mAP"][0] <= report["mAP"] <= report["intervals"]["mAP"][1]
    assert "mAP" in report["reranked"]


def test_two_torchrun_processes_halve_the_steps_of_an_epoch(
    image_set, small_settings, write_train_config, tmp_path
):
    config_path = write_train_config(**small_settings, epochs=1, frozen=0.3)
    command = [
        *(sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"),
        *("--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"),
        *("-m", "tigersynth", "train-reid", image_set, "--method", "pgcfl"),
        *("--config", config_path, "--json", "-o", tmp_path / "two"),
    ]
    distributed_report = json.loads(subprocess.check_output(command))
    single_report = tigersynth.train_reid(
        image_set, method="pgcfl", config=config_path, output=tmp_path / "one"
    )
    assert (distributed_report["steps"], single_report["steps"]) == (4, 8)
    assert ModelDirectory(tmp_path / "two").read_metadata()["processes"] == 2
    assert tigersynth.evaluate(image_set, model=tmp_path / "two", split="val")["pictures"] == 12


def test_api_calls_log_instead_of_printing_and_preserve_torch_random_state(
    image_set, small_settings, write_train_config, tmp_path, caplog, capsys
):
    caplog.set_level(logging.INFO, "reid")
    model_path, config_path = tmp_path / "model", write_train_config(**small_settings, steps=2)
    expected_state = torch.get_rng_state()
    tigersynth.train_reid(image_set, method="pgcfl", output=model_path, config=config_path)
    tigersynth.evaluate(image_set, model=model_path, split="val")
    assert torch.equal(torch.get_rng_state(), expected_state)
    assert "Training pgcfl on cpu" in caplog.text
    captured = capsys.readouterr()
    assert not captured.out
    assert "Training pgcfl" not in captured.err


def test_only_the_main_thread_uses_the_device(image_set, small_settings, monkeypatch):
    """MPS is not thread-safe. "cpu:0" stands in for it: it is usable, and distinct from "cpu"."""
    device, device_threads = torch.device("cpu:0"), set()

    class DeviceUseRecorder(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            arguments = (*args, *(kwargs or {}).values())
            if any(isinstance(value, torch.device) and value == device for value in arguments):
                device_threads.add(threading.current_thread())
            return function(*args, **kwargs or {})

    load_batch, loading_threads = BatchLoader.load_batch, set()

    def load_batch_with_recorder(*arguments):
        loading_threads.add(threading.current_thread())
        with DeviceUseRecorder():  # a mode applies only to the thread that enters it
            return load_batch(*arguments)

    monkeypatch.setattr(BatchLoader, "load_batch", load_batch_with_recorder)
    settings = PgcflSettings(**small_settings)
    model = PgcflModel(settings, BackboneFactory(), 12)
    model.to_device(DeviceConfig(device, torch.float32))
    trainer = loop.Trainer(model, BatchLoader(open_dataset(image_set).samples, settings), 2)
    with DeviceUseRecorder():
        for step_index in range(2):
            trainer.run_step(step_index)
    assert threading.main_thread() not in loading_threads
    assert device_threads == {threading.main_thread()}
