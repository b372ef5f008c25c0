import json
import shutil

import pytest

import tigersynth
from synth.common.errors import TigersynthError
from synth.runs.directory import RunDirectory
from synth.runs.provenance import record_renderer


@pytest.fixture
def run(reference_run, tmp_path):
    """A run whose first two scenes were traced by Blender 4.5, and whose third is missing."""
    run = RunDirectory(shutil.copytree(reference_run, tmp_path / "run"))
    (run.root / "renderer.json").write_text('{"version": "4.5.3 LTS"}')
    for path in (run.get_bake_path(2), run.root / "labels/000002-000.json", run.metadata_path):
        path.unlink()
    return run


def read_renderer_record(run):
    return json.loads((run.root / "renderer.json").read_text())


def list_bake_paths(run, *scenes):
    return [f"bakes/{run.get_bake_path(scene).name}" for scene in scenes]


def edit_render_record(run, key, **values):
    record = run.read_record()
    record["render"][key] |= values
    run.record_path.write_text(json.dumps(record))
    return record["render"][key]


def test_later_renderer_and_libraries_finish_a_run_and_both_versions_are_recorded(
    run, reference_run, caplog
):
    reference = RunDirectory(reference_run)
    earlier_tools = edit_render_record(run, "tools", numpy="1.26.4")
    assert tigersynth.render(run.root, workers=1)["finished"]
    assert read_renderer_record(run) == read_renderer_record(reference) | {
        "earlier": [{"version": "4.5.3 LTS", "files": list_bake_paths(run, 0, 1)}]
    }
    assert run.read_phase("render") == reference.read_phase("render") | {
        "earlier_tools": [earlier_tools]
    }
    assert "started with renderer version 4.5.3 LTS" in caplog.text


def test_earlier_renderer_is_rejected_once_a_later_one_is_recorded(run):
    record_renderer(run, "4.10.0")
    expected_record = read_renderer_record(run)
    with pytest.raises(TigersynthError, match=r"version 4\.10\.0, .* earlier version 4\.5\.3"):
        record_renderer(run, "4.5.3 LTS")
    assert read_renderer_record(run) == expected_record


def test_patch_release_counts_as_the_recorded_version(run):
    record_renderer(run, "4.5.1 LTS")
    assert read_renderer_record(run) == {"version": "4.5.3 LTS"}


def test_each_bake_is_attributed_to_the_version_that_last_traced_it(run):
    record_renderer(run, "5.3.0")
    run.get_bake_path(2).touch()
    run.get_bake_path(0).unlink()
    record_renderer(run, "5.3.0")
    run.get_bake_path(0).touch()
    record_renderer(run, "6.0.0")
    assert read_renderer_record(run) == {
        "version": "6.0.0",
        "earlier": [
            {"version": "4.5.3 LTS", "files": list_bake_paths(run, 1)},
            {"version": "5.3.0", "files": list_bake_paths(run, 0, 2)},
        ],
    }


def test_exact_run_also_attributes_its_finished_batches(run):
    edit_render_record(run, "settings", exact=True)
    record_renderer(run, "5.3.0")
    label_paths = sorted(f"labels/{path.name}" for path in run.root.glob("labels/*"))
    (earlier,) = read_renderer_record(run)["earlier"]
    assert earlier["files"] == [*list_bake_paths(run, 0, 1), *label_paths]
