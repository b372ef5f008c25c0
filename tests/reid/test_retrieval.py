"""Text-to-image retrieval: training, caption augmentation and sweeps."""

import csv
import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

import tigersynth
from reid.data.captions import perturb_sequence, shift_caption_anchor
from reid.data.loader import BatchLoader
from reid.data.sources import open_dataset
from reid.evaluation.evaluate import score_samples
from reid.models.losses import compute_info_nce_loss
from reid.models.minutia_density import CELL_SIZE_PIXELS
from reid.storage.model_directory import ModelDirectory
from synth.ace.text import parse_sequence
from synth.common.errors import TigersynthError

PNG_SIGNATURE = b"\x89PNG"
RIDGE_CLASS_INDICES = [0, 4]  # in the upper and the lower scan row


@pytest.fixture(scope="module")
def small_config(tmp_path_factory):
    path = tmp_path_factory.mktemp("train") / "small.toml"
    sizes = "height = 96\nwidth = 192\nchannels = 8\nbatch = 12\n"
    path.write_text(f"[train]\n{sizes}steps = 220\nanchors = 1\n")
    return path


@pytest.fixture(scope="module")
def model_directory(rendered_run, small_config):
    root = small_config.parent / "model"
    tigersynth.train_retrieval(rendered_run, output=root, config=small_config)
    return ModelDirectory(root)


def read_csv_rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_training_learns_to_match_training_images_and_captions(model_directory, rendered_run):
    log = read_csv_rows(model_directory.log_path)
    assert list(log[0])[:4] == ["step", "contrastive", "identity", "dense"]
    assert all(float(log[-1][loss]) < float(log[0][loss]) for loss in ("identity", "dense"))
    samples = open_dataset(rendered_run).get_split("train")
    report = score_samples(model_directory.load_model(), samples, rerank=False)
    assert report["top1"] > 20  # chance is 5
    assert (model_directory.root / "curves.png").read_bytes().startswith(PNG_SIGNATURE)
    assert sum(bool(row["validation_mAP"]) for row in log) == 4


def test_metadata_records_the_training_data_and_no_test_individual(model_directory, rendered_run):
    metadata_text = model_directory.metadata_path.read_text()
    metadata = json.loads(metadata_text)
    assert " ".join(metadata) == (
        "format method tigersynth settings processes classes backbones data validation seen steps "
        "compute"
    )
    assert (metadata["format"], metadata["data"][0]["generate"]["seed"]) == (2, 3)
    assert str(rendered_run) not in metadata_text
    training_samples = open_dataset(rendered_run).get_split("train")
    assert set(metadata["seen"]["coats"]) == {sample.individual for sample in training_samples}
    report = tigersynth.evaluate(rendered_run, model=model_directory.root)
    assert (report["individuals"], report["pictures"]) == (2, 12)


def test_evaluation_rejects_training_coats_in_another_run(model_directory, tmp_path, tiny_config):
    tigersynth.generate(tmp_path / "run", individuals=6, seed=3)
    tigersynth.render(tmp_path / "run", config=tiny_config, workers=1)
    with pytest.raises(TigersynthError, match="trained on 2 individuals"):
        tigersynth.evaluate(tmp_path / "run", model=model_directory.root)


def test_text_embedding_depends_on_the_last_token_but_not_on_padding(model_directory):
    model = model_directory.load_model()
    texts = ["r, b, " * 200 + last_token for last_token in ("c", "e")] + ["3r, b"]
    embeddings = model.compute_text_embeddings(texts)
    assert abs(embeddings[0] - embeddings[1]).max() > 1e-4
    assert embeddings[2] == pytest.approx(model.compute_text_embeddings(texts[2:])[0], abs=1e-5)


def test_minutes_are_stored_as_a_step_count(rendered_run, small_config, tmp_path):
    report = tigersynth.train_retrieval(
        rendered_run, output=tmp_path, config=small_config, minutes=0.01
    )
    assert json.loads((tmp_path / "model.json").read_text())["steps"] == report["steps"] != 220


def test_finished_model_is_not_overwritten(model_directory, rendered_run):
    expected_weights = model_directory.weights_path.read_bytes()
    with pytest.raises(TigersynthError, match="steps was 220, not 3"):
        tigersynth.train_retrieval(rendered_run, output=model_directory.root, steps=3)
    assert model_directory.weights_path.read_bytes() == expected_weights


def test_density_targets_stay_on_stripes_under_jitter_and_mirroring(model_directory, rendered_run):
    model = model_directory.load_model()
    model.settings = model.settings.model_copy(update={"height": 320, "width": 576, "batch": 40})
    loader = BatchLoader(open_dataset(rendered_run).get_split("train"), model.settings)
    batch = loader.load_batch(0, 1, model.load_example)
    ridge_density = batch["density"][:, RIDGE_CLASS_INDICES].sum(1)
    local_contrast = functional.avg_pool2d(batch["pixels"][:, 0], CELL_SIZE_PIXELS)
    assert (ridge_density * local_contrast).sum() / ridge_density.sum() < -0.1
    # On a right flank the tail, where u is largest, is at the left of the image.
    column_indices = torch.arange(ridge_density.shape[2]).expand(ridge_density.shape[1:])
    for density, chart_u, side_sign in zip(ridge_density, batch["cell_u"], batch["side_sign"]):
        if density.sum() > 8:
            covariance = np.cov(chart_u.ravel(), column_indices.ravel(), aweights=density.ravel())
            assert covariance[0, 1] * side_sign < 0


def test_info_nce_is_symmetric_cross_entropy():
    image_embeddings, text_embeddings = torch.eye(2), torch.tensor([(1.0, 0), (0.6, 0.8)])
    logits, targets = 5 * image_embeddings @ text_embeddings.T, torch.arange(2)
    expected_loss = sum(functional.cross_entropy(rows, targets) for rows in (logits, logits.T)) / 2
    loss = compute_info_nce_loss(image_embeddings, text_embeddings, targets, torch.tensor(5.0))
    assert loss == pytest.approx(expected_loss)


@given(st.text("rbce/?", min_size=1).filter(lambda text: text.count("/") < 2), st.integers(0, 99))
def test_perturbed_sequence_maps_each_minutia_to_its_source(text, seed):
    sequence = parse_sequence(" ".join("r" + text))
    perturbed, source_indices = perturb_sequence(sequence, 6, 0.3, np.random.default_rng(seed))
    assert len(source_indices) > 0
    assert [perturbed.tokens[index] for index in perturbed.minutia_indices] == [
        sequence.tokens[sequence.minutia_indices[index]] for index in source_indices
    ]


def test_shifted_query_never_starts_at_the_true_anchor():
    caption = "b, c, e, r, /, r, c, b"
    queries = {shift_caption_anchor(caption, 6, np.random.default_rng(seed)) for seed in range(60)}
    expected_sequences = {parse_sequence(caption).anchored(shift) for shift in (-2, -1, 1, 2, 3)}
    assert set(map(parse_sequence, queries)) == expected_sequences


@pytest.mark.parametrize(
    ("sweep_name", "values", "setting_name"),
    [
        ("individuals", [4, 8], "synthetic_individuals"),
        ("anchors", [1, 6], "anchors"),
        ("removed", [0, 0.5], "removed"),
    ],
)
def test_sweep_trains_a_model_for_each_value(
    rendered_run, small_config, tmp_path, sweep_name, values, setting_name
):
    report = tigersynth.sweep(
        sweep_name, rendered_run, values=values, output=tmp_path, config=small_config, steps=2
    )
    rows = read_csv_rows(tmp_path / f"{sweep_name}.csv")
    assert " ".join(rows[0]) == "value top1 top1_low top1_high top5 mAP individuals pictures"
    assert [float(row["value"]) for row in rows] == values
    assert [float(row["top1"]) for row in rows] == [row["top1"] for row in report["rows"]]
    assert (tmp_path / f"{sweep_name}.png").read_bytes().startswith(PNG_SIGNATURE)
    directories = [ModelDirectory(tmp_path / f"{sweep_name}-{value}") for value in values]
    first, second = (directory.read_metadata() for directory in directories)
    assert [first["settings"][setting_name], second["settings"][setting_name]] == values
    assert directories[0].log_path.read_text() != directories[1].log_path.read_text()
    if sweep_name == "individuals":
        assert set(first["seen"]["coats"]) < set(second["seen"]["coats"])


def test_mixed_training_validates_on_real_individuals_and_requires_ace(
    rendered_run, image_set, small_config, tmp_path
):
    rows = [
        f'{path},{path.parent.name},"3r, b, {index % 5 + 1}r"'
        for index, path in enumerate(sorted(image_set.rglob("*.jpg")))
    ]
    csv_text = "\n".join(["path,identity,caption", *rows])
    (tmp_path / "ace.csv").write_text(csv_text)
    report = tigersynth.train_retrieval(
        rendered_run, tmp_path / "ace.csv", output=tmp_path / "mixed", config=small_config, steps=2
    )
    metadata = ModelDirectory(tmp_path / "mixed").read_metadata()
    assert [(summary["kind"], summary["individuals"]) for summary in metadata["data"]] == [
        ("synthetic", 20),
        ("csv", 10),
    ]
    assert (metadata["classes"], report["validation"]["individuals"]) == (30, 2)

    (tmp_path / "free_text.csv").write_text(csv_text.replace("b,", "big"))
    with pytest.raises(TigersynthError, match=r"00.jpg: cannot read 'big'.*--preset pretrained"):
        tigersynth.train_retrieval(tmp_path / "free_text.csv", output=tmp_path / "rejected")
    assert not (tmp_path / "rejected").exists()


def test_highest_settings_layer_decides_the_duration(rendered_run, write_train_config, tmp_path):
    def count_steps(name, config_values, **options):
        config_path = write_train_config(height=32, width=32, channels=4, batch=40, **config_values)
        report = tigersynth.train_retrieval(
            rendered_run, output=tmp_path / name, config=config_path, **options
        )
        return report["steps"]

    assert count_steps("config", {"epochs": 1}) == 3
    assert count_steps("option", {"minutes": 5}, steps=2) == 2
    with pytest.raises(TigersynthError, match="not both"):
        count_steps("conflict", {"epochs": 1, "steps": 2})
