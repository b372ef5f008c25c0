"""The virtual environment of the Blender child process.

Blender's `bpy` wheel supports only one version of Python, which is not the one that tigersynth
runs on. It is therefore installed with uv in a separate environment in the per-user cache.
"""

import contextlib
import logging
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import filelock
import uv

from synth.common.errors import TigersynthError
from synth.io.atomic import rename_path
from synth.io.cache import create_cache_directory

logger = logging.getLogger(__name__)

BLENDER_VARIABLE = "TIGERSYNTH_BLENDER"
PYTHON_VERSION = "3.13"
MIN_BPY_VERSION = "5.3.1"
PROBE_TIMEOUT_SECONDS = 30
MAX_STAGING_AGE_SECONDS = 24 * 3600
MAX_QUOTED_CHARACTERS = 400
# Prints the interpreter's path, which a shim hides, if it can load the extension module of bpy.
PROBE_SCRIPT = f"""
import sys, sysconfig
assert sys.implementation.name == "cpython" and not sysconfig.get_config_var("Py_GIL_DISABLED")
assert sysconfig.get_python_version() == "{PYTHON_VERSION}"
sys.stdout.buffer.write(sys.executable.encode(sys.getfilesystemencoding()))
"""


def get_environment_directory() -> Path:
    """Return the directory of the environment, which exists only once it is complete."""
    # Hosts of several architectures may share one home directory.
    name = f"bpy-{MIN_BPY_VERSION}-{sys.platform}-{platform.machine()}"
    return create_cache_directory("blender") / name


def find_environment_python() -> Path | None:
    """Return the environment's interpreter, or None if it is not installed. Never installs.

    Raises:
        TigersynthError: The environment exists, but its base interpreter does not.
    """
    environment_directory = get_environment_directory()
    if not environment_directory.exists():
        return None
    python_path = _get_python_path(environment_directory)
    if not python_path.exists():
        # It is not replaced automatically, because other hosts may be rendering with it.
        raise TigersynthError(
            f"Blender's environment needs {python_path.resolve()}, which does not exist on this "
            f"host. Delete {environment_directory} to have it installed again"
        )
    return python_path


def prepare_environment() -> Path:
    """Return the interpreter of the environment, after installing it if it does not exist.

    Any number of processes may call this at once. The environment is built in a staging directory
    and renamed, so a killed process leaves no incomplete environment, and the result is correct
    even where file locks do not work across hosts.

    Raises:
        TigersynthError: No Python 3.13 is available, or bpy cannot be installed.
    """
    if python_path := find_environment_python():
        return python_path
    environment_directory = get_environment_directory()
    with _lock_installation(environment_directory.parent / "install.lock") as is_locked:
        if not environment_directory.exists():
            _remove_stale_staging_directories(environment_directory.parent, is_locked)
            try:
                _install_environment(environment_directory)
            except OSError as error:
                raise TigersynthError(
                    f"cannot install Blender in {environment_directory}: {error}. Set "
                    f"XDG_CACHE_HOME to a writable directory, or {BLENDER_VARIABLE} to a Blender"
                ) from error
    return _get_python_path(environment_directory)


def find_base_python() -> Path | None:
    """Return a working CPython 3.13 from PATH, pyenv or conda, or None if there is none.

    uv's own search stops at the first candidate that fails, such as an inactive pyenv shim.
    """
    for directory in _list_python_directories():
        if not (candidate := shutil.which(f"python{PYTHON_VERSION}", path=directory)):
            continue
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            output = subprocess.check_output(
                [candidate, "-I", "-c", PROBE_SCRIPT],
                stdin=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                timeout=PROBE_TIMEOUT_SECONDS,
            )
            return Path(os.fsdecode(output))
    return None


def _list_python_directories() -> list[Path]:
    pyenv_root = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    prefixes = sorted(pyenv_root.glob(f"versions/{PYTHON_VERSION}*"), reverse=True)
    with contextlib.suppress(OSError, ValueError):  # conda and micromamba both maintain this list
        prefixes += map(Path, (Path.home() / ".conda/environments.txt").read_text().splitlines())
    return [*map(Path, os.get_exec_path()), *(prefix / "bin" for prefix in prefixes)]


def _get_python_path(environment_directory: Path) -> Path:
    return environment_directory / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


@contextlib.contextmanager
def _lock_installation(lock_path: Path) -> Iterator[bool]:
    """Hold a lock that avoids duplicate downloads. Yield False if it cannot be acquired."""
    # A soft lock is a marker file, which would remain after its owner was killed.
    lock = filelock.FileLock(lock_path, fallback_to_soft=False)
    try:
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            logger.info("Waiting for another process to install Blender (lock: %s)", lock_path)
            lock.acquire()
    except (OSError, NotImplementedError) as error:
        logger.warning("Cannot lock %s (%s); installing Blender without a lock", lock_path, error)
    try:
        yield lock.is_locked
    finally:
        lock.release()


def _install_environment(environment_directory: Path) -> None:
    logger.info("Installing Blender (about 1 GB, needed only once) in %s", environment_directory)
    with tempfile.TemporaryDirectory(
        prefix=_get_staging_prefix(), dir=environment_directory.parent, ignore_cleanup_errors=True
    ) as staging_directory:
        staged_environment = Path(staging_directory) / "environment"
        base_python = find_base_python()
        python_options = [str(base_python)] if base_python else [PYTHON_VERSION, "--managed-python"]
        _run_uv(
            ["venv", "--no-project", "--relocatable", "--python", *python_options],
            staged_environment,
            problem=f"cannot create an environment with Python {PYTHON_VERSION}, as Blender needs",
            remedy=f"Install Python {PYTHON_VERSION} and put python{PYTHON_VERSION} on PATH",
        )
        requirement = f"bpy>={MIN_BPY_VERSION}"
        _run_uv(
            ["pip", "install", requirement, "--python"],
            staged_environment,
            problem=f"cannot install {requirement}",
            remedy="Repeat the command on a host that can reach PyPI",
        )
        try:
            rename_path(staged_environment, environment_directory)
        except OSError:
            if not environment_directory.exists():  # otherwise another host finished first
                raise


def _get_staging_prefix() -> str:
    return f"staging-{platform.node()}@"


def _remove_stale_staging_directories(cache_directory: Path, is_locked: bool) -> None:
    """Remove the staging directories of killed installations.

    On NFS the lock may exclude only this host's processes, so those of other hosts must be old.
    """
    for path in cache_directory.glob("staging-*"):
        with contextlib.suppress(OSError):
            is_expired = time.time() - path.stat().st_mtime > MAX_STAGING_AGE_SECONDS
            if is_expired or (is_locked and path.name.startswith(_get_staging_prefix())):
                shutil.rmtree(path)


def _run_uv(arguments: list[str], environment_directory: Path, problem: str, remedy: str) -> None:
    """Run uv with `arguments` followed by `environment_directory`, or raise a one-line error."""
    result = subprocess.run(
        [uv.find_uv_bin(), "--quiet", "--color=never", *arguments, str(environment_directory)],
        cwd=environment_directory.parent,  # so that the configuration of no project applies
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if result.returncode:
        reason = " ".join(result.stderr.split())[:MAX_QUOTED_CHARACTERS]
        raise TigersynthError(
            f"{problem} (uv exited with status {result.returncode}: {reason}). {remedy}, "
            f"or install Blender 5 from blender.org and set {BLENDER_VARIABLE} to its program"
        )
