"""Exporting capture histories for population analysis and data exchange."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from tigersynth.api import PathLike

if TYPE_CHECKING:
    from reid.captures.reports import CapturesReport, RecordsReport


def captures(
    catalogue: PathLike,
    *,
    format: str,
    output: PathLike,
    season: str | None = None,
    flanks: str = "auto",
    strict_flanks: bool = False,
    independence_minutes: float = 30,
    require_all_cameras: bool = False,
    exclude_cubs: bool = False,
    occasion_days: int = 1,
    occasion_start_hour: int = 0,
    detector: str = "proximity",
    coordinate_decimals: int = 1,
    time_zone: str | None = None,
    title: str | None = None,
    contributor: str | None = None,
) -> CapturesReport:
    """Write the confirmed, independent captures of each season, with effort and plots.

    Args:
        catalogue: The catalogue file.
        format: "secr", "camtrapr", "camtrap-dp" or "wildbook".
        output: A new or empty directory, or an earlier export in the same format.
        season: The name of the only season to export. None exports all.
        flanks: Which individuals are counted. "left" or "right": those with that flank known.
            "auto": the side that keeps more. "both": those with both flanks known. "all": every
            individual, which can count an animal twice.
        strict_flanks: Also exclude each capture that does not show the counted side.
        independence_minutes: The shortest gap between two captures of an individual at a station.
        require_all_cameras: Count no effort or capture while any camera of a station has an outage.
        exclude_cubs: Exclude the individuals whose age class is cub.
        occasion_days: The length of a sampling occasion.
        occasion_start_hour: The hour, from 0 to 23, at which an occasion starts.
        detector: "proximity" (one detection per individual, station and occasion) or "count".
        coordinate_decimals: The decimals of the degrees in Camtrap DP and Wildbook, from 0 to 6.
        time_zone: The zone of the cameras' clocks for Camtrap DP, such as "Asia/Kolkata" or
            "+05:30". None selects the offsets that the catalogue stores.
        title: The title of a Camtrap DP package.
        contributor: The person or organisation to contact about a Camtrap DP package.

    Returns:
        The numbers of `captures` and `animals`, a summary of the `seasons`, the `exclusions` by
        reason, the number of `events_awaiting_review`, and the `files`.
    """
    from reid.captures.export import export_captures
    from reid.captures.settings import ExportSettings, SelectionSettings
    from reid.catalogue.database import open_catalogue

    selection = SelectionSettings(
        season=None if season is None else str(season),
        flanks=flanks.lower(),
        strict_flanks=strict_flanks,
        independence_minutes=independence_minutes,
        require_all_cameras=require_all_cameras,
        exclude_cubs=exclude_cubs,
    )
    settings = ExportSettings(
        occasion_days=occasion_days,
        occasion_start_hour=occasion_start_hour,
        detector=detector.lower(),
        coordinate_decimals=coordinate_decimals,
        time_zone=time_zone,
        title=title,
        contributor=contributor,
    )
    with open_catalogue(Path(catalogue)) as database:
        return export_captures(database, format.lower(), Path(output), selection, settings)


def records(
    catalogue: PathLike,
    *,
    output: PathLike,
    season: str | None = None,
    flanks: str = "auto",
    strict_flanks: bool = False,
    independence_minutes: float = 30,
    require_all_cameras: bool = False,
    exclude_cubs: bool = False,
) -> RecordsReport:
    """Write a camtrapR record table of the confirmed, independent captures.

    Args:
        catalogue: The catalogue file. It needs no deployments.
        output: A new CSV or .xlsx file.
        season: As for `captures`.
        flanks: As for `captures`.
        strict_flanks: As for `captures`.
        independence_minutes: As for `captures`.
        require_all_cameras: As for `captures`.
        exclude_cubs: As for `captures`.

    Returns:
        The path of the `table`, its numbers of `records` and `animals`, the individuals that the
        flank rule has `left_out`, and all `exclusions` by reason.
    """
    from reid.captures.export import write_records
    from reid.captures.settings import SelectionSettings
    from reid.catalogue.database import open_catalogue
    from synth.io.output_checks import check_new_file

    selection = SelectionSettings(
        season=None if season is None else str(season),
        flanks=flanks.lower(),
        strict_flanks=strict_flanks,
        independence_minutes=independence_minutes,
        require_all_cameras=require_all_cameras,
        exclude_cubs=exclude_cubs,
    )
    check_new_file(Path(output))
    with open_catalogue(Path(catalogue)) as database:
        return write_records(database, Path(output), selection)
