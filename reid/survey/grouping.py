"""Bringing a catalogue's events and sightings up to date with its files."""

import itertools
import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import partial

from reid.catalogue.database import Catalogue, Event, ImageRecord, NewEvent
from reid.catalogue.database.survey import detach_files
from reid.catalogue.index import read_flank_features
from reid.dense.features import FlankFeatures
from reid.dense.matcher import Matcher, select_query_frames
from reid.dense.quality import NEW_VERDICT_MINIMUMS, compute_quality, find_quality_failure
from reid.survey.clustering import REFERENCE_FLANK_COUNT
from reid.survey.events import FileGroup, TimedFile, group_files, to_seconds
from reid.survey.graph import mark_regrouped
from reid.survey.reports import ClockOffset
from reid.survey.tracking import Detection, StripeRelation, Track, separate_tigers
from synth.common.progress import create_progress_bar

logger = logging.getLogger(__name__)

EVENTS_PER_TRANSACTION = 100
# Looser than the verdict "new": views of one passage share their light, and so match easily.
MAX_MISMATCH_PROBABILITY = 0.5

type MatcherFactory = Callable[[], Matcher[int]]


def update_events(
    catalogue: Catalogue, create_matcher: MatcherFactory, gap_seconds: float
) -> list[ClockOffset]:
    """Group all survey files, store the events that changed, and return the estimated offsets.

    A sighting that a person has decided or split keeps its images.
    """
    corrected_deployment_ids = {
        deployment.deployment_id
        for deployment in catalogue.list_deployments()
        if deployment.clock_offset_seconds
    }
    images_by_file: dict[int, list[ImageRecord]] = defaultdict(list)
    for image in catalogue.list_images():
        images_by_file[image.file_id].append(image)
    groups, offsets = group_files(
        _iterate_timed_files(catalogue, set(images_by_file)), gap_seconds, corrected_deployment_ids
    )
    _log_offsets(offsets)

    event_by_file = {
        file_id: event for event in catalogue.list_events() for file_id in event.file_ids
    }
    changed_groups = [
        group
        for group in groups
        if not _is_stored(group, event_by_file.get(group.files[0].file_id), images_by_file)
    ]
    grouped_file_ids = {file.file_id for group in groups for file in group.files}
    if ungrouped_file_ids := event_by_file.keys() - grouped_file_ids:
        detach_files(catalogue, ungrouped_file_ids)
    if not changed_groups:
        return offsets
    with create_progress_bar("events", len(changed_groups), unit="event") as progress_bar:
        for batch in itertools.batched(changed_groups, EVENTS_PER_TRANSACTION, strict=False):
            events = [
                _create_event(catalogue, create_matcher, group, images_by_file) for group in batch
            ]
            with catalogue.open_transaction():
                catalogue.write_events(events)
                mark_regrouped(catalogue)
            progress_bar.update(len(batch))
    return offsets


def _iterate_timed_files(catalogue: Catalogue, tiger_file_ids: set[int]) -> Iterator[TimedFile]:
    for file in catalogue.iterate_files():
        if file.mtime_ns is not None:  # otherwise `enroll` added it
            yield TimedFile(
                seconds=to_seconds(file.capture_time) if file.capture_time else None,
                file_id=file.file_id,
                station=file.station,
                camera=file.camera,
                deployment_id=file.deployment_id,
                duration_seconds=file.duration_seconds or 0,
                has_tiger=file.file_id in tiger_file_ids,
            )


def _log_offsets(offsets: list[ClockOffset]) -> None:
    if offsets:
        largest = max(offsets, key=lambda offset: abs(offset["seconds"]))
        logger.info(
            "estimated %d clock offsets between paired cameras; the largest is %+d s for %s at %s. "
            "They only group frames: to correct the times, give them in the deployments table",
            len(offsets),
            largest["seconds"],
            largest["camera"],
            largest["station"],
        )


def _is_stored(
    group: FileGroup, event: Event | None, images_by_file: dict[int, list[ImageRecord]]
) -> bool:
    """Return whether `event` equals `group`, and each of its images is in a sighting."""
    file_ids = {file.file_id for file in group.files}
    return (
        event is not None
        and (event.station, event.start, event.end) == (group.station, group.start, group.end)
        and set(event.file_ids) == file_ids
        and all(
            image.sighting_id for file_id in file_ids for image in images_by_file.get(file_id, ())
        )
    )


def _create_event(
    catalogue: Catalogue,
    create_matcher: MatcherFactory,
    group: FileGroup,
    images_by_file: dict[int, list[ImageRecord]],
) -> NewEvent:
    seconds_by_file = {file.file_id: file.seconds or 0 for file in group.files}
    images = [image for file in group.files for image in images_by_file.get(file.file_id, ())]
    features_by_image = {
        image.image_id: features
        for image, features in zip(images, read_flank_features(catalogue, images))
    }
    detections = [
        Detection(
            image_id=image.image_id,
            frame_key=image.frame_key,
            camera=image.camera,
            seconds=seconds_by_file[image.file_id] + (image.frame_seconds or 0),
            box=image.box,
            quality=compute_quality(features_by_image[image.image_id]),
            is_doubtful=image.is_doubtful,
        )
        for image in images
    ]
    relate = partial(_relate_tracks, create_matcher, features_by_image)
    return NewEvent(
        station=group.station,
        start=group.start,
        end=group.end,
        file_ids=list(seconds_by_file),
        image_groups=separate_tigers(detections, relate),
    )


def _relate_tracks(
    create_matcher: MatcherFactory,
    features_by_image: dict[int, FlankFeatures],
    first: Track,
    second: Track,
) -> StripeRelation:
    """Compare the main flanks of two tracks. Only two clear views can differ."""
    first_frames, second_frames = (
        _select_main_flank([features_by_image[item.image_id] for item in track if item.quality])
        for track in (first, second)
    )
    if not first_frames or not second_frames or first_frames[0].side != second_frames[0].side:
        return "unknown"
    matcher = create_matcher()
    matcher.add(second_frames, [0] * len(second_frames))
    matches = matcher.find_matches(first_frames, flank_count=REFERENCE_FLANK_COUNT)
    if matches and matches[0].is_firm:
        return "same"
    are_clear = all(
        any(not find_quality_failure(frame, NEW_VERDICT_MINIMUMS) for frame in frames)
        for frames in (first_frames, second_frames)
    )
    is_mismatch = all(match.probability <= MAX_MISMATCH_PROBABILITY for match in matches)
    return "different" if are_clear and is_mismatch else "unknown"


def _select_main_flank(frames: list[FlankFeatures]) -> list[FlankFeatures]:
    """Return the best few `frames` of their commonest side."""
    side_counts = Counter(frame.side for frame in frames)
    frames = [frame for frame in frames if frame.side == side_counts.most_common(1)[0][0]]
    return [frames[index] for index in select_query_frames(frames)]
