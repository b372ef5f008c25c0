"""Core counts, thread pools, and a process pool that leaves the calling process unchanged.

Workers are plain subprocesses that exchange pickles with the parent over pipes. The existing
process pools do not fit. `multiprocessing` imports the caller's `__main__` in every worker and
cannot set a worker's environment. loky solves both, but it restarts a worker that grows by 300 MB,
and its resource tracker writes to stderr when the parent is killed.
"""

import contextlib
import functools
import logging
import logging.handlers
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from typing import IO, Any, Self, override

from synth.common.errors import TigersynthError
from synth.common.progress import ProgressBar

logger = logging.getLogger(__name__)

MAX_WORKERS = 1024
MAX_DEFAULT_WORKERS = 8  # each may run a Blender; further cores go to Blender's own threads
MAX_THREADS = 16

# Libraries read these variables when they are loaded, so a worker must start with them.
SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "OPENCV_FOR_THREADS_NUM"),
    "1",
)
# By default glibc returns each image's arrays to the kernel, and the next image faults them in.
MALLOC_ENVIRONMENT = {
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
}

SCHEDULER_CORE_VARIABLES = (
    "SLURM_CPUS_PER_TASK",
    "SLURM_CPUS_ON_NODE",
    "NSLOTS",  # Grid Engine
    "NCPUS",  # PBS
    "LSB_DJOB_NUMPROC",  # LSF
)

# The arguments of this program are the entries of the parent's `sys.path`.
WORKER_PROGRAM = (
    f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve_tasks; serve_tasks()"
)
# Precedes a worker's messages, because a site hook may print before the worker redirects stdout.
READY_LINE = b"tigersynth worker ready\n"

_worker_index = 0


def count_available_cores() -> int:
    """Return the number of usable cores, within any scheduler allocation, enforced or not."""
    allocations = (os.environ.get(name, "") for name in SCHEDULER_CORE_VARIABLES)
    limits = [int(value) for value in allocations if value.isdecimal() and int(value)]
    return min([os.process_cpu_count() or 1, *limits])


def create_thread_pool() -> ThreadPoolExecutor:
    """Create a pool with one thread per available core, up to `MAX_THREADS`."""
    return ThreadPoolExecutor(min(count_available_cores(), MAX_THREADS))


def get_worker_index() -> int:
    """Return this process's index in its `WorkerPool`, or 0 if it is not a worker."""
    return _worker_index


def resolve_worker_count(requested_count: int | None) -> int:
    """Return the validated `requested_count`, or the default for this machine if it is None."""
    if requested_count is not None and not 1 <= requested_count <= MAX_WORKERS:
        raise TigersynthError(f"workers must be from 1 to {MAX_WORKERS}, not {requested_count}")
    return requested_count or min(count_available_cores(), MAX_DEFAULT_WORKERS)


class WorkerPool:
    """A context manager for single-threaded worker processes, which start on demand.

    An exception that leaves the context kills the workers, and a worker exits by itself if the
    parent dies. Workers ignore Ctrl-C and send their log records to the parent's loggers. They do
    not import the caller's script, so it needs no `if __name__ == "__main__"` guard.
    """

    def __init__(self, create_worker: Callable[[], object], worker_count: int) -> None:
        """Create the pool.

        Args:
            create_worker: A picklable factory. Each process calls it once, and runs its tasks as
                method calls on the result.
            worker_count: The maximum number of processes.
        """
        self._create_worker = create_worker
        self._processes: list[_WorkerProcess] = []
        self._lock = threading.Lock()  # guards `_processes` and `_is_closed`
        self._is_closed = False
        # Each dispatcher thread owns one process.
        self._dispatchers = ThreadPoolExecutor(worker_count, initializer=_block_sigint)
        self._thread_state = threading.local()

    def __enter__(self) -> Self:
        """Return the pool."""
        return self

    def __exit__(self, exception_type: object, *_: object) -> None:
        """Stop the workers: normally after success, and by killing them after an exception."""
        with self._lock:
            self._is_closed = True
        try:
            if exception_type is None:
                for process in self._processes:
                    process.request_exit()
                for process in self._processes:
                    process.wait_for_exit()
        finally:
            for process in self._processes:
                process.kill()
            self._dispatchers.shutdown(cancel_futures=True)
            for process in self._processes:
                process.close()

    def run_tasks(
        self, method_name: str, tasks: Iterable[object], progress_bar: ProgressBar
    ) -> None:
        """Run every task, and raise the first exception of any worker as soon as it occurs.

        Args:
            method_name: The worker method to call with each task. It returns the number of items
                that it completed.
            tasks: Picklable arguments, one per call.
            progress_bar: Advanced by each call's result, and closed at the end.
        """
        with progress_bar:
            futures = [self._dispatchers.submit(self._run_task, method_name, t) for t in tasks]
            for future in as_completed(futures):
                progress_bar.update(future.result())

    def map_tasks(self, method_name: str, tasks: Iterable[object]) -> Iterator[Any]:
        """Yield the result of the worker method `method_name` for each of `tasks`, in order."""
        return self._dispatchers.map(functools.partial(self._run_task, method_name), tasks)

    def _run_task(self, method_name: str, task: object) -> Any:
        """Run `task` in the current dispatcher thread's process, starting it if necessary."""
        if not hasattr(self._thread_state, "process"):
            with self._lock:
                if self._is_closed:
                    raise CancelledError
                setup = _WorkerSetup(
                    self._create_worker, len(self._processes), logger.getEffectiveLevel()
                )
                self._thread_state.process = _WorkerProcess(setup)
                self._processes.append(self._thread_state.process)
        return self._thread_state.process.run_task(method_name, task)


@dataclass(frozen=True)
class _WorkerSetup:
    """The first message to a worker."""

    create_worker: Callable[[], object]
    worker_index: int
    log_level: int


@dataclass(frozen=True)
class _TaskFailure:
    """A worker's reply when a task raises an exception."""

    exception: Exception
    traceback_text: str


class _WorkerTracebackError(Exception):
    """Carries a worker's traceback as the cause of the exception that the parent raises."""


class _WorkerProcess:
    """The parent's handle to one worker."""

    def __init__(self, setup: _WorkerSetup) -> None:
        self._setup = setup
        self._is_ready = False
        warning_options = [f"-W{option}" for option in sys.warnoptions]
        self._process = subprocess.Popen(
            [sys.executable, *warning_options, "-c", WORKER_PROGRAM, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | SINGLE_THREAD_ENVIRONMENT | MALLOC_ENVIRONMENT,
            # On Windows, this flag is what keeps Ctrl-C from a starting worker.
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        assert self._process.stdin and self._process.stdout
        self._requests, self._replies = self._process.stdin, self._process.stdout

    def run_task(self, method_name: str, task: object) -> Any:
        """Send one task, and return its result or raise its exception."""
        try:
            if not self._is_ready:
                self._is_ready = any(line.endswith(READY_LINE) for line in self._replies)
                _write_message(self._requests, self._setup)
            _write_message(self._requests, (method_name, task))
            while isinstance(reply := pickle.loads(_read_frame(self._replies)), logging.LogRecord):
                if (record_logger := logging.getLogger(reply.name)).isEnabledFor(reply.levelno):
                    record_logger.handle(reply)
        except (OSError, EOFError) as error:
            self.kill()
            raise TigersynthError(
                f"a worker was killed (exit status {self.wait_for_exit()}), perhaps for lack of "
                "memory. Repeat the command to resume, with fewer --workers if it happens again"
            ) from error
        if isinstance(reply, _TaskFailure):
            raise reply.exception from _WorkerTracebackError(reply.traceback_text)
        return reply

    def request_exit(self) -> None:
        """Tell an idle worker to exit normally, so that its exit handlers run."""
        with contextlib.suppress(OSError):
            _write_frame(self._requests, b"")

    def wait_for_exit(self) -> int:
        """Wait for the process and return its exit status."""
        return self._process.wait()

    def kill(self) -> None:
        """Kill the process if it is still running."""
        self._process.kill()

    def close(self) -> None:
        """Close the pipes and reap the process."""
        with contextlib.suppress(OSError):  # a killed worker may leave a request unread
            self._requests.close()
        self._replies.close()
        self._process.wait()


class _ReplyChannel(logging.handlers.QueueHandler):
    """A worker's pipe to the parent, for both task results and log records."""

    def __init__(self, pipe: IO[bytes]) -> None:
        super().__init__(queue.SimpleQueue())  # unused, because `enqueue` writes to the pipe
        self._pipe = pipe
        self._pipe_lock = threading.Lock()

    @override
    def enqueue(self, record: logging.LogRecord) -> None:
        self.send_message(record)

    def send_message(self, message: object) -> None:
        """Send `message`, or exit silently if the parent has died."""
        try:
            with self._pipe_lock:
                _write_message(self._pipe, message)
        except OSError:
            os._exit(1)


def serve_tasks() -> None:
    """Run a worker process's main loop, with requests on stdin and replies on stdout."""
    global _worker_index
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C and kills the workers
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
    request_pipe, reply_pipe = _detach_standard_streams()
    frames = queue.SimpleQueue[bytes]()
    threading.Thread(target=_receive_frames, args=(request_pipe, frames), daemon=True).start()
    replies = _ReplyChannel(reply_pipe)
    with reply_pipe:
        try:
            os.write(reply_pipe.fileno(), READY_LINE)
        except OSError:  # the parent has died
            os._exit(1)
        setup_frame, worker = frames.get(), None
        while setup_frame and (frame := frames.get()):
            try:
                if worker is None:
                    setup: _WorkerSetup = pickle.loads(setup_frame)
                    _worker_index = setup.worker_index
                    logging.basicConfig(
                        level=setup.log_level, format="%(message)s", handlers=[replies], force=True
                    )
                    worker = setup.create_worker()
                method_name, task = pickle.loads(frame)
                replies.send_message(getattr(worker, method_name)(task))
            except Exception as error:
                replies.send_message(_describe_failure(error))
        logging.root.removeHandler(replies)


def _block_sigint() -> None:
    """Block SIGINT in this thread only. A worker inherits the mask, which covers its start-up."""
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})


def _detach_standard_streams() -> tuple[IO[bytes], IO[bytes]]:
    """Return private copies of stdin and stdout, and point the originals at null and stderr."""
    request_pipe, reply_pipe = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    null_descriptor = os.open(os.devnull, os.O_RDONLY)
    os.dup2(null_descriptor, 0)
    os.close(null_descriptor)
    os.dup2(2, 1)
    return request_pipe, reply_pipe


def _receive_frames(pipe: IO[bytes], frames: queue.SimpleQueue[bytes]) -> None:
    """Queue requests up to the empty frame. If the parent dies, exit even during a task."""
    try:
        while frame := _read_frame(pipe):
            frames.put(frame)
    except OSError, EOFError:
        os._exit(1)
    pipe.close()
    frames.put(b"")


def _describe_failure(error: Exception) -> _TaskFailure:
    traceback_text = "".join(traceback.format_exception(error))
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    return _TaskFailure(error, traceback_text)


def _write_message(pipe: IO[bytes], message: object) -> None:
    _write_frame(pipe, pickle.dumps(message))


def _write_frame(pipe: IO[bytes], frame: bytes) -> None:
    pipe.write(len(frame).to_bytes(8) + frame)
    pipe.flush()


def _read_frame(pipe: IO[bytes]) -> bytes:
    """Read one length-prefixed frame, or raise EOFError if the other process closed the pipe."""
    header = pipe.read(8)
    frame = pipe.read(size := int.from_bytes(header))
    if len(header) < 8 or len(frame) < size:
        raise EOFError
    return frame
