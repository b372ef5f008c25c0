"""The list of what awaits review."""

from reid.catalogue.database import Catalogue
from reid.catalogue.database.schema import format_time
from reid.review.reports import (
    CandidateReport,
    DuplicateReport,
    GroupReport,
    ImageReport,
    PendingReport,
    SightingReport,
)
from reid.survey.review_queue import Candidate, ReviewItem, ReviewQueue
from synth.common.errors import TigersynthError


def list_pending(catalogue: Catalogue, queue: ReviewQueue, limit: int | None) -> PendingReport:
    """Return the first `limit` pending sightings (None: all), the firm groups and duplicates."""
    if limit is not None and limit < 0:
        raise TigersynthError(f"limit must be 0 or more, got {limit}")
    return PendingReport(
        pending=queue.pending_count,
        sightings=[
            _describe_sighting(queue.get_item(sighting_id))
            for sighting_id in queue.list_pending(limit)
        ],
        groups=[
            GroupReport(
                individual=group.name if group.is_confirmed else None,
                sightings=list(group.sighting_ids),
            )
            for group in queue.list_groups()
        ],
        duplicates=[
            DuplicateReport(
                first=pair.first,
                second=pair.second,
                kind=pair.kind,
                probability=pair.probability if pair.kind == "stripes" else None,
            )
            for pair in queue.list_duplicates(catalogue)
        ],
    )


def describe_candidate(candidate: Candidate) -> CandidateReport:
    """Return the JSON form of `candidate`."""
    return CandidateReport(
        individual=candidate.name,
        confirmed=candidate.is_confirmed,
        sighting=candidate.sighting_id,
        score=round(candidate.score, 2),
        probability=round(candidate.probability, 4),
        firm=candidate.is_firm,
        conflict=candidate.conflict,
        last_station=candidate.last_station,
        last_time=format_time(candidate.last_time),
        distance_metres=candidate.distance_metres,
    )


def _describe_sighting(item: ReviewItem) -> SightingReport:
    return SightingReport(
        sighting=item.sighting.sighting_id,
        station=item.sighting.station,
        start=format_time(item.sighting.start),
        verdict=item.verdict,
        individual=item.individual,
        skipped=item.sighting.is_skipped,
        images=[
            ImageReport(image=image.image_id, path=image.path, side=image.side)
            for image in item.images
        ],
        candidates=list(map(describe_candidate, item.candidates)),
    )
