"""Files that are truncated or deleted after their done marker, as by a power failure."""

import os
import shutil
import stat
import sys
from pathlib import Path

import pytest

import tigersynth
from synth.coats.sampling import sample_designs
from synth.common.errors import TigersynthError
from synth.io import atomic
from synth.io.trailers import is_complete_file
from synth.pipeline.generate import CoatWorker
from synth.pipeline.image_worker import ImageWorker
from synth.pipeline.resources import RenderResources

RUN_PATTERNS = ("*.*", "bakes/*", "coats/**/*", "images/**/*", "masks/**/*", "labels/*")
IMAGE, MASK = "images/000/000022/03.jpg", "masks/000/000023/00.png"
COAT, COAT_RECORD = "coats/000/000022.png", "coats/000/000001.json"
LABELS = "labels/000001-000.json"


@pytest.fixture
def run(reference_run, tmp_path):
    return shutil.copytree(reference_run, tmp_path / "run")


@pytest.mark.parametrize("pattern", [IMAGE, MASK, COAT, COAT_RECORD, LABELS, "bakes/*0.npz"])
def test_truncated_or_zeroed_file_is_incomplete(reference_run, tmp_path, pattern):
    (original_path,) = reference_run.glob(pattern)
    data, path = original_path.read_bytes(), tmp_path / original_path.name
    assert is_complete_file(original_path)
    assert not is_complete_file(path)
    for damaged_data in (b"", data[:-1], data[: len(data) // 2], bytes(len(data))):
        path.write_bytes(damaged_data)
        assert not is_complete_file(path)


@pytest.mark.parametrize("relative_path", [IMAGE, MASK, COAT, LABELS])
def test_status_and_export_report_a_truncated_or_deleted_file(run, tmp_path, relative_path):
    for damage_file in (lambda path: path.write_bytes(b""), Path.unlink):
        damage_file(run / relative_path)
        status = tigersynth.status(run)
        assert (status["finished"], status["damaged"]) == (False, 1)
        assert status["steps"][2]["done"] == (288 if relative_path == COAT else 264)
        with pytest.raises(TigersynthError, match=f"{relative_path} is missing.*tigersynth render"):
            tigersynth.export(run, format="coco", output=tmp_path / "coco")
    assert not (tmp_path / "coco").exists()


def test_render_restores_every_kind_of_damaged_file(run, reference_run, read_files):
    for path in (IMAGE, COAT, LABELS, "metadata.csv", "body.npz", max(run.glob("bakes/*"))):
        (run / path).write_bytes(b"")
    for path in (MASK, COAT_RECORD, "DATACARD.md"):
        (run / path).unlink()
    assert tigersynth.render(run, workers=1)["finished"]
    assert read_files(run, *RUN_PATTERNS) == read_files(reference_run, *RUN_PATTERNS)


def test_farm_submits_only_the_shard_with_a_damaged_image(run, monkeypatch):
    monkeypatch.setenv("PATH", "")
    (run / IMAGE).write_bytes(b"")
    jobs = tigersynth.farm(run, engine="slurm", shards=3, dry_run=True)["jobs"]
    assert [(job["step"], job["tasks"]) for job in jobs] == [("pictures", 1), ("index", 1)]


def test_finished_run_without_its_bakes_still_exports(run, tmp_path):
    shutil.rmtree(run / "bakes")
    assert tigersynth.status(run)["finished"]
    assert "imgs" in tigersynth.export(run, format="rstpreid", output=tmp_path / "out")["files"]


def test_data_is_flushed_before_its_done_marker_exists(run, monkeypatch):
    resources, coat_worker = RenderResources.from_run(run), CoatWorker(run)
    batch = resources.plan.list_batches()[-1]
    markers_by_file = {IMAGE: batch.labels_path, MASK: batch.labels_path}
    markers_by_file[COAT] = COAT.replace(".png", ".json")
    for marker in set(markers_by_file.values()):
        (run / marker).unlink()
    missing_markers_by_inode = {}

    def record_flush(descriptor):
        missing_markers = {path for path in markers_by_file.values() if not (run / path).exists()}
        status = os.fstat(descriptor)
        assert stat.S_ISREG(status.st_mode) and status.st_size
        missing_markers_by_inode[status.st_ino] = missing_markers

    monkeypatch.setattr(os, "fsync", record_flush)
    coat_worker.paint_coats(list(sample_designs(resources.seed, 24, resources.run.species))[22:23])
    ImageWorker(resources).write_batch(batch)
    for path, marker in markers_by_file.items():
        assert marker in missing_markers_by_inode[(run / path).stat().st_ino]


def test_failed_background_write_is_raised_when_the_block_ends(tmp_path):
    (tmp_path / "file").touch()
    with (
        pytest.raises(TigersynthError, match="cannot write"),
        atomic.write_in_background() as submit,
    ):
        submit(atomic.write_bytes, tmp_path / "file/child", b"data")


@pytest.mark.parametrize(("refusal_count", "expected_data"), [(3, b"new"), (100, b"old")])
def test_rename_is_retried_while_windows_has_the_file_open(
    tmp_path, monkeypatch, refusal_count, expected_data
):
    path, refusals, replace = tmp_path / "file", iter(range(refusal_count)), Path.replace
    path.write_bytes(b"old")

    def replace_unless_open(source, destination):
        if next(refusals, None) is not None:
            raise PermissionError(13, "Access is denied")
        return replace(source, destination)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace_unless_open)
        patch.setattr(atomic.time, "sleep", lambda _: None)
        patch.setattr(sys, "platform", "win32")
        if expected_data == b"new":
            atomic.write_bytes(path, b"new")
        else:
            with pytest.raises(TigersynthError, match="Access is denied"):
                atomic.write_bytes(path, b"new")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [expected_data]
