"""Maintaining a catalogue of real tigers, and identifying the tigers in images."""

from __future__ import annotations

import os
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

from tigersynth.api import PathLike, to_optional_path

if TYPE_CHECKING:
    from reid.catalogue.database import Catalogue
    from reid.catalogue.decisions import Outcome
    from reid.catalogue.inputs import ImageInput
    from reid.catalogue.reports import (
        DescribeReport,
        EditReport,
        EnrollReport,
        IdentifyReport,
        IndividualsReport,
        ProposalsReport,
        RedoReport,
        UndoReport,
    )


def enroll(
    catalogue: PathLike,
    *photos: PathLike,
    name: str | None = None,
    unnamed: bool = False,
    station: str | None = None,
    force: bool = False,
    boxes: PathLike | None = None,
    model: PathLike | None = None,
    gpu: bool = False,
) -> EnrollReport:
    """Add images, or the decisions in a results CSV file, to a catalogue.

    Args:
        catalogue: The catalogue file. It is created if it does not exist.
        *photos: Image files, directories with a subdirectory for each individual, or CSV files.
        name: The individual that every image shows.
        unnamed: Ignore the names of subdirectories and in CSV files, and propose groups.
        station: The station of each image for which no CSV file gives one.
        force: Accept a name even if the tiger cannot have travelled between its stations in time.
        boxes: MegaDetector's JSON output for the images.
        model: A dense model directory, or "shipped". None selects the catalogue's model.
        gpu: Run the model on a GPU.

    Returns:
        The counts `enrolled`, `updated` and `duplicates`, and lists of the images that are
        `skipped`, `unreadable` or `conflicts`.
    """
    from reid.catalogue.enroll import enroll_inputs
    from reid.catalogue.inputs import apply_labels
    from reid.catalogue.names import validate_new_name
    from reid.catalogue.reindex import open_extractor
    from reid.survey.ingest_zones import localise_capture_times
    from reid.survey.input_locations import add_locations

    inputs = _collect_inputs(photos, boxes, use_identities=not unnamed and name is None)
    inputs = apply_labels(inputs, None if name is None else validate_new_name(name), station)
    with _open_catalogue(catalogue, create=True) as database:
        extractor = open_extractor(database, os.fspath(model) if model else None, gpu)
        inputs = localise_capture_times(database, inputs, store_zone=True)
        return enroll_inputs(database, extractor, add_locations(database, inputs), force)


def identify(
    catalogue: PathLike,
    *photos: PathLike,
    text: str | None = None,
    top: int = 5,
    station: str | None = None,
    boxes: PathLike | None = None,
    output: PathLike | None = None,
    report: PathLike | None = None,
    model: PathLike | None = None,
    gpu: bool = False,
) -> IdentifyReport:
    """Rank the individuals of a catalogue for each tiger, or for a text description.

    Args:
        catalogue: The catalogue file.
        *photos: Image files, directories or CSV files.
        text: ACE code or prose to search for, instead of `photos`.
        top: The number of candidates in each result.
        station: The station to write in `output` for each image for which no CSV file gives one.
        boxes: MegaDetector's JSON output for the images.
        output: A new CSV or .xlsx file for the results, with an empty `decision` column.
        report: A new HTML file for the visual evidence.
        model: A dense model directory, or "shipped". None selects the catalogue's model.
        gpu: Run the model on a GPU.

    Returns:
        `results`, with the `box`, the `verdict` and the ranked `matches` of each tiger.
    """
    from reid.catalogue.identify import IdentifyRequest, identify_inputs
    from reid.catalogue.inputs import apply_labels
    from reid.survey.ingest_zones import localise_capture_times
    from reid.survey.input_locations import add_locations

    has_image_queries = text is None or photos or boxes
    inputs = _collect_inputs(photos, boxes, use_identities=False) if has_image_queries else []
    with _open_catalogue(catalogue) as database:
        inputs = localise_capture_times(database, apply_labels(inputs, None, station))
        inputs = add_locations(database, inputs)
        output_paths = to_optional_path(output), to_optional_path(report)
        request = IdentifyRequest(inputs, text, top, *output_paths)
        return identify_inputs(database, request, os.fspath(model) if model else None, gpu)


def describe(
    *photos: PathLike,
    draw: PathLike | None = None,
    boxes: PathLike | None = None,
    model: PathLike | None = None,
    gpu: bool = False,
) -> DescribeReport:
    """Transcribe the flank of each tiger as ACE code and prose.

    Args:
        *photos: Image files, directories or CSV files.
        draw: A directory for copies of the images with their minutiae marked.
        boxes: MegaDetector's JSON output for the images.
        model: A dense model directory. None selects the bundled model.
        gpu: Run the model on a GPU.

    Returns:
        `descriptions`, each with `ace`, `prose` and `minutiae`, or with the `reason` for failure.
    """
    from reid.catalogue.describe import describe_inputs
    from reid.catalogue.extractor import FeatureExtractor
    from reid.settings import BUNDLED_MODEL

    inputs = _collect_inputs(photos, boxes, use_identities=False)
    extractor = FeatureExtractor(os.fspath(model or BUNDLED_MODEL), gpu)
    return describe_inputs(extractor, inputs, to_optional_path(draw))


def individuals(catalogue: PathLike) -> IndividualsReport:
    """List the confirmed individuals, with their image counts for each flank.

    Args:
        catalogue: The catalogue file.

    Returns:
        `individuals`, each with its `identity` and its `left`, `right` and `unsure` image counts.
    """
    from reid.catalogue.records import list_individuals

    with _open_catalogue(catalogue) as database:
        return list_individuals(database)


def rename(catalogue: PathLike, old: str, new: str) -> EditReport:
    """Rename an individual.

    Args:
        catalogue: The catalogue file.
        old: The individual's current name.
        new: A name that no other individual has.

    Returns:
        `done`, a summary of the edit, and `photos`, the number of images that it changed.
    """
    from reid.catalogue.decisions import rename_individual

    with _open_catalogue(catalogue) as database:
        return _create_edit_report(rename_individual(database, old, new))


def merge(catalogue: PathLike, name: str, into: str, *, force: bool = False) -> EditReport:
    """Merge two individuals, keeping the second name.

    Args:
        catalogue: The catalogue file.
        name: The individual whose images are reassigned.
        into: The individual that receives them.
        force: Accept it even if their sexes differ, or no tiger can travel between their sightings.

    Returns:
        `done`, a summary of the edit, and `photos`, the number of images that it changed.
    """
    from reid.catalogue.decisions import merge_individuals

    with _open_catalogue(catalogue) as database:
        return _create_edit_report(merge_individuals(database, name, into, force=force))


def link(catalogue: PathLike, left: str, right: str, *, force: bool = False) -> EditReport:
    """Link two opposite flanks as one animal, keeping the first name.

    Args:
        catalogue: The catalogue file.
        left: An individual that is known from only one side.
        right: An individual that is known from only the opposite side.
        force: Accept it even if their sexes differ, or no tiger can travel between their sightings.

    Returns:
        `done`, a summary of the edit, and `photos`, the number of images that it changed.
    """
    from reid.catalogue.decisions import link_individuals

    with _open_catalogue(catalogue) as database:
        return _create_edit_report(link_individuals(database, left, right, force=force))


def remove(catalogue: PathLike, name: str) -> EditReport:
    """Mark an individual and its images as removed.

    Args:
        catalogue: The catalogue file.
        name: The individual's name.

    Returns:
        `done`, a summary of the edit, and `photos`, the number of images that it changed.
    """
    from reid.catalogue.decisions import remove_individual

    with _open_catalogue(catalogue) as database:
        return _create_edit_report(remove_individual(database, name))


def undo(catalogue: PathLike) -> UndoReport:
    """Revert the latest command or decision. Repeat to revert earlier ones.

    Args:
        catalogue: The catalogue file.

    Returns:
        `undone`, the summary of the reverted edit.
    """
    from reid.catalogue.decisions import undo_edit

    with _open_catalogue(catalogue) as database:
        return {"undone": undo_edit(database).summary}


def redo(catalogue: PathLike) -> RedoReport:
    """Restore what the latest undo reverted. Repeat to restore more.

    Args:
        catalogue: The catalogue file.

    Returns:
        `redone`, the summary of the restored edit.
    """
    from reid.catalogue.decisions import redo_edit

    with _open_catalogue(catalogue) as database:
        return {"redone": redo_edit(database).summary}


def proposals(catalogue: PathLike, *, output: PathLike) -> ProposalsReport:
    """Write the proposed groups as a results CSV file, for review.

    Args:
        catalogue: The catalogue file.
        output: A new CSV or .xlsx file.

    Returns:
        The path of the `table`, and its numbers of `photos` and `groups`.
    """
    from reid.catalogue.results import write_proposals
    from synth.io.output_checks import check_new_file

    check_new_file(Path(output))
    with _open_catalogue(catalogue) as database:
        return write_proposals(database, Path(output))


def _create_edit_report(outcome: Outcome) -> EditReport:
    return {"done": outcome.summary, "photos": outcome.image_count}


def _open_catalogue(path: PathLike, create: bool = False) -> AbstractContextManager[Catalogue]:
    from reid.catalogue.database import open_catalogue

    return open_catalogue(Path(path), create)


def _collect_inputs(
    sources: tuple[PathLike, ...], detections_path: PathLike | None, use_identities: bool
) -> list[ImageInput]:
    from reid.catalogue.megadetector import apply_detections
    from reid.catalogue.sources import collect_inputs

    inputs = collect_inputs([Path(source) for source in sources], use_identities)
    return apply_detections(inputs, Path(detections_path)) if detections_path else inputs
