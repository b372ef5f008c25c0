"""Correcting a file's time for its camera's clock, and finding the deployment that it lies in."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import PurePath
from typing import NamedTuple

from reid.catalogue.database import Deployment, MediaFile
from reid.survey.deployments import get_period
from reid.survey.layout_names import SEASON_PATTERN, get_camera_key, get_name_key

# The values of `MediaFile.problem`.
NO_TIME = "no time"
CLOCK_RESET = "clock reset"
NO_DEPLOYMENT = "no deployment"
OUTSIDE_DEPLOYMENT = "outside its deployment"
IN_OUTAGE = "in an outage"
SEVERAL_DEPLOYMENTS = "fits several deployments"

REMEDY_BY_PROBLEM = {
    NO_TIME: "If their modification times are the camera's, give --file-times",
    CLOCK_RESET: "Give --deployments, with camera_time and true_time for this camera",
    NO_DEPLOYMENT: "Add the station to the deployments table",
    OUTSIDE_DEPLOYMENT: "Correct its dates in the table, or fill in camera_time and true_time",
    IN_OUTAGE: "Correct the outage in the table, if the camera was working",
    SEVERAL_DEPLOYMENTS: "Put each season and each camera in a directory that the table names",
}
LAST_RESET_YEAR = 2001  # a clock that loses power restarts in 1970, 1980, 2000 or 2001


class ResolvedTime(NamedTuple):
    """The fields of a `MediaFile` that follow from the deployments table."""

    capture_time: datetime | None
    deployment_id: int | None = None
    problem: str | None = None


class TimeResolver:
    """Applies one deployments table to files, without reading them."""

    def __init__(self, deployments: Sequence[Deployment], directories: Iterable[str]) -> None:
        """Index `deployments`. `directories` are all those of the survey that hold files."""
        self._by_station = defaultdict[str | None, list[Deployment]](list)
        for deployment in deployments:
            self._by_station[deployment.station].append(deployment)
        self._has_table = bool(deployments)
        # One name with a year in it may be that of a project that continued in later years.
        self._has_season_directories = len(set(map(_find_season_name, directories)) - {None}) > 1
        self._list_candidates = functools.cache(self._select_candidates)

    def resolve_file(self, file: MediaFile) -> MediaFile:
        """Return `file` with the `capture_time`, `deployment_id` and `problem` of the table."""
        return replace(file, **self._resolve_time(file)._asdict())

    def _resolve_time(self, file: MediaFile) -> ResolvedTime:
        camera_time = file.camera_time
        if camera_time is None:
            return ResolvedTime(None, problem=NO_TIME)
        if not self._has_table:
            is_reset = camera_time.year <= LAST_RESET_YEAR
            return ResolvedTime(camera_time, problem=CLOCK_RESET if is_reset else None)
        candidates = self._list_candidates(file.station, file.camera, get_directory(file))
        if not candidates:
            return ResolvedTime(camera_time, problem=NO_DEPLOYMENT)

        times = [(_correct_time(camera_time, row), row) for row in candidates]
        fits = [(time, row) for time, row in times if not _measure_excess(time, row)]
        if not fits:
            nearest_time, _ = min(times, key=lambda pair: _measure_excess(*pair))
            return ResolvedTime(nearest_time, problem=OUTSIDE_DEPLOYMENT)
        if len({time for time, _ in fits}) > 1:
            return ResolvedTime(camera_time, problem=SEVERAL_DEPLOYMENTS)
        # A file of an unknown camera was taken by whichever of a pair was working.
        time, row = min(fits, key=lambda pair: _is_in_outage(*pair))
        return ResolvedTime(
            time, row.deployment_id, IN_OUTAGE if _is_in_outage(time, row) else None
        )

    def _select_candidates(
        self, station: str | None, camera: str | None, directory: str
    ) -> list[Deployment]:
        """Return the deployments that the files of `camera` in `directory` may belong to."""
        rows = self._by_station[station]
        camera_key = get_camera_key(camera) if camera else None
        rows = [
            row for row in rows if not row.camera or get_camera_key(row.camera) == camera_key
        ] or rows
        season_name = _find_season_name(directory)
        if season_name and self._has_season_directories:
            season_key = get_name_key(season_name)
            named_rows = [row for row in rows if get_name_key(row.season or "") == season_key]
            dated_rows = [row for row in rows if _overlaps_years(row, season_name)]
            rows = [row for row in rows if row in named_rows or row in dated_rows] or rows
        return rows


def get_directory(file: MediaFile) -> str:
    """Return the path of the directory of `file`."""
    return str(PurePath(file.path).parent)


def _find_season_name(directory: str) -> str | None:
    return next(filter(SEASON_PATTERN.fullmatch, reversed(PurePath(directory).parts)), None)


def _overlaps_years(deployment: Deployment, season_name: str) -> bool:
    """Return whether `deployment` ran in a year of `season_name`, such as 2025 or 2025-26."""
    if not (year_match := re.search(r"(\d{4})(\D\d\d)?", season_name)):
        return False
    first_year = int(year_match[1])
    start, end = get_period(deployment)
    return start.year <= first_year + bool(year_match[2]) and first_year <= end.year


def _correct_time(camera_time: datetime, deployment: Deployment) -> datetime:
    start, end = get_period(deployment)
    offset = timedelta(seconds=round(deployment.clock_offset_seconds))
    # A clock that was reset during the deployment was right until then.
    if abs(offset) > end - start and start <= camera_time <= end:
        return camera_time
    return camera_time + offset


def _measure_excess(time: datetime, deployment: Deployment) -> timedelta:
    """Return how far `time` lies outside the period of `deployment`; zero if it is inside."""
    start, end = get_period(deployment)
    return max(start - time, time - end, timedelta())


def _is_in_outage(time: datetime, deployment: Deployment) -> bool:
    return any(outage.start <= time <= outage.end for outage in deployment.outages)
