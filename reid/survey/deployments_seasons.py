"""Combining a new deployments table with the stored one, and naming its seasons."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from reid.catalogue.database import Deployment
from reid.survey.deployments import get_period
from reid.survey.layout_names import NameRegistry, get_name_key

logger = logging.getLogger(__name__)

MIN_SEASON_GAP = timedelta(days=30)  # with no camera running


def merge_deployments(
    stored: Sequence[Deployment], table: Sequence[Deployment], used_ids: Collection[int]
) -> list[Deployment]:
    """Return the rows of `table`, after the `stored` rows that it does not replace.

    A table may hold only a new season or a new area, so a stored season that has files is kept if
    `table` has no row in its period. Otherwise, only its stations that have files and are not in
    those rows are kept. Every row of the result has a season.

    Args:
        stored: The catalogue's deployments.
        table: The rows that the user gave.
        used_ids: The IDs of the stored deployments that have files.
    """
    by_season = defaultdict[str | None, list[Deployment]](list)
    for deployment in stored:
        by_season[deployment.season].append(deployment)
    kept = []
    for season_rows in by_season.values():
        start = min(get_period(row)[0] for row in season_rows)
        end = max(get_period(row)[1] for row in season_rows)
        restated = {
            get_name_key(row.station)
            for row in table
            if get_period(row)[0] <= end - timedelta(days=1)
            and start + timedelta(days=1) <= get_period(row)[1]
        }
        used = {get_name_key(row.station) for row in season_rows if row.deployment_id in used_ids}
        if restated:
            kept += [row for row in season_rows if get_name_key(row.station) in used - restated]
        elif used:
            kept += season_rows
    if kept:
        logger.info("Kept %d stored deployments that the table does not restate", len(kept))
    registry = NameRegistry((row.station, row.camera) for row in table)
    for index, row in enumerate(kept):
        station, camera = registry.register(row.station, row.camera)
        kept[index] = replace(row, station=station, camera=camera)
    return name_seasons([*kept, *table])


def name_seasons(deployments: Sequence[Deployment]) -> list[Deployment]:
    """Return `deployments`, with a season for each one that has none.

    A season ends where no camera runs for `MIN_SEASON_GAP`. It takes the name that one of its rows
    has, or else the year of its start: "2026", then "2026-2".
    """
    groups: list[list[Deployment]] = []
    latest_end = datetime.min
    for deployment in sorted(deployments, key=get_period):
        start, end = get_period(deployment)
        if not groups or start - latest_end > MIN_SEASON_GAP:
            groups.append([])
        groups[-1].append(deployment)
        latest_end = max(latest_end, end)

    used_names = {deployment.season for deployment in deployments}
    season_by_deployment: dict[Deployment, str] = {}
    for group in groups:
        year = get_period(group[0])[0].year
        names = itertools.chain([str(year)], (f"{year}-{n}" for n in itertools.count(2)))
        season = next((row.season for row in reversed(group) if row.season), None)
        season = season or next(name for name in names if name not in used_names)
        used_names.add(season)
        season_by_deployment |= dict.fromkeys(group, season)
    return [replace(row, season=row.season or season_by_deployment[row]) for row in deployments]
