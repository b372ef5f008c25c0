"""The CLI configures its own process; the API leaves its caller's process unchanged."""

import json
import shutil
import subprocess
import sys
from unittest import mock

import pytest
from click.testing import CliRunner

import tigersynth
from tigersynth.cli import cli
from tigersynth.commands import common

# This script has no `__main__` guard, so it also fails if a worker process imports it.
CALLER_SCRIPT = """
import gc, json, logging, logging.handlers, os, signal, sys
import cv2, timm  # importing these sets environment variables, independently of tigersynth

def capture_state():
    return {
        "__main__": id(sys.modules["__main__"]),
        "environment": dict(os.environ),
        "root logger": [logging.root.level, repr(logging.root.handlers)],
        "signal handlers": [repr(signal.getsignal(n)) for n in (signal.SIGINT, signal.SIGTERM)],
        "core count": os.process_cpu_count(),
        "gc": [gc.get_threshold(), gc.get_freeze_count()],
    }

def record_mutation(event, arguments):
    # Unlike `capture_state`, audit events also reveal a change that is reverted later.
    is_mallopt_lookup = event == "ctypes.dlsym" and "mallopt" in arguments
    if event in ("os.putenv", "os.unsetenv") or is_mallopt_lookup:
        mutations.append(repr((event, arguments)))

mutations = []
handler = logging.handlers.BufferingHandler(1000)
logging.root.addHandler(handler)
initial_state = capture_state()
sys.addaudithook(record_mutation)

import tigersynth

tigersynth.generate(individuals=7, workers=2)
tigersynth.render(config=sys.argv[1], workers=1)
tigersynth.train_retrieval(steps=1)
tigersynth.enroll("tigers.db", "images")
tigersynth.identify("tigers.db", "images")
warnings = [r.getMessage() for r in handler.buffer if r.levelno == logging.WARNING]
states = [initial_state, capture_state()]
print(json.dumps({"states": states, "mutations": mutations, "warnings": warnings}))
"""


@pytest.fixture
def image_directory(image_set, tmp_path):
    shutil.copytree(image_set / "001", tmp_path / "images/Raja")
    return tmp_path / "images"


def list_message_lines(stderr_text):
    """Return the lines of `stderr_text` that are not progress bars."""
    lines = stderr_text.replace("\x1b[A", "").splitlines()  # a nested bar moves the cursor up
    return [line for line in lines if line.strip() and "%|" not in line]


def test_api_calls_leave_the_caller_unchanged_and_log_their_warnings(
    tmp_path, tiny_config, image_directory
):
    (tmp_path / "caller.py").write_text(CALLER_SCRIPT)
    process = subprocess.run(
        [sys.executable, "caller.py", tiny_config], cwd=tmp_path, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    assert list_message_lines(process.stderr) == []
    result = json.loads(process.stdout)
    initial_state, final_state = result["states"]
    assert final_state == initial_state
    assert result["mutations"] == []
    assert sum("Not every pose archetype" in message for message in result["warnings"]) == 1


def test_enroll_and_identify_write_only_progress_bars_to_stderr(
    start_cli, tmp_path, image_directory
):
    for command_name in ("enroll", "identify"):
        process = start_cli(command_name, "tigers.db", image_directory, cwd=tmp_path)
        stdout_text, stderr_text = process.communicate(timeout=120)
        assert list_message_lines(stderr_text) == []
        assert process.returncode == 0
        assert stdout_text


def test_cli_logs_a_warning_to_stderr_with_a_prefix(start_cli, generated_run_copy, tiny_config):
    process = start_cli("render", generated_run_copy, "--config", tiny_config, "--json")
    stdout_text, stderr_text = process.communicate()
    assert json.loads(stdout_text)["finished"]
    (warning_line,) = list_message_lines(stderr_text)
    assert warning_line.startswith("Warning: Not every pose archetype")


def test_cli_logs_a_notice_to_stderr_without_a_prefix(start_cli, tmp_path, reference_run):
    process = start_cli("train-retrieval", reference_run, "--steps", 1, "--json", cwd=tmp_path)
    stdout_text, stderr_text = process.communicate()
    assert json.loads(stdout_text)["steps"] == 1
    (notice_line,) = list_message_lines(stderr_text)
    assert notice_line.startswith("Training retrieval on cpu")


@pytest.mark.parametrize(
    ("command_line", "expected_call_count"),
    [
        ("train-reid", 1),
        ("train-reid --gpu", 0),
        ("identify tigers.db image.jpg", 1),
        ("identify tigers.db image.jpg --gpu", 0),
        ("calibrate data --model model", 1),
        ("render", 0),
    ],
)
def test_malloc_is_tuned_only_for_commands_that_use_torch_on_a_cpu(
    command_line, expected_call_count
):
    arguments = command_line.split()
    with (
        mock.patch.object(tigersynth, arguments[0].replace("-", "_"), return_value={}),
        mock.patch.object(common, "tune_malloc") as tune_malloc,
    ):
        assert CliRunner().invoke(cli, arguments).exit_code == 0
    assert tune_malloc.call_count == expected_call_count
