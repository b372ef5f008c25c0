"""Grouping a survey's files into events, by station and time gap."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np

from reid.survey.clocks import Triggers, estimate_offset
from reid.survey.reports import ClockOffset

EPOCH = datetime(1970, 1, 1)
# A camera that is idle for this long may have been redeployed, with its clock set again.
MAX_STEADY_CLOCK_IDLE_SECONDS = 60 * 24 * 3600
MIN_REPORTED_OFFSET_SECONDS = 5  # a smaller difference is trigger delay


class TimedFile(NamedTuple):
    """What grouping needs of a file. `seconds` is its capture time since EPOCH, if it has one."""

    seconds: float | None
    file_id: int
    station: str | None
    camera: str | None
    deployment_id: int | None
    duration_seconds: float
    has_tiger: bool


@dataclass(frozen=True)
class FileGroup:
    """The files of one event in time order, with times on the station's reference clock."""

    station: str | None
    start: datetime | None
    end: datetime | None
    files: list[TimedFile]


def to_seconds(time: datetime) -> float:
    """Return the naive `time` as seconds since EPOCH."""
    return (time - EPOCH).total_seconds()


def group_files(
    files: Iterable[TimedFile], gap_seconds: float, corrected_deployment_ids: Collection[int] = ()
) -> tuple[list[FileGroup], list[ClockOffset]]:
    """Return the events that have a tiger, and the clock offsets that were estimated for them.

    Files with a tiger are chained while they are at most `gap_seconds` apart. An empty file joins
    the nearest event within `gap_seconds` but does not extend it, so continuous false triggers
    cannot join two passages. A file with no time or no station is an event by itself.

    Args:
        files: Every file of the survey, in any order.
        gap_seconds: The longest interval within an event.
        corrected_deployment_ids: The deployments whose clock offset the user's table gives.
    """
    groups: list[FileGroup] = []
    files_by_station: dict[str, list[TimedFile]] = defaultdict(list)
    for file in files:
        if file.station is not None and file.seconds is not None:
            files_by_station[file.station].append(file)
        elif file.has_tiger:
            time = None if file.seconds is None else _to_time(file.seconds)
            groups.append(FileGroup(file.station, time, time, [file]))
    offsets = []
    for station, station_files in sorted(files_by_station.items()):
        aligned_files, station_offsets = _align_clocks(
            station, station_files, corrected_deployment_ids
        )
        offsets += station_offsets
        groups += _split_at_gaps(station, aligned_files, gap_seconds)
    groups.sort(key=lambda group: (group.start or datetime.max, group.station or ""))
    return groups, offsets


def _align_clocks(
    station: str, files: list[TimedFile], corrected_deployment_ids: Collection[int]
) -> tuple[list[TimedFile], list[ClockOffset]]:
    """Return one station's `files` sorted on a common clock, and the offsets that this took.

    The reference is a camera whose offset the table gives, or else the first camera by name.
    """
    periods = sorted(
        _split_clock_periods(files),
        key=lambda period: (
            period[0].deployment_id not in corrected_deployment_ids,
            period[0].camera or "",
        ),
    )
    aligned_periods: list[tuple[list[TimedFile], Triggers]] = []
    offsets = []
    for period in periods:
        camera, triggers = period[0].camera, _find_triggers(period)
        estimates = [
            (estimate, reference[0].camera)
            for reference, reference_triggers in aligned_periods
            if reference[0].camera != camera
            and period[0].deployment_id not in corrected_deployment_ids
            and (estimate := estimate_offset(reference_triggers, triggers))
        ]
        if estimates:
            estimate, reference_camera = max(estimates, key=lambda item: item[0].trigger_count)
            if abs(estimate.seconds) >= MIN_REPORTED_OFFSET_SECONDS:
                offsets.append(
                    ClockOffset(
                        station=station,
                        camera=camera,
                        reference_camera=reference_camera,
                        start=str(_to_time(_get_seconds(period[0]))),
                        end=str(_to_time(_get_seconds(period[-1]))),
                        seconds=estimate.seconds,
                        triggers=estimate.trigger_count,
                    )
                )
                period = [
                    file._replace(seconds=_get_seconds(file) + estimate.seconds) for file in period
                ]
                triggers = _find_triggers(period)
        aligned_periods.append((period, triggers))
    return sorted(file for period, _ in aligned_periods for file in period), offsets


def _split_clock_periods(files: list[TimedFile]) -> Iterator[list[TimedFile]]:
    """Yield the sorted files of each period in which one camera's clock was not set."""
    files_by_clock: dict[tuple[str | None, int | None], list[TimedFile]] = defaultdict(list)
    for file in sorted(files):
        files_by_clock[file.camera, file.deployment_id].append(file)
    for clock_files in files_by_clock.values():
        intervals = np.diff([file.seconds for file in clock_files])
        starts = np.flatnonzero(intervals > MAX_STEADY_CLOCK_IDLE_SECONDS) + 1
        for start, stop in itertools.pairwise([0, *starts, len(clock_files)]):
            yield clock_files[start:stop]


def _find_triggers(files: list[TimedFile]) -> Triggers:
    return Triggers.from_frames(
        np.array([file.seconds for file in files]), np.array([file.has_tiger for file in files])
    )


def _split_at_gaps(station: str, files: list[TimedFile], gap_seconds: float) -> list[FileGroup]:
    """Return the events among the sorted `files` of one station."""
    members: list[list[TimedFile]] = []
    starts: list[float] = []
    ends: list[float] = []
    for file in files:
        if not file.has_tiger:
            continue
        if not ends or _get_seconds(file) - ends[-1] > gap_seconds:
            members.append([])
            starts.append(_get_seconds(file))
            ends.append(_get_seconds(file))
        members[-1].append(file)
        ends[-1] = max(ends[-1], _get_end_seconds(file))
    for file in files:
        if file.has_tiger or not members:
            continue
        next_index = bisect.bisect(starts, _get_seconds(file))
        distance, index = min(
            (max(starts[index] - _get_end_seconds(file), _get_seconds(file) - ends[index]), index)
            for index in range(max(next_index - 1, 0), min(next_index + 1, len(starts)))
        )
        if distance <= gap_seconds:
            members[index].append(file)
    return [
        FileGroup(
            station,
            _to_time(min(map(_get_seconds, event_files))),
            _to_time(max(map(_get_end_seconds, event_files))),
            sorted(event_files),
        )
        for event_files in members
    ]


def _get_seconds(file: TimedFile) -> float:
    assert file.seconds is not None
    return file.seconds


def _get_end_seconds(file: TimedFile) -> float:
    return _get_seconds(file) + file.duration_seconds


def _to_time(seconds: float) -> datetime:
    return EPOCH + timedelta(seconds=round(seconds))
