"""Shards, a real one-node Slurm and the real `openjd` must each reproduce the reference run."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

import tigersynth
from synth.common.errors import TigersynthError
from synth.common.parallel import count_available_cores
from synth.farms import slurm, submission
from synth.farms.jobs import TaskResources, parse_memory_size, parse_time_limit

RUN_PATTERNS = ("*.*", "bakes/*", "coats/**/*", "images/**/*", "masks/**/*", "labels/*")


@pytest.fixture
def run(generated_run, tmp_path):
    """A generated run at a path with shell and template metacharacters."""
    return shutil.copytree(generated_run, tmp_path / """a "farm's" $HOME {{x}}""")


def read_modification_times(root, pattern):
    return {path: path.stat().st_mtime_ns for path in root.glob(pattern) if path.is_file()}


def parse_long_options(command):
    options = (argument.removeprefix("--") for argument in command if argument.startswith("--"))
    return {name: value for name, _, value in (option.partition("=") for option in options)}


def test_concurrent_and_duplicate_shards_reproduce_the_reference_run(
    start_cli, run, reference_run, tiny_config, read_files
):
    arguments = ["render", run, "--config", tiny_config, "--views", 12, "--workers", 1]
    processes = [start_cli(*arguments, "--shard", shard) for shard in ("0/2", "1/2", "1/2")]
    stderr_texts = [process.communicate()[1] for process in processes]
    assert [process.returncode for process in processes] == [0, 0, 0], stderr_texts
    assert read_files(run, *RUN_PATTERNS) == read_files(reference_run, *RUN_PATTERNS)
    modification_times = read_modification_times(run, "**/*.*")
    assert tigersynth.render(run, shard="0/2")["finished"]
    assert read_modification_times(run, "**/*.*") == modification_times


def test_slurm_runs_steps_in_order_and_resubmits_only_unfinished_shards(
    slurm_cluster, run, reference_run, tiny_config, read_files, tmp_path
):
    setup_script = tmp_path / "my 'site'.sh"
    setup_script.write_text(
        'echo "$SLURM_CPUS_PER_TASK core"\n[ "$SLURM_ARRAY_TASK_ID" != "$FAILING_TASK_ID" ]\n'
    )
    options = {"engine": "slurm", "shards": 2, "cpus": 1, "time": "10:00", "setup": setup_script}
    options |= {"partition": "main", "memory": "1.5G", "config": tiny_config, "views": 12}
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("FAILING_TASK_ID", "1")
        jobs = tigersynth.farm(run, **options)["jobs"]
    assert [job["step"] for job in jobs] == ["bakes", "pictures", "index"]
    assert [job["tasks"] for job in jobs] == [2, 2, 1]
    assert tigersynth.status(run)["queued"] >= 3
    with pytest.raises(TigersynthError, match="still in Slurm's queue"):
        tigersynth.farm(run, **options)
    slurm_cluster.wait_until_idle()
    status = tigersynth.status(run)
    failures = {(failure["step"], failure["shard"]): failure for failure in status["failures"]}
    assert set(failures) == {("bakes", "1/2"), ("pictures", "1/2"), ("index", "0/1")}
    assert "1 core" in Path(failures["bakes", "1/2"]["log"]).read_text()
    assert [step["done"] for step in status["steps"]] == [24, 2, 264]
    assert [step["total"] for step in status["steps"]] == [24, 3, 288]

    bake_times = read_modification_times(run, "bakes/*")
    assert [job["tasks"] for job in tigersynth.farm(run, **options)["jobs"]] == [1, 1, 1]
    slurm_cluster.wait_until_idle()
    assert bake_times.items() < read_modification_times(run, "bakes/*").items()
    assert read_files(run, *RUN_PATTERNS) == read_files(reference_run, *RUN_PATTERNS)
    assert tigersynth.farm(run, **options)["jobs"] == []
    status = tigersynth.status(run)
    assert (status["finished"], status["failed"]) == (True, 0)


def test_dry_run_writes_nothing_and_splits_arrays_at_the_size_limit(run, read_files, monkeypatch):
    monkeypatch.setenv("PATH", "")
    original_files = read_files(run, "**/*")
    options = {
        "views": 200,
        "exact": True,
        "scenes": 12,
        "gpus": 1,
        "account": "a b",
        "time": "1-2",
    }
    report = tigersynth.farm(run, engine="slurm", shards=1200, dry_run=True, **options)
    assert read_files(run, "**/*") == original_files
    commands = [shlex.split(command) for command in report["commands"]]
    assert [command[-1] for command in commands] == ["0", "1001", "0", "1001", "0"]
    jobs = [parse_long_options(command) for command in commands]
    assert [job["array"] for job in jobs[2:]] == ["0-1000", "0-198", "0"]
    assert jobs[3]["dependency"] == "afterany:JOB1:JOB2"
    assert [job.get("gres") for job in jobs] == ["gpu:1"] * 4 + [None]
    assert (jobs[0]["account"], jobs[0]["time"], jobs[0]["chdir"]) == ("a b", "1560", str(run))


def test_submission_without_slurm_fails_and_writes_nothing(run, read_files, monkeypatch):
    monkeypatch.setenv("PATH", "")
    original_files = read_files(run, "**/*")
    with pytest.raises(TigersynthError, match="scontrol is not on PATH"):
        tigersynth.farm(run, engine="slurm", shards=2)
    assert read_files(run, "**/*") == original_files


def test_openjd_validates_the_template_and_reproduces_the_reference_run(
    run, reference_run, tiny_config, read_files, tmp_path
):
    setup_script, task_log = tmp_path / "set up.sh", tmp_path / "tasks"
    setup_script.write_text(f"echo task >> {shlex.quote(str(task_log))}")
    options = {"setup": setup_script, "cpus": 1, "memory": "1G", "time": 10}
    report = tigersynth.farm(
        run, engine="openjd", shards=2, config=tiny_config, views=12, **options
    )
    subprocess.run([sys.executable, "-m", "openjd", "check", report["template"]], check=True)
    subprocess.run([sys.executable, "-m", *shlex.split(report["command"])], check=True)
    assert read_files(run, *RUN_PATTERNS) == read_files(reference_run, *RUN_PATTERNS)
    assert task_log.read_text() == "task\n" * 5


def test_bundle_declares_the_type_and_data_flow_of_each_path(run, tmp_path, monkeypatch):
    monkeypatch.setattr(submission, "prepare_backend", lambda _: None)
    (tmp_path / "frames").mkdir()
    Image.new("RGB", (99, 99)).save(tmp_path / "frames/empty.png")
    options = {"engine": "openjd", "shards": 2, "backgrounds": tmp_path / "frames"}
    with pytest.raises(TigersynthError, match="--share-backgrounds"):
        tigersynth.farm(run, **options)
    template_path = Path(tigersynth.farm(run, share_backgrounds=True, **options)["template"])
    assert template_path == run / "farm/bundle/template.json"
    template = json.loads(template_path.read_text())
    assert template["parameterDefinitions"][1:] == [
        {"name": "Run", "type": "PATH", "objectType": "DIRECTORY", "dataFlow": "INOUT"},
        {"name": "Backgrounds", "type": "PATH", "objectType": "DIRECTORY", "dataFlow": "IN"},
    ]
    assert "{{Param.Backgrounds}}" in template["steps"][1]["script"]["actions"]["onRun"]["args"]
    assert json.loads(template_path.with_name("parameter_values.json").read_text()) == {
        "parameterValues": [
            {"name": "Run", "value": str(run)},
            {"name": "Backgrounds", "value": str(tmp_path / "frames")},
        ]
    }


def test_arrays_respect_max_array_tasks_and_hidden_partitions_are_queried(run, monkeypatch):
    def run_slurm_command(command):
        if command[0] == "squeue":
            return "7 0 PENDING" if "--all" in command else ""
        return "MaxArraySize = 1001\nSchedulerParameters = bf_continue,max_array_tasks=5,defer\n"

    monkeypatch.setattr(slurm, "_run_command", run_slurm_command)
    monkeypatch.setattr(slurm.shutil, "which", lambda name: name)
    options = {"engine": "slurm", "shards": 12, "dry_run": True}
    jobs = tigersynth.farm(run, **options)["jobs"]
    assert [job["tasks"] for job in jobs] == [5, 5, 2, 5, 5, 2, 1]
    (run / "farm").mkdir()
    (run / "farm/slurm.json").write_text(json.dumps({"jobs": [{"id": "7", "step": "bakes"}]}))
    with pytest.raises(TigersynthError, match="still in Slurm's queue"):
        tigersynth.farm(run, **options)


def test_farm_installs_the_renderer_only_if_a_task_will_trace(
    run, reference_run, tiny_config, tmp_path, monkeypatch
):
    prepared_backends = []
    monkeypatch.setattr(submission, "prepare_backend", prepared_backends.append)
    options = {"engine": "openjd", "shards": 2, "config": tiny_config, "views": 12}
    baked_run = shutil.copytree(reference_run, tmp_path / "baked")
    max(baked_run.glob("labels/*")).unlink()
    tigersynth.farm(baked_run, **options)
    tigersynth.farm(run, dry_run=True, **options)
    assert prepared_backends == []
    tigersynth.farm(run, **options)
    assert prepared_backends == ["blender"]


def test_failed_renderer_installation_leaves_the_run_unchanged(run, read_files, monkeypatch):
    def fail_installation(backend):
        raise TigersynthError("simulated installation failure")

    monkeypatch.setattr(submission, "prepare_backend", fail_installation)
    original_files = read_files(run, "**/*")
    with pytest.raises(TigersynthError, match="simulated installation failure"):
        tigersynth.farm(run, engine="openjd", shards=2)
    assert read_files(run, "**/*") == original_files


def test_status_detects_a_timed_out_task_and_estimates_the_time_left(reference_run, tmp_path):
    run = shutil.copytree(reference_run, tmp_path / "run")
    label_paths = sorted(run.glob("labels/*"))  # of 100, 100, 40, 24 and 24 images
    for path in (run / "metadata.csv", *label_paths[2:]):
        path.unlink()
    for path, mtime_seconds in zip(label_paths, (1000, 1050)):
        os.utime(path, (mtime_seconds, mtime_seconds))
    (run / ".tasks").mkdir()
    for shard_index in range(2):
        record = {"step": "render", "shard": f"{shard_index}/2", "host": "node"}
        (run / f".tasks/{shard_index}.json").write_text(json.dumps(record))
    os.utime(run / ".tasks/1.json", (0, 0))
    status = tigersynth.status(run)
    assert (status["running"], status["failed"]) == (1, 1)
    assert status["failures"] == [
        {"step": "render", "shard": "1/2", "error": "no heartbeat for 120 seconds", "log": None}
    ]
    assert status["steps"][2] == {"step": "pictures", "done": 200, "total": 288, "seconds_left": 44}


def test_core_count_is_limited_to_the_schedulers_allocation(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    assert count_available_cores() == 1


@pytest.mark.parametrize(
    ("text", "expected_minutes"),
    [
        ("90", 90),
        ("90:30", 91),
        ("2:30:00", 150),
        ("1-2", 1560),
        ("1-0:30", 1470),
        ("1-0:0:1", 1441),
    ],
)
def test_time_limit_accepts_slurms_formats(text, expected_minutes):
    assert parse_time_limit(text) == expected_minutes


@pytest.mark.parametrize(
    ("text", "expected_mib"), [("4000", 4000), ("4G", 4096), ("1.5 GB", 1536), ("500mb", 500)]
)
def test_memory_size_accepts_unit_suffixes(text, expected_mib):
    assert parse_memory_size(text) == expected_mib


@pytest.mark.parametrize(
    ("values", "expected_message"),
    [
        ({"cpu_count": 0}, "--cpus must be at least 1, got 0"),
        ({"gpu_count": -1}, "--gpus must be at least 0, got -1"),
        ({"memory_mib": 0}, "--memory must be at least 1 MiB, got 0"),
        ({"time_limit_minutes": 0}, "--time must be at least 1 minute, got 0"),
    ],
)
def test_invalid_task_resource_error_names_the_option_and_value(values, expected_message):
    with pytest.raises(TigersynthError, match=expected_message):
        TaskResources(**values)
