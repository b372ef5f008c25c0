"""Commands that check that tigersynth works on this machine."""

from typing import Any

import click

import tigersynth
from tigersynth.commands.common import hython_option, register_command
from tigersynth.commands.formatting import Report


@register_command("demo", uses_torch=True)
@click.option("-o", "--output", default="demo", metavar="DIR", help="Output directory.")
@click.option(
    "--survey", is_flag=True, help="Compose a small camera-trap survey instead of training a model."
)
def run_demo(**arguments: Any) -> Report:
    """Render a small run, then train a model or compose a survey, in a few minutes."""
    return tigersynth.demo(**arguments)


@register_command("doctor --backend houdini")
@click.option("--backend", help="Also run the conformance suite on blender or houdini.")
@hython_option
def run_doctor(**arguments: Any) -> Report:
    """Report missing dependencies, and how to install them."""
    return tigersynth.doctor(**arguments)
