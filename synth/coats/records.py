"""The JSON record that is stored beside each stripe map. Points are x, y in map pixels."""

from typing import NotRequired, TypedDict

type Point = tuple[float, float]


class MinutiaAngles(TypedDict):
    """A minutia's angles in degrees."""

    orientation: float  # 0 for a stripe that is perpendicular to the spine
    branching: NotRequired[float]  # between the two arms; absent for a ridge
    closing: NotRequired[float]  # at an enclosure's lower junction


class MinutiaRecord(MinutiaAngles):
    """One minutia of a generated coat."""

    type: str  # a value of MINUTIA_NAMES
    region: str
    row: int  # 0 for the upper scan row, 1 for the lower
    template: int  # the index in the template library
    keypoints: list[list[float]]  # in the order of KEYPOINT_ROLES
    crossing: list[float]  # the point at which the stripe crosses its row
    opening: tuple[Point, Point] | None  # the ends of the widest gap between its arms


class CoatRecord(TypedDict):
    """A coat's labels. A user-supplied stripe map has none, and records its file name instead."""

    ace: str  # the short code, or ""
    minutiae: list[MinutiaRecord] | None  # in scan path order
    source: NotRequired[str]
