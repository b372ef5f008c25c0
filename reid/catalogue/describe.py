"""The `describe` command: the ACE code, prose and minutiae of the flank in each image."""

import itertools
import logging
from pathlib import Path

import cv2
import numpy as np

from reid.catalogue.database import Box
from reid.catalogue.extractor import Animal, FeatureExtractor
from reid.catalogue.inputs import ImageInput, format_path
from reid.catalogue.reports import DescribedMinutia, DescribeReport, ImageDescription
from reid.dense.ace_decoding import DetectedMinutia
from reid.dense.quality import find_unusable_reason
from synth.ace.sequence import MINUTIA_NAMES
from synth.ace.text import format_code, format_prose
from synth.common.arrays import Array
from synth.compositing.captions import MinutiaMarker
from synth.compositing.contact_sheet import draw_minutiae
from synth.io.atomic import write_new_file
from synth.io.images import encode_image
from synth.io.output_checks import check_directory_is_writable

logger = logging.getLogger(__name__)

MIN_DRAWING_WIDTH_PIXELS = 1100  # a narrower image is enlarged so that its labels are legible


def describe_inputs(
    extractor: FeatureExtractor, inputs: list[ImageInput], drawing_directory: Path | None
) -> DescribeReport:
    """Return a description of each tiger in `inputs`, and a reason for each input with none.

    If `drawing_directory` is given, also write there a copy of the image of each described tiger
    with its minutiae marked, named "N-STEM.jpg", where N is the description's number from 1.
    """
    if drawing_directory:
        check_directory_is_writable(drawing_directory)
    descriptions: list[ImageDescription] = []
    unreadable_count = 0
    for extraction in itertools.chain.from_iterable(extractor.extract_batches(inputs)):
        source = extraction.source
        photo = format_path(source.path)
        if not extraction.animals:
            descriptions.append(_create_failure(photo, source.box, extraction.empty_reason))
        for animal in extraction.animals:
            file_name = f"{len(descriptions) + 1}-{source.path.stem}.jpg"
            drawing_path = drawing_directory / file_name if drawing_directory else None
            descriptions.append(_describe_animal(photo, animal, drawing_path))
        unreadable_count += bool(extraction.error)
    return DescribeReport(
        ok=not unreadable_count, descriptions=descriptions, unreadable=unreadable_count
    )


def _create_failure(photo: str, box: Box | None, reason: str) -> ImageDescription:
    return ImageDescription(photo=photo, ace=None, prose=None, box=box and [*box], reason=reason)


def _describe_animal(photo: str, animal: Animal, drawing_path: Path | None) -> ImageDescription:
    if reason := find_unusable_reason(animal.features):
        return _create_failure(photo, animal.box, reason)
    if animal.side_conflict:
        logger.warning("%s: %s", photo, animal.side_conflict)
    sequence = animal.sequence
    description = ImageDescription(
        photo=photo,
        ace=format_code(sequence),
        prose=format_prose(sequence),
        box=list(animal.box),
        side=sequence.facing,
    )
    if drawing_path:
        _write_drawing(drawing_path, animal.image, animal.minutiae)
        description["picture"] = str(drawing_path)
    image_size = np.array(animal.image.shape[1::-1])
    description["minutiae"] = [
        DescribedMinutia(
            type=MINUTIA_NAMES[minutia.token],
            row=minutia.row,
            place=((np.array([minutia.x, minutia.y]) + 0.5) / image_size).round(4).tolist(),
        )
        for minutia in animal.minutiae
    ]
    return description


def _write_drawing(path: Path, image: Array, minutiae: list[DetectedMinutia]) -> None:
    scale = max(MIN_DRAWING_WIDTH_PIXELS / image.shape[1], 1)
    drawing = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)
    markers = [
        MinutiaMarker(
            index=index,
            type=MINUTIA_NAMES[minutia.token],
            place=[minutia.x, minutia.y],
            crossing=[minutia.x, minutia.y],
        )
        for index, minutia in enumerate(minutiae)
    ]
    draw_minutiae(drawing, markers, scale)
    write_new_file(path, encode_image(drawing))
