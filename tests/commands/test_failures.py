"""Commands, run as real processes, that are killed or that lack a resource."""

import contextlib
import os
import shutil
import signal

import psutil
import pytest

import tigersynth

OUTPUT_PATTERNS = ("coats/**/*", "images/**/*", "masks/**/*", "labels/*", "metadata.csv")


@pytest.fixture
def kill_on_file(wait_until, has_exited):
    def kill_on_file(process, directory, pattern, signal_number=signal.SIGKILL):
        """Signal `process` once `pattern` matches, wait for its children, and return its stderr."""
        wait_until(lambda: any(directory.glob(pattern)))
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal_number)
        _, stderr_text = process.communicate(timeout=20)
        assert children
        wait_until(lambda: all(map(has_exited, children)))
        return stderr_text

    return kill_on_file


def test_run_killed_in_each_phase_resumes_to_identical_files(
    start_cli, reference_run, tmp_path, tiny_config, read_files, kill_on_file
):
    run_path = tmp_path / "killed"
    process = start_cli("generate", "-o", run_path, "--individuals", 24, "--seed", 3)
    kill_on_file(process, run_path, "coats/*/*.json")
    assert not (run_path / "coats/done").exists()
    assert start_cli("generate", "-o", run_path).wait() == 0

    process = start_cli("render", run_path, "--config", tiny_config, "--views", 12, "--workers", 1)
    assert "SIGTERM" in kill_on_file(process, run_path, "bakes/*.npz", signal.SIGTERM)
    assert process.returncode == 128 + signal.SIGTERM
    assert tigersynth.status(run_path)["failures"][0]["error"] == "stopped by SIGTERM"

    kill_on_file(start_cli("render", run_path), run_path, "labels/*.json")
    assert not (run_path / "metadata.csv").exists()
    assert start_cli("render", run_path, "--workers", 3).wait() == 0
    assert read_files(run_path, *OUTPUT_PATTERNS) == read_files(reference_run, *OUTPUT_PATTERNS)
    assert not list(run_path.rglob("*.partial"))


@pytest.mark.parametrize(
    ("child_command_substring", "expected_message"),
    [("server.py", "Blender "), ("serve_tasks", "a worker was killed")],
)
def test_killed_child_process_gives_one_error_line_and_the_run_resumes(
    start_cli,
    read_error_line,
    generated_run_copy,
    tiny_config,
    wait_until,
    child_command_substring,
    expected_message,
):
    process = start_cli("render", generated_run_copy, "--config", tiny_config, "--workers", 1)
    wait_until((generated_run_copy / "body.npz").exists)

    def find_child_process():
        for child in psutil.Process(process.pid).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):  # it exited after it was listed
                if child_command_substring in " ".join(child.cmdline()):
                    return child
        return None

    wait_until(find_child_process).kill()
    error_line = read_error_line(process)
    assert expected_message in error_line
    assert "resume" in error_line
    assert tigersynth.render(generated_run_copy)["pictures"] == 48


def test_missing_blender_is_reported_by_render_and_by_doctor(
    start_cli, read_error_line, generated_run_copy
):
    environment = os.environ | {"TIGERSYNTH_BLENDER": "no-such-blender"}
    render_process = start_cli("render", generated_run_copy, env=environment)
    assert "no-such-blender" in read_error_line(render_process)
    assert '"render"' not in (generated_run_copy / "run.json").read_text()
    doctor_process = start_cli("doctor", env=environment)
    assert "MISSING  Blender" in doctor_process.communicate()[0]
    assert doctor_process.returncode == 1


def test_gpu_option_fails_without_a_gpu(
    start_cli, read_error_line, generated_run_copy, rendered_run, tmp_path
):
    check_results = {check["check"]: check["ok"] for check in tigersynth.doctor()["checks"]}
    assert check_results["Blender"]
    if check_results["GPU for rendering"] or check_results["GPU for training"]:
        pytest.skip("this machine has a GPU")
    assert "no usable GPU" in read_error_line(start_cli("render", generated_run_copy, "--gpu"))
    training_process = start_cli("train-retrieval", rendered_run, "--gpu", cwd=tmp_path)
    assert "no usable CUDA or Apple GPU" in read_error_line(training_process)


def test_corrupt_bake_is_reported_and_is_rebuilt_after_deletion(
    start_cli, read_error_line, rendered_run, tmp_path, read_files
):
    run_path = shutil.copytree(rendered_run, tmp_path / "run")
    bake_path = min(run_path.glob("bakes/*"))
    data = bake_path.read_bytes()
    bake_path.write_bytes(data[:5000] + bytes(512) + data[5512:])
    min(run_path.glob("labels/*")).unlink()
    (run_path / "metadata.csv").unlink()
    assert f"{bake_path.name} is damaged" in read_error_line(start_cli("render", run_path))
    bake_path.unlink()
    tigersynth.render(run_path)
    assert read_files(run_path, *OUTPUT_PATTERNS) == read_files(rendered_run, *OUTPUT_PATTERNS)
