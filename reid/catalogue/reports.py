"""The reports of the catalogue commands. Their keys are the keys of the `--json` output."""

from typing import Literal, NotRequired, TypedDict


class ImageProblem(TypedDict):
    """An image that `enroll` could not process as requested, with the reason."""

    photo: str
    reason: str
    box: list[float] | None  # of the animal; None if the reason concerns the whole file


class EnrollReport(TypedDict):
    """The result of `enroll`. `ok` is False if any image is unreadable."""

    catalogue: str
    ok: bool
    enrolled: int
    updated: int
    duplicates: int
    individuals: int  # in the whole catalogue, as is `proposed_groups`
    proposed_groups: int
    conflicts: list[ImageProblem]
    skipped: list[ImageProblem]
    unreadable: list[ImageProblem]


class Candidate(TypedDict):
    """The best-scoring enrolled image of one individual."""

    identity: str
    score: float
    side: Literal["left", "right"] | None
    photo: str
    photo_id: int
    probability: NotRequired[float]  # that it is the same flank; not for a text query
    ace: NotRequired[str]  # only for a text query


class IdentifyResult(TypedDict):
    """The verdict for one tiger, or for a file with none. A text query has only the first keys."""

    query: str
    verdict: Literal["match", "new", "uncertain", "unusable", "no tiger"]
    matches: list[Candidate]  # the most probable first
    side: Literal["left", "right"] | None
    reason: str | None
    box: NotRequired[list[float] | None]  # x, y, width and height, as fractions of the image
    seconds: NotRequired[float]  # the time of the frame in a video
    content: NotRequired[str]  # the file's hash, or "" if it was not read
    unreadable: NotRequired[bool]


class IdentifyReport(TypedDict):
    """The result of `identify`. `ok` is False if any image is unreadable."""

    ok: bool
    results: list[IdentifyResult]
    verdicts: dict[str, int]  # the number of results with each verdict
    unreadable: int
    table: NotRequired[str]  # the path of the results CSV
    report: NotRequired[str]  # the path of the HTML report


class DescribedMinutia(TypedDict):
    """One detected minutia. `place` is its x and y as fractions of the upright image."""

    type: str
    row: int
    place: list[float]


class ImageDescription(TypedDict):
    """The ACE description of one tiger, or the `reason` why it has none."""

    photo: str
    ace: str | None
    prose: str | None
    box: list[float] | None  # x, y, width and height, as fractions of the image
    reason: NotRequired[str]
    side: NotRequired[Literal["left", "right"] | None]
    picture: NotRequired[str]  # the path of the annotated copy
    minutiae: NotRequired[list[DescribedMinutia]]


class DescribeReport(TypedDict):
    """The result of `describe`. `ok` is False if any image is unreadable."""

    ok: bool
    descriptions: list[ImageDescription]
    unreadable: int


class IndividualSummary(TypedDict):
    """An individual's number of confirmed images of each side."""

    identity: str
    left: int
    right: int
    unsure: int


class IndividualsReport(TypedDict):
    """The result of `individuals`."""

    individuals: list[IndividualSummary]
    animals_at_least: int  # the individuals with an image of the more frequent side
    proposed_photos: int


class EditReport(TypedDict):
    """The summary of a `rename`, `merge`, `link` or `remove`, and its number of changed images."""

    done: str
    photos: int


class UndoReport(TypedDict):
    """The summary of the edit that `undo` reverted."""

    undone: str


class RedoReport(TypedDict):
    """The summary of the edit that `redo` restored."""

    redone: str


class ProposalsReport(TypedDict):
    """The path of the CSV that `proposals` wrote, and its numbers of rows and groups."""

    table: str
    photos: int
    groups: int
