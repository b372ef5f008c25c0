"""Summaries of a capture history, and warnings about what could bias an analysis."""

import logging
from collections import defaultdict

from reid.captures.effort import DAY, Occasions, Season
from reid.captures.history import CaptureHistory, Exclusion, count_individuals
from reid.captures.reports import ExclusionSummary, SeasonSummary
from reid.captures.settings import ExportSettings
from synth.io.csv_files import encode_csv

logger = logging.getLogger(__name__)

MAX_CLOSED_SEASON_DAYS = 180


def summarise_season(
    history: CaptureHistory, season: Season, settings: ExportSettings
) -> SeasonSummary:
    """Return the effort and the counts of `season`."""
    captures = history.list_season_captures(season)
    stations_by_individual = defaultdict(set)
    for capture in captures:
        stations_by_individual[capture.individual.name].add(capture.station)
    return SeasonSummary(
        season=season.name,
        start=str(season.period.start.date()),
        end=str(season.period.last_second.date()),
        stations=len(season.stations or {capture.station for capture in captures}),
        occasions=Occasions.from_season(season, settings).count,
        trap_days=round(season.compute_effort_days(season.period), 2),
        animals=len(stations_by_individual),
        captures=len(captures),
        animals_at_several_stations=sum(
            len(stations) > 1 for stations in stations_by_individual.values()
        ),
    )


def summarise_exclusions(history: CaptureHistory) -> list[ExclusionSummary]:
    """Return a summary of the exclusions of `history` for each reason."""
    groups: dict[str, list[Exclusion]] = defaultdict(list)
    for exclusion in history.exclusions:
        groups[exclusion.reason].append(exclusion)
    return [
        ExclusionSummary(
            reason=reason,
            sightings=len(group),
            individuals=sorted({name for item in group if (name := item.images[0].individual)}),
            example=group[0].images[0].path,
        )
        for reason, group in sorted(groups.items())
    ]


def encode_exclusions(history: CaptureHistory) -> bytes:
    """Return a CSV table with a row for each excluded image."""
    rows = [
        (exclusion.reason, image.individual, image.station, image.capture_time, image.path)
        for exclusion in history.exclusions
        for image in exclusion.images
    ]
    return encode_csv([("reason", "individual", "station", "time", "path"), *rows])


def log_warnings(history: CaptureHistory) -> None:
    """Warn about pending reviews, and about choices that can bias a population estimate."""
    if history.pending_event_count:
        logger.warning(
            "events awaiting review, which the captures lack: %d. Run: tigersynth review",
            history.pending_event_count,
        )
    lower_bound = max(
        count_individuals(
            [item for item in history.captures if item.known_flanks in (side, "both")]
        )
        for side in ("left", "right")
    )
    if lower_bound < count_individuals(history.captures):
        logger.warning(
            'flanks is "all": the %d individuals may be as few as %d animals, because unlinked '
            "flanks can belong to one animal",
            *(count_individuals(history.captures), max(lower_bound, 1)),
        )
    if cub_captures := [item for item in history.captures if item.individual.age_class == "cub"]:
        logger.warning(
            "cubs among the individuals: %d. Their captures depend on their mother's, and "
            "--exclude-cubs omits them",
            count_individuals(cub_captures),
        )
    for season in history.seasons:
        day_count = (season.period.stop - season.period.start) / DAY
        if season.stations and day_count > MAX_CLOSED_SEASON_DAYS:
            logger.warning(
                'season "%s" lasts %.0f days, so the population may not be closed. A season '
                "column in the deployments table can divide it",
                *(season.name, day_count),
            )
