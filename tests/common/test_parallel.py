"""`WorkerPool`, called from a script that has no `__main__` guard."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from synth.common import parallel
from synth.common.errors import TigersynthError
from synth.common.parallel import (
    MALLOC_ENVIRONMENT,
    SCHEDULER_CORE_VARIABLES,
    SINGLE_THREAD_ENVIRONMENT,
    count_available_cores,
    resolve_worker_count,
)

TIMEOUT_SECONDS = 60

WORKER_MODULE = """
import atexit, json, logging, os, sys, time
from pathlib import Path

from synth.common.errors import TigersynthError
from synth.common.parallel import get_worker_index

class Worker:
    def __init__(self):
        atexit.register(Path(f"{get_worker_index()}.exited").touch)

    def record_environment(self, task):
        Path(f"{get_worker_index()}.json").write_text(json.dumps(dict(os.environ)))
        while len(list(Path().glob("*.json"))) < 2:
            time.sleep(0.01)
        return 1

    def write_output(self, task):
        print("printed", flush=True)
        logging.getLogger("synth.example").warning("logged %d", task)
        return 1

    def sleep(self, task):
        Path(f"{get_worker_index()}.started").touch()
        time.sleep(600)

    def raise_error(self, task):
        if task == 1:
            raise TigersynthError("task 1 failed")
        time.sleep(600)

    def kill_process(self, task):
        os.kill(os.getpid(), 9) if task == 1 else time.sleep(600)

    def exit_process(self, task):
        sys.exit(3) if task == 1 else time.sleep(600)
"""

SCRIPT = """
import logging, multiprocessing, os, signal, sys

from example_worker import Worker
from synth.common.errors import TigersynthError
from synth.common.parallel import WorkerPool
from synth.common.progress import create_progress_bar

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits SIG_IGN
logging.basicConfig(stream=sys.stdout, format="%(name)s: %(message)s")
main_module = sys.modules["__main__"]

def report_side_effects(event, arguments):
    if event in ("os.putenv", "os.unsetenv") or sys.modules["__main__"] is not main_module:
        os.write(1, f"side effect during {event}\\n".encode())

sys.addaudithook(report_side_effects)
print("script started", flush=True)
try:
    with WorkerPool(Worker, 2) as pool:
        pool.run_tasks(sys.argv[1], range(4), create_progress_bar("tasks", 4, quiet=True))
except (TigersynthError, KeyboardInterrupt) as error:
    print(repr(error))
assert not signal.pthread_sigmask(signal.SIG_BLOCK, [])
assert multiprocessing.get_start_method(allow_none=True) is None
"""


@pytest.fixture
def start_script(tmp_path):
    """Return a function that runs `SCRIPT` with one worker method, in a new process group."""
    (tmp_path / "example_worker.py").write_text(WORKER_MODULE)
    (tmp_path / "script.py").write_text(SCRIPT)
    import_path = os.pathsep.join(map(str, (tmp_path, Path(parallel.__file__).parents[2])))
    processes = []

    def start_process(method_name):
        process = subprocess.Popen(
            [sys.executable, "script.py", method_name],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": import_path, "OMP_NUM_THREADS": "7"},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            process_group=0,
        )
        processes.append(process)
        return process

    yield start_process
    for process in processes:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


def read_output(process):
    """Return stdout and stderr. Workers inherit stderr, so this also waits for their exit."""
    return process.communicate(timeout=TIMEOUT_SECONDS)


def wait_for_started_workers(directory):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while len(list(directory.glob("*.started"))) < 2:
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_workers_get_their_environment_without_side_effects_on_the_caller(start_script, tmp_path):
    assert read_output(start_script("record_environment")) == ("script started\n", "")
    for worker_index in (0, 1):
        environment = json.loads((tmp_path / f"{worker_index}.json").read_text())
        assert environment.items() >= (SINGLE_THREAD_ENVIRONMENT | MALLOC_ENVIRONMENT).items()
        assert (tmp_path / f"{worker_index}.exited").exists()


def test_worker_logs_reach_the_callers_handlers_and_prints_go_to_stderr(start_script):
    stdout_text, stderr_text = read_output(start_script("write_output"))
    expected_lines = ["script started", *(f"synth.example: logged {task}" for task in range(4))]
    assert sorted(stdout_text.splitlines()) == expected_lines
    assert stderr_text.count("printed") == 4


def test_output_of_a_site_hook_does_not_corrupt_replies(start_script, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('banner', end=' ', flush=True)")
    assert read_output(start_script("record_environment")) == ("banner script started\n", "")


@pytest.mark.parametrize(
    ("method_name", "expected_message"),
    [
        ("raise_error", "task 1 failed"),
        ("kill_process", "a worker was killed (exit status -9)"),
        ("exit_process", "a worker was killed"),
    ],
)
def test_first_failure_stops_all_workers(start_script, method_name, expected_message):
    stdout_text, stderr_text = read_output(start_script(method_name))
    assert f"TigersynthError('{expected_message}" in stdout_text
    assert stderr_text == ""


@pytest.mark.parametrize("send_signal", [os.kill, os.killpg], ids=["parent", "group"])
@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_signal_stops_all_workers_with_empty_stderr(
    start_script, tmp_path, send_signal, signal_name
):
    process = start_script("sleep")
    wait_for_started_workers(tmp_path)
    send_signal(process.pid, signal.Signals[signal_name])
    stdout_text, stderr_text = read_output(process)
    assert ("KeyboardInterrupt" in stdout_text) == (signal_name == "SIGINT")
    assert stderr_text == ""


@pytest.mark.parametrize(
    ("send_signal", "signal_name"), [(os.killpg, "SIGINT"), (os.kill, "SIGKILL")]
)
def test_signal_during_worker_start_up_leaves_stderr_empty(
    start_script, tmp_path, send_signal, signal_name
):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys, time\n"
        "if '-c' in sys.orig_argv:\n"
        "    open(f'{os.getpid()}.started', 'w').close()\n"
        "    time.sleep(1)\n"
    )
    process = start_script("sleep")
    wait_for_started_workers(tmp_path)
    send_signal(process.pid, signal.Signals[signal_name])
    assert read_output(process)[1] == ""


@pytest.mark.parametrize("variable", SCHEDULER_CORE_VARIABLES)
def test_scheduler_allocation_limits_the_core_count(monkeypatch, variable):
    monkeypatch.setenv(variable, "1")
    assert count_available_cores() == 1


@pytest.mark.parametrize("requested_count", [0, 1025])
def test_worker_count_out_of_range_is_rejected(requested_count):
    with pytest.raises(TigersynthError, match=f"from 1 to 1024, not {requested_count}"):
        resolve_worker_count(requested_count)
