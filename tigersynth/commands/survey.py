"""The command that turns the card dumps of a camera-trap survey into events."""

from typing import Any

import click

import tigersynth
from tigersynth.commands.common import create_choice, gpu_option, register_command, workers_option
from tigersynth.commands.formatting import Report


@register_command("survey tigers.db cards --deployments deployments.csv", uses_torch=True)
@click.argument("catalogue")
@click.argument("directories", nargs=-1)
@click.option("--deployments", metavar="FILE", help="Table of stations and cameras: CSV or .xlsx.")
@click.option(
    "--layout",
    metavar="PATTERN",
    help="What each directory level names, such as season/station/camera.  [default: inferred]",
)
@click.option(
    "--gap",
    type=float,
    metavar="SECONDS",
    help="Longest interval within an event.  [default: the catalogue's, or 60]",
)
@click.option("--time-zone", metavar="ZONE", help="Zone of the clocks: Asia/Kolkata or +05:30.")
@click.option("--utm-zone", metavar="ZONE", help="Zone of the table's eastings, such as 44N.")
@click.option(
    "--date-order",
    type=create_choice("dmy", "mdy", "ymd"),
    help="Order of day, month and year in a table whose dates are ambiguous.",
)
@click.option(
    "--file-times", is_flag=True, help="Give a file that records no time its modification time."
)
@click.option("--model", metavar="DIR", help="Dense model.  [default: the catalogue's, or shipped]")
@workers_option
@gpu_option
def run_survey(catalogue: str, directories: tuple[str, ...], **arguments: Any) -> Report:
    """Group the frames on camera-trap cards into events, and propose which tiger each shows.

    DIRECTORIES are card dumps, such as Station/Camera/DCIM. Known files are skipped and decisions
    are kept, so repeat the command to resume it, or to add a card or a season.
    """
    return tigersynth.survey(catalogue, *directories, **arguments)
