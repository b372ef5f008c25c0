"""The resources, work and command of a farm task, independent of any scheduler."""

import math
import re
import sys
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from synth.common.errors import TigersynthError
from synth.runs.directory import RunDirectory
from synth.runs.plan import Plan
from synth.runs.shards import Shard

MEBIBYTES_PER_UNIT = {"": 1, "m": 1, "g": 1024, "t": 1024**2}
SECONDS_PER_DAY = 86_400


@dataclass(frozen=True)
class TaskResources:
    """The resources that one task requests. None leaves the choice to the scheduler's module."""

    account: str | None = None
    partition: str | None = None
    time_limit_minutes: int | None = None
    memory_mib: int | None = None
    cpu_count: int | None = None
    gpu_count: int = 0
    setup_script: Path | None = None  # sourced by bash before the task's command
    hython_path: Path | None = None

    def __post_init__(self) -> None:
        """Validate the setup script and the quantities."""
        if self.setup_script and not self.setup_script.is_file():
            raise TigersynthError(f"--setup: no such file: {self.setup_script}")
        if self.setup_script and b"\r\n" in self.setup_script.read_bytes():
            raise TigersynthError(
                f"--setup {self.setup_script} has Windows line endings, which bash misreads. "
                "Convert them to LF"
            )
        for option, value, minimum, unit in (
            ("--time", self.time_limit_minutes, 1, " minute"),
            ("--memory", self.memory_mib, 1, " MiB"),
            ("--cpus", self.cpu_count, 1, ""),
            ("--gpus", self.gpu_count, 0, ""),
        ):
            if value is not None and value < minimum:
                raise TigersynthError(f"{option} must be at least {minimum}{unit}, got {value}")

    def get_gpu_count(self, step: str, plan: Plan) -> int:
        """Return `gpu_count` if `step` of `plan` uses the renderer, and otherwise 0."""
        return self.gpu_count if is_tracing_step(step, plan) else 0


def is_tracing_step(step: str, plan: Plan) -> bool:
    """Return whether the tasks of `step` in `plan` start a renderer."""
    return step == "bakes" or (step == "pictures" and plan.render_settings.exact)


def parse_time_limit(text: str) -> int:
    """Return the duration `text` in minutes, rounded up.

    The formats are Slurm's: M, M:S, H:M:S, D-H, D-H:M and D-H:M:S.
    """
    if not (match := re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", text.strip())):
        raise TigersynthError(
            f'--time must be in minutes, or a duration such as 2:30:00 or 1-12, got "{text}"'
        )
    days, fields = match[1], [int(field) for field in match[2].split(":")]
    seconds_per_field = (3600, 60, 1) if days or len(fields) == 3 else (60, 1)
    seconds = sum(field * unit_seconds for field, unit_seconds in zip(fields, seconds_per_field))
    return math.ceil((SECONDS_PER_DAY * int(days or 0) + seconds) / 60)


def parse_memory_size(text: str) -> int:
    """Return the size `text` in MiB. Its unit is M (the default), G or T."""
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([mgt])(?:i?b)?)?", text.strip().lower())):
        raise TigersynthError(f'--memory must be a size such as 4G or 4000M, got "{text}"')
    return round(float(match[1]) * MEBIBYTES_PER_UNIT[match[2] or ""])


def find_unfinished_shards(
    run: RunDirectory, plan: Plan, shard_count: int, stale_markers: Collection[Path] = ()
) -> dict[str, list[int]]:
    """Return, for each unfinished step in execution order, the indices of its unfinished shards.

    The bakes and label files in `stale_markers` count as missing.
    """

    def is_finished(path: Path) -> bool:
        return path not in stale_markers and path.exists()

    unfinished: dict[str, list[int]] = {"bakes": [], "pictures": []}
    has_started = bool(run.read_phase("render"))
    for index in range(shard_count):
        shard = Shard(index, shard_count)
        scenes = shard.list_scenes(plan)
        if not all(has_started and is_finished(run.get_bake_path(scene)) for scene in scenes):
            unfinished["bakes"].append(index)
        if not all(is_finished(run.root / path) for path in shard.list_label_paths(plan)):
            unfinished["pictures"].append(index)
    needs_index = unfinished["pictures"] or stale_markers or not run.is_finished("render")
    unfinished["index"] = [0] if needs_index else []
    return {step: indices for step, indices in unfinished.items() if indices}


def get_step_shard_count(step: str, shard_count: int) -> int:
    """Return the number of shards of `step`: `shard_count`, except that "index" is one task."""
    return 1 if step == "index" else shard_count


def build_render_command(
    step: str,
    use_gpu: bool,
    run_path: str,
    hython_path: str | None,
    python_path: str = sys.executable,
) -> list[str]:
    """Return the command of a task of `step`, without `--shard`. Paths may be placeholders."""
    command = [python_path, "-m", "tigersynth", "render", run_path, "--only", step]
    if use_gpu:
        command.append("--gpu")
    if hython_path:
        command += ["--hython", hython_path]
    return command
