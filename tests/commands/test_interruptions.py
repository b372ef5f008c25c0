"""Commands that write files: with a full disk, killed at random times, then run concurrently."""

import contextlib
import multiprocessing
import shlex
import shutil
import sqlite3
import sys
import time

import numpy as np
import psutil
import pytest
from safetensors.numpy import load_file

import tigersynth
from synth.renderers.blender import get_blender_command

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="requires fork and RLIMIT_FSIZE")

# The fork server imports these once, so that a kill interrupts the command and not an import.
PRELOADED_MODULES = [
    "timm",
    "reid.training.train",
    "reid.catalogue.html_report",
    "synth.exports.export",
]
CHILD_SCRIPT = """
import os, resource, sys
from reid.catalogue import identify
from reid.training import loop
from synth.pipeline import train_harmoniser
from tigersynth.cli import main

for module, name, value in [
    (loop, "CHECKPOINT_INTERVAL_SECONDS", 0),
    (identify, "MIN_JOURNALED_INPUT_COUNT", 1),
    (train_harmoniser, "PAIR_COUNTS", {"train": 2, "val": 2}),
    (train_harmoniser, "ANIMAL_COUNTS", {"train": 2, "val": 2}),
    (train_harmoniser, "BACKGROUND_COUNTS", {"train": 2, "val": 2}),
]:
    assert hasattr(module, name), name
    setattr(module, name, value)
os.chdir(working_directory)
os.environ["XDG_CACHE_HOME"] = os.path.abspath("cache")
os.environ.setdefault("TIGERSYNTH_BLENDER", blender_program)
for descriptor in (1, 2):
    os.dup2(output_writer.fileno(), descriptor)
if max_file_bytes:
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))
sys.argv = ["tigersynth", *arguments]
main()
"""
COMMAND_LINES = [
    "generate --individuals 30 -o new",
    "render unfinished --workers 1",
    "farm unfinished --engine openjd --shards 2",
    "export --format coco -o coco",
    "preview --count 4 -o sheet.png",
    "train-harmoniser --steps 20",
    "train-retrieval --config small.toml",
    "sweep anchors --values 1,2 --config small.toml",
    "enroll new.db images",
    "identify tigers.db images -o results.csv",
    "identify tigers.db images/004 --report evidence.html",
    "describe images/004 --draw marked",
    "merge tigers.db 001 004",
    "records tigers.db -o records.csv",
]
COMPARED_TABLES = {"photos", "crops", "prints"}
INCREMENTAL_FILE_NAMES = ("model.json", "log.csv")  # rewritten as training progresses


@pytest.fixture(scope="module")
def initial_directory(reference_run, image_set, tmp_path_factory):
    directory = tmp_path_factory.mktemp("initial")
    shutil.copytree(reference_run, directory / "run")
    ignore_outputs = shutil.ignore_patterns("*-000002.npz", "images", "masks", "labels", "*.csv")
    shutil.copytree(reference_run, directory / "unfinished", ignore=ignore_outputs)
    for name in ("001", "004", "007"):
        shutil.copytree(image_set / name, directory / "images" / name)
    tigersynth.enroll(directory / "tigers.db", directory / "images")
    (directory / "small.toml").write_text(
        "[train]\nsteps = 8\nbatch = 4\nchannels = 4\nheight = 32\nwidth = 64"
    )
    return directory


class CommandProcess:
    """A command that runs in a child of the fork server, with its output captured."""

    def __init__(self, command_line, working_directory, max_file_bytes=None):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(PRELOADED_MODULES)
        self._output_reader, output_writer = context.Pipe(False)
        script_globals = {
            "arguments": shlex.split(command_line),
            "working_directory": str(working_directory),
            "max_file_bytes": max_file_bytes,
            "output_writer": output_writer,
            # The child has an empty cache directory, and must not install Blender into it.
            "blender_program": get_blender_command()[0],
        }
        self._process = context.Process(target=exec, args=(CHILD_SCRIPT, script_globals))
        self._process.start()
        self.start_time = time.monotonic()

    def wait_for_exit(self):
        """Return the exit status, after asserting that a failure printed one error line."""
        with open(self._output_reader.fileno(), "rb", closefd=False) as pipe:
            output_text = pipe.read().decode()
        self._process.join()
        assert "Traceback" not in output_text, output_text
        assert output_text.count("Error: ") == self._process.exitcode, output_text
        return self._process.exitcode

    def kill(self):
        """Kill the process, and return its descendants."""
        descendants = []
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(self._process.pid)
            process.suspend()
            descendants = process.children(recursive=True)
        self._process.kill()
        self._process.join()
        return descendants


def read_catalogue_tables(path):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        names = {row[0] for row in connection.execute("SELECT name FROM sqlite_master")}
        return [
            connection.execute(f"SELECT * FROM {table}").fetchall()
            for table in sorted(names & COMPARED_TABLES)
        ]


def snapshot_directory(directory):
    """Return the comparable content of each non-hidden file, by relative path."""
    snapshot = {}
    for path in directory.rglob("*"):
        relative_path = path.relative_to(directory)
        if path.suffix == ".db" and path.exists():
            snapshot[relative_path] = read_catalogue_tables(path)
        elif path.name == "harmoniser.safetensors":  # the order of its header's keys varies
            weights = load_file(path)
            snapshot[relative_path] = {name: array.tobytes() for name, array in weights.items()}
        elif path.is_file() and not any(part.startswith(".") for part in relative_path.parts):
            snapshot[relative_path] = path.read_bytes()
    return {path: data for path, data in snapshot.items() if not path.name.endswith("-journal")}


@pytest.mark.parametrize("command_line", COMMAND_LINES)
def test_interrupted_command_resumes_to_the_uninterrupted_result(
    command_line, initial_directory, tmp_path, wait_until, has_exited
):
    directory = shutil.copytree(initial_directory, tmp_path / "work")
    initial_snapshot = snapshot_directory(directory)
    uninterrupted = CommandProcess(command_line, directory)
    assert uninterrupted.wait_for_exit() == 0
    duration_seconds = time.monotonic() - uninterrupted.start_time
    expected_snapshot = snapshot_directory(directory)
    shutil.rmtree(directory)
    shutil.copytree(initial_directory, directory)

    max_file_bytes = 50 if command_line.startswith("records") else 200  # that table is short
    assert (
        CommandProcess(command_line, directory, max_file_bytes=max_file_bytes).wait_for_exit() == 1
    )
    rng = np.random.default_rng(list(command_line.encode()))
    for duration_fraction in rng.uniform((0.1, 0.3), (0.6, 0.9)):
        process = CommandProcess(command_line, directory)
        time.sleep(duration_fraction * duration_seconds)
        descendants = process.kill()
        wait_until(lambda: all(map(has_exited, descendants)))  # noqa: B023
        snapshot = snapshot_directory(directory)
        assert snapshot.keys() >= initial_snapshot.keys()
        for path in snapshot.keys() & expected_snapshot.keys():
            if path.suffix != ".db" and path.name not in INCREMENTAL_FILE_NAMES:
                assert snapshot[path] == expected_snapshot[path], path

    was_complete = snapshot_directory(directory) == expected_snapshot
    concurrent_processes = [CommandProcess(command_line, directory) for _ in range(2)]
    exit_statuses = [process.wait_for_exit() for process in concurrent_processes]
    assert 0 in exit_statuses or was_complete
    assert snapshot_directory(directory) == expected_snapshot
    assert was_complete or not list(directory.rglob("*.partial"))
