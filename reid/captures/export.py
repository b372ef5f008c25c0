"""The `captures` and `records` commands."""

from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

from reid.captures import summary
from reid.captures.camtrap_dp import write_camtrap_dp
from reid.captures.camtrapr import encode_record_table, write_camtrapr
from reid.captures.history import CaptureHistory, count_individuals
from reid.captures.output_directory import stage_export
from reid.captures.plots import write_plots
from reid.captures.reports import CapturesReport, RecordsReport
from reid.captures.request import ExportRequest
from reid.captures.secr import write_secr
from reid.captures.selection import NO_STATION_REASON, NO_TIME_REASON, select_captures
from reid.captures.settings import ExportSettings, SelectionSettings
from reid.captures.wildbook import write_wildbook
from reid.catalogue.database import Catalogue
from synth.common.errors import TigersynthError, check_choice
from synth.io.atomic import write_bytes, write_new_file
from synth.io.json_files import write_json

WRITERS_BY_FORMAT = {
    "secr": write_secr,
    "camtrapr": write_camtrapr,
    "camtrap-dp": write_camtrap_dp,
    "wildbook": write_wildbook,
}


def export_captures(
    catalogue: Catalogue,
    format_name: str,
    directory: Path,
    selection: SelectionSettings,
    settings: ExportSettings,
) -> CapturesReport:
    """Write the capture history of `catalogue` to `directory`, with its plots and settings."""
    check_choice("format", format_name, WRITERS_BY_FORMAT)
    with stage_export(directory, format_name) as staging_directory:
        with catalogue.open_transaction(read_only=True):
            history = select_captures(catalogue, selection)
        _check_has_captures(history)
        request = ExportRequest(format_name, catalogue, history, settings, staging_directory)
        format_report = WRITERS_BY_FORMAT[format_name](request)
        write_plots(history, settings, staging_directory)
        if history.exclusions:
            write_bytes(staging_directory / "excluded.csv", summary.encode_exclusions(history))
        settings_record = {
            "tigersynth": version("tigersynth"),
            **asdict(selection),
            **asdict(settings),
        }
        write_json(staging_directory / "settings.json", settings_record, indent=2)
        paths = [path for path in staging_directory.rglob("*.*") if path.suffix != ".jpg"]
    summary.log_warnings(history)
    return {
        "directory": str(directory),
        "format": format_name,
        "captures": len(history.captures),
        "animals": count_individuals(history.captures),
        "single_flanks_counted": history.counted_side,
        "seasons": [summary.summarise_season(history, item, settings) for item in history.seasons],
        "exclusions": summary.summarise_exclusions(history),
        "events_awaiting_review": history.pending_event_count,
        "photos_awaiting_review": history.pending_photo_count,
        **format_report,
        "files": sorted(path.relative_to(staging_directory).as_posix() for path in paths),
    }


def write_records(catalogue: Catalogue, path: Path, selection: SelectionSettings) -> RecordsReport:
    """Write camtrapR's record table to the new file `path`, with a row for each capture."""
    with catalogue.open_transaction(read_only=True):
        history = select_captures(catalogue, selection)
    write_new_file(path, encode_record_table(history, path.suffix.lower() == ".xlsx"))
    summary.log_warnings(history)
    reasons = [exclusion.reason for exclusion in history.exclusions]
    counted_names = {capture.individual.name for capture in history.captures}
    unlinked_names = {capture.individual.name for capture in history.unlinked_captures}
    return RecordsReport(
        table=str(path),
        records=len(history.captures),
        animals=len(counted_names),
        single_flanks_counted=history.counted_side,
        left_out=sorted(unlinked_names - counted_names),
        without_station=reasons.count(NO_STATION_REASON),
        without_time=reasons.count(NO_TIME_REASON),
        exclusions=summary.summarise_exclusions(history),
        events_awaiting_review=history.pending_event_count,
        photos_awaiting_review=history.pending_photo_count,
    )


def _check_has_captures(history: CaptureHistory) -> None:
    """Raise TigersynthError, with the causes, if `history` has no capture to count."""
    if history.captures:
        return
    causes = [
        f"sightings excluded ({exclusion['reason']}): {exclusion['sightings']}"
        for exclusion in summary.summarise_exclusions(history)
    ]
    if history.pending_event_count:
        causes.append(
            f"events awaiting review: {history.pending_event_count}. Run: tigersynth review"
        )
    cause_text = "; ".join(causes) or "no tiger is confirmed. Run: tigersynth survey"
    raise TigersynthError(f"the catalogue has no capture to export; {cause_text}")
