"""Loading, fetching and offline rebuilding of pretrained backbones."""

import json
import shutil

import pytest
import safetensors.torch
import timm
import torch

import tigersynth
from reid.models.backbones import IMAGENET_STATISTICS, BackboneFactory
from reid.models.convnet import Convnet
from reid.storage.model_directory import ModelDirectory
from reid.storage.weights import read_tensors
from synth.common.errors import TigersynthError

CUSTOM_STATISTICS = {"mean": [0.5, 0.25, 0.0], "std": [0.5, 0.25, 2.0]}


def write_timm_checkpoint(directory, class_count, config):
    """Write a tiny ResNet with `class_count` outputs, and `config` as its config.json."""
    directory.mkdir()
    network = timm.create_model("test_resnet", num_classes=class_count)
    safetensors.torch.save_file(network.state_dict(), directory / "model.safetensors")
    (directory / "config.json").write_text(json.dumps({"architecture": "test_resnet"} | config))
    return str(directory)


@pytest.mark.parametrize(
    ("method", "class_count", "config"),
    [
        ("pgcfl", 7, {"num_classes": 7, "pretrained_cfg": CUSTOM_STATISTICS | {"num_classes": 9}}),
        ("triplet", 0, {"num_classes": 0} | CUSTOM_STATISTICS),
    ],
    ids=["nested config", "flat config"],
)
def test_timm_checkpoint_keeps_its_class_count_and_statistics_offline(
    image_set, small_settings, write_train_config, tmp_path, method, class_count, config
):
    backbone = write_timm_checkpoint(tmp_path / "backbone", class_count, config)
    settings = small_settings | {"backbone": backbone, "pretrained": True, "steps": 1}
    if method == "pgcfl":
        settings["stages"] = 4  # pruning a stage would also remove the classifier
    model_path, config_path = tmp_path / "model", write_train_config(**settings)
    tigersynth.train_reid(image_set, method=method, output=model_path, config=config_path)
    shutil.rmtree(backbone)

    model, network_inputs = ModelDirectory(model_path).load_model(), []
    convnet = next(module for module in model.modules() if isinstance(module, Convnet))
    convnet.register_forward_pre_hook(lambda _, inputs: network_inputs.append(inputs[0]))
    model.embed_batch({"pixels": torch.full((2, 64, 96, 3), 255, dtype=torch.uint8)})
    assert convnet.net.num_classes == class_count
    assert network_inputs[0][0, :, 0, 0].tolist() == pytest.approx([1, 3, 0.5])


def test_imagenet_checkpoint_is_described_by_its_architecture_name(tmp_path):
    config = {"num_classes": 1000, "pretrained_cfg": IMAGENET_STATISTICS._asdict()}
    backbone, factory = write_timm_checkpoint(tmp_path / "b", 1000, config), BackboneFactory()
    factory.create_convnet(backbone, pretrained=True)
    assert factory.descriptions == {backbone: "test_resnet"}


def test_model_stored_with_only_an_architecture_name_keeps_imagenet_statistics(tmp_path):
    backbone = write_timm_checkpoint(tmp_path / "backbone", 1000, CUSTOM_STATISTICS)
    factory = BackboneFactory({backbone: "test_resnet"})
    network, statistics = factory.create_convnet(backbone, pretrained=True)
    assert (network.num_classes, statistics) == (1000, IMAGENET_STATISTICS)


@pytest.mark.parametrize(
    ("config", "expected_message"),
    [
        ({"std": [1, 0, 1]}, r"config\.json: std"),
        ({"mean": [0.5]}, r"config\.json: mean"),
        ({"num_classes": -1}, r"config\.json: num_classes"),
        ({"architecture": "unknown"}, 'timm has no architecture "unknown"'),
    ],
)
def test_invalid_timm_config_is_rejected_with_its_key(tmp_path, config, expected_message):
    backbone = write_timm_checkpoint(tmp_path / "backbone", 1000, config)
    with pytest.raises(TigersynthError, match=expected_message):
        BackboneFactory().create_convnet(backbone, pretrained=True)


def test_unapplied_model_args_are_reported(tmp_path, caplog):
    backbone = write_timm_checkpoint(tmp_path / "b", 1000, {"model_args": {"act_layer": "silu"}})
    BackboneFactory().create_convnet(backbone, pretrained=True)
    assert "model_args {'act_layer': 'silu'} are not applied" in caplog.text


def test_clip_encodes_beyond_77_tokens_in_order_and_loads_without_its_source(
    rendered_run, clip_directory, write_train_config, tmp_path
):
    weights_directory, model_path = tmp_path / "weights", tmp_path / "model"
    shutil.copytree(clip_directory, weights_directory / "openai/clip-vit-base-patch16")
    config = write_train_config(height=64, width=64, steps=3, learning_rate=0.01)
    tigersynth.train_retrieval(
        rendered_run, preset="paper", weights=weights_directory, output=model_path, config=config
    )
    shutil.rmtree(weights_directory)
    model, window_a, window_b = ModelDirectory(model_path).load_model(), "a " * 75, "b " * 75
    texts = [
        window_a + window_b + "c",
        window_a + window_b + "e",
        window_b + window_a + "c",
        "two ridges",
    ]
    embeddings = model.compute_text_embeddings(texts)
    assert all(abs(embeddings[0] - embedding).max() > 1e-5 for embedding in embeddings[1:])
    assert embeddings[3] == pytest.approx(model.compute_text_embeddings(texts[3:])[0], abs=1e-5)


def test_missing_backbone_raises_and_creates_no_model(image_set, tmp_path):
    with pytest.raises(
        TigersynthError, match=r"lacks timm/seresnet50.a1_in1k. Run: tigersynth fetch"
    ):
        tigersynth.train_reid(
            image_set, method="pgcfl", preset="paper", weights=tmp_path, output=tmp_path / "model"
        )
    assert not (tmp_path / "model").exists()


def test_fetched_weights_train_offline(rendered_run, write_train_config, tmp_path, monkeypatch):
    weights_directory, model_path = tmp_path / "weights", tmp_path / "model"
    try:
        report = tigersynth.fetch(preset="pretrained", output=weights_directory)
    except TigersynthError as error:
        pytest.skip(f"the Hugging Face Hub is unreachable: {error}")
    assert report["models"] == ["sentence-transformers/all-MiniLM-L6-v2", "timm/resnet18.a1_in1k"]
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("a socket was connected"))
    tigersynth.train_retrieval(
        rendered_run,
        preset="pretrained",
        weights=weights_directory,
        output=model_path,
        config=write_train_config(steps=1, batch=2, height=64, width=96),
    )
    published_weights = safetensors.torch.load_file(
        weights_directory / "timm/resnet18.a1_in1k/model.safetensors"
    )
    trained_weights, _ = read_tensors(model_path / "model.safetensors")
    for key, is_frozen in (("bn1.running_var", True), ("layer2.0.conv1.weight", False)):
        trained_tensor = trained_weights[f"towers.backbone.net.{key}"]
        assert torch.equal(published_weights[key], trained_tensor) == is_frozen
    matches = tigersynth.search("a thin, pale tigress", rendered_run, model=model_path)["matches"]
    assert {match["identity"] for match in matches} == {"22", "23"}
