"""The results of the review functions of the API. Times are the survey's local time."""

from typing import TypedDict


class CandidateReport(TypedDict):
    """An animal that a sighting may show."""

    individual: str
    confirmed: bool  # false for a proposed animal, whose name is temporary
    sighting: int | None  # the candidate's most similar sighting; None for an enrolled image
    score: float
    probability: float
    firm: bool
    conflict: str | None  # why it cannot be this animal
    last_station: str | None  # of its latest earlier sighting, or else its earliest later one
    last_time: str | None
    distance_metres: float | None


class ImageReport(TypedDict):
    """One animal in one frame."""

    image: int
    path: str
    side: str | None


class SightingReport(TypedDict):
    """One tiger of one event."""

    sighting: int
    station: str | None
    start: str | None
    verdict: str
    individual: str | None  # the proposal
    skipped: bool
    images: list[ImageReport]  # best first
    candidates: list[CandidateReport]  # best first


class GroupReport(TypedDict):
    """Pending sightings that firmly match one animal."""

    individual: str | None  # None if they are a new animal
    sightings: list[int]


class DuplicateReport(TypedDict):
    """Two confirmed individuals that may be one animal."""

    first: str
    second: str
    kind: str  # "stripes" or "left-right link"
    probability: float | None  # None for a link, which no stripes support


class PendingReport(TypedDict):
    """The result of `pending`."""

    pending: int
    sightings: list[SightingReport]
    groups: list[GroupReport]
    duplicates: list[DuplicateReport]


class DecideReport(TypedDict):
    """The result of `decide`, `annotate` and `distinguish`."""

    done: str
    individual: str | None
    photos: int


class ReviewReport(TypedDict):
    """The result of `review`."""

    decided: int
    pending: int
