"""An Open Job Description bundle of a render, for Deadline Cloud or `openjd run`."""

import sys
from pathlib import Path
from typing import Literal, NamedTuple

from synth.common.errors import TigersynthError
from synth.farms.jobs import TaskResources, build_render_command
from synth.io.json_files import write_json
from synth.runs.directory import RunDirectory
from synth.runs.inputs import InputFiles
from synth.runs.plan import Plan
from synth.runs.shards import RENDER_STEPS

type TemplateNode = dict[str, object]  # a JSON object that the Open Job Description schema defines

TERMINATION_GRACE_SECONDS = 30  # between SIGTERM and SIGKILL
# Sources its first argument, with no positional parameters, then runs the remaining arguments.
SETUP_WRAPPER_SCRIPT = (
    'set -e; setup=$1; shift; command=("$@"); set --; source "$setup"; exec "${command[@]}"'
)


class PathParameter(NamedTuple):
    """A job parameter of type PATH. Deadline Cloud transfers its files by `data_flow`."""

    name: str
    path: Path  # absolute
    data_flow: Literal["NONE", "IN", "INOUT"]
    input_name: str | None = None  # the option of `render` that receives it, if it is an input


def list_path_parameters(
    run: RunDirectory, inputs: InputFiles, task_resources: TaskResources
) -> list[PathParameter]:
    """Return every path that a task uses. A farm may remap them, and none is interpolated."""
    parameters = [PathParameter("Run", run.root.absolute(), "INOUT")]
    if task_resources.setup_script:
        parameters.append(PathParameter("Setup", task_resources.setup_script.absolute(), "IN"))
    if task_resources.hython_path:  # installed on the workers, so it is not transferred
        parameters.append(PathParameter("Hython", task_resources.hython_path.absolute(), "NONE"))
    return parameters + [
        PathParameter(name.title(), path, "IN", name) for name, path in inputs.paths.items()
    ]


def build_template(
    plan: Plan,
    shard_count: int,
    path_parameters: list[PathParameter],
    task_resources: TaskResources,
) -> TemplateNode:
    """Return the job template that renders `plan` in `shard_count` shards."""
    if task_resources.account or task_resources.partition:
        raise TigersynthError(
            "--account and --partition apply only to Slurm. Omit them with --engine openjd"
        )
    definitions = [{"name": "Python", "type": "STRING", "default": sys.executable}]
    definitions += [
        {
            "name": parameter.name,
            "type": "PATH",
            "objectType": "DIRECTORY" if parameter.path.is_dir() else "FILE",
            "dataFlow": parameter.data_flow,
        }
        for parameter in path_parameters
    ]
    input_options = [
        argument
        for parameter in path_parameters
        if parameter.input_name
        for argument in (f"--{parameter.input_name}", "{{Param." + parameter.name + "}}")
    ]
    return {
        "specificationVersion": "jobtemplate-2023-09",
        "name": "tigersynth",
        "parameterDefinitions": definitions,
        "steps": [
            _build_step(step_index, plan, shard_count, input_options, task_resources)
            for step_index in range(len(RENDER_STEPS))
        ],
    }


def write_bundle(
    bundle_directory: Path, template: TemplateNode, path_parameters: list[PathParameter]
) -> Path:
    """Write the job bundle that `deadline bundle submit` reads, and return its template's path.

    The paths are in a file of their own, because a PATH parameter's default must be relative.
    """
    values = [{"name": name, "value": str(path)} for name, path, *_ in path_parameters]
    write_json(bundle_directory / "parameter_values.json", {"parameterValues": values}, indent=2)
    template_path = bundle_directory / "template.json"
    write_json(template_path, template, indent=2)
    return template_path


def build_run_command(template_path: Path, path_parameters: list[PathParameter]) -> list[str]:
    """Return the `openjd run` command for the template at `template_path`."""
    command = ["openjd", "run", str(template_path)]
    for parameter in path_parameters:
        command += ["-p", f"{parameter.name}={parameter.path}"]
    return command


def _build_step(
    step_index: int,
    plan: Plan,
    shard_count: int,
    input_options: list[str],
    task_resources: TaskResources,
) -> TemplateNode:
    step = RENDER_STEPS[step_index]
    gpu_count = task_resources.get_gpu_count(step, plan)
    hython_path = "{{Param.Hython}}" if task_resources.hython_path else None
    command = build_render_command(
        step, gpu_count > 0, "{{Param.Run}}", hython_path, "{{Param.Python}}"
    )
    command += input_options
    definition: TemplateNode = {"name": step.title()}
    if step != "index":
        command += ["--shard", "{{Task.Param.Shard}}" + f"/{shard_count}"]
        if task_resources.cpu_count:
            command += ["--workers", str(task_resources.cpu_count)]
        shard_range = f"0-{shard_count - 1}" if shard_count > 1 else "0"
        definition["parameterSpace"] = {
            "taskParameterDefinitions": [{"name": "Shard", "type": "INT", "range": shard_range}]
        }
    if task_resources.setup_script:
        command = ["bash", "-c", SETUP_WRAPPER_SCRIPT, "bash", "{{Param.Setup}}", *command]
    if earlier_steps := RENDER_STEPS[:step_index]:  # a step receives its dependencies' outputs
        definition["dependencies"] = [{"dependsOn": name.title()} for name in earlier_steps]
    amounts = {
        "vcpu": task_resources.cpu_count,
        "memory": task_resources.memory_mib,
        "gpu": gpu_count,
    }
    requirements = [
        {"name": f"amount.worker.{name}", "min": amount}
        for name, amount in amounts.items()
        if amount
    ]
    if requirements:
        definition["hostRequirements"] = {"amounts": requirements}
    definition["script"] = {"actions": {"onRun": _build_action(command, task_resources)}}
    return definition


def _build_action(command: list[str], task_resources: TaskResources) -> TemplateNode:
    action: TemplateNode = {
        "command": command[0],
        "args": command[1:],
        "cancelation": {
            "mode": "NOTIFY_THEN_TERMINATE",
            "notifyPeriodInSeconds": TERMINATION_GRACE_SECONDS,
        },
    }
    if task_resources.time_limit_minutes:
        action["timeout"] = 60 * task_resources.time_limit_minutes
    return action
