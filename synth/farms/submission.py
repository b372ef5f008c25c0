"""The `farm` command: record the render's settings, then submit its shards to a scheduler."""

import functools
import json
import shlex
from collections.abc import Iterable
from typing import NotRequired

from synth.common.errors import TigersynthError
from synth.farms import openjd, slurm
from synth.farms.jobs import TaskResources, find_unfinished_shards, is_tracing_step
from synth.io.image_checks import UnreadableReport, add_unreadable
from synth.pipeline.generate import repair_coats
from synth.pipeline.render import start_render
from synth.pipeline.resources import RenderResources
from synth.renderers.registry import prepare_backend
from synth.runs.integrity import find_damage
from synth.runs.shards import Shard


class FarmReport(UnreadableReport, slurm.SlurmReport):
    """The report of `farm`. The optional keys depend on the engine and on `--dry-run`."""

    run: str
    shards: int
    job: NotRequired[str]  # openjd, in a dry run: the template as JSON
    template: NotRequired[str]  # openjd: the path of the template, in its bundle directory
    command: NotRequired[str]  # openjd: the command that runs the template


def submit_render(
    resources: RenderResources,
    engine: str,
    shard_count: int,
    task_resources: TaskResources,
    dry_run: bool,
) -> FarmReport:
    """Submit the unfinished shards to Slurm, or write an Open Job Description bundle.

    Args:
        resources: The result of `prepare_render`.
        engine: "slurm" or "openjd", in any case.
        shard_count: The number of shards into which the bakes and images are divided.
        task_resources: The resources of each task.
        dry_run: Whether only to report what would be submitted. A real submission makes the same
            checks before it writes anything.
    """
    run, plan, engine = resources.run, resources.plan, engine.lower()
    Shard(0, shard_count)  # validates `shard_count`
    report: FarmReport = {"run": str(run.root), "shards": shard_count}
    report = add_unreadable(report, resources.inputs.unreadable_images)
    if engine not in ("slurm", "openjd"):
        raise TigersynthError(f'--engine must be slurm or openjd, got "{engine}"')
    unfinished_shards = find_unfinished_shards(
        run, plan, shard_count, find_damage(run).stale_markers
    )
    if engine == "slurm":
        submit_jobs = functools.partial(
            slurm.submit_jobs, run, plan, shard_count, unfinished_shards, task_resources
        )
        slurm_report = submit_jobs(dry_run=True)
        if not dry_run:
            slurm.query_max_array_size()  # fails on a host without Slurm
            _start_farm_render(resources, unfinished_shards)
            slurm_report = submit_jobs(dry_run=False)
        return {**report, **slurm_report}
    path_parameters = openjd.list_path_parameters(run, resources.inputs, task_resources)
    template = openjd.build_template(plan, shard_count, path_parameters, task_resources)
    if dry_run:
        report["job"] = json.dumps(template, indent=2)
        return report
    _start_farm_render(resources, unfinished_shards)
    template_path = openjd.write_bundle(run.farm_directory / "bundle", template, path_parameters)
    report["template"] = str(template_path)
    report["command"] = shlex.join(openjd.build_run_command(template_path, path_parameters))
    return report


def _start_farm_render(resources: RenderResources, unfinished_steps: Iterable[str]) -> None:
    """Install the renderer if a task will need it, record the settings, and repair the coats.

    The renderer is installed on this host because a compute node may have no network access.
    """
    if any(is_tracing_step(step, resources.plan) for step in unfinished_steps):
        prepare_backend(resources.settings.backend)
    start_render(resources)
    repair_coats(resources.run, range(resources.run.generate_settings.individuals), None)
