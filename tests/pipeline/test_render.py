import shutil

import numpy as np
import pytest

import tigersynth
from synth.common.errors import TigersynthError
from synth.io.atomic import write_bytes

OUTPUT_PATTERNS = ("images/**/*", "masks/**/*", "labels/*", "metadata.csv")


def test_images_do_not_depend_on_the_worker_count(rendered_run, tmp_path, read_files):
    ignore_outputs = shutil.ignore_patterns("images", "masks", "labels", "*.csv")
    run = shutil.copytree(rendered_run, tmp_path / "run", ignore=ignore_outputs)
    tigersynth.render(run, workers=1)
    assert read_files(run, *OUTPUT_PATTERNS) == read_files(rendered_run, *OUTPUT_PATTERNS)


def test_bake_does_not_depend_on_the_workers_earlier_bakes(reference_run, tmp_path, read_files):
    run = shutil.copytree(reference_run, tmp_path / "run")
    max(run.glob("bakes/*")).unlink()
    max(run.glob("labels/*")).unlink()
    tigersynth.render(run, workers=2)
    patterns = ("bakes/*", *OUTPUT_PATTERNS)
    assert read_files(run, *patterns) == read_files(reference_run, *patterns)


def test_first_writer_of_a_bake_wins(tmp_path):
    for data in (b"first", b"second"):
        write_bytes(tmp_path / "bake", data, replace=False)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"first"]


def test_published_dataset_extrapolates_to_less_than_1500_megabytes(rendered_run, read_files):
    byte_count = sum(map(len, read_files(rendered_run, *OUTPUT_PATTERNS).values()))
    assert byte_count / 144 * 24_000 < 1.5e9


def test_exact_images_differ_in_pixels_but_not_in_labels(
    generated_run_copy, tmp_path, tiny_config, read_files
):
    shaded_run = generated_run_copy
    exact_run = shutil.copytree(shaded_run, tmp_path / "exact")
    tigersynth.render(shaded_run, config=tiny_config, views=1)
    tigersynth.render(exact_run, config=tiny_config, views=1, exact=True)
    assert read_files(exact_run, "masks/**/*") == read_files(shaded_run, "masks/**/*")
    pixel_errors = []
    for image_id in range(24):
        shaded, exact = (tigersynth.labels(run, image_id) for run in (shaded_run, exact_run))
        assert (shaded["caption"], shaded["keypoints"]) == (exact["caption"], exact["keypoints"])
        pixel_errors.append(abs(shaded["image"].astype(int) - exact["image"]).mean())
    assert 0.2 < np.mean(pixel_errors) < 12


@pytest.mark.parametrize("shard", ["2/2", "0/0", "1", "-1/4", "a/b"])
def test_invalid_shard_is_rejected(generated_run_copy, shard):
    with pytest.raises(TigersynthError, match="shard"):
        tigersynth.render(generated_run_copy, shard=shard)
