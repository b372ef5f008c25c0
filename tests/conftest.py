"""Shared fixtures: small runs that real Blender renders once, subprocess helpers, and Slurm."""

import contextlib
import functools
import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest
from filelock import FileLock
from hypothesis import settings

import tigersynth
from synth.config.species import load_species
from synth.online import library
from synth.pipeline import render
from synth.pipeline.demo_survey import read_demo_survey, write_demo_survey
from synth.pipeline.resources import RenderResources
from synth.renderers.blender import get_bpy_python
from synth.runs.directory import RunDirectory

# Test processes run in parallel, and torch's idle threads spin.
os.environ["OMP_NUM_THREADS"] = "1"
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Building the tiger takes seconds and is deterministic.
render.build_tiger = functools.cache(render.build_tiger)


def cache_source_libraries(build_library):
    """Build the online sampler's library once for each species; no test depends on its seed."""
    libraries = {}

    def get_library(species, seed, part_count):
        key = (species.model_dump_json(), part_count)
        if key not in libraries:
            libraries[key] = build_library(species, 0, part_count)
        return libraries[key]

    return get_library


library.build_source_library = cache_source_libraries(library.build_source_library)

REPOSITORY_ROOT = Path(__file__).parents[1]
CACHE_VARIABLE = "TIGERSYNTH_TEST_CACHE"
TIMEOUT_SECONDS = 120
TINY_CONFIG = """\
[render]
size = 96
subpixels = 1
hairs = 2000
views = 2
scenes = 3
exact_samples = 2
"""
RENDERED_RUN_CONFIG = """\
[render]
subpixels = 3
hairs = 80000
views = 6
scenes = 6
"""


def _wait_until(condition, timeout_seconds=TIMEOUT_SECONDS, interval_seconds=0.005):
    """Call `condition` until it returns a true value, and return that value."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"{condition} was false for {timeout_seconds} seconds"
        time.sleep(interval_seconds)
    return result


@pytest.fixture(scope="session")
def repository_root():
    return REPOSITORY_ROOT


@pytest.fixture(scope="session")
def shared_directory():
    """The test data that is not redistributable. Tests that use it are skipped without it."""
    directory = REPOSITORY_ROOT.parent / "shared"
    if not (directory / "traps").is_dir():
        pytest.skip("../shared, with the real camera trap frames and the fox mesh, is absent")
    return directory


@pytest.fixture(scope="session")
def species():
    return load_species()


@pytest.fixture(scope="session")
def tiger_body(species):
    return render.build_tiger(species.chart)


@pytest.fixture(scope="session")
def tiny_config(tmp_path_factory):
    """The path of a config file for the fastest render, for tests that ignore image quality."""
    path = tmp_path_factory.mktemp("settings") / "tiny.toml"
    path.write_text(TINY_CONFIG)
    return path


@pytest.fixture(scope="session")
def build_once(tmp_path_factory, worker_id):
    """A function that calls `build(path)` once per `name` in all processes, and returns `path`.

    If TIGERSYNTH_TEST_CACHE names a directory, successful builds are kept there for later pytest
    runs. Delete that directory after changing the code that they depend on.
    """
    if cache_path := os.environ.get(CACHE_VARIABLE):
        cache_directory = Path(cache_path).absolute()
        cache_directory.mkdir(parents=True, exist_ok=True)
    else:
        base_directory = tmp_path_factory.getbasetemp()
        cache_directory = base_directory if worker_id == "master" else base_directory.parent

    def build_once(name, build):
        build_directory, marker_path = cache_directory / name, cache_directory / f"{name}.done"
        with FileLock(cache_directory / f"{name}.lock"):
            if not marker_path.exists():
                shutil.rmtree(build_directory, ignore_errors=True)  # left by a failed build
                build(build_directory / "run")
                marker_path.touch()
        return build_directory / "run"

    return build_once


@pytest.fixture(scope="session")
def generated_run(build_once):
    """A read-only run of 24 coats that has not been rendered."""
    return build_once("generated", lambda root: tigersynth.generate(root, individuals=24, seed=3))


@pytest.fixture
def generated_run_copy(generated_run, tmp_path):
    """A writable copy of `generated_run`, at a path with a space, quotes and a non-ASCII letter."""
    return shutil.copytree(generated_run, tmp_path / "my 'tigers' é")


@pytest.fixture(scope="session")
def rendered_run(generated_run, build_once):
    """A read-only run of 144 images in six scenes, at the default size with every trap effect."""

    def build(root):
        shutil.copytree(generated_run, root)
        config_path = root.parent / "settings.toml"
        config_path.write_text(RENDERED_RUN_CONFIG)
        tigersynth.render(root, config=config_path, workers=2)

    return build_once("rendered", build)


@pytest.fixture(scope="session")
def reference_run(generated_run, tiny_config, build_once):
    """A read-only tiny run from one worker, which sharded, farmed and resumed runs must equal."""

    def build(root):
        shutil.copytree(generated_run, root)
        tigersynth.render(root, config=tiny_config, views=12, workers=1)

    return build_once("reference", build)


@pytest.fixture(scope="session")
def render_resources(rendered_run):
    with contextlib.closing(RenderResources.from_run(rendered_run)) as resources:
        yield resources


@pytest.fixture(scope="session")
def image_set(rendered_run, tmp_path_factory):
    """Images of `rendered_run` in a user's layout: a directory for each of 12 individuals."""
    root = tmp_path_factory.mktemp("image_set") / "tigers"
    for identity in range(12):
        shutil.copytree(rendered_run / f"images/000/{identity:06}", root / f"{3 * identity + 1:03}")
    return root


@pytest.fixture(scope="session")
def demo_survey(rendered_run, build_once):
    """The read-only `DemoSurvey` of `rendered_run`: four animals in two seasons."""

    def build(root):
        write_demo_survey(RunDirectory(rendered_run), root)

    return read_demo_survey(build_once("demo_survey", build))


@pytest.fixture(scope="session")
def surveyed_catalogue(demo_survey, build_once):
    """The read-only catalogue of the last season of `demo_survey`, with no decision."""

    def build(path):
        path.parent.mkdir(parents=True)
        cards_directory = demo_survey.cards_directory / "2026"
        tigersynth.survey(
            path, cards_directory, deployments=demo_survey.deployments_path, workers=1
        )

    return build_once("surveyed_catalogue", build)


@pytest.fixture
def write_train_config(tmp_path):
    """A function that writes its keywords as a config's `[train]` section, and returns the path."""

    def write_train_config(**values):
        path = tmp_path / "train.toml"
        lines = [f"{key} = {json.dumps(value)}\n" for key, value in values.items()]
        path.write_text("[train]\n" + "".join(lines))
        return path

    return write_train_config


@pytest.fixture(scope="session")
def read_files():
    """A function that returns the bytes, by relative path, of the files matching glob patterns."""

    def read_files(root, *patterns):
        paths = [path for pattern in patterns for path in root.glob(pattern) if path.is_file()]
        assert paths, f"no file in {root} matches {patterns}"
        return {path.relative_to(root): path.read_bytes() for path in paths}

    return read_files


@pytest.fixture(scope="session")
def start_cli():
    """A function that starts `tigersynth ARGUMENTS` with piped output, and returns the process."""

    def start_cli(*arguments, **popen_options):
        return subprocess.Popen(
            [sys.executable, "-m", "tigersynth", *map(str, arguments)],
            encoding="utf-8",
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            **popen_options,
        )

    return start_cli


@pytest.fixture(scope="session")
def read_error_line():
    """A function that waits for a process to fail with a one-line error, and returns that line."""

    def read_error_line(process):
        stdout_text, stderr_text = process.communicate(timeout=TIMEOUT_SECONDS)
        # "%|" identifies a progress bar.
        lines = [line for line in stderr_text.splitlines() if line and "%|" not in line]
        assert process.returncode > 0
        assert not stdout_text
        assert len(lines) == 1, stderr_text
        assert lines[0].startswith("Error: ")
        return lines[0]

    return read_error_line


@pytest.fixture(scope="session")
def wait_until():
    """A function that polls a condition until it returns a true value, and returns that value."""
    return _wait_until


@pytest.fixture(scope="session")
def has_exited():
    """A function that returns whether a `psutil.Process` has exited."""

    def has_exited(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return has_exited


@pytest.fixture(scope="session")
def renderer_python():
    """The path of a Python interpreter that can import bpy."""
    return get_bpy_python()


@pytest.fixture
def fake_hython(renderer_python, tmp_path):
    """The path of an executable that runs the test double of Houdini, which renders with bpy."""
    double_directory = shlex.quote(str(REPOSITORY_ROOT / "tests/renderers/houdini_double"))
    python_path = shlex.quote(str(renderer_python))
    path = tmp_path / "hfs 21/bin/hython"
    path.parent.mkdir(parents=True)
    path.write_text(f'#!/bin/sh\nPYTHONPATH={double_directory} exec {python_path} "$@"\n')
    path.chmod(0o755)
    return path


class SlurmCluster:
    """A private one-node Slurm cluster with the partition "main".

    It has its own munge key, state directory and ports, so several can run at the same time.
    """

    PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch")
    MEMORY_MIB = 16_000  # nominal: jobs are scheduled by CPU alone
    QUEUE_TIMEOUT_SECONDS = 300

    def __init__(self, directory):
        self.directory = directory
        self.config_path = directory / "slurm.conf"
        self._munge_socket_path = directory / "munge.socket"

    @contextlib.contextmanager
    def run_daemons(self):
        """Start munged, slurmctld and slurmd. On exit, cancel all jobs and stop the daemons."""
        self._write_config()
        key_path = self.directory / "munge.key"
        key_path.touch(mode=0o600)
        key_path.write_bytes(os.urandom(128))
        munge_options = {
            "key-file": key_path,
            "socket": self._munge_socket_path,
            "pid-file": self.directory / "munged.pid",
            "seed-file": self.directory / "munged.seed",
        }
        munge_arguments = [f"--{name}={value}" for name, value in munge_options.items()]
        with contextlib.ExitStack() as stack:
            stack.enter_context(self._run_daemon("munged", "--foreground", *munge_arguments))
            self._wait_for_startup(self._munge_socket_path.exists)
            stack.enter_context(self._run_daemon("slurmctld", "-D"))
            stack.enter_context(self._run_daemon("slurmd", "-D"))
            self._wait_for_startup(self._is_node_idle)
            stack.callback(self._cancel_jobs)
            yield

    def wait_until_idle(self):
        """Block until the queue is empty."""
        _wait_until(
            lambda: not self._run_client("squeue", "--noheader", check=True),
            self.QUEUE_TIMEOUT_SECONDS,
            interval_seconds=0.2,
        )

    @property
    def _environment(self):
        return os.environ | {"SLURM_CONF": str(self.config_path)}

    def _write_config(self):
        hostname = socket.gethostname().partition(".")[0]
        # Both sockets stay open until both ports are known, so that the ports differ.
        with (
            socket.create_server(("127.0.0.1", 0)) as controller_socket,
            socket.create_server(("127.0.0.1", 0)) as node_socket,
        ):
            controller_port, node_port = (
                controller_socket.getsockname()[1],
                node_socket.getsockname()[1],
            )
        cpu_count = max(len(os.sched_getaffinity(0)), 2)  # a task requests 2 by default
        node_options = f"NodeAddr=127.0.0.1 CPUs={cpu_count} RealMemory={self.MEMORY_MIB}"
        parameters = {
            "ClusterName": "tigersynth-tests",
            "SlurmUser": "root",
            "AuthInfo": f"socket={self._munge_socket_path}",
            "SlurmctldHost": f"{hostname}(127.0.0.1)",
            "SlurmctldPort": controller_port,
            "SlurmdPort": node_port,
            "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",  # do not listen on 0.0.0.0
            "SlurmctldPidFile": self.directory / "slurmctld.pid",
            "SlurmdPidFile": self.directory / "slurmd.pid",
            "StateSaveLocation": self.directory,
            "SlurmdSpoolDir": self.directory,
            # A container has no writable cgroups, and its CPU count differs from the hardware's.
            "ProctrackType": "proctrack/linuxproc",
            "TaskPlugin": "task/none",
            "SlurmdParameters": "config_overrides",
            "SelectType": "select/cons_tres",
            "SelectTypeParameters": "CR_CPU",
            "NodeName": f"{hostname} {node_options}",
            "PartitionName": f"main Nodes={hostname} Default=YES",
        }
        self.config_path.write_text(
            "".join(f"{key}={value}\n" for key, value in parameters.items())
        )

    @contextlib.contextmanager
    def _run_daemon(self, *command):
        with (
            (self.directory / f"{command[0]}.log").open("wb") as log_file,
            subprocess.Popen(
                command, env=self._environment, stdout=log_file, stderr=subprocess.STDOUT
            ) as process,
        ):
            try:
                yield
            finally:
                process.terminate()

    def _wait_for_startup(self, condition):
        try:
            _wait_until(condition, timeout_seconds=60, interval_seconds=0.2)
        except AssertionError:
            logs = "\n".join(path.read_text() for path in sorted(self.directory.glob("*.log")))
            pytest.fail(f"Slurm did not start:\n{logs}")

    def _is_node_idle(self):
        return self._run_client("sinfo", "--noheader", "--format=%t", check=False) == "idle"

    def _cancel_jobs(self):
        self._run_client("scancel", "--partition=main", check=True)
        self.wait_until_idle()

    def _run_client(self, *command, check):
        result = subprocess.run(
            command, env=self._environment, capture_output=True, text=True, check=check
        )
        return result.stdout.strip()


@pytest.fixture
def slurm_cluster(monkeypatch):
    """A running `SlurmCluster`, which Slurm's client commands use during the test."""
    if not all(map(shutil.which, SlurmCluster.PROGRAMS)) or os.geteuid() != 0:
        pytest.skip("requires root, and Debian's munge, slurm-client, slurmctld and slurmd")
    # munged requires a short socket path in a directory that every user can traverse.
    with tempfile.TemporaryDirectory(prefix="slurm-") as directory_name:
        cluster = SlurmCluster(Path(directory_name))
        cluster.directory.chmod(0o755)
        monkeypatch.setenv("SLURM_CONF", str(cluster.config_path))
        with cluster.run_daemons():
            yield cluster
