"""The results CSV, which `identify` and `proposals` write and the user adds decisions to."""

from pathlib import Path
from typing import NamedTuple

from reid.catalogue.database import Catalogue
from reid.catalogue.database.schema import format_box, format_time
from reid.catalogue.inputs import HASH_PREFIX, ImageInput, format_path
from reid.catalogue.reports import Candidate, IdentifyResult, ProposalsReport
from synth.common.errors import TigersynthError
from synth.io.atomic import write_new_file
from synth.io.csv_files import encode_table


class ResultRow(NamedTuple):
    """A row of the results CSV. The field names are the column names; None is an empty cell."""

    query: str
    verdict: str
    identity: str | None = None
    decision: None = None  # filled in by the user
    score: float | None = None
    second: str | None = None
    second_score: float | None = None
    seen_side: str | None = None
    reason: str | None = None
    station: str | None = None
    camera: str | None = None
    datetime: str | None = None
    box: str | None = None
    content: str | None = None
    seconds: float | None = None
    probability: float | None = None


def write_results(
    path: Path, inputs: list[ImageInput], results: list[list[IdentifyResult]]
) -> None:
    """Write a row for each of the `results` of each of `inputs` to the new file `path`."""
    rows = [
        _create_row(source, result)
        for source, source_results in zip(inputs, results)
        for result in source_results
    ]
    _write_rows(path, rows)


def write_proposals(catalogue: Catalogue, path: Path) -> ProposalsReport:
    """Write a row for each image that has a proposal to the new file `path`, sorted by group.

    Raises:
        TigersynthError: If `catalogue` has no proposals.
    """
    rows = [
        ResultRow(
            query=image.path,
            verdict="proposed",
            identity=image.proposal,
            seen_side=image.side,
            box=format_box(image.box),
            seconds=image.frame_seconds,
            content=_format_hash(image.file_hash),
        )
        for image in catalogue.list_images()
        if image.proposal
    ]
    if not rows:
        raise TigersynthError(
            f"{catalogue.path} holds no proposals. Enroll images without names to get some"
        )
    rows.sort(key=lambda row: row.identity or "")
    _write_rows(path, rows)
    group_count = len({row.identity for row in rows})
    return ProposalsReport(table=str(path), photos=len(rows), groups=group_count)


def _create_row(source: ImageInput, result: IdentifyResult) -> ResultRow:
    candidates: list[Candidate | None] = [*result["matches"], None, None]
    if result["verdict"] == "new":
        # The identity stays empty, so that "yes" cannot confirm the nearest impostor.
        candidates.insert(0, None)
    first, second = candidates[:2]
    return ResultRow(
        query=format_path(source.path.absolute()),
        verdict=result["verdict"],
        identity=first["identity"] if first else None,
        score=first["score"] if first else None,
        second=second["identity"] if second else None,
        second_score=second["score"] if second else None,
        seen_side=result["side"],
        reason=result["reason"],
        station=source.station,
        camera=source.camera,
        datetime=format_time(source.capture_time),
        box=format_box(result["box"]),
        seconds=result.get("seconds"),
        probability=first["probability"] if first else None,
        content=_format_hash(result["content"]),
    )


def _format_hash(file_hash: str) -> str | None:
    return HASH_PREFIX + file_hash if file_hash else None


def _write_rows(path: Path, rows: list[ResultRow]) -> None:
    write_new_file(path, encode_table(path, [ResultRow._fields, *rows]))
