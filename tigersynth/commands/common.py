"""The command group, command registration, and the options that several commands share."""

import functools
import json
import os
import shutil
import sys
from collections.abc import Callable
from typing import Any

import click

from tigersynth.commands.formatting import UNLIMITED_WIDTH, Report, format_report
from tigersynth.process import tune_malloc

type Decorator = Callable[[Any], Any]

run_argument = click.argument("run", default="run")
config_option = click.option("--config", metavar="FILE", help="TOML file of further settings.")
seed_option = click.option("--seed", type=int, help="Seed of all random sampling.  [default: 0]")
workers_option = click.option(
    "--workers",
    type=int,
    help="Number of processes; does not affect the result.  [default: one per core, up to 8]",
)
gpu_option = click.option("--gpu", is_flag=True, help="Use a GPU, or fail if there is none.")
hython_option = click.option(
    "--hython", metavar="FILE", help="Houdini's Python.  [default: $HFS/bin/hython, or on PATH]"
)


@click.group(
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
    epilog="""\b
Example:
  tigersynth generate --individuals 2000
  tigersynth render
  tigersynth train-retrieval""",
)
@click.version_option(package_name="tigersynth")
def cli() -> None:
    """Render synthetic tigers, train re-identification models, and identify real tigers."""


def combine_options(*decorators: Decorator) -> Decorator:
    """Return a decorator that is equivalent to stacking `decorators` in the given order."""

    def apply_decorators(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply_decorators


def create_choice(*values: str) -> click.Choice[str]:
    """Return a case-insensitive parameter type that accepts one of `values`."""
    return click.Choice(values, case_sensitive=False)


def get_summary_line(function: Callable[..., object]) -> str:
    """Return the first line of the docstring of `function`."""
    return (function.__doc__ or "").partition("\n")[0]


def register_command(
    example: str, uses_torch: bool = False
) -> Callable[[Callable[..., Report]], click.Command]:
    """Return a decorator that adds a function to `cli` as a command with a `--json` option.

    The command prints the function's report, and exits with status 1 if its `ok` is false.

    Args:
        example: A command line without the program's name, shown in the help. Its first word is
            the command's name.
        uses_torch: Whether the command runs a model. If so, malloc is tuned unless `--gpu` is set.
    """

    def add_command(function: Callable[..., Report]) -> click.Command:
        @functools.wraps(function)
        def run_command(as_json: bool, **arguments: Any) -> None:
            if uses_torch and not arguments.get("gpu"):
                tune_malloc()
            report = function(**arguments)
            if _is_primary_process():
                _print_report(report, as_json)
            if report.get("ok") is False:
                sys.exit(1)

        command = cli.command(
            example.split()[0],
            short_help=get_summary_line(function),  # click would truncate it
            epilog=f"\b\nExample:\n  tigersynth {example}",
        )(run_command)
        command.params.append(
            click.Option(["--json", "as_json"], is_flag=True, help="Print the report as JSON.")
        )
        return command

    return add_command


def _print_report(report: Report, as_json: bool) -> None:
    """Print `report` to stdout. Tables wrap only on a terminal, so a pipe gets one row per line."""
    max_width = shutil.get_terminal_size().columns if sys.stdout.isatty() else UNLIMITED_WIDTH
    click.echo(json.dumps(report) if as_json else "\n".join(format_report(report, max_width)))


def _is_primary_process() -> bool:
    """Return False in the processes of a torchrun job other than rank 0."""
    return "TORCHELASTIC_RUN_ID" not in os.environ or os.environ.get("RANK", "0") == "0"
