"""The `doctor` command: check this machine's packages, renderer, GPUs and disk space.

Third-party packages are imported inside the checks, so a missing one is reported as a failed check.
"""

import functools
import importlib.metadata
import platform
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

from synth.common.errors import TigersynthError

if TYPE_CHECKING:
    from packaging.requirements import Requirement

    from synth.renderers.base import Renderer, RendererInfo
    from synth.renderers.conformance import Measurement

BACKEND_NAMES = ("blender", "houdini")
GIBIBYTE = 2**30
REQUIRED_DISK_BYTES = 3 * GIBIBYTE  # for a run of 24,000 images, with its bakes


class CheckResult(TypedDict):
    """The result of one check."""

    check: str  # its name
    ok: bool
    required: bool
    found: str  # what the check found or, if it failed, the error and its remedy


class DoctorReport(TypedDict):
    """The report of `doctor`. `ok` is true if every required check passed."""

    ok: bool
    checks: list[CheckResult]


def diagnose_machine(backend: str | None, hython_path: Path | None) -> DoctorReport:
    """Run every check, and return the results.

    Args:
        backend: "blender" or "houdini", to start that renderer and run the conformance suite on
            it. With None, Blender is checked only if it is installed, and nothing is installed.
        hython_path: Houdini's interpreter, or None to search for it.
    """
    backend_name = (backend or "blender").lower()
    if backend_name not in BACKEND_NAMES:
        raise TigersynthError(f'--backend must be {" or ".join(BACKEND_NAMES)}, got "{backend}"')
    results = [
        _run_check("Python", lambda: f"{platform.python_version()} on {platform.system()}"),
        *_check_packages(),
        *_check_renderer(backend_name, hython_path, may_install=bool(backend)),
        _run_check("GPU for training", _find_training_gpu, required=False),
        _run_check("disk", _check_disk_space, required=False),
    ]
    if backend and _passes_required_checks(results):
        results += _run_conformance_suite(backend_name, hython_path)
    return {"ok": _passes_required_checks(results), "checks": results}


def _passes_required_checks(results: list[CheckResult]) -> bool:
    return all(result["ok"] for result in results if result["required"])


def _run_check(name: str, check: Callable[[], str], required: bool = True) -> CheckResult:
    """Call `check`, which returns a description of what it found or raises if it fails."""
    try:
        description, passed = check(), True
    except (TigersynthError, ImportError) as error:
        description, passed = str(error), False
    return {"check": name, "ok": passed, "required": required, "found": description}


def _check_packages() -> list[CheckResult]:
    """Check the required packages and, as optional, any that this platform has no build of."""
    result = _run_check("packages", _check_required_packages)
    platform_result = _run_check("optional packages", _check_platform_packages, required=False)
    return [result, platform_result] if result["ok"] and not platform_result["ok"] else [result]


def _read_requirements(for_this_platform: bool) -> list[Requirement]:
    """Return tigersynth's requirements, without extras, for this platform or for only others."""
    from packaging.requirements import Requirement

    return [
        requirement
        for requirement in map(Requirement, importlib.metadata.requires("tigersynth") or ())
        if "extra ==" not in str(requirement.marker)
        and (requirement.marker is None or requirement.marker.evaluate()) == for_this_platform
    ]


def _get_installed_version(distribution_name: str) -> str | None:
    try:
        return importlib.metadata.version(distribution_name)
    except importlib.metadata.PackageNotFoundError:
        return None


def _check_required_packages() -> str:
    problems = {}
    for requirement in _read_requirements(for_this_platform=True):
        specifier = f'"{requirement.name}{requirement.specifier}"'
        if (version := _get_installed_version(requirement.name)) is None:
            problems[specifier] = f"{requirement.name} is not installed"
        elif not requirement.specifier.contains(version, prereleases=True):
            problems[specifier] = f"{requirement.name} {version} is not {requirement.specifier}"
    if problems:
        raise TigersynthError(
            f"{'; '.join(problems.values())}. Run: pip install {' '.join(problems)}"
        )
    return ", ".join(f"{name} {importlib.metadata.version(name)}" for name in ("numpy", "torch"))


def _check_platform_packages() -> str:
    names = [requirement.name for requirement in _read_requirements(for_this_platform=False)]
    if missing_names := [name for name in names if _get_installed_version(name) is None]:
        raise TigersynthError(
            f"PyPI has no build of {', '.join(missing_names)} for {platform.system()} on "
            f"{platform.machine()}, so the commands that need it are unavailable"
        )
    return ", ".join(names)


def _check_renderer(backend: str, hython_path: Path | None, may_install: bool) -> list[CheckResult]:
    """Start the renderer on the CPU and on a GPU, unless it is absent and not `may_install`."""
    name = backend.title()
    if not may_install:
        result = _run_check(name, _check_blender_installed, required=False)
        if not result["ok"]:
            return [result]
    query_renderer = functools.partial(_query_renderer, backend, hython_path)
    return [
        _run_check(name, lambda: query_renderer(gpu_index=None).version),
        _run_check("GPU for rendering", lambda: query_renderer(gpu_index=0).device, required=False),
    ]


def _check_blender_installed() -> str:
    from synth.renderers.blender import is_blender_installed

    if not is_blender_installed():
        raise TigersynthError(
            "not installed, and needed only for rendering. The first render installs it, as does: "
            "tigersynth doctor --backend blender"
        )
    return "installed"


def _start_renderer(backend: str, hython_path: Path | None, gpu_index: int | None) -> Renderer:
    from synth.common.parallel import count_available_cores
    from synth.renderers.base import RendererOptions
    from synth.renderers.registry import create_renderer

    options = RendererOptions(count_available_cores(), gpu_index, hython_path)
    return create_renderer(backend, options)


def _query_renderer(backend: str, hython_path: Path | None, gpu_index: int | None) -> RendererInfo:
    with _start_renderer(backend, hython_path, gpu_index) as renderer:
        return renderer.info


def _run_conformance_suite(backend: str, hython_path: Path | None) -> list[CheckResult]:
    from synth.body.tiger import build_tiger
    from synth.config.species import load_species
    from synth.renderers.conformance import ConformanceSuite

    def check_measurement(measure: Callable[[], Measurement]) -> str:
        return measure().format_or_raise()

    species = load_species()
    with _start_renderer(backend, hython_path, gpu_index=None) as renderer:
        suite = ConformanceSuite(renderer, build_tiger(species.chart), species)
        return [
            _run_check(name, functools.partial(check_measurement, measure))
            for name, measure in suite.checks.items()
        ]


def _find_training_gpu() -> str:
    import torch

    if torch.cuda.is_available():
        return torch.cuda.get_device_name()
    if not torch.backends.mps.is_available():
        raise TigersynthError("PyTorch finds no CUDA or Apple GPU, so training runs on the CPU")
    return "Apple's MPS"


def _check_disk_space() -> str:
    free_bytes = shutil.disk_usage(Path.cwd()).free
    if free_bytes < REQUIRED_DISK_BYTES:
        raise TigersynthError(
            f"{free_bytes / GIBIBYTE:.1f} GB free in the current directory; "
            f"24,000 images need {REQUIRED_DISK_BYTES // GIBIBYTE} GB"
        )
    return f"{free_bytes / GIBIBYTE:.0f} GB free in the current directory"
