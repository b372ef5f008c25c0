"""The command that reviews a survey's events."""

import click

import tigersynth
from tigersynth.commands.common import register_command
from tigersynth.commands.formatting import Report

LISTED_KEYS = ("sighting", "station", "start", "verdict", "individual")


@register_command("review tigers.db")
@click.argument("catalogue")
@click.option("--port", default=0, help="Port on 127.0.0.1; 0 selects a free one.")
@click.option("--no-browser", is_flag=True, help="Print the address, and open no browser.")
@click.option("--list", "lists_pending", is_flag=True, help="List what awaits review, and exit.")
def run_review(catalogue: str, port: int, no_browser: bool, lists_pending: bool) -> Report:
    """Confirm a survey's tigers in a local web application.

    Each decision is saved at once. Press Ctrl+C to stop, and repeat the command to continue.
    """
    if not lists_pending:
        return tigersynth.review(catalogue, port=port, open_browser=not no_browser)
    report: Report = tigersynth.pending(catalogue)
    if click.get_current_context().params["as_json"]:
        return report
    rows = [{key: sighting[key] for key in LISTED_KEYS} for sighting in report["sightings"]]
    return {"sightings": rows, "duplicates": report["duplicates"], "pending": report["pending"]}
