"""The reports of `captures` and `records`. Their keys are the keys of the `--json` output."""

from typing import Literal, NotRequired, TypedDict


class SeasonSummary(TypedDict):
    """The effort and the counted captures of one season."""

    season: str
    start: str
    end: str
    stations: int
    occasions: int
    trap_days: float
    animals: int
    captures: int
    animals_at_several_stations: int


class ExclusionSummary(TypedDict):
    """The sightings that were not counted for one reason. `example` is the path of an image."""

    reason: str
    sightings: int
    individuals: list[str]
    example: str


class Renaming(TypedDict):
    """A name that the format cannot hold, and the label that replaces it."""

    name: str
    written_as: str


class FormatReport(TypedDict):
    """What the writer of one format reports."""

    coordinates: str | None  # the coordinate system and precision; None if none are written
    renamed: NotRequired[list[Renaming]]  # secr only
    repeats_in_an_occasion: NotRequired[int]  # secr only: captures that `proximity` cannot hold


class CapturesReport(FormatReport):
    """The result of `captures`."""

    directory: str
    format: str
    captures: int
    animals: int
    single_flanks_counted: Literal["left", "right"] | None
    seasons: list[SeasonSummary]
    exclusions: list[ExclusionSummary]
    events_awaiting_review: int
    photos_awaiting_review: int
    files: list[str]  # relative to `directory`, without the photographs


class RecordsReport(TypedDict):
    """The result of `records`."""

    table: str
    records: int
    animals: int
    single_flanks_counted: Literal["left", "right"] | None
    left_out: list[str]  # the individuals that the flank rule removed entirely
    without_station: int  # sightings, as is `without_time`
    without_time: int
    exclusions: list[ExclusionSummary]
    events_awaiting_review: int
    photos_awaiting_review: int
