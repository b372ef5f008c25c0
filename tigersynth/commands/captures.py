"""Commands that export capture histories."""

from typing import Any

import click

import tigersynth
from tigersynth.commands.common import combine_options, create_choice, register_command
from tigersynth.commands.formatting import Report

selection_options = combine_options(
    click.option("--season", metavar="NAME", help="Export only this season.  [default: all]"),
    click.option(
        "--flanks",
        type=create_choice("auto", "left", "right", "both", "all"),
        default="auto",
        help="Count the individuals with this flank known. auto selects the side that keeps more; "
        "all can count an animal twice.",
    ),
    click.option(
        "--strict-flanks", is_flag=True, help="Exclude captures that do not show the counted side."
    ),
    click.option(
        "--independence-minutes",
        type=float,
        default=30,
        help="Shortest gap between two captures of an individual at a station.",
    ),
    click.option(
        "--require-all-cameras",
        is_flag=True,
        help="Count a station as not operating while any of its cameras has an outage.",
    ),
    click.option("--exclude-cubs", is_flag=True, help="Exclude individuals of the age class cub."),
)


@register_command("captures tigers.db --format secr -o secr")
@click.argument("catalogue")
@click.option(
    "--format",
    type=create_choice("secr", "camtrapr", "camtrap-dp", "wildbook"),
    required=True,
    help="Format to write.",
)
@click.option("-o", "--output", required=True, metavar="DIR", help="Output directory.")
@selection_options
@click.option("--occasion-days", default=1, help="Length of a sampling occasion.")
@click.option("--occasion-start-hour", default=0, help="Hour at which an occasion starts.")
@click.option(
    "--detector",
    type=create_choice("proximity", "count"),
    default="proximity",
    help="secr and camtrapr: one detection per individual, station and occasion, or all.",
)
@click.option(
    "--coordinate-decimals",
    default=1,
    help="camtrap-dp and wildbook: decimals of the degrees. 1 is about 11 km, and 6 is exact.",
)
@click.option(
    "--time-zone",
    metavar="ZONE",
    help="camtrap-dp: zone of the cameras' clocks, such as Asia/Kolkata.  [default: as stored]",
)
@click.option("--title", help="camtrap-dp: title of the package.")
@click.option("--contributor", metavar="NAME", help="camtrap-dp: contact for the package.")
def run_captures(**arguments: Any) -> Report:
    """Write capture histories for secr, camtrapR, Camtrap DP or Wildbook."""
    return tigersynth.captures(**arguments)


@register_command("records tigers.db -o records.csv")
@click.argument("catalogue")
@click.option("-o", "--output", required=True, metavar="FILE", help="New CSV or .xlsx file.")
@selection_options
def run_records(**arguments: Any) -> Report:
    """Write a camtrapR record table of the confirmed, independent captures."""
    return tigersynth.records(**arguments)
