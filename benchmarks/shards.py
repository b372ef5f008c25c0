"""Time two concurrent shards against one local render, and a shard's start-up against run size.

python benchmarks/shards.py OUTPUT_DIRECTORY [--individuals 100] [--preset default]
"""

import argparse
import itertools
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import tigersynth
from synth.common.parallel import count_available_cores
from synth.config.settings import GenerateSettings, RenderSettings
from synth.runs.directory import RunDirectory, format_view_path
from synth.runs.integrity import COAT_SUFFIXES
from synth.runs.plan import Plan
from synth.runs.shards import Shard
from synth.scenes.camera import CAMERA_COUNT

STARTUP_INDIVIDUAL_COUNTS = (2000, 1_000_000)


class RenderCost(NamedTuple):
    """The wall time of concurrent renders, and the peak memory of the largest process."""

    seconds: float
    peak_memory_mib: int


def measure_renders(argument_lists: list[list[object]], **environment: str) -> RenderCost:
    """Run `tigersynth render` concurrently with each of `argument_lists`, adding `environment`."""
    start_time = time.perf_counter()
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "tigersynth", "render", *map(str, arguments)],
            env=os.environ | environment,
            stdout=sys.stderr,
        )
        for arguments in argument_lists
    ]
    results = [os.wait4(process.pid, 0) for process in processes]
    seconds = time.perf_counter() - start_time
    exit_statuses = [os.waitstatus_to_exitcode(wait_status) for _, wait_status, _ in results]
    if any(exit_statuses):
        sys.exit(f"the renders exited with statuses {exit_statuses}")
    return RenderCost(round(seconds, 2), max(usage.ru_maxrss for *_, usage in results) // 1024)


def measure_startup(finished_run: Path, individual_count: int, root: Path) -> RenderCost:
    """Time a finished shard of six scenes, in a run of `individual_count` individuals.

    That run is a copy of `finished_run` at `root`, with its recorded size changed.
    """
    ignore_outputs = shutil.ignore_patterns("images", "masks", "metadata.csv")
    shutil.copytree(finished_run, root, ignore=ignore_outputs)
    scene_count = Plan(
        GenerateSettings(individuals=individual_count), RenderSettings(), True
    ).scene_count
    record = json.loads((root / "run.json").read_text())
    record["generate"]["settings"]["individuals"] = individual_count
    record["render"]["settings"]["scenes"] = scene_count
    (root / "run.json").write_text(json.dumps(record))
    shard = Shard(0, scene_count // CAMERA_COUNT)
    fill_shard(RunDirectory(root), shard, RunDirectory(finished_run))
    return measure_renders([[root, "--shard", str(shard)]])


def fill_shard(run: RunDirectory, shard: Shard, source_run: RunDirectory) -> None:
    """Copy a file of `source_run` to each path of `run` that `shard` checks for damage."""
    plan, source_row = Plan.from_run(run), source_run.read_metadata()[0]
    sources: dict[Path, Path] = {}
    for batch in shard.list_batches(plan):
        sources[run.root / batch.labels_path] = source_run.root / source_row["labels"]
        for identity, view in batch.images:
            for name, suffix, column in (("images", ".jpg", "path"), ("masks", ".png", "mask")):
                path = run.root / format_view_path(name, identity, view, suffix)
                sources[path] = source_run.root / source_row[column]
            flanks = (identity, plan.get_opposite_flank(identity))
            for flank, suffix in itertools.product(flanks, COAT_SUFFIXES):
                sources[run.get_coat_path(flank, suffix)] = source_run.get_coat_path(0, suffix)
    for path, source_path in sources.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source_path, path)


def main() -> None:
    """Parse the command line, create the runs, and print the measurements as JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--individuals", type=int, default=100)
    parser.add_argument("--preset", default="default")
    parser.add_argument("--config", help="a TOML file of additional render settings")
    arguments = parser.parse_args()
    options = ["--preset", arguments.preset]
    if arguments.config:
        options += ["--config", arguments.config]
    local_run = arguments.output_directory / "local"
    sharded_run = arguments.output_directory / "sharded"
    tigersynth.generate(local_run, individuals=arguments.individuals)
    shutil.copytree(local_run, sharded_run)

    local_cost = measure_renders([[local_run, *options]])
    sharded_cost = measure_renders(
        [[sharded_run, *options, "--shard", f"{index}/2"] for index in range(2)],
        SLURM_CPUS_PER_TASK=str(count_available_cores() // 2),
    )
    report: dict[str, object] = {
        "local": local_cost.seconds,
        "two shards": sharded_cost.seconds,
        "ratio": round(sharded_cost.seconds / local_cost.seconds, 3),
    }
    for individual_count in STARTUP_INDIVIDUAL_COUNTS:
        root = arguments.output_directory / str(individual_count)
        startup_cost = measure_startup(local_run, individual_count, root)
        report[f"start-up s and MB, {individual_count} individuals"] = startup_cost
    print(json.dumps(report))


if __name__ == "__main__":
    main()
