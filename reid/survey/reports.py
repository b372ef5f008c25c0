"""The parts of the `survey` report. Their keys are the keys of the `--json` output."""

from typing import Literal, TypedDict

from reid.catalogue.database import Rejection, Verdict

type SightingVerdict = Verdict | Rejection | Literal["confirmed"]


class TigerResult(TypedDict):
    """One tiger of an event."""

    individual: str | None  # confirmed or proposed; None if it cannot be identified
    verdict: SightingVerdict
    score: float | None  # with another sighting of that animal, or else with its best candidate


class EventResult(TypedDict):
    """One passage of tigers at one station."""

    station: str | None
    start: str | None
    paths: list[str]
    tigers: list[TigerResult]


class ClockOffset(TypedDict):
    """The `seconds` that align the frames of `camera`, from `start` to `end`, with another's."""

    station: str
    camera: str | None
    reference_camera: str | None
    start: str
    end: str
    seconds: int
    triggers: int  # the number of triggers that agree on it


class AnimalSummary(TypedDict):
    """A confirmed individual or a proposed animal, with its numbers of events."""

    individual: str
    events: int
    confirmed_events: int
    stations: list[str]
