"""Measure the time and peak memory of every command and API call, at several sizes.

    python benchmarks/commands.py DIRECTORY [--sizes 20 2000 20000] [--only PREFIX ...] [--seed 97]

A size is both the number of individuals in a run, which has two draft images of each in 12 scenes,
and the number of images in a catalogue or frames in a survey. A command's time includes Python's
start-up. An API call's time does not, because its process has already imported the libraries; calls
are timed up to a size of 2,000. Memory is the total resident size of the process tree. The two
baselines are lower bounds for any comparable tool.
"""

import argparse
import contextlib
import enum
import functools
import math
import multiprocessing
import os
import shlex
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import psutil
from PIL import Image

MAX_API_CALL_SIZE = 2000
MIN_LARGE_SIZE = 2000
FRAMES_PER_TIGER_EVENT = 9  # two bursts of the tiger, and one of a false trigger
MAX_FRAMES_PER_SEASON = 900
LOG_PATH = Path("log.txt")  # relative to the working directory of each measurement
PRELOADED_MODULES = [
    "timm",
    "reid.training.train",
    "reid.catalogue.html_report",
    "synth.exports.export",
]
QUERY_TEXT = "'4r, c, 7r, b, /, r, e, 5r'"


class Sizes(enum.Enum):
    """The sizes at which a step runs."""

    ALL = enum.auto()
    FIRST = enum.auto()
    LARGE = enum.auto()


@dataclass(frozen=True)
class Step:
    """One measured operation."""

    command_line: str  # arguments of `tigersynth`, or Python source if it starts with "import"
    sizes: Sizes = Sizes.ALL


STEPS = {
    "baseline: import torch and timm": Step("import timm", Sizes.FIRST),
    "--help": Step("--help", Sizes.FIRST),
    "doctor": Step("doctor", Sizes.FIRST),
    "demo": Step("demo", Sizes.FIRST),
    "demo --survey": Step("demo --survey", Sizes.FIRST),
    "fetch": Step("fetch timm/resnet18.a1_in1k", Sizes.FIRST),
    "generate": Step("generate --individuals {size} --seed {seed}"),
    "preview, before rendering": Step("preview"),
    "farm, dry run": Step("farm --engine openjd --shards 40 --dry-run"),
    "render": Step("render --preset draft --views 2 --scenes 12"),
    "render, finished": Step("render"),
    "status": Step("status"),
    "preview": Step("preview --overlay"),
    "preview --blend": Step("preview --blend tiger.blend", Sizes.FIRST),
    "export coco": Step("export --format coco -o coco"),
    "export rstpreid": Step("export --format rstpreid -o rstpreid"),
    "export wildlife": Step("export --format wildlife -o wildlife"),
    "export textures, one": Step("export --format textures -o texture --individual 0"),
    "export textures, all": Step("export --format textures -o textures", Sizes.FIRST),
    "export usd": Step("export --format usd -o usd", Sizes.FIRST),
    "labels, 200": Step(
        "import tigersynth as t; [t.labels('run', n % {size}) for n in range(200)]"
    ),
    "parse, to_code, to_prose": Step(
        f"import tigersynth as t; [t.parse(t.to_prose(t.parse(t.to_code(t.parse({QUERY_TEXT})))))"
        " for _ in range({size})]"
    ),
    "train-harmoniser, 100 steps": Step("train-harmoniser --steps 100"),
    "train-retrieval, 20 steps": Step("train-retrieval --steps 20"),
    "train-reid dense, 5 steps": Step(
        "train-reid --method dense --preset finetune --steps 5 -o dense"
    ),
    "train-reid pgcfl, 5 steps": Step("train-reid images.csv --method pgcfl --steps 5 -o pgcfl"),
    "train-reid triplet, 5 steps": Step("train-reid --method triplet --steps 5 -o triplet"),
    "sweep, 2 models": Step("sweep anchors --values 1,2 --steps 5"),
    "evaluate retrieval": Step("evaluate"),
    "evaluate shipped": Step("evaluate --model shipped"),
    "calibrate, 1,000": Step("calibrate calibration.csv --model dense --split test", Sizes.LARGE),
    "search": Step(f"search {QUERY_TEXT}"),
    "baseline: decode the images": Step(
        "import csv; from PIL import Image; "
        "all(Image.open(r['path']).load() for r in csv.DictReader(open('images.csv')))"
    ),
    "enroll": Step("enroll tigers.db images.csv"),
    "enroll, duplicates": Step("enroll tigers.db images.csv"),
    "enroll, 20 more": Step("enroll tigers.db unenrolled --unnamed"),
    "identify, 1": Step("identify tigers.db run/images/000/000000/00.jpg"),
    "identify, 200": Step("identify tigers.db queries -o results.csv"),
    "identify --report, 20": Step("identify tigers.db unenrolled --report evidence.html"),
    "identify, 10 of 24 megapixels": Step("identify tigers.db frames"),
    "identify --text": Step(f"identify tigers.db --text {QUERY_TEXT}"),
    "describe, 1": Step("describe run/images/000/000000/00.jpg", Sizes.FIRST),
    "describe --draw, 200": Step("describe queries --draw marked", Sizes.FIRST),
    "individuals": Step("individuals tigers.db"),
    "proposals": Step("proposals tigers.db -o groups.csv"),
    "rename": Step("rename tigers.db T0 Raja"),
    "link": Step("link tigers.db Raja T1"),
    "merge": Step("merge tigers.db T2 Raja"),
    "remove": Step("remove tigers.db T3"),
    "undo": Step("undo tigers.db"),
    "redo": Step("redo tigers.db"),
    "survey": Step("survey survey.db survey/cards --deployments survey/deployments.csv"),
    "survey, known files": Step("survey survey.db survey/cards"),
    "review --list": Step("review survey.db --list"),
    "pending and decide, every animal": Step(
        "import tigersynth as t; rows = t.pending('survey.db')['sightings']; "
        "[t.decide('survey.db', [r['sighting'] for r in rows if r['individual'] == name], 'new')"
        " for name in dict.fromkeys(r['individual'] for r in rows) if name]"
    ),
    "captures secr": Step("captures survey.db --format secr -o secr"),
    "captures camtrapr": Step("captures survey.db --format camtrapr -o camtrapr"),
    "captures camtrap-dp": Step("captures survey.db --format camtrap-dp -o dp --time-zone +05:30"),
    "captures wildbook": Step("captures survey.db --format wildbook -o wildbook"),
    "records": Step("records survey.db -o records.csv"),
}


def create_catalogue_inputs(size):
    """Write CSV files that list the first `size` images of ./run, and directories of queries.

    The run has twice that many images, so half of its individuals are not enrolled.
    """
    image_paths = sorted(Path("run/images").rglob("*.jpg"))
    rows = [f"{path},T{int(path.parent.name)}\n" for path in image_paths[:size]]
    for file_name, row_count in (("images.csv", size), ("calibration.csv", 1000)):
        Path(file_name).write_text("".join(["path,identity\n", *rows[:row_count]]))
    query_sets = {"unenrolled": image_paths[-20:], "queries": (image_paths * 200)[:200]}
    for directory_name, paths in query_sets.items():
        Path(directory_name).mkdir()
        for index, path in enumerate(paths):
            shutil.copy(path, f"{directory_name}/{index}.jpg")
    Path("frames").mkdir()
    for index, path in enumerate(image_paths[:10]):
        Image.open(path).resize((6000, 4000)).save(f"frames/{index}.jpg", quality=90)


def create_survey_inputs(size):
    """Write a survey of the animals of ./run to ./survey, with about `size` frames."""
    from synth.pipeline.demo_survey import DemoSurveySettings, write_demo_survey
    from synth.runs.directory import RunDirectory

    season_count = math.ceil(size / MAX_FRAMES_PER_SEASON)
    event_count = max(round(size / season_count / FRAMES_PER_TIGER_EVENT), 3)
    settings = DemoSurveySettings(
        animal_count=max(size // 100, 1),
        station_count=max(size // 200, 4),
        season_count=season_count,
        tiger_events_per_season=event_count,
        empty_events_per_season=event_count,
    )
    write_demo_survey(RunDirectory(Path("run")), Path("survey"), settings)


def call_api(command_line, elapsed_seconds):
    """Run `command_line` in this process, and store its duration in `elapsed_seconds.value`."""
    from tigersynth.cli import cli

    # Apart from tuning malloc, a command only parses its arguments and calls the API.
    with (
        mock.patch("tigersynth.commands.common.tune_malloc"),
        Path(os.devnull).open("w") as sys.stdout,
        LOG_PATH.open("a") as sys.stderr,
    ):
        start_time = time.perf_counter()
        if command_line.startswith("import"):
            exec(command_line, {})
        else:
            cli(shlex.split(command_line), standalone_mode=False)
        elapsed_seconds.value = time.perf_counter() - start_time


def check_exit_status(command_line, exit_status):
    """Exit with a message if the `exit_status` of `command_line` is not 0."""
    if exit_status:
        sys.exit(f"{command_line} exited with status {exit_status}. See {LOG_PATH.absolute()}")


def measure_api_call(command_line):
    """Return the formatted seconds of `command_line` in a process with preloaded libraries."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED_MODULES)
    elapsed_seconds = context.Value("d")
    process = context.Process(target=call_api, args=(command_line, elapsed_seconds))
    process.start()
    process.join()
    check_exit_status(command_line, process.exitcode)
    return (f"{elapsed_seconds.value:.2f}",)


def measure_command(command_line):
    """Return the formatted seconds and peak megabytes of `command_line` in a new interpreter."""
    if command_line.startswith("import"):
        arguments = ["-c", command_line]
    else:
        arguments = ["-m", "tigersynth", *shlex.split(command_line)]
    start_time, peak_bytes = time.perf_counter(), 0
    with LOG_PATH.open("a") as log:
        process = psutil.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL, stderr=log)
    while process.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            process_tree = (process, *process.children(recursive=True))
            peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in process_tree))
        time.sleep(min(0.1, (time.perf_counter() - start_time) / 50))
    check_exit_status(command_line, process.returncode)
    return f"{time.perf_counter() - start_time:.2f}", f"{peak_bytes / 1e6:.0f}"


def run_steps(arguments, size, mode):
    """Yield the name and measurements of each selected step, in `mode` "command" or "call"."""
    measure_step = {"command": measure_command, "call": measure_api_call}[mode]
    is_enabled = {
        Sizes.ALL: True,
        Sizes.FIRST: size == arguments.sizes[0],
        Sizes.LARGE: size >= MIN_LARGE_SIZE,
    }
    working_directory = arguments.directory / f"{size}-{mode}"
    working_directory.mkdir(parents=True)
    with contextlib.chdir(working_directory):
        for name, step in STEPS.items():
            if is_enabled[step.sizes] and name.startswith(tuple(arguments.only)):
                if name == "survey":
                    create_survey_inputs(size)
                yield name, measure_step(step.command_line.format(size=size, seed=arguments.seed))
                if name == "render":
                    create_catalogue_inputs(size)


def main():
    """Print a tab-separated row for each step, size and mode."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--sizes", type=int, nargs="+", default=[20, 2000, 20_000])
    parser.add_argument("--only", nargs="+", default=[""], help="prefixes of the steps to run")
    parser.add_argument("--seed", type=int, default=97)
    arguments = parser.parse_args()
    print_row = functools.partial(print, sep="\t", flush=True)
    print_row("step", "size", "mode", "seconds", "peak MB")
    for size in arguments.sizes:
        for mode in ("command", "call") if size <= MAX_API_CALL_SIZE else ("command",):
            for name, measurements in run_steps(arguments, size, mode):
                print_row(name, size, mode, *measurements)


if __name__ == "__main__":
    main()
