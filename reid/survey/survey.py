"""The `survey` command: from card dumps to events and proposed animals."""

import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from reid.catalogue.database import Catalogue, Sighting, open_catalogue
from reid.catalogue.reindex import open_extractor
from reid.data.samples import hash_text
from reid.survey.comparison import compare_sightings
from reid.survey.grouping import update_events
from reid.survey.ingest import IngestOptions, IngestReport, plan_ingest, run_ingest
from reid.survey.proposals import SurveyState, write_proposals
from reid.survey.reports import AnimalSummary, ClockOffset, EventResult, TigerResult
from synth.common.errors import TigersynthError

logger = logging.getLogger(__name__)

DEFAULT_GAP_SECONDS = 60
MAX_GAP_SECONDS = 3600
GAP_KEY = "survey gap seconds"


class SurveyReport(IngestReport):
    """The result of `survey`. `ok` is False if any file is unread.

    The counts of files describe this command, and the other keys the whole catalogue.
    """

    catalogue: str
    ok: bool
    clock_offsets: list[ClockOffset]
    events: list[EventResult]
    animals: list[AnimalSummary]
    pending: int  # the tigers that await review


def run_survey(
    catalogue_path: Path,
    directories: Sequence[Path],
    options: IngestOptions,
    gap_seconds: float | None,
    model: str | None,
) -> SurveyReport:
    """Add the new files of `directories` to a catalogue, and update its events and proposals.

    Each stage commits in batches and works only on what is missing, so a killed command resumes.

    Args:
        catalogue_path: The catalogue, which is created if `directories` are valid.
        directories: The card dumps. Without any, only the other arguments are applied.
        options: How to read them.
        gap_seconds: The longest interval within an event. None keeps the catalogue's value.
        model: A dense model directory, or None for the catalogue's model.
    """
    if gap_seconds is not None and not (
        math.isfinite(gap_seconds) and 0 <= gap_seconds <= MAX_GAP_SECONDS
    ):
        raise TigersynthError(f"--gap must be 0 to {MAX_GAP_SECONDS} seconds, got {gap_seconds}")
    if catalogue_path.exists() or not directories:
        # A kill can leave an empty database, which `create` completes.
        with open_catalogue(catalogue_path, create=catalogue_path.exists()) as catalogue:
            plan = plan_ingest(catalogue, directories, options)
    else:
        plan = plan_ingest(None, directories, options)

    with open_catalogue(catalogue_path, create=True) as catalogue:
        extractor = open_extractor(catalogue, model, options.gpu)
        if not extractor.thresholds.queries:
            raise TigersynthError(
                f"the model {extractor.name} has no thresholds, so it cannot propose animals. "
                "Run: tigersynth calibrate"
            )
        if gap_seconds is not None:
            catalogue.set_setting(GAP_KEY, str(gap_seconds))
        gap_seconds = float(catalogue.get_setting(GAP_KEY) or DEFAULT_GAP_SECONDS)
        job_key = hash_text(ascii(["survey", *(path.absolute() for path in directories)]))
        edit_id = catalogue.begin_edit("survey", "an unfinished survey", job_key)
        ingest_report = run_ingest(catalogue, edit_id, extractor, plan)
        offsets = update_events(catalogue, extractor.create_matcher, gap_seconds)
        compare_sightings(catalogue, extractor.create_matcher(), extractor.version)
        state = write_proposals(catalogue)
        names = ", ".join(path.absolute().name for path in directories) or "the stored files"
        catalogue.finish_edit(edit_id, f"surveyed {names}")
        events = _build_event_results(catalogue, state)
    pending_count = sum(item.state == "pending" for item in state.graph.sightings.values())
    if pending_count:
        logger.info(
            "tigers to review: %d. Run: tigersynth review %s", pending_count, catalogue_path
        )
    return SurveyReport(
        catalogue=str(catalogue_path),
        ok=not ingest_report["unread"],
        **ingest_report,
        clock_offsets=offsets,
        events=events,
        animals=_summarise_animals(events),
        pending=pending_count,
    )


def _build_event_results(catalogue: Catalogue, state: SurveyState) -> list[EventResult]:
    """Return every event by start time, but for those in which a person found no tiger."""
    sightings_by_event: dict[int | None, list[Sighting]] = defaultdict(list)
    for sighting in state.graph.sightings.values():
        if sighting.state == "not a tiger":
            continue
        # A shorter gap can divide a decided sighting, which keeps its images, between events.
        images = state.graph.get_node_images(sighting.sighting_id)
        for event_id in {image.event_id for image in images}:
            sightings_by_event[event_id].append(sighting)
    return [
        EventResult(
            station=event.station,
            start=event.start.isoformat() if event.start else None,
            paths=[catalogue.get_file(file_id).path for file_id in event.file_ids],
            tigers=[
                _build_tiger_result(state, item) for item in sightings_by_event[event.event_id]
            ],
        )
        for event in catalogue.list_events()
        if event.event_id in sightings_by_event
    ]


def _build_tiger_result(state: SurveyState, sighting: Sighting) -> TigerResult:
    proposal = state.create_proposal(sighting)
    if sighting.state == "pending":
        return TigerResult(individual=proposal.name, verdict=proposal.verdict, score=proposal.score)
    return TigerResult(individual=sighting.individual, verdict=sighting.state, score=proposal.score)


def _summarise_animals(events: list[EventResult]) -> list[AnimalSummary]:
    """Return each individual and proposed animal of `events`, the most often seen first."""
    animals: dict[str, AnimalSummary] = {}
    for event in events:
        verdicts = {tiger["individual"]: tiger["verdict"] for tiger in event["tigers"]}
        for name in filter(None, verdicts):
            animal = animals.setdefault(
                name, AnimalSummary(individual=name, events=0, confirmed_events=0, stations=[])
            )
            animal["events"] += 1
            animal["confirmed_events"] += verdicts[name] == "confirmed"
            animal["stations"] = sorted(filter(None, {*animal["stations"], event["station"]}))
    return sorted(animals.values(), key=lambda animal: -animal["events"])
