"""A heartbeat file for each running or failed render task, which `status` reads from any host."""

import contextlib
import os
import socket
import threading
import time
from collections.abc import Iterator
from typing import NotRequired, TypedDict

from synth.common.errors import TigersynthError
from synth.io.json_files import read_json, write_json
from synth.runs.directory import RunDirectory
from synth.runs.shards import Shard

HEARTBEAT_INTERVAL_SECONDS = 15
HEARTBEAT_TIMEOUT_SECONDS = 120  # a task whose file is older than this counts as failed


class TaskRecord(TypedDict):
    """The contents of a heartbeat file. A task with an `error` has failed; any other is running."""

    step: str
    shard: str
    host: str
    error: NotRequired[str]


@contextlib.contextmanager
def track_task(run: RunDirectory, step: str, shard: Shard) -> Iterator[None]:
    """Update the heartbeat file of `step` and `shard` while the `with` block runs.

    The file is removed if the block succeeds, and records the exception otherwise.
    """
    path = run.tasks_directory / f"{step}-{shard.index}-of-{shard.count}.json"
    record = TaskRecord(step=step, shard=str(shard), host=socket.gethostname())
    write_json(path, record)
    stop_event = threading.Event()

    def send_heartbeats() -> None:
        while not stop_event.wait(HEARTBEAT_INTERVAL_SECONDS):
            with contextlib.suppress(OSError):
                os.utime(path)

    threading.Thread(target=send_heartbeats, daemon=True).start()
    try:
        yield
    except BaseException as error:
        record["error"] = str(error) or "interrupted"
        with contextlib.suppress(TigersynthError):  # a write error must not hide `error`
            write_json(path, record)
        raise
    finally:
        stop_event.set()
    path.unlink(missing_ok=True)


def read_task_records(run: RunDirectory) -> list[TaskRecord]:
    """Return the record of each running or failed task. A timed-out task gets an `error`."""
    records = []
    for path in sorted(run.tasks_directory.glob("*.json")):
        with contextlib.suppress(FileNotFoundError):  # the task finished after the listing
            age_seconds = time.time() - path.stat().st_mtime
            record: TaskRecord = read_json(path)
            if age_seconds > HEARTBEAT_TIMEOUT_SECONDS:
                record.setdefault("error", f"no heartbeat for {HEARTBEAT_TIMEOUT_SECONDS} seconds")
            records.append(record)
    return records
