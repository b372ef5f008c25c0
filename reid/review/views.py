"""The JSON data of the pages about sightings. A `build` function gives None for an empty page."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from reid.catalogue.database import Box, Catalogue, Edit, ImageRecord, Sighting
from reid.catalogue.database.schema import format_time
from reid.catalogue.decisions import EDIT_KIND
from reid.review.decisions import compute_version
from reid.review.pending import describe_candidate
from reid.review.reports import CandidateReport
from reid.survey.review_queue import Candidate, ReviewQueue

# Each grid fits a laptop's screen, so that no decision covers a tile that the user has not seen.
MATCHES_PAGE_SIZE = 9
POSSIBLE_PAGE_SIZE = 18


@dataclass(frozen=True)
class EditView:
    """An edit that can be undone or redone."""

    edit_id: int
    summary: str


@dataclass(frozen=True)
class StatusView:
    """What the header and footer of every page show."""

    catalogue: str
    sighting_count: int
    pending_count: int
    possible_count: int
    undo: EditView | None
    redo: EditView | None


@dataclass(frozen=True)
class ImageView:
    """One animal in one frame."""

    image_id: int
    side: str | None
    camera: str | None
    time: str | None
    path: str
    box: Box | None
    is_confirmed: bool

    @classmethod
    def from_record(cls, image: ImageRecord) -> Self:
        """Return the view of `image`."""
        return cls(
            image_id=image.image_id,
            side=image.side,
            camera=image.camera,
            time=format_time(image.capture_time),
            path=image.path,
            box=image.box,
            is_confirmed=image.state == "confirmed",
        )


@dataclass(frozen=True)
class SightingView:
    """One tiger of one event. A decision returns `sighting_id` and `version` to the server."""

    sighting_id: int
    version: str
    station: str | None
    start: str | None
    state: str
    individual: str | None
    is_skipped: bool
    images: list[ImageView]  # best first


@dataclass(frozen=True)
class CandidateView:
    """A candidate, with the images to show for it."""

    report: CandidateReport
    version: str | None  # of its sighting
    sighting_count: int
    sex: str | None
    age_class: str | None
    query_image_ids: list[int]  # the sighting's best-matching image of each flank, best first
    images: list[ImageView]  # those that they match, and then the rest of its sighting


@dataclass(frozen=True)
class EventPage:
    """A sighting, its candidates and the other tigers of its event."""

    sighting: SightingView
    verdict: str
    time_problem: str | None
    companions: list[SightingView]
    candidates: list[CandidateView]


@dataclass(frozen=True)
class MatchesPage:
    """Some firm matches to the animal at `index` of `count`."""

    index: int
    count: int
    name: str
    is_confirmed: bool
    sighting_count: int
    sightings: list[SightingView]
    references: list[ImageView]


@dataclass(frozen=True)
class PossiblePage:
    """The page at `index` of `count`, of unidentified sightings."""

    index: int
    count: int
    sightings: list[SightingView]


def build_status(catalogue: Catalogue, queue: ReviewQueue) -> StatusView:
    """Return the counts, and the decisions that undo and redo would apply to."""
    return StatusView(
        catalogue=catalogue.path.name,
        sighting_count=queue.sighting_count,
        pending_count=queue.pending_count,
        possible_count=len(queue.list_unidentified()),
        undo=_build_edit_view(catalogue.get_next_undo(EDIT_KIND)),
        redo=_build_edit_view(catalogue.get_next_redo(EDIT_KIND)),
    )


def build_event_page(
    catalogue: Catalogue, queue: ReviewQueue, sighting_id: int | None, skipped_id: int | None
) -> EventPage | None:
    """Return the page of `sighting_id` or, if that is None, of the next sighting in the queue.

    `skipped_id` is a sighting that the user has just skipped.
    """
    if sighting_id is None:
        sighting_id = _find_next_sighting(catalogue, queue, skipped_id)
    if sighting_id is None:
        return None
    sighting = catalogue.get_sighting(sighting_id)
    item = queue.get_item(sighting_id)
    flagged_image = next((image for image in item.images if image.has_time_problem), None)
    return EventPage(
        sighting=build_sighting_view(catalogue, sighting),
        verdict=item.verdict,
        time_problem=catalogue.get_file(flagged_image.file_id).problem if flagged_image else None,
        companions=[
            build_sighting_view(catalogue, other)
            for other in catalogue.list_event_sightings(sighting.event_id)
            if other.sighting_id != sighting_id
        ],
        candidates=[_build_candidate_view(catalogue, candidate) for candidate in item.candidates],
    )


def build_matches_page(catalogue: Catalogue, queue: ReviewQueue, index: int) -> MatchesPage | None:
    """Return the most certain sightings of the firm group at `index`, which wraps around."""
    if not (groups := queue.list_groups()):
        return None
    index %= len(groups)
    group = groups[index]
    sightings = _build_sighting_views(catalogue, group.sighting_ids[:MATCHES_PAGE_SIZE])
    references = build_image_views(catalogue, group.reference_image_ids) or sightings[0].images
    best_by_side = {image.side: image for image in reversed(references)}
    flanks = [best_by_side[side] for side in ("left", "right") if side in best_by_side]
    return MatchesPage(
        index=index,
        count=len(groups),
        name=group.name,
        is_confirmed=group.is_confirmed,
        sighting_count=len(group.sighting_ids),
        sightings=sightings,
        references=flanks or references[:1],
    )


def build_possible_page(
    catalogue: Catalogue, queue: ReviewQueue, state: str, index: int
) -> PossiblePage | None:
    """Return the page at `index`, which wraps around, of the unidentified sightings in `state`."""
    if state == "pending":
        sighting_ids = queue.list_unidentified()
    else:
        sighting_ids = [sighting.sighting_id for sighting in catalogue.list_sightings(state)]
    if not sighting_ids:
        return None
    page_count = math.ceil(len(sighting_ids) / POSSIBLE_PAGE_SIZE)
    index %= page_count
    shown_ids = sighting_ids[index * POSSIBLE_PAGE_SIZE :][:POSSIBLE_PAGE_SIZE]
    return PossiblePage(index, page_count, _build_sighting_views(catalogue, shown_ids))


def build_image_views(catalogue: Catalogue, image_ids: Sequence[int]) -> list[ImageView]:
    """Return the views of `image_ids` in that order, without repeats."""
    image_by_id = {image.image_id: image for image in catalogue.get_images(image_ids)}
    return [ImageView.from_record(image_by_id[image_id]) for image_id in dict.fromkeys(image_ids)]


def build_sighting_view(catalogue: Catalogue, sighting: Sighting) -> SightingView:
    """Return the view of `sighting`."""
    return SightingView(
        sighting_id=sighting.sighting_id,
        version=compute_version(sighting),
        station=sighting.station,
        start=format_time(sighting.start),
        state=sighting.state,
        individual=sighting.individual,
        is_skipped=sighting.is_skipped,
        images=build_image_views(catalogue, sighting.image_ids),
    )


def _build_sighting_views(catalogue: Catalogue, sighting_ids: Sequence[int]) -> list[SightingView]:
    return [build_sighting_view(catalogue, catalogue.get_sighting(item)) for item in sighting_ids]


def _find_next_sighting(
    catalogue: Catalogue, queue: ReviewQueue, skipped_id: int | None
) -> int | None:
    """Return the head of the queue or, once only skipped sightings remain, each one in turn."""
    if not (head_ids := queue.list_pending(1)):
        return None
    if skipped_id is None or not catalogue.get_sighting(head_ids[0]).is_skipped:
        return head_ids[0]
    pending_ids = sorted(queue.list_pending())
    return next((item for item in pending_ids if item > skipped_id), pending_ids[0])


def _build_candidate_view(catalogue: Catalogue, candidate: Candidate) -> CandidateView:
    sighting = catalogue.get_sighting(candidate.sighting_id) if candidate.sighting_id else None
    individual = catalogue.get_individual(candidate.name) if candidate.is_confirmed else None
    image_ids = [pair.image_id for pair in candidate.pairs]
    return CandidateView(
        report=describe_candidate(candidate),
        version=compute_version(sighting) if sighting else None,
        sighting_count=candidate.sighting_count,
        sex=individual.sex if individual else None,
        age_class=individual.age_class if individual else None,
        query_image_ids=[pair.query_image_id for pair in candidate.pairs],
        images=build_image_views(
            catalogue, [*image_ids, *(sighting.image_ids if sighting else ())]
        ),
    )


def _build_edit_view(edit: Edit | None) -> EditView | None:
    return EditView(edit.edit_id, edit.summary) if edit else None
