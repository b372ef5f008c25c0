"""Submitting a render to Slurm: a job array for each of the bakes, the images and the metadata."""

import itertools
import re
import shlex
import shutil
import subprocess
from typing import NamedTuple, TypedDict

from synth.common.errors import TigersynthError
from synth.farms.jobs import (
    TaskResources,
    build_render_command,
    get_step_shard_count,
)
from synth.io.atomic import write_bytes
from synth.io.json_files import read_json, write_json
from synth.runs.directory import RunDirectory
from synth.runs.plan import Plan

DEFAULT_MAX_ARRAY_SIZE = 1001  # Slurm's own default, for a dry run on a host without Slurm
# Without an explicit request, Slurm may allocate one core and all of a node's memory to a task.
DEFAULT_CPU_COUNT = 2
DEFAULT_MEMORY_MIB_PER_CPU = 2048
SUBMISSION_FILE_NAME = "slurm.json"


class JobRecord(TypedDict):
    """A submitted job array. Task t renders shard `first + t`."""

    id: str
    step: str
    first: int
    tasks: list[int]


class SubmissionRecord(TypedDict):
    """The contents of farm/slurm.json, which records the latest submission."""

    shards: int
    jobs: list[JobRecord]


class JobSummary(TypedDict):
    """A job array in the report of `farm`."""

    job: str  # Slurm's job ID, or a placeholder in a dry run
    step: str
    tasks: int


class SlurmReport(TypedDict, total=False):
    """The keys that Slurm adds to the report of `farm`."""

    jobs: list[JobSummary]
    commands: list[str]  # only in a dry run: the `sbatch` commands
    scripts: dict[str, str]  # only in a dry run: the batch script of each step


class TaskId(NamedTuple):
    """One task of a job array."""

    job_id: str
    task_index: int


def submit_jobs(
    run: RunDirectory,
    plan: Plan,
    shard_count: int,
    unfinished_shards: dict[str, list[int]],
    task_resources: TaskResources,
    dry_run: bool,
) -> SlurmReport:
    """Submit a task for each unfinished shard of each step. A step waits for all earlier steps.

    Args:
        run: The run to render.
        plan: Its plan.
        shard_count: The number of shards into which the bakes and images are divided.
        unfinished_shards: The result of `find_unfinished_shards`.
        task_resources: The resources of each task.
        dry_run: Whether to return the commands and scripts, and neither write nor submit anything.

    Raises:
        TigersynthError: Tasks of the previous submission are still queued, or Slurm failed.
    """
    if task_states := query_task_states(run):
        raise TigersynthError(
            f"{run.root}: {len(task_states)} tasks are still in Slurm's queue. Wait for them, "
            f"or run: scancel {' '.join(sorted({task.job_id for task in task_states}))}"
        )
    if dry_run and not shutil.which("scontrol"):
        max_array_size = DEFAULT_MAX_ARRAY_SIZE
    else:
        max_array_size = query_max_array_size()
    jobs: list[JobRecord] = []
    commands, scripts = [], {}
    for step, shard_indices in unfinished_shards.items():
        gpu_count = task_resources.get_gpu_count(step, plan)
        script_path = run.farm_directory.absolute() / f"{step}.sh"
        scripts[step] = _build_script(run, step, shard_count, task_resources, gpu_count > 0)
        if not dry_run:
            write_bytes(script_path, scripts[step].encode())
            (run.farm_directory / "logs").mkdir(exist_ok=True)
        dependency_ids = [job["id"] for job in jobs]
        for first_shard, task_indices in _split_into_arrays(shard_indices, max_array_size).items():
            options = _build_sbatch_options(
                run, step, task_resources, gpu_count, task_indices, dependency_ids
            )
            command = ["sbatch", "--parsable", *options, str(script_path), str(first_shard)]
            commands.append(shlex.join(command))
            # `sbatch --parsable` prints "JOB_ID" or "JOB_ID;CLUSTER".
            job_id = (
                f"JOB{len(jobs) + 1}" if dry_run else _run_command(command).strip().split(";")[0]
            )
            jobs.append({"id": job_id, "step": step, "first": first_shard, "tasks": task_indices})
            if not dry_run:  # after every job, in case a later `sbatch` fails
                submission = SubmissionRecord(shards=shard_count, jobs=jobs)
                write_json(run.farm_directory / SUBMISSION_FILE_NAME, submission)
    summaries = [
        JobSummary(job=job["id"], step=job["step"], tasks=len(job["tasks"])) for job in jobs
    ]
    if dry_run:
        return {"jobs": summaries, "commands": commands, "scripts": scripts}
    return {"jobs": summaries}


def read_submission(run: RunDirectory) -> SubmissionRecord | None:
    """Return the record of the latest submission of `run`, or None if there has been none."""
    path = run.farm_directory / SUBMISSION_FILE_NAME
    return read_json(path) if path.exists() else None


def query_task_states(run: RunDirectory) -> dict[TaskId, str]:
    """Return the state, such as "PENDING", of each queued task of the latest submission."""
    submission = read_submission(run)
    if not submission or not submission["jobs"] or not shutil.which("squeue"):
        return {}
    job_ids = {job["id"] for job in submission["jobs"]}
    # A query by job ID fails once Slurm has purged that job, so query by name.
    job_names = ",".join({_format_job_name(job["step"]) for job in submission["jobs"]})
    # Without --all, squeue omits the jobs in hidden partitions.
    stdout_text = _run_command(
        ["squeue", "--all", "--noheader", "--array", f"--name={job_names}", "--format=%F %K %T"]
    )
    return {
        TaskId(job_id, int(task_index)): state
        for job_id, task_index, state in map(str.split, stdout_text.splitlines())
        if job_id in job_ids
    }


def query_max_array_size() -> int:
    """Return the most tasks of one array, or raise TigersynthError if the cluster allows none.

    MaxArraySize limits a task's index, and the optional max_array_tasks limits their number.
    """
    config_text = _run_command(["scontrol", "show", "config"])
    match = re.search(r"^MaxArraySize\s*=\s*(\d+)", config_text, re.MULTILINE)
    if not match or not int(match[1]):
        raise TigersynthError(
            "this Slurm allows no job arrays (MaxArraySize is 0). "
            "Submit jobs that run: tigersynth render --shard I/N"
        )
    task_limits = re.findall(r"\bmax_array_tasks=([1-9]\d*)", config_text, re.IGNORECASE)
    return min(map(int, [match[1], *task_limits]))


def format_log_path(step: str, job_id: str = "%A", task_index: int | str = "%a") -> str:
    """Return the path of a task's log, relative to the run. The defaults are `sbatch` patterns."""
    return f"farm/logs/{step}-{job_id}_{task_index}.log"


def _format_job_name(step: str) -> str:
    return f"tigersynth-{step}"


def _split_into_arrays(shard_indices: list[int], max_array_size: int) -> dict[int, list[int]]:
    """Return the task indices of each job array, keyed by the shard that its task 0 renders."""
    arrays: dict[int, list[int]] = {}
    for shard_index in shard_indices:
        task_index = shard_index % max_array_size
        arrays.setdefault(shard_index - task_index, []).append(task_index)
    return arrays


def _build_sbatch_options(
    run: RunDirectory,
    step: str,
    task_resources: TaskResources,
    gpu_count: int,
    task_indices: list[int],
    dependency_ids: list[str],
) -> list[str]:
    cpu_count = 1 if step == "index" else task_resources.cpu_count or DEFAULT_CPU_COUNT
    options = {
        "job-name": _format_job_name(step),
        "chdir": run.root.absolute(),
        "output": format_log_path(step),
        "open-mode": "append",
        "cpus-per-task": cpu_count,
        "mem": f"{task_resources.memory_mib or cpu_count * DEFAULT_MEMORY_MIB_PER_CPU}M",
        "account": task_resources.account,
        "partition": task_resources.partition,
        "time": task_resources.time_limit_minutes,
        "gres": f"gpu:{gpu_count}" if gpu_count else None,
        "array": _format_index_ranges(task_indices),
        "dependency": f"afterany:{':'.join(dependency_ids)}" if dependency_ids else None,
    }
    return [f"--{name}={value}" for name, value in options.items() if value]


def _build_script(
    run: RunDirectory, step: str, shard_count: int, task_resources: TaskResources, use_gpu: bool
) -> str:
    """Return the batch script of `step`. Its argument is the shard that task 0 renders."""
    hython_path = task_resources.hython_path
    command = build_render_command(
        step,
        use_gpu,
        str(run.root.absolute()),
        str(hython_path.absolute()) if hython_path else None,
    )
    lines = [
        "#!/bin/bash",
        "set -e",
        "shard=$(($1 + SLURM_ARRAY_TASK_ID))",
        "shift",
        f'readonly tigersynth_shard="$shard/{get_step_shard_count(step, shard_count)}"',
    ]
    if task_resources.setup_script:
        lines.append(f"source {shlex.quote(str(task_resources.setup_script.absolute()))}")
    lines.append(f'exec {shlex.join(command)} --shard "$tigersynth_shard"')
    return "\n".join(lines) + "\n"


def _format_index_ranges(indices: list[int]) -> str:
    """Return the ascending `indices` in the syntax of `--array`, such as "0-3,7"."""
    # Consecutive indices have the same difference from their position in the list.
    groups = itertools.groupby(enumerate(indices), lambda pair: pair[1] - pair[0])
    spans = ([index for _, index in group] for _, group in groups)
    return ",".join(f"{span[0]}-{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans)


def _run_command(command: list[str]) -> str:
    """Run a Slurm client `command`, and return its stdout."""
    if not shutil.which(command[0]):
        raise TigersynthError(f"{command[0]} is not on PATH. Run this on a Slurm login node")
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        raise TigersynthError(
            f"{command[0]} failed with status {result.returncode}: {result.stderr.strip()}"
        )
    return result.stdout
