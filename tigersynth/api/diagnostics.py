"""Checking that tigersynth works on this machine."""

from __future__ import annotations

import os
import shlex
import subprocess
from pathlib import Path
from typing import TYPE_CHECKING

from tigersynth.api import PathLike, to_optional_path
from tigersynth.api.synthesis import generate, preview, render
from tigersynth.api.training import evaluate, train_retrieval

if TYPE_CHECKING:
    from synth.pipeline.diagnostics import DoctorReport
    from tigersynth.api.reports import DemoReport

DEMO_INDIVIDUAL_COUNT = 200
DEMO_SCENE_COUNT = 18
DEMO_STEP_COUNT = 450
SURVEY_INDIVIDUAL_COUNT = 12
SURVEY_SCENE_COUNT = 6


def demo(output: PathLike = "demo", *, survey: bool = False) -> DemoReport:
    """Generate and render a small run, draw its contact sheet, and train and evaluate a model.

    Args:
        output: The directory that receives `run` and `model`, or `survey-run` and `survey`.
        survey: Compose a small camera-trap survey from the renders, instead of training a model.

    Returns:
        The paths `sheet`, `run` and `model`, and the result of `evaluate` as `test`. With `survey`:
        the paths `run`, `cards`, `deployments` and `truth`, the number of `frames`, and the
        `commands` to run next.
    """
    if survey:
        return _build_demo_survey(Path(output))
    run_path, model_path = Path(output) / "run", Path(output) / "model"
    generate(run_path, individuals=DEMO_INDIVIDUAL_COUNT)
    render(run_path, scenes=DEMO_SCENE_COUNT, preset="draft")
    sheet_path = preview(run_path)["sheet"]
    train_retrieval(run_path, output=model_path, preset="draft", steps=DEMO_STEP_COUNT)
    return {
        "sheet": sheet_path,
        "run": str(run_path),
        "model": str(model_path),
        "test": evaluate(run_path, model=model_path),
    }


def _build_demo_survey(directory: Path) -> DemoReport:
    from synth.pipeline.demo_survey import write_demo_survey
    from synth.runs.directory import RunDirectory

    run_path = directory / "survey-run"
    generate(run_path, individuals=SURVEY_INDIVIDUAL_COUNT)
    render(run_path, scenes=SURVEY_SCENE_COUNT, preset="draft")
    survey = write_demo_survey(RunDirectory(run_path), directory / "survey")
    catalogue, cards, deployments, secr = (
        _quote_path(path)
        for path in (
            directory / "tigers.db",
            survey.cards_directory,
            survey.deployments_path,
            directory / "secr",
        )
    )
    return {
        "run": str(run_path),
        "cards": str(survey.cards_directory),
        "deployments": str(survey.deployments_path),
        "truth": str(survey.truth_path),
        "frames": len(survey.frames),
        "commands": [
            f"tigersynth survey {catalogue} {cards} --deployments {deployments}",
            f"tigersynth review {catalogue}",
            f"tigersynth captures {catalogue} --format secr -o {secr}",
        ],
    }


def _quote_path(path: Path) -> str:
    """Return `path` as one word of this platform's shell."""
    return subprocess.list2cmdline([path]) if os.name == "nt" else shlex.quote(str(path))


def doctor(*, backend: str | None = None, hython: PathLike | None = None) -> DoctorReport:
    """Check this machine's packages, renderer, GPUs and free disk space.

    Args:
        backend: "blender" or "houdini", to also run the conformance suite on that renderer.
        hython: Houdini's Python interpreter. None searches $HFS/bin, then PATH.

    Returns:
        `checks`, and `ok`, which is true if every required check passed.
    """
    from synth.pipeline.diagnostics import diagnose_machine

    return diagnose_machine(backend, to_optional_path(hython))
