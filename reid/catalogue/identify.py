"""The `identify` command: ranking a catalogue's individuals for images or for a description.

Importing this module does not import torch, which takes seconds and a text query does not need.
"""

import itertools
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from reid.catalogue.database import Catalogue
from reid.catalogue.index import FeatureIndex
from reid.catalogue.inputs import ImageInput, format_path, unify_stations
from reid.catalogue.journal import open_journal
from reid.catalogue.reports import IdentifyReport, IdentifyResult
from reid.catalogue.results import write_results
from reid.catalogue.text_search import identify_text
from reid.data.samples import hash_text
from synth.common.errors import TigersynthError
from synth.io.atomic import write_new_file
from synth.io.output_checks import check_new_file

if TYPE_CHECKING:
    from reid.catalogue.extractor import Extraction, FeatureExtractor

MIN_JOURNALED_INPUT_COUNT = 100  # a smaller job takes only seconds to repeat


@dataclass(frozen=True)
class IdentifyRequest:
    """The queries and the output files of one `identify` command, validated on construction."""

    inputs: list[ImageInput]  # empty if `text` is given
    text: str | None  # ACE code or prose
    top_count: int  # the number of individuals to rank for each query
    csv_path: Path | None
    report_path: Path | None

    def __post_init__(self) -> None:
        """Raise TigersynthError if the options conflict or an output cannot be created."""
        if self.text is not None and (self.inputs or self.csv_path):
            raise TigersynthError("--text cannot be combined with PHOTOS, --boxes or --output")
        if self.top_count < 1:
            raise TigersynthError(f"--top must be at least 1, got {self.top_count}")
        if self.csv_path and self.csv_path == self.report_path:
            raise TigersynthError(f"--output and --report are both {self.csv_path}. Change one")
        for path in filter(None, (self.csv_path, self.report_path)):
            check_new_file(path)


def identify_inputs(
    catalogue: Catalogue, request: IdentifyRequest, model: str | None, gpu: bool
) -> IdentifyReport:
    """Return a result for each query of `request`, and write its output files.

    Args:
        catalogue: The catalogue whose confirmed images are the candidates.
        request: The queries and the output paths.
        model: The model to use, or None for the catalogue's. Another model re-indexes it.
        gpu: Whether to run the model on a GPU.
    """
    if request.text is not None and not model and not request.report_path:
        return _build_report(request, [[identify_text(catalogue, request.text, request.top_count)]])

    from reid.catalogue.reindex import open_extractor  # imports torch

    extractor = open_extractor(catalogue, model, gpu)
    inputs = unify_stations(request.inputs, catalogue.get_station_names())
    index = FeatureIndex(catalogue, extractor.version, extractor.create_matcher())
    # The output files are written inside the block, so the journal survives a failure to write.
    with open_journal(_compute_job_hash(index, extractor, request)) as journal:
        if request.text is not None:
            journal.append_results([[identify_text(catalogue, request.text, request.top_count)]])
        else:
            completed_count = len(journal.results)
            for batch in extractor.extract_batches(inputs[completed_count:], completed_count):
                journal.append_results(
                    [
                        _identify_animals(index, extraction, request.top_count)
                        for extraction in batch
                    ]
                )
        _mark_shared_identities(journal.results)
        if request.report_path:
            from reid.catalogue.html_report import render_html_report

            html = render_html_report(catalogue, extractor, inputs, journal.results)
            write_new_file(request.report_path, html)
        if request.csv_path:
            write_results(request.csv_path, inputs, journal.results)
    return _build_report(request, journal.results)


def _identify_animals(
    index: FeatureIndex, extraction: Extraction, top_count: int
) -> list[IdentifyResult]:
    """Return a result for each animal of `extraction`, or one result if it has none."""
    source = extraction.source
    empty_result = IdentifyResult(
        query=format_path(source.path),
        verdict="unusable" if extraction.error else "no tiger",
        matches=[],
        side=None,
        reason=extraction.empty_reason,
        box=list(source.box) if source.box else None,
        content=extraction.file_hash,
        unreadable=bool(extraction.error),
    )
    if extraction.frame_seconds is not None:
        empty_result["seconds"] = extraction.frame_seconds
    results = []
    for animal in extraction.animals:
        identification, candidates = index.identify(animal.features)
        result = empty_result.copy()
        result["verdict"], result["reason"] = identification.verdict, identification.reason
        if animal.side_conflict and result["verdict"] != "unusable":
            result["verdict"], result["reason"] = "uncertain", animal.side_conflict
        result["matches"] = candidates[:top_count]
        result["side"] = animal.assigned_side if animal.is_doubtful else animal.features.known_side
        result["box"] = list(animal.box)
        results.append(result)
    return results or [empty_result]


def _mark_shared_identities(results: list[list[IdentifyResult]]) -> None:
    """Make "uncertain" all but the best of the tigers of one frame that match one individual."""
    matches = [result for result in itertools.chain(*results) if result["verdict"] == "match"]
    best_boxes: dict[tuple[str, float | None, str], list[float] | None] = {}
    for result in sorted(matches, key=lambda result: -result["matches"][0]["score"]):
        name = result["matches"][0]["identity"]
        key = result.get("content", ""), result.get("seconds"), name
        if best_boxes.setdefault(key, result.get("box")) != result.get("box"):
            result["verdict"] = "uncertain"
            result["reason"] = f'another tiger in this frame matches "{name}" better'


def _compute_job_hash(
    index: FeatureIndex, extractor: FeatureExtractor, request: IdentifyRequest
) -> str | None:
    """Return a hash of everything that the results depend on, or None if the job is small."""
    if len(request.inputs) < MIN_JOURNALED_INPUT_COUNT:
        return None
    files = [
        (source, source.path.absolute(), _read_size_and_mtime(source.path))
        for source in request.inputs
    ]
    job = (extractor.version, extractor.thresholds, index.images, files, request.top_count)
    return hash_text(ascii(job))


def _read_size_and_mtime(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:  # extraction reports the file as unreadable
        return None
    return status.st_size, status.st_mtime_ns


def _build_report(
    request: IdentifyRequest, input_results: list[list[IdentifyResult]]
) -> IdentifyReport:
    results = list(itertools.chain(*input_results))
    unreadable_count = sum(result.get("unreadable", False) for result in results)
    report = IdentifyReport(
        ok=not unreadable_count,
        results=results,
        verdicts=dict(Counter(result["verdict"] for result in results)),
        unreadable=unreadable_count,
    )
    if request.csv_path:
        report["table"] = str(request.csv_path)
    if request.report_path:
        report["report"] = str(request.report_path)
    return report
