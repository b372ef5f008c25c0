"""Trapping effort: when each station operated, and how a season divides into occasions."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple, Self

from reid.captures.settings import ExportSettings
from reid.catalogue.database import Deployment

SECOND, DAY = timedelta(seconds=1), timedelta(days=1)
DEFAULT_SEASON_NAME = "all"  # if the deployments name no season, or there are none


class Interval(NamedTuple):
    """The times from `start` up to, and not including, `stop`."""

    start: datetime
    stop: datetime

    @property
    def last_second(self) -> datetime:
        """The inclusive end, as deployments tables state it."""
        return self.stop - SECOND

    def contains(self, time: datetime) -> bool:
        """Return whether `time` is in this interval."""
        return self.start <= time < self.stop


@dataclass(frozen=True)
class Station:
    """A station in one season. All its cameras together are one detector."""

    name: str
    deployments: tuple[Deployment, ...]
    operating_intervals: tuple[Interval, ...]  # disjoint, sorted and not empty

    def is_operating(self, time: datetime) -> bool:
        """Return whether the station counts as operating at `time`."""
        return any(interval.contains(time) for interval in self.operating_intervals)

    def compute_effort_days(self, period: Interval) -> float:
        """Return for how many days of `period` the station operated."""
        return sum(
            max((min(stop, period.stop) - max(start, period.start)) / DAY, 0)
            for start, stop in self.operating_intervals
        )


@dataclass(frozen=True, eq=False)
class Season:
    """A sampling period, which secr and camtrapR call a session."""

    name: str
    period: Interval
    stations: tuple[Station, ...]  # by name; empty if the catalogue has no deployments

    def compute_effort_days(self, period: Interval) -> float:
        """Return the sum of all stations' days of operation in `period`."""
        return sum(station.compute_effort_days(period) for station in self.stations)


@dataclass(frozen=True)
class Occasions:
    """The consecutive sampling occasions that cover a season."""

    start: datetime
    duration: timedelta
    count: int

    @classmethod
    def from_season(cls, season: Season, settings: ExportSettings) -> Self:
        """Return occasions that start at the last `occasion_start_hour` before any effort."""
        start = season.period.start.replace(hour=settings.occasion_start_hour, minute=0, second=0)
        if start > season.period.start:
            start -= DAY
        duration = settings.occasion_days * DAY
        return cls(start, duration, math.ceil((season.period.stop - start) / duration))

    def get_number(self, time: datetime) -> int:
        """Return the number, counted from 1, of the occasion that contains `time`."""
        return (time - self.start) // self.duration + 1

    def list_intervals(self) -> list[Interval]:
        """Return the interval of each occasion."""
        starts = (self.start + index * self.duration for index in range(self.count))
        return [Interval(start, start + self.duration) for start in starts]


def build_seasons(deployments: Iterable[Deployment], require_all_cameras: bool) -> list[Season]:
    """Return the seasons of `deployments` in time order, without stations that never operated.

    A station operates while any of its cameras does. With `require_all_cameras`, it does not
    operate during an outage of any of them.
    """
    groups: dict[str, dict[str, list[Deployment]]] = defaultdict(lambda: defaultdict(list))
    for deployment in deployments:
        groups[deployment.season or DEFAULT_SEASON_NAME][deployment.station].append(deployment)
    seasons = []
    for season_name, deployments_by_station in groups.items():
        stations = tuple(
            Station(name, tuple(members), intervals)
            for name, members in sorted(deployments_by_station.items())
            if (intervals := _compute_station_intervals(members, require_all_cameras))
        )
        if stations:
            start = min(station.operating_intervals[0].start for station in stations)
            stop = max(station.operating_intervals[-1].stop for station in stations)
            seasons.append(Season(season_name, Interval(start, stop), stations))
    return sorted(seasons, key=lambda season: season.period)


def list_camera_intervals(deployment: Deployment) -> list[Interval]:
    """Return the intervals in which the camera of `deployment` operated, in time order."""
    if deployment.start is None or deployment.end is None:
        return []
    deployed_interval = Interval(deployment.start, deployment.end + SECOND)
    return _subtract_intervals([deployed_interval], _list_outage_intervals([deployment]))


def _compute_station_intervals(
    deployments: Sequence[Deployment], require_all_cameras: bool
) -> tuple[Interval, ...]:
    intervals = _merge_intervals(
        interval for deployment in deployments for interval in list_camera_intervals(deployment)
    )
    outages = _list_outage_intervals(deployments) if require_all_cameras else []
    return tuple(_subtract_intervals(intervals, outages))


def _list_outage_intervals(deployments: Iterable[Deployment]) -> list[Interval]:
    return [
        Interval(start, end + SECOND)
        for deployment in deployments
        for start, end in deployment.outages
    ]


def _merge_intervals(intervals: Iterable[Interval]) -> list[Interval]:
    merged: list[Interval] = []
    for interval in sorted(intervals):
        if merged and interval.start <= merged[-1].stop:
            merged[-1] = Interval(merged[-1].start, max(merged[-1].stop, interval.stop))
        else:
            merged.append(interval)
    return merged


def _subtract_intervals(intervals: list[Interval], gaps: Iterable[Interval]) -> list[Interval]:
    for gap in gaps:
        intervals = [
            part
            for start, stop in intervals
            for part in (
                Interval(start, min(stop, gap.start)),
                Interval(max(start, gap.stop), stop),
            )
            if part.start < part.stop
        ]
    return intervals
