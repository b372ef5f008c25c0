"""The records of a capture history, which every export format reads."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from reid.captures.effort import Season
from reid.catalogue.database import ImageRecord, Individual
from synth.ace.sequence import Side

type Flanks = Literal["left", "right", "both", "unknown"]

FLANKS_BY_PRESENCE: dict[tuple[bool, bool], Flanks] = {  # has a left image, has a right image
    (True, True): "both",
    (True, False): "left",
    (False, True): "right",
    (False, False): "unknown",
}


@dataclass(frozen=True)
class Capture:
    """One independent detection of one individual at one station."""

    individual: Individual
    season: Season
    station: str
    start: datetime  # of the first image
    end: datetime  # of the last image
    images: tuple[ImageRecord, ...]  # in time order

    @property
    def visible_flanks(self) -> Flanks:
        """The flanks that this capture's images show."""
        sides = {image.side for image in self.images}
        return FLANKS_BY_PRESENCE["left" in sides, "right" in sides]

    @property
    def known_flanks(self) -> Flanks:
        """The flanks of the individual that the whole catalogue has."""
        return FLANKS_BY_PRESENCE[self.individual.left_count > 0, self.individual.right_count > 0]


@dataclass(frozen=True)
class Exclusion:
    """The images of one sighting or capture that is not counted, with the reason."""

    reason: str
    images: tuple[ImageRecord, ...]


@dataclass(frozen=True)
class CaptureHistory:
    """The captures that an analysis may count, and everything that it may not."""

    seasons: list[Season]  # in time order
    captures: list[Capture]  # in time order
    unlinked_captures: list[Capture]  # valid but for the flank rule; also in `exclusions`
    exclusions: list[Exclusion]
    counted_side: Side | None  # None if the flank rule is "both" or "all"
    pending_event_count: int
    pending_photo_count: int  # enrolled images that belong to no event

    def list_season_captures(self, season: Season) -> list[Capture]:
        """Return the counted captures of `season`, in time order."""
        return [capture for capture in self.captures if capture.season is season]

    def list_shared_captures(self) -> list[tuple[Capture, bool]]:
        """Return counted and unlinked captures in time order, each with whether it is counted.

        Formats for data exchange keep an unlinked capture, without its individual's identifier.
        """
        pairs = [(capture, True) for capture in self.captures]
        pairs += [(capture, False) for capture in self.unlinked_captures]
        return sorted(pairs, key=lambda pair: pair[0].start)


def count_individuals(captures: list[Capture]) -> int:
    """Return the number of distinct individuals in `captures`."""
    return len({capture.individual.name for capture in captures})
