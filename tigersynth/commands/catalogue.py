"""Commands that maintain a catalogue of real tigers, and identify the tigers in images."""

from typing import Any

import click

import tigersynth
from tigersynth.commands.common import (
    Decorator,
    combine_options,
    get_summary_line,
    gpu_option,
    register_command,
)
from tigersynth.commands.formatting import Report

catalogue_argument = click.argument("catalogue")
csv_output_option = click.option(
    "-o", "--output", required=True, metavar="FILE.csv", help="New CSV or .xlsx file to write."
)
station_option = click.option(
    "--station", help="Station of each image for which no CSV file gives one."
)
force_option = click.option(
    "--force", is_flag=True, help="Overrule a conflict that a wrong clock or sex can explain."
)
image_input_options = combine_options(
    click.argument("photos", nargs=-1),
    click.option("--boxes", metavar="FILE", help="MegaDetector's JSON output for the images."),
    click.option(
        "--model", metavar="DIR", help="Dense model.  [default: the catalogue's, or shipped]"
    ),
    gpu_option,
)


@register_command("enroll tigers.db known_tigers", uses_torch=True)
@catalogue_argument
@click.option("--name", help="Name of the individual that every image shows.")
@click.option("--unnamed", is_flag=True, help="Ignore subdirectory names, and propose groups.")
@station_option
@force_option
@image_input_options
def run_enroll(catalogue: str, photos: tuple[str, ...], **arguments: Any) -> Report:
    """Add images to a catalogue.

    PHOTOS are directories with a subdirectory for each individual; CSV files; unnamed images, for
    which groups are proposed; or a results CSV file whose decision column is filled in.
    """
    return tigersynth.enroll(catalogue, *photos, **arguments)


@register_command(
    "identify tigers.db trap_07 -o results.csv --report evidence.html", uses_torch=True
)
@catalogue_argument
@click.option("--text", help="Search by this description, in ACE code or prose.")
@click.option("--top", default=5, help="Number of candidates for each query.")
@station_option
@click.option(
    "-o", "--output", "--csv", metavar="FILE.csv", help="Write the results, with a decision column."
)
@click.option("--report", metavar="FILE.html", help="Write an HTML report of the visual evidence.")
@image_input_options
def run_identify(catalogue: str, photos: tuple[str, ...], **arguments: Any) -> Report:
    """Identify each tiger in the images, or report that it is new.

    PHOTOS are image files, directories or CSV files.
    """
    return tigersynth.identify(catalogue, *photos, **arguments)


@register_command("describe tiger.jpg --draw marked", uses_torch=True)
@click.option("--draw", metavar="DIR", help="Write copies of the images with the minutiae marked.")
@image_input_options
def run_describe(photos: tuple[str, ...], **arguments: Any) -> Report:
    """Transcribe the stripes of each tiger as ACE code and prose.

    PHOTOS are image files, directories or CSV files.
    """
    return tigersynth.describe(*photos, **arguments)


def register_catalogue_command(example: str, *parameters: Decorator) -> None:
    """Register the API function that `example` names, with CATALOGUE followed by `parameters`.

    The command's help is the first line of that function's docstring.
    """
    api_function = getattr(tigersynth, example.split()[0])

    def call_api_function(**arguments: Any) -> Report:
        return api_function(**arguments)

    call_api_function.__doc__ = get_summary_line(api_function)
    add_parameters = combine_options(catalogue_argument, *parameters)
    register_command(example)(add_parameters(call_api_function))


register_catalogue_command("individuals tigers.db")
register_catalogue_command(
    "rename tigers.db tiger-3 Raja", click.argument("old"), click.argument("new")
)
register_catalogue_command(
    "merge tigers.db tiger-4 Raja", click.argument("name"), click.argument("into"), force_option
)
register_catalogue_command(
    "link tigers.db Raja tiger-9", click.argument("left"), click.argument("right"), force_option
)
register_catalogue_command("remove tigers.db tiger-5", click.argument("name"))
register_catalogue_command("undo tigers.db")
register_catalogue_command("redo tigers.db")
register_catalogue_command("proposals tigers.db -o groups.csv", csv_output_option)
