"""The input of `enroll`, `identify` and `describe`: a file, with the labels that the user gave."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Literal

from reid.catalogue.database import AgeClass, Box, Rejection, Sex
from synth.ace.sequence import Side

logger = logging.getLogger(__name__)

# "yes" and "named" refer to an existing name. "new" may come with a name, in `identity`.
type Decision = Literal["yes", "named", "new", "no", "undecided"] | Rejection

POSITIVE_DECISIONS = ("yes", "named", "new")
# Written before a hash in a results CSV, so that a spreadsheet does not convert it to a number.
HASH_PREFIX = "#"


@dataclass(frozen=True)
class ImageInput:
    """One file to search for tigers, or with a `box` one animal in it."""

    path: Path
    identity: str | None = None
    station: str | None = None
    camera: str | None = None
    capture_time: datetime | None = None
    side: Side | None = None
    box: Box | None = None
    is_box_detected: bool = False  # `box` is MegaDetector's, so the animal may be of any species
    is_empty: bool = False  # MegaDetector found no animal, so the file is not read
    frame_seconds: float | None = None  # selects a frame of a video
    decision: Decision | None = None
    proposed_identity: str | None = None  # the `identity` cell beside `decision`
    content_hash: str | None = None  # of the file that `decision` was made for
    sex: Sex | None = None
    age_class: AgeClass | None = None
    notes: str | None = None
    root: Path | None = None  # the directory argument in which the file was found
    location: str | None = None  # the table and row that name the file

    @property
    def names_one_animal(self) -> bool:
        """Whether it has a name or a decision, which can refer to only one animal."""
        return bool(self.identity or self.decision)

    @property
    def is_negative(self) -> bool:
        """Whether its decision only changes an enrolled image, and never enrolls one."""
        return self.decision not in (None, *POSITIVE_DECISIONS)

    @property
    def asserts_tiger(self) -> bool:
        """Whether a person says that it shows a tiger, which overrules the model."""
        return bool(self.names_one_animal or self.side or (self.box and not self.is_box_detected))


def format_path(path: Path) -> str:
    """Return `path` as valid Unicode, with "?" for each byte that could not be decoded."""
    return str(path).encode(errors="replace").decode()


def apply_labels(
    inputs: list[ImageInput], identity: str | None, station: str | None
) -> list[ImageInput]:
    """Return `inputs` with `identity` overriding their own, and `station` as their default."""
    return [
        replace(source, identity=identity or source.identity, station=source.station or station)
        for source in inputs
    ]


def unify_stations(inputs: list[ImageInput], known_stations: Iterable[str]) -> list[ImageInput]:
    """Return `inputs` with one spelling for the stations that differ only in case or spacing.

    That is the spelling in `known_stations`, or else the first in `inputs`.
    """
    stations = list(dict.fromkeys(source.station for source in inputs if source.station))
    spelling_by_key: dict[str, str] = {}
    spellings: dict[str | None, str] = {}
    for station in [*sorted(known_stations), *stations]:
        key = "".join(station.casefold().split())
        spellings[station] = spelling_by_key.setdefault(key, station)
    for station in stations:
        if spellings[station] != station:
            logger.warning('station "%s" is read as "%s"', station, spellings[station])
    return [replace(source, station=spellings.get(source.station)) for source in inputs]
