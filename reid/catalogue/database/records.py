"""The records that a catalogue stores. Every time is naive, in the survey's local time."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, NamedTuple, TypedDict

from synth.ace.sequence import Side

type Box = tuple[float, float, float, float]  # x, y, width and height, as fractions of the frame
type FileStatus = Literal["empty", "tiger", "unreadable"]  # "tiger" includes doubtful ones
type Rejection = Literal["not a tiger", "unidentifiable"]
type ReviewState = Literal["pending", "confirmed"] | Rejection
type Verdict = Literal["match", "new", "uncertain", "unusable"]
type Sex = Literal["female", "male"]
type AgeClass = Literal["cub", "subadult", "adult"]


class Outage(NamedTuple):
    """A period in which a camera was not working."""

    start: datetime
    end: datetime


@dataclass(frozen=True, kw_only=True)
class Deployment:
    """One camera at one station for one period. Without a `camera`, it covers all of them."""

    station: str
    camera: str | None = None
    latitude: float | None = None
    longitude: float | None = None
    easting: float | None = None  # metres in `crs`, as is `northing`
    northing: float | None = None
    crs: str | None = None
    start: datetime | None = None
    end: datetime | None = None
    outages: tuple[Outage, ...] = ()
    clock_offset_seconds: float = 0  # added to the camera's time
    utc_offset_minutes: int | None = None
    season: str | None = None
    deployment_id: int = 0  # set when it is stored


@dataclass(frozen=True, kw_only=True)
class MediaFile:
    """A still image or a video."""

    path: str  # absolute
    status: FileStatus
    size_bytes: int | None = None
    mtime_ns: int | None = None
    file_hash: str = ""
    pixel_hash: str = ""  # of the decoded pixels, which an edit to the EXIF does not change
    station: str | None = None
    camera: str | None = None
    camera_model: str | None = None
    camera_time: datetime | None = None  # as the camera recorded it
    capture_time: datetime | None = None  # corrected for the camera's clock
    deployment_id: int | None = None
    is_video: bool = False
    duration_seconds: float | None = None
    problem: str | None = None  # why `capture_time` is unreliable
    event_id: int | None = None
    file_id: int = 0  # set when it is stored


@dataclass(frozen=True, kw_only=True)
class NewImage:
    """An image to insert: one animal in one frame."""

    file_id: int
    box: Box | None
    crop_jpeg: bytes
    frame_seconds: float | None = None  # from the start of a video
    is_doubtful: bool = False  # whether the model doubts that it is a tiger
    is_box_given: bool = False  # whether `box` is the user's or MegaDetector's


@dataclass(frozen=True, kw_only=True)
class ImageRecord:
    """One animal in one frame, with its current labels and those of its file."""

    image_id: int
    file_id: int
    path: str
    file_hash: str
    box: Box | None  # None if format 1 stored it without one
    frame_seconds: float | None
    station: str | None
    camera: str | None
    capture_time: datetime | None
    deployment_id: int | None
    event_id: int | None
    sighting_id: int | None
    state: ReviewState
    individual: str | None  # set if and only if `state` is "confirmed"
    proposal: str | None  # the individual or group that the model proposes
    assigned_side: Side | None  # given by the user
    side: Side | None  # `assigned_side`, or else the model's prediction if that is confident
    is_doubtful: bool
    is_removed: bool
    is_compared: bool  # whether clustering has compared it with the other images
    is_box_given: bool = False
    is_declared_new: bool = False  # whether its decision was "new", with no name
    has_time_problem: bool = False  # whether its file has a `problem`, so its time is unreliable

    @property
    def frame_key(self) -> tuple[str | int, float | None]:
        """A value that is equal for two images of one frame, even in copies of a file."""
        return self.file_hash or self.file_id, self.frame_seconds


class ImageChanges(TypedDict, total=False):
    """New values for the columns of an image that an edit can change."""

    individual: str | None
    rejection: Rejection | None
    proposal: str | None
    assigned_side: Side | None
    is_declared_new: bool
    is_removed: bool


@dataclass(frozen=True)
class StoredFeatures:
    """The output of one model for one image."""

    confident_side: Side | None
    ace_code: str
    blob: bytes  # from `FlankFeatures.to_bytes`


@dataclass(frozen=True, kw_only=True)
class NewEvent:
    """An event to write."""

    station: str | None
    start: datetime | None
    end: datetime | None
    file_ids: Sequence[int]
    image_groups: Sequence[Sequence[int]]  # the image IDs of each sighting, the best first


@dataclass(frozen=True, kw_only=True)
class Event:
    """The files of one passage of animals at one station."""

    event_id: int
    station: str | None
    start: datetime | None
    end: datetime | None
    file_ids: tuple[int, ...]  # by capture time


class CachedCandidate(NamedTuple):
    """An image that resembles a sighting. It holds no name, so no decision invalidates it."""

    image_id: int
    query_image_id: int  # the image of the sighting that it resembles most
    score: float
    probability: float


@dataclass(frozen=True, kw_only=True)
class Sighting:
    """One tiger of one event. `state`, `individual` and `proposal` are those of its images."""

    sighting_id: int
    event_id: int
    station: str | None
    start: datetime | None  # of the event
    image_ids: tuple[int, ...]  # the best first
    state: ReviewState
    individual: str | None
    proposal: str | None
    verdict: Verdict | None
    score: float | None
    probability: float | None
    candidates: tuple[CachedCandidate, ...]  # the best first
    is_pinned: bool  # whether a person decided or split it, so that it is never regrouped
    is_skipped: bool
    is_compared: bool  # whether its proposal is that of its images under the active model


@dataclass(frozen=True, kw_only=True)
class Individual:
    """A named animal, with its number of confirmed images of each side."""

    name: str
    sex: Sex | None
    age_class: AgeClass | None
    notes: str | None
    left_count: int
    right_count: int
    unsure_count: int


@dataclass(frozen=True, kw_only=True)
class Edit:
    """One command or decision: the unit of undo and redo."""

    edit_id: int
    kind: str  # "survey", "enroll" or "decision"
    summary: str
    created: datetime | None  # None if format 1 stored it
    is_undone: bool
