"""The report of what a survey's run read, skipped and flagged."""

import logging
from collections import Counter
from collections.abc import Iterable
from typing import TypedDict

from reid.catalogue.database import MediaFile
from reid.survey.ingest_times import REMEDY_BY_PROBLEM

logger = logging.getLogger(__name__)

MAX_WARNING_COUNT = 20  # of each kind; the report lists everything


class UnreadFile(TypedDict):
    """A media file that is corrupt or of an unsupported format."""

    path: str
    reason: str


class FlaggedFiles(TypedDict):
    """The files of one camera whose times have one problem."""

    station: str | None
    camera: str | None
    problem: str
    files: int
    start: str | None  # the earliest of their times
    end: str | None
    example: str  # the path of one


class IngestReport(TypedDict):
    """`files` is the sum of the new, known, duplicate and unread ones."""

    layout: list[str]
    stations: int  # in the given directories
    deployments: int
    files: int
    new_files: int
    known_files: int  # read before, though they may have been moved or retagged
    duplicate_files: int  # copies of a file that is still at its stored path
    tiger_files: int  # new files with a tiger, even a doubtful one
    updated_files: int  # read before, and now with another station, camera, time or problem
    unread: list[UnreadFile]
    flagged: list[FlaggedFiles]  # in the whole catalogue


def summarise_problems(files: Iterable[MediaFile]) -> list[FlaggedFiles]:
    """Return an entry for each camera and `problem` of `files`."""
    entries: dict[tuple[str, str, str], FlaggedFiles] = {}
    for file in files:
        if not file.problem:
            continue
        time = str(file.capture_time) if file.capture_time else None
        entry = entries.setdefault(
            (file.station or "", file.camera or "", file.problem),
            FlaggedFiles(
                station=file.station,
                camera=file.camera,
                problem=file.problem,
                files=0,
                start=time,
                end=time,
                example=file.path,
            ),
        )
        entry["files"] += 1
        if time:
            entry["start"] = min(entry["start"] or time, time)
            entry["end"] = max(entry["end"] or time, time)
    return [entries[key] for key in sorted(entries)]


def log_warnings(report: IngestReport) -> None:
    """Log the unread and the flagged files of `report`, with a remedy for each."""
    reason_counts = Counter(file["reason"] for file in report["unread"])
    unread_lines = [f"Not read ({count}): {reason}" for reason, count in reason_counts.items()]
    for lines in (unread_lines, list(map(_format_flagged, report["flagged"]))):
        for line in lines[:MAX_WARNING_COUNT]:
            logger.warning("%s", line)
        if len(lines) > MAX_WARNING_COUNT:
            logger.warning("... and %d more, which --json lists", len(lines) - MAX_WARNING_COUNT)


def _format_flagged(entry: FlaggedFiles) -> str:
    camera = "/".join(filter(None, (entry["station"], entry["camera"])))
    period = f", from {entry['start']} to {entry['end']}" if entry["start"] else ""
    return (
        f'Flagged "{entry["problem"]}" ({entry["files"]}): files of {camera}{period}, such as '
        f"{entry['example']}. {REMEDY_BY_PROBLEM.get(entry['problem'], '')}"
    )
