"""Installation of Blender's environment, by real uv from a local stub wheel, with no network."""

import contextlib
import errno
import logging
import os
import shlex
import signal
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import filelock
import pytest
import uv

from synth.common.errors import TigersynthError
from synth.renderers import environment
from synth.renderers.blender import is_blender_installed
from synth.renderers.environment import (
    MIN_BPY_VERSION,
    find_base_python,
    find_environment_python,
    get_environment_directory,
    prepare_environment,
)
from synth.renderers.registry import prepare_backend

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="relies on XDG_CACHE_HOME")

PREPARE_SCRIPT = """
import logging, sys, uv
from synth.renderers.environment import prepare_environment
logging.basicConfig(level=logging.INFO)
uv.find_uv_bin = lambda: sys.argv[1]
print(prepare_environment())
"""


@pytest.fixture(autouse=True)
def pyenv_python(renderer_python, write_script, tmp_path, monkeypatch):
    """Create an empty home whose only Python 3.13 is pyenv's, behind an inactive shim on PATH."""
    shim_path = write_script("shims/python3.13", "echo 'pyenv: command not found' >&2; exit 127")
    python_path = tmp_path / "home/.pyenv/versions/3.13.0/bin/python3.13"
    python_path.parent.mkdir(parents=True)
    python_path.symlink_to(renderer_python.resolve())
    (tmp_path / "wheels").mkdir()
    with zipfile.ZipFile(tmp_path / f"wheels/bpy-{MIN_BPY_VERSION}-py3-none-any.whl", "w") as wheel:
        dist_info = f"bpy-{MIN_BPY_VERSION}.dist-info"
        metadata = f"Metadata-Version: 2.1\nName: bpy\nVersion: {MIN_BPY_VERSION}\n"
        wheel.writestr("bpy.py", "")
        wheel.writestr(f"{dist_info}/METADATA", metadata)
        wheel.writestr(f"{dist_info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{dist_info}/RECORD", "")
    for name in list(os.environ):
        if name.startswith(("UV_", "XDG_", "PYENV_", "TIGERSYNTH_BLENDER")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "my 'cache' é"))
    monkeypatch.setenv("PATH", str(shim_path.parent))
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path / "wheels"))
    return python_path


def start_installer(uv_path):
    return subprocess.Popen(
        [sys.executable, "-c", PREPARE_SCRIPT, uv_path],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        start_new_session=True,
    )


def assert_installed_cleanly():
    subprocess.run([find_environment_python(), "-I", "-c", "import bpy"], check=True)
    directory = get_environment_directory()
    assert [path for path in directory.parent.iterdir() if path.is_dir()] == [directory]


def test_environment_is_installed_once_despite_an_inactive_pyenv_shim(caplog):
    assert not is_blender_installed()
    assert find_environment_python() is None
    with caplog.at_level(logging.INFO, environment.__name__):
        assert prepare_environment() == prepare_environment() == find_environment_python()
    assert caplog.text.count("Installing Blender") == 1
    assert is_blender_installed()
    assert_installed_cleanly()


def test_nothing_is_installed_for_houdini_or_for_a_configured_blender(monkeypatch):
    prepare_backend("houdini")
    monkeypatch.setenv("TIGERSYNTH_BLENDER", "/opt/blender/blender")
    prepare_backend("blender")
    assert find_environment_python() is None


def test_python_is_found_in_a_conda_environment(pyenv_python):
    prefix = pyenv_python.parents[1].rename(Path.home() / "conda environment")
    assert find_base_python() is None
    (Path.home() / ".conda").mkdir()
    (Path.home() / ".conda/environments.txt").write_text(f"/deleted/environment\n{prefix}\n")
    assert find_base_python() == prefix / "bin/python3.13"


def test_concurrent_processes_install_the_environment_once():
    processes = [start_installer(uv.find_uv_bin()) for _ in range(3)]
    outputs = [process.communicate(timeout=120) for process in processes]
    assert [stdout.strip() for stdout, _ in outputs] == [str(find_environment_python())] * 3
    assert sum("Installing Blender" in stderr for _, stderr in outputs) == 1
    assert_installed_cleanly()


def test_concurrent_installations_succeed_on_a_file_system_without_locks(monkeypatch, caplog):
    def reject_lock(*_, **__):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(filelock.FileLock, "acquire", reject_lock)
    with ThreadPoolExecutor(3) as executor:
        futures = [executor.submit(prepare_environment) for _ in range(3)]
    assert {future.result() for future in futures} == {find_environment_python()}
    assert "without a lock" in caplog.text
    assert_installed_cleanly()


def test_killed_installation_leaves_no_environment_and_is_cleaned_up(
    write_script, wait_until, tmp_path
):
    marker_path = tmp_path / "download started"
    stalling_uv = write_script(
        "uv",
        f'case "$*" in *" pip "*) : > {shlex.quote(str(marker_path))}; /bin/sleep 120;; esac\n'
        f'exec {shlex.quote(uv.find_uv_bin())} "$@"',
    )
    with start_installer(stalling_uv) as process:
        try:
            wait_until(marker_path.exists)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    assert find_environment_python() is None
    assert list(get_environment_directory().parent.glob("staging-*/environment"))
    prepare_environment()
    assert_installed_cleanly()


def test_missing_python_error_names_both_remedies(pyenv_python):
    pyenv_python.unlink()
    with pytest.raises(TigersynthError, match=r"Install Python 3\.13 .* set TIGERSYNTH_BLENDER"):
        prepare_environment()
    assert find_environment_python() is None


def test_failed_download_is_reported_in_one_line_and_can_be_repeated(monkeypatch):
    with monkeypatch.context() as patch:
        patch.delenv("UV_FIND_LINKS")
        with pytest.raises(TigersynthError, match=r"^cannot install bpy>=.*can reach PyPI.*$"):
            prepare_environment()
    prepare_environment()
    assert_installed_cleanly()


def test_environment_without_its_base_python_is_reported_and_kept(tmp_path):
    python_path = prepare_environment()
    python_path.unlink()
    python_path.symlink_to(tmp_path / "uninstalled/python3.13")
    with pytest.raises(TigersynthError, match=r"uninstalled/python3\.13, which does not exist"):
        prepare_environment()
    assert get_environment_directory().is_dir()
