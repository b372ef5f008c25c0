"""Time `generate` and `render` through the command line, against `--exact` on the same run.

    python benchmarks/speed.py RUN_DIRECTORY [--individuals 2000] [--preset default]

RUN_DIRECTORY must not exist. The baseline path traces 12 of the run's images at 128 samples, two in
each of six scenes, with each scene loaded before timing starts. It is extrapolated to the run.
"""

import argparse
import contextlib
import json
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

from synth.baking.bake import Bake
from synth.common.parallel import count_available_cores
from synth.io.npz import read_npz
from synth.pipeline.image_worker import compose_view
from synth.pipeline.resources import RenderResources
from synth.runs.directory import RunDirectory

BASELINE_SCENE_COUNT = 6
BASELINE_IMAGES_PER_SCENE = 2
MEMORY_SAMPLE_INTERVAL_SECONDS = 1
NON_BAKE_PATTERNS = ("*", "coats/**/*", "images/**/*", "masks/**/*", "labels/*")


@dataclass(frozen=True)
class CommandCost:
    """The time and memory that one command used."""

    wall_seconds: float
    cpu_seconds: float
    worker_memory_gib: list[float]  # of the largest worker, sampled at regular intervals


def measure_command(*arguments: object) -> CommandCost:
    """Run `tigersynth ARGUMENTS` and return its cost. Exit with its status if it fails."""
    start_cpu_seconds, start_time = get_child_cpu_seconds(), time.perf_counter()
    command = [sys.executable, "-m", "tigersynth", *map(str, arguments)]
    process = psutil.Popen(command, stdout=sys.stderr)
    memory_samples = []
    while True:
        try:
            exit_status = process.wait(MEMORY_SAMPLE_INTERVAL_SECONDS)
            break
        except psutil.TimeoutExpired:
            memory_samples.append(measure_largest_worker_gib(process))
    if exit_status:
        sys.exit(exit_status)
    wall_seconds = time.perf_counter() - start_time
    return CommandCost(wall_seconds, get_child_cpu_seconds() - start_cpu_seconds, memory_samples)


def get_child_cpu_seconds() -> float:
    """Return the user and system time of this process's terminated descendants."""
    cpu_times = psutil.Process().cpu_times()
    return cpu_times.children_user + cpu_times.children_system


def measure_largest_worker_gib(process: psutil.Process) -> float:
    """Return the resident memory of the largest worker of `process`, including its renderer."""
    try:
        worker_bytes = [
            sum(member.memory_info().rss for member in (worker, *worker.children()))
            for worker in process.children()
        ]
    except psutil.NoSuchProcess:
        return 0
    return max(worker_bytes, default=0) / 2**30


def measure_exact_seconds(root: Path, sample_count: int) -> float:
    """Return the mean time to path trace and compose one image of the run at `root`."""
    durations = []
    with contextlib.closing(RenderResources.from_run(root)) as resources:
        batches = resources.plan.list_batches()
        for batch_index in np.linspace(0, len(batches) - 1, BASELINE_SCENE_COUNT).astype(int):
            scene, images = batches[batch_index].scene, batches[batch_index].images
            bake = read_npz(resources.run.get_bake_path(scene), Bake)
            compositor = resources.create_compositor(bake)
            # An untimed first trace builds Cycles' acceleration structures.
            tracer = resources.create_path_tracer(scene, bake, 1, *images[0])
            compose_view(resources, compositor, tracer.shade_coat, scene, *images[0])
            for identity, view in images[:BASELINE_IMAGES_PER_SCENE]:
                tracer = resources.create_path_tracer(scene, bake, sample_count, identity, view)
                start_time = time.perf_counter()
                compose_view(resources, compositor, tracer.shade_coat, scene, identity, view)
                durations.append(time.perf_counter() - start_time)
    return float(np.mean(durations))


def measure_step_seconds(root: Path) -> tuple[float, float]:
    """Return the durations of baking and of writing images, from file modification times."""
    start_time, last_bake_time, end_time = (
        max(path.stat().st_mtime for path in root.glob(pattern))
        for pattern in ("body.npz", "bakes/*", "metadata.csv")
    )
    return last_bake_time - start_time, end_time - last_bake_time


def measure_megabytes(root: Path, *patterns: str) -> int:
    """Return the total size of the files in `root` that match the glob `patterns`."""
    paths = (path for pattern in patterns for path in root.glob(pattern) if path.is_file())
    return round(sum(path.stat().st_size for path in paths) / 1e6)


def main() -> None:
    """Parse the command line, create the run, and print the measurements as JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run_directory", type=Path)
    parser.add_argument("--individuals", type=int, default=2000)
    parser.add_argument("--preset", default="default")
    parser.add_argument("--config", help="a TOML file of additional render settings")
    parser.add_argument("--samples", type=int, default=128, help="per pixel, in the baseline")
    parser.add_argument("--no-exact", action="store_true", help="skip the baseline")
    arguments = parser.parse_args()
    root = arguments.run_directory
    if root.exists():
        parser.error(f"{root} exists, and a resumed run cannot be timed. Name a new directory")

    help_seconds = min(measure_command("--help").wall_seconds for _ in range(5))
    generate_cost = measure_command("generate", "-o", root, "--individuals", arguments.individuals)
    config_options = ["--config", arguments.config] if arguments.config else []
    render_cost = measure_command("render", root, "--preset", arguments.preset, *config_options)
    bake_seconds, image_seconds = measure_step_seconds(root)
    scene_count = len(list(root.glob("bakes/*")))
    image_count = len(RunDirectory(root).read_metadata())
    core_count = count_available_cores()
    cpu_seconds_per_flank = generate_cost.cpu_seconds / arguments.individuals
    report = {
        "cores": core_count,
        "help_seconds": round(help_seconds, 2),
        "generate_seconds": round(generate_cost.wall_seconds, 1),
        "generate_cpu_ms_per_flank": round(1000 * cpu_seconds_per_flank, 1),
        "pictures": image_count,
        "scenes": scene_count,
        "render_seconds": round(render_cost.wall_seconds),
        "seconds_per_bake": round(bake_seconds / scene_count, 2),
        "core_ms_per_picture": round(1000 * core_count * image_seconds / image_count, 1),
        "worker_peak_gb_by_tenth": [
            round(samples.max(initial=0), 2)
            for samples in np.array_split(render_cost.worker_memory_gib, 10)
        ],
        "megabytes_of_bakes": measure_megabytes(root, "bakes/*"),
        "megabytes_of_the_rest": measure_megabytes(root, *NON_BAKE_PATTERNS),
    }
    if not arguments.no_exact:
        exact_seconds = measure_exact_seconds(root, arguments.samples)
        report["exact_seconds_per_picture"] = round(exact_seconds, 1)
        report["speed_up"] = round(exact_seconds * image_count / render_cost.wall_seconds)
    print(json.dumps(report, indent=1))


if __name__ == "__main__":
    main()
