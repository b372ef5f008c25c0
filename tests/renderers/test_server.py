"""The parts of the renderer's request loop that exist for Windows."""

import ctypes
import json
import os
import struct
import subprocess
import sys
from unittest import mock

import pytest

from synth.renderers import server

HANDLER_SCRIPT = """
import os, types
from synth.renderers import server

class RequestHandler:
    def is_stdin_null(self):
        return os.path.samestat(os.fstat(0), os.stat(os.devnull))

server.import_handler_module = lambda _: types.SimpleNamespace(RequestHandler=RequestHandler)
server.serve_requests()
"""


def test_handlers_and_their_subprocesses_do_not_share_the_request_pipe(tmp_path):
    variables = {
        server.SCRATCH_DIRECTORY_VARIABLE: str(tmp_path),
        server.HANDLER_MODULE_VARIABLE: "unused",
    }
    with subprocess.Popen(
        [sys.executable, "-c", HANDLER_SCRIPT],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | variables,
        start_new_session=True,  # the server kills its process group when its input ends
    ) as process:
        print(
            json.dumps({"method": "is_stdin_null", "arguments": {}}), file=process.stdin, flush=True
        )
        reply = next(line for line in process.stdout if line.startswith(server.REPLY_PREFIX))
    assert json.loads(reply.removeprefix(server.REPLY_PREFIX)) == {"result": True}


def test_windows_job_has_the_kill_on_close_flag_and_contains_this_process():
    kernel32 = mock.Mock(
        **{"CreateJobObjectW.return_value": 40, "GetCurrentProcess.return_value": 7}
    )
    server.join_kill_on_close_job(kernel32)
    job, information_class, limits, byte_count = kernel32.SetInformationJobObject.call_args.args
    assert (job.value, information_class, byte_count, ctypes.sizeof(limits)) == (40, 9, 144, 144)
    assert struct.unpack_from("qqI", limits) == (0, 0, 0x2000)  # two time limits, then the flags
    assert [handle.value for handle in kernel32.AssignProcessToJobObject.call_args.args] == [40, 7]
    kernel32.AssignProcessToJobObject.return_value = 0
    with pytest.raises(OSError, match="job object"):
        server.join_kill_on_close_job(kernel32)
