"""The request loop of a renderer process: one JSON request per line in, one JSON reply out.

This script is run by a Python that has `bpy`, by `blender --background --python` or by hython.
It therefore keeps to Python 3.11, and imports only the standard library and its handler module.
"""

import ctypes
import importlib
import importlib.util
import json
import os
import queue
import shutil
import signal
import sys
import threading
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any, TextIO

REPLY_PREFIX = "tigersynth-reply "  # distinguishes replies from the renderer's own output
SCRATCH_DIRECTORY_VARIABLE = "TIGERSYNTH_SCRATCH"
HANDLER_MODULE_VARIABLE = "TIGERSYNTH_HANDLER"
# From the Windows API. The structure is JOBOBJECT_EXTENDED_LIMIT_INFORMATION of a 64-bit process.
JOB_EXTENDED_LIMIT_CLASS, JOB_LIMIT_KILL_ON_CLOSE = 9, 0x2000
JOB_LIMIT_WORD_COUNT, JOB_LIMIT_FLAGS_WORD_INDEX = 36, 4


def import_handler_module(module_name: str) -> ModuleType:
    """Import `module_name` from its top-level package, which is installed beside `synth`.

    The directory that contains the package is not added to `sys.path`. In an installed
    tigersynth it is site-packages, whose extension modules are built for another Python.
    """
    script_path = Path(__file__).resolve()
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != script_path.parent]
    package_name = module_name.partition(".")[0]
    init_path = script_path.parents[2] / package_name / "__init__.py"
    spec = importlib.util.spec_from_file_location(package_name, init_path)
    assert spec and spec.loader
    package = sys.modules[package_name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    return importlib.import_module(module_name)


def join_kill_on_close_job(kernel32: Any) -> None:
    """Make Windows kill the descendants of this process, such as husk, however this one ends.

    Windows has no process group to kill. Descendants inherit a job object instead, and the only
    handle of that closes when this process ends.

    Args:
        kernel32: The Windows library of that name.
    """
    kernel32.CreateJobObjectW.restype = kernel32.GetCurrentProcess.restype = ctypes.c_void_p
    job = ctypes.c_void_p(kernel32.CreateJobObjectW(None, None))
    limits = (ctypes.c_uint32 * JOB_LIMIT_WORD_COUNT)()
    limits[JOB_LIMIT_FLAGS_WORD_INDEX] = JOB_LIMIT_KILL_ON_CLOSE
    if not (
        job
        and kernel32.SetInformationJobObject(
            job, JOB_EXTENDED_LIMIT_CLASS, limits, ctypes.sizeof(limits)
        )
        and kernel32.AssignProcessToJobObject(job, ctypes.c_void_p(kernel32.GetCurrentProcess()))
    ):
        raise OSError("cannot create the Windows job object that ends the renderer's subprocesses")


def _detach_stdin() -> TextIO:
    """Return a private copy of stdin, and point the original at the null device.

    On Windows, a pending read of a pipe blocks every other use of it. Loading a DLL or starting a
    subprocess queries stdin, and would wait for the next request.
    """
    request_pipe = os.fdopen(os.dup(0), encoding="utf-8")
    null_descriptor = os.open(os.devnull, os.O_RDONLY)
    os.dup2(null_descriptor, 0)
    os.close(null_descriptor)
    return request_pipe


def _read_requests(request_pipe: TextIO, request_lines: queue.Queue[str]) -> None:
    for line in request_pipe:
        request_lines.put(line)
    # End of input means that the parent has exited or was killed. Remove its scratch directory
    # and terminate, even during a render.
    shutil.rmtree(os.environ[SCRATCH_DIRECTORY_VARIABLE], ignore_errors=True)
    if hasattr(os, "killpg"):  # the parent started this process in a process group of its own
        os.killpg(0, signal.SIGKILL)
    os._exit(0)


def _write_reply(**fields: object) -> None:
    os.write(1, f"\n{REPLY_PREFIX}{json.dumps(fields)}\n".encode())


def serve_requests() -> None:
    """Call the `RequestHandler` method that each request names, until standard input closes."""
    if sys.platform == "win32":
        join_kill_on_close_job(ctypes.WinDLL("kernel32"))
    request_pipe, request_lines = _detach_stdin(), queue.Queue[str]()
    handler = import_handler_module(os.environ[HANDLER_MODULE_VARIABLE]).RequestHandler()
    threading.Thread(target=_read_requests, args=(request_pipe, request_lines), daemon=True).start()
    while True:
        request = json.loads(request_lines.get())
        try:
            _write_reply(result=getattr(handler, request["method"])(**request["arguments"]))
        except Exception as error:
            traceback.print_exc()
            _write_reply(error=" ".join(str(error).split()))


if __name__ == "__main__":
    serve_requests()
