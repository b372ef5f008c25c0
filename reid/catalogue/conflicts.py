"""The constraints on an identity: two tigers of one frame differ, and travel takes time."""

import bisect
import math
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from reid.catalogue.database import Deployment, ImageRecord
from synth.common.errors import TigersynthError

# Far above a tiger's walking speed, so that a small clock error causes no conflict.
MAX_SPEED_METRES_PER_SECOND = 10
EARTH_RADIUS_METRES = 6_371_000


class ConflictError(TigersynthError):
    """A decision that contradicts the catalogue.

    Attributes:
        can_force: Whether a wrong clock could explain it, so that the user may overrule it.
    """

    def __init__(self, message: str, can_force: bool = False) -> None:
        """Store `message` and `can_force`."""
        super().__init__(message)
        self.can_force = can_force


class _Visit(NamedTuple):
    time: datetime
    station: str


def locate_stations(deployments: Iterable[Deployment]) -> dict[str, Deployment]:
    """Return the last of `deployments` that has coordinates, for each station that has one."""
    return {
        deployment.station: deployment
        for deployment in deployments
        if deployment.latitude is not None or deployment.easting is not None
    }


def compute_distance(first: Deployment | None, second: Deployment | None) -> float | None:
    """Return the metres between two deployments, or None if they have no comparable coordinates."""
    if first is None or second is None:
        return None
    degrees = (first.latitude, first.longitude, second.latitude, second.longitude)
    if len(radians := [math.radians(angle) for angle in degrees if angle is not None]) == 4:
        latitude, longitude, other_latitude, other_longitude = radians
        haversine = (
            math.sin((other_latitude - latitude) / 2) ** 2
            + math.cos(latitude)
            * math.cos(other_latitude)
            * math.sin((other_longitude - longitude) / 2) ** 2
        )
        return 2 * EARTH_RADIUS_METRES * math.asin(min(math.sqrt(haversine), 1))
    projected = (first.easting, first.northing, second.easting, second.northing)
    metres = [value for value in projected if value is not None]
    if len(metres) == 4 and first.crs == second.crs:
        return math.dist(metres[:2], metres[2:])
    return None


def is_impossible_travel(seconds: float, metres: float | None) -> bool:
    """Return whether no tiger can be at two stations `metres` apart within `seconds`.

    If the distance is unknown, only the same second is impossible.
    """
    if metres is None:
        return abs(seconds) < 1
    return metres > MAX_SPEED_METRES_PER_SECOND * abs(seconds)


def find_conflict(
    first: Sequence[ImageRecord], second: Sequence[ImageRecord], deployments: Iterable[Deployment]
) -> str | None:
    """Return why the images `first` and the images `second` cannot show one tiger, or None."""
    return find_frame_conflict(first, second) or find_travel_conflict(first, second, deployments)


def find_frame_conflict(first: Sequence[ImageRecord], second: Sequence[ImageRecord]) -> str | None:
    """Return a reason if an image of `first` and another of `second` are in one frame."""
    image_ids_by_frame: dict[object, set[int]] = {}
    for image in first:
        image_ids_by_frame.setdefault(image.frame_key, set()).add(image.image_id)
    for image in second:
        if image_ids_by_frame.get(image.frame_key, set()) - {image.image_id}:
            return f"they are two tigers in one frame of {image.path}"
    return None


def find_travel_conflict(
    first: Sequence[ImageRecord], second: Sequence[ImageRecord], deployments: Iterable[Deployment]
) -> str | None:
    """Return a reason if no tiger can travel between an image of `first` and one of `second`."""
    locations = locate_stations(deployments)
    visits = _list_visits(second)
    for visit in _list_visits(first):
        # By the triangle inequality, only the nearest earlier and later visits can conflict.
        start, stop = bisect.bisect_left(visits, visit), bisect.bisect_right(visits, visit)
        for other in visits[max(start - 1, 0) : stop + 1]:
            if other.station == visit.station:
                continue
            metres = compute_distance(locations.get(visit.station), locations.get(other.station))
            if is_impossible_travel((other.time - visit.time).total_seconds(), metres):
                distance = "" if metres is None else f", {metres:.0f} m away,"
                return (
                    f'one is at station "{visit.station}" at {visit.time}, and the other at '
                    f'station "{other.station}"{distance} at {other.time}'
                )
    return None


def _list_visits(images: Sequence[ImageRecord]) -> list[_Visit]:
    """Return the distinct times and stations of those `images` whose time is reliable, in order."""
    return sorted(
        {
            _Visit(image.capture_time, image.station)
            for image in images
            if image.capture_time and image.station and not image.has_time_problem
        }
    )
