"""The client of a renderer, which runs as a child process to contain its crashes and leaks."""

import collections
import contextlib
import functools
import json
import os
import signal
import subprocess
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import OpenEXR

from synth.common.arrays import Array
from synth.common.errors import TigersynthError
from synth.io.npz import write_npz
from synth.renderers import server
from synth.scenes.appearance import Appearance
from synth.scenes.camera import Camera
from synth.scenes.geometry import Geometry

OUTPUT_TAIL_LINE_COUNT = 20
MAX_QUOTED_CHARACTERS = 200
# The child runs another version of Python, which cannot import the packages that these point to.
EXCLUDED_VARIABLES = ("PYTHONPATH", "PYTHONHOME")


@dataclass(frozen=True)
class RendererOptions:
    """The resources that a renderer may use on this host. They are not stored with a run."""

    thread_count: int = 1
    gpu_index: int | None = None  # among the GPUs visible to this process; None selects the CPU
    hython: Path | None = None


@dataclass(frozen=True)
class RendererInfo:
    """The version and devices of a running renderer."""

    version: str
    device: str = "CPU"  # the device that this process renders on
    gpu_names: tuple[str, ...] = ()  # every usable GPU; empty when rendering on the CPU


class Renderer(ABC):
    """A running renderer process. Use it as a context manager, or call `close`."""

    name: ClassVar[str]
    handler_module: ClassVar[str]  # defines the `RequestHandler` that runs in the child
    info: RendererInfo

    def __init__(
        self, command: list[str], extra_environment: Mapping[str, str], core: int | None = None
    ) -> None:
        """Start `command`, which must run `server.py`. The subclass then calls `_initialise`.

        Args:
            command: The program and its arguments.
            extra_environment: Variables to set for the child, besides those of this process.
            core: If not None, the only CPU core in the child's initial affinity mask.
        """
        self._scratch = tempfile.TemporaryDirectory(
            prefix="tigersynth-", ignore_cleanup_errors=True
        )
        self._scratch_directory = Path(self._scratch.name)
        self._output_tail = collections.deque[str](maxlen=OUTPUT_TAIL_LINE_COUNT)
        environment = {
            **{name: value for name, value in os.environ.items() if name not in EXCLUDED_VARIABLES},
            **extra_environment,
            "TMPDIR": self._scratch.name,
            server.SCRATCH_DIRECTORY_VARIABLE: self._scratch.name,
            server.HANDLER_MODULE_VARIABLE: self.handler_module,
        }
        start_process = functools.partial(
            subprocess.Popen,
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            env=environment,
            start_new_session=True,  # so that `close` also kills its descendants, such as husk
        )
        try:
            self.process = start_process() if core is None else _call_on_core(start_process, core)
        except OSError as error:
            self._scratch.cleanup()
            raise TigersynthError(
                f'cannot start {self.name} as "{command[0]}": {error.strerror}'
            ) from error

    def __enter__(self) -> Self:
        """Return the running renderer."""
        return self

    def __exit__(self, *_: object) -> None:
        """Close the renderer."""
        self.close()

    def close(self) -> None:
        """Kill the child's process group and remove its scratch directory. Safe to repeat."""
        if hasattr(os, "killpg") and self.process.returncode is None:
            with contextlib.suppress(OSError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()
        with contextlib.suppress(OSError, ValueError):
            self.process.communicate()
        self._scratch.cleanup()

    @abstractmethod
    def load_geometry(self, geometry: Geometry) -> None:
        """Replace the animal and the sun with those of `geometry`, for all later renders."""

    @abstractmethod
    def set_appearance(self, appearance: Appearance) -> None:
        """Replace the sky map and the coat with those of `appearance`, for all later renders."""

    @abstractmethod
    def render_passes(
        self,
        camera: Camera,
        lights: list[str],
        sample_count: int,
        seed: int,
        supersampling: int = 1,
    ) -> dict[str, Array]:
        """Path trace the loaded scene.

        Args:
            camera: The view to render.
            lights: The lights to enable, from "sun", "sky" and "flash". Each is scaled so that a
                white surface that faces it has radiance 1.
            sample_count: Paths per output pixel.
            seed: The seed of the renderer's sampler.
            supersampling: Output pixels per camera pixel, along each axis.

        Returns:
            "alpha" (height, width); "root" (height, width, 3), the skin chart's u and v and the
            tone at the hair root; and (height, width, 3) premultiplied RGB for each light.
        """

    @abstractmethod
    def _diagnose_failure(self, output: str) -> str | None:
        """Return an error message if the child's `output` shows a known failure, else None."""

    def _initialise(self, **arguments: object) -> RendererInfo:
        """Send the first request, and close the renderer if it fails."""
        try:
            reply = self._send_request("initialise_renderer", **arguments)
        except BaseException:
            self.close()
            raise
        return RendererInfo(reply["version"], reply["device"], tuple(reply["gpu_names"]))

    def _consume_exr(self, path: Path) -> dict[str, Array]:
        """Return the (height, width) channels of the EXR file at `path`, and delete the file."""
        try:
            with OpenEXR.File(str(path), separate_channels=True) as file:
                planes = {name: channel.pixels for name, channel in file.channels().items()}
        except (RuntimeError, IndexError) as error:
            raise TigersynthError(
                f"{self.name} finished, but wrote no complete image in "
                f"{self._scratch_directory.parent}; its last output was: {self._get_last_line()}"
            ) from error
        path.unlink()
        return planes

    def _write_payload(self, record: object) -> str:
        """Write the dataclass `record` as an npz file for the child, and return its path."""
        path = self._scratch_directory / f"{type(record).__name__}.npz"
        write_npz(path, record)
        return str(path)

    def _send_request(self, method_name: str, **arguments: object) -> Any:
        """Call `method_name` of the child's `RequestHandler`, and return its JSON result."""
        assert self.process.stdin and self.process.stdout
        request = json.dumps({"method": method_name, "arguments": arguments})
        with contextlib.suppress(OSError):  # if the child has exited, its output gives the reason
            self.process.stdin.write(request + "\n")
            self.process.stdin.flush()
        for line in self.process.stdout:
            if line.startswith(server.REPLY_PREFIX):
                reply = json.loads(line.removeprefix(server.REPLY_PREFIX))
                if "error" in reply:
                    diagnosis = self._diagnose_failure(reply["error"])
                    raise TigersynthError(diagnosis or f"{self.name}: {reply['error']}")
                return reply["result"]
            if line.strip():
                self._output_tail.append(line.strip())
        exit_status = self.process.wait()
        self.close()
        raise TigersynthError(self._describe_exit(exit_status))

    def _describe_exit(self, exit_status: int) -> str:
        if diagnosis := self._diagnose_failure("\n".join(self._output_tail)):
            return diagnosis
        if exit_status < 0:
            event = f"was killed by signal {-exit_status}"
        else:
            event = f"exited with status {exit_status}"
        return (
            f"{self.name} {event}; its last output was: {self._get_last_line()}. "
            "Repeat the command to resume"
        )

    def _get_last_line(self) -> str:
        return self._output_tail[-1][:MAX_QUOTED_CHARACTERS] if self._output_tail else "(none)"


def _call_on_core[T](function: Callable[[], T], core: int) -> T:
    """Call `function` in a temporary thread pinned to `core`, and return its result.

    On Linux each thread has its own affinity mask, and a process inherits that of the thread that
    starts it. The caller's mask is therefore never changed.
    """
    with ThreadPoolExecutor(1) as executor:
        executor.submit(os.sched_setaffinity, 0, [core]).result()
        return executor.submit(function).result()
