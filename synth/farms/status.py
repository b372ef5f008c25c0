"""The `status` command: a run's progress, from its files, its heartbeats and Slurm's queue."""

import logging
import os
from pathlib import Path
from typing import NamedTuple, NotRequired, TypedDict

from synth.farms import slurm
from synth.farms.jobs import find_unfinished_shards, get_step_shard_count
from synth.runs.directory import RunDirectory
from synth.runs.heartbeat import TaskRecord, read_task_records
from synth.runs.integrity import describe_repair, find_damage
from synth.runs.plan import Plan

logger = logging.getLogger(__name__)

RATE_WINDOW_SECONDS = 600  # the rate of a step is estimated from this much of its latest work


class StepProgress(TypedDict):
    """The progress of one step, in coats, bakes or images."""

    step: str
    done: int
    total: int
    seconds_left: int | None  # None unless a task is running and the rate can be estimated


class TaskFailure(TypedDict):
    """A failed task."""

    step: str
    shard: str
    error: str
    log: str | None  # the path of its Slurm log


class StatusReport(TypedDict):
    """The report of `status`. `queued`, `running` and `failed` count tasks."""

    run: str
    finished: bool
    steps: list[StepProgress]
    queued: int
    running: int
    failed: int
    damaged: NotRequired[int]  # missing or truncated files of a run that was finished, if any
    failures: NotRequired[list[TaskFailure]]  # present once the render phase has started


class _FinishedFile(NamedTuple):
    mtime_seconds: float
    item_count: int


def get_status(run: RunDirectory) -> StatusReport:
    """Return the progress of each step of `run`, and its queued, running and failed tasks.

    Once the latest phase has written its done marker, every file is also checked for damage.
    """
    coat_progress: StepProgress = {
        "step": "coats",
        "done": sum(1 for _ in run.root.glob("coats/*/*.json")),
        "total": run.generate_settings.individuals,
        "seconds_left": None,
    }
    report: StatusReport = {
        "run": str(run.root),
        "finished": run.is_finished("render"),
        "steps": [coat_progress],
        "queued": 0,
        "running": 0,
        "failed": 0,
    }
    has_render = bool(run.read_phase("render"))
    stale_markers = set[Path]()
    if run.is_finished("render" if has_render else "generate"):
        damage = find_damage(run)
        stale_markers = damage.stale_markers
        if damage.paths:
            report["finished"], report["damaged"] = False, len(damage.paths)
            logger.warning("%s", describe_repair(run, damage))
    if not has_render:
        return report
    plan = Plan.from_run(run)
    task_states, task_records = slurm.query_task_states(run), read_task_records(run)
    heartbeat_count = sum("error" not in record for record in task_records)
    scenes = [scene for scene in range(plan.scene_count) if plan.list_label_paths(scene)]
    bake_counts = {run.get_bake_path(scene): 1 for scene in scenes}
    image_counts = {
        run.root / labels_path: image_count
        for scene in scenes
        for labels_path, image_count in plan.get_batch_sizes(scene).items()
    }
    report["steps"] += [
        _measure_progress("bakes", bake_counts, stale_markers, is_running=heartbeat_count > 0),
        _measure_progress("pictures", image_counts, stale_markers, is_running=heartbeat_count > 0),
    ]
    failures = (
        [] if run.is_finished("render") else _find_failures(run, plan, task_records, task_states)
    )
    report["queued"] = sum(state == "PENDING" for state in task_states.values())
    report["running"] = max(heartbeat_count, len(task_states) - report["queued"])
    report["failed"] = len(failures)
    report["failures"] = failures
    return report


def _measure_progress(
    step: str, item_counts: dict[Path, int], stale_markers: set[Path], is_running: bool
) -> StepProgress:
    """Return the progress of `step`, given the items in each of its files in one directory."""
    mtimes = _read_modification_times(next(iter(item_counts)).parent)
    finished_files = sorted(
        _FinishedFile(mtimes[path.name], item_count)
        for path, item_count in item_counts.items()
        if path.name in mtimes and path not in stale_markers
    )
    finished_count = sum(file.item_count for file in finished_files)
    total_count = sum(item_counts.values())
    seconds_left = None
    if is_running and finished_files and finished_count < total_count:
        seconds_left = _estimate_seconds_left(finished_files, total_count - finished_count)
    return {
        "step": step,
        "done": finished_count,
        "total": total_count,
        "seconds_left": seconds_left,
    }


def _estimate_seconds_left(finished_files: list[_FinishedFile], remaining_count: int) -> int | None:
    """Extrapolate from the latest of `finished_files`, which are in order of modification."""
    end_time = finished_files[-1].mtime_seconds
    window = [
        file for file in finished_files if file.mtime_seconds > end_time - RATE_WINDOW_SECONDS
    ]
    elapsed_seconds = end_time - window[0].mtime_seconds
    if elapsed_seconds <= 0:
        return None
    seconds_per_item = elapsed_seconds / sum(file.item_count for file in window[1:])
    return round(remaining_count * seconds_per_item)


def _read_modification_times(directory: Path) -> dict[str, float]:
    """Return the modification time of each file in `directory`, except hidden partial files."""
    if not directory.is_dir():
        return {}
    with os.scandir(directory) as entries:
        return {
            entry.name: entry.stat().st_mtime for entry in entries if not entry.name.startswith(".")
        }


def _find_failures(
    run: RunDirectory,
    plan: Plan,
    task_records: list[TaskRecord],
    task_states: dict[slurm.TaskId, str],
) -> list[TaskFailure]:
    """Return the tasks that recorded an error, or left Slurm's queue with unfinished work."""
    failures = {
        (record["step"], record["shard"]): TaskFailure(
            step=record["step"], shard=record["shard"], error=record["error"], log=None
        )
        for record in task_records
        if "error" in record
    }
    submission = slurm.read_submission(run)
    if not submission:
        return list(failures.values())
    unfinished_by_step = find_unfinished_shards(run, plan, submission["shards"])
    for job in submission["jobs"]:
        step, unfinished_shards = job["step"], set(unfinished_by_step.get(job["step"], ()))
        for task_index in job["tasks"]:
            shard_index = job["first"] + task_index
            shard = f"{shard_index}/{get_step_shard_count(step, submission['shards'])}"
            # A recorded error is obsolete if the shard has since been finished or resubmitted.
            recorded_failure = failures.pop((step, shard), None)
            is_queued = slurm.TaskId(job["id"], task_index) in task_states
            if shard_index in unfinished_shards and not is_queued:
                failures[step, shard] = {
                    "step": step,
                    "shard": shard,
                    "error": recorded_failure["error"] if recorded_failure else "see its log",
                    "log": str(run.root / slurm.format_log_path(step, job["id"], task_index)),
                }
    return list(failures.values())
