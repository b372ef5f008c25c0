"""The capture and trap files of the R package secr, with a script that reads them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from reid.captures.coordinates import StationPositions, project_stations
from reid.captures.effort import Occasions, Season
from reid.captures.history import Capture
from reid.captures.labels import create_labels
from reid.captures.reports import FormatReport, Renaming
from reid.captures.request import ExportRequest
from synth.common.errors import TigersynthError
from synth.io.atomic import write_bytes

MAX_OCCASION_COUNT = 5000
USAGE_DECIMAL_COUNT = 5  # one second is 0.00001 days, so no effort rounds to zero
COVARIATE_GETTERS: dict[str, Callable[[Capture], str | None]] = {
    "flanks": lambda capture: capture.known_flanks,
    "sex": lambda capture: capture.individual.sex,
    "age": lambda capture: capture.individual.age_class,
}
# Each season is read alone: given several trap files, secr pairs them with the sessions in an
# order that depends on the locale.
SCRIPT_TEMPLATE = """\
# Run source("read_secr.R") in this directory. Coordinates are in metres: {system}.
library(secr)

read_season <- function(name, occasion_count) {{
  read.capthist(
    paste0("captures-", name, ".txt"), paste0("traps-", name, ".txt"),
    detector = "{detector}", fmt = "trapID", noccasions = occasion_count,
    covnames = c({covariates}), binary.usage = FALSE
  )
}}

season_names <- c({season_names})
seasons <- unname(Map(read_season, season_names, c({occasion_counts})))
captures <- if (length(seasons) == 1) seasons[[1]] else do.call(MS.capthist, seasons)
session(captures) <- season_names
print(summary(captures, terse = TRUE))
"""


@dataclass(frozen=True)
class _Labels:
    """The label of each name, by kind."""

    seasons: dict[str, str]
    stations: dict[str, str]
    individuals: dict[str, str]


def write_secr(request: ExportRequest) -> FormatReport:
    """Write captures-SEASON.txt and traps-SEASON.txt for each season, and read_secr.R."""
    request.check_has_deployments()
    history, settings = request.history, request.settings
    positions = project_stations(history.seasons)
    labels = _Labels(
        create_labels(season.name for season in history.seasons),
        create_labels(station.name for season in history.seasons for station in season.stations),
        create_labels(capture.individual.name for capture in history.captures),
    )
    covariates = [
        name
        for name, get_value in COVARIATE_GETTERS.items()
        if name == "flanks" or any(map(get_value, history.captures))
    ]
    occasion_counts, repeat_count = [], 0
    for season in history.seasons:
        occasions, season_label = (
            Occasions.from_season(season, settings),
            labels.seasons[season.name],
        )
        if occasions.count > MAX_OCCASION_COUNT:
            raise TigersynthError(
                f'season "{season.name}" has {occasions.count} occasions, and the limit is '
                f"{MAX_OCCASION_COUNT}. Check its deployments' dates, or raise occasion_days"
            )
        occasion_counts.append(occasions.count)
        captures = history.list_season_captures(season)
        rows = _list_capture_rows(captures, occasions, labels, covariates)
        if settings.detector == "proximity":
            rows = list(dict.fromkeys(rows))
            repeat_count += len(captures) - len(rows)
        # secr reads the number of occasions of an empty session from this row.
        empty_row = (season_label, "NONE", occasions.count, 0, *["NA"] * len(covariates))
        capture_header = ("session", "animal", "occasion", "detector", *covariates)
        capture_data = _encode_rows(capture_header, rows or [empty_row])
        write_bytes(request.directory / f"captures-{season_label}.txt", capture_data)
        trap_header = (
            "detector",
            "x",
            "y",
            f"days of effort in each occasion from {occasions.start}",
        )
        trap_data = _encode_rows(trap_header, _list_trap_rows(season, occasions, labels, positions))
        write_bytes(request.directory / f"traps-{season_label}.txt", trap_data)

    script = SCRIPT_TEMPLATE.format(
        system=positions.system,
        detector=settings.detector,
        covariates=_format_strings(covariates),
        season_names=_format_strings(labels.seasons[season.name] for season in history.seasons),
        occasion_counts=", ".join(map(str, occasion_counts)),
    )
    write_bytes(request.directory / "read_secr.R", script.encode())
    return FormatReport(
        coordinates=f"metres, {positions.system}",
        renamed=[
            Renaming(name=name, written_as=label)
            for mapping in (labels.seasons, labels.stations, labels.individuals)
            for name, label in mapping.items()
            if label != name
        ],
        repeats_in_an_occasion=repeat_count,
    )


def _list_capture_rows(
    captures: list[Capture], occasions: Occasions, labels: _Labels, covariates: list[str]
) -> list[tuple[object, ...]]:
    return [
        (
            labels.seasons[capture.season.name],
            labels.individuals[capture.individual.name],
            occasions.get_number(capture.start),
            labels.stations[capture.station],
            *(COVARIATE_GETTERS[name](capture) or "NA" for name in covariates),
        )
        for capture in captures
    ]


def _list_trap_rows(
    season: Season, occasions: Occasions, labels: _Labels, positions: StationPositions
) -> list[tuple[object, ...]]:
    intervals = occasions.list_intervals()
    return [
        (
            labels.stations[station.name],
            *(f"{metres:.1f}" for metres in positions.metres[season, station.name]),
            *(_format_usage(station.compute_effort_days(interval)) for interval in intervals),
        )
        for station in season.stations
    ]


def _format_usage(day_count: float) -> str:
    return f"{day_count:.{USAGE_DECIMAL_COUNT}f}".rstrip("0").rstrip(".")


def _format_strings(labels: Iterable[str]) -> str:
    return ", ".join(f'"{label}"' for label in labels)


def _encode_rows(header: tuple[str, ...], rows: list[tuple[object, ...]]) -> bytes:
    """Return space-separated lines, with `header` as a comment."""
    return "".join(" ".join(map(str, row)) + "\n" for row in [("#", *header), *rows]).encode()
