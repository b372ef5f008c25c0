"""MegaDetector's batch output, which gives a box for each animal in each image.

The format is specified at https://lila.science/megadetector-output-format.
"""

import filecmp
import itertools
import logging
import os
import posixpath
import unicodedata
from collections import defaultdict
from dataclasses import replace
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import NamedTuple, Self

from pydantic import model_validator

from reid.catalogue.boxes import validate_box
from reid.catalogue.database.schema import BOX_DECIMALS
from reid.catalogue.inputs import ImageInput
from synth.common.errors import TigersynthError
from synth.common.schema import Fraction, PartialModel, validate_model
from synth.io.json_files import read_json

logger = logging.getLogger(__name__)

type PathParts = tuple[str, ...]

DEFAULT_CATEGORIES = {1: "animal", 2: "person", 3: "vehicle"}
DEFAULT_MIN_CONFIDENCE = 0.2  # the typical threshold of MegaDetector 5
NON_ANIMAL_CATEGORY_NAMES = {"person", "people", "human", "vehicle", "empty", "blank"}


class _Detection(PartialModel):
    category: int
    conf: float
    bbox: tuple[float, float, float, float]


class _ImageResult(PartialModel):
    file: str
    failure: str | None = None
    detections: list[_Detection] | None = None

    @model_validator(mode="after")
    def _check_outcome(self) -> Self:
        if self.detections is None and not self.failure:
            raise ValueError(f'"{self.file}" has neither detections nor a failure')
        return self


class _DetectorMetadata(PartialModel):
    typical_detection_threshold: Fraction | None = None


class _Info(PartialModel):
    detector_metadata: _DetectorMetadata | None = None


class _BatchOutput(PartialModel):
    info: _Info = _Info()
    detection_categories: dict[int, str] = DEFAULT_CATEGORIES
    images: list[_ImageResult]

    @property
    def min_confidence(self) -> float:
        metadata = self.info.detector_metadata
        if metadata is None or metadata.typical_detection_threshold is None:
            return DEFAULT_MIN_CONFIDENCE
        return metadata.typical_detection_threshold


class _ListedImage(NamedTuple):
    """An item of `images`, with its path split at either kind of separator."""

    result: _ImageResult
    parts: PathParts  # without the drive and the root
    is_absolute: bool


def apply_detections(inputs: list[ImageInput], detections_path: Path) -> list[ImageInput]:
    """Return `inputs` with one copy of each for each animal that MegaDetector found in it.

    An input with no animal is marked `is_empty`. One that MegaDetector failed to read, or whose
    only animal boxes have no area, is returned unchanged, so that its whole image is searched.

    Raises:
        TigersynthError: If the JSON at `detections_path` is invalid, omits an input, or could
            refer to the inputs in more than one way.
    """
    output = validate_model(
        _BatchOutput, read_json(detections_path), f"{detections_path} is not MegaDetector's output"
    )
    animal_categories = _select_animal_categories(output, detections_path)
    results = _match_results(output, [source.path for source in inputs], detections_path)
    animal_inputs = []
    for source, result in zip(inputs, results):
        location = f'{detections_path}, file "{result.file}"'
        if source.box:  # the user's box overrules the detector's
            animal_inputs.append(source)
            continue
        if result.failure:
            logger.warning("%s: %s; searching the whole image", location, result.failure)
            animal_inputs.append(source)
            continue
        detections = [
            detection
            for detection in result.detections or []
            if detection.category in animal_categories and detection.conf >= output.min_confidence
        ]
        if detections:
            animal_inputs += _apply_boxes(source, detections, location) or [source]
        else:
            animal_inputs.append(replace(source, is_empty=True))
    return animal_inputs


def _select_animal_categories(output: _BatchOutput, detections_path: Path) -> set[int]:
    """Return the IDs named "animal" or "tiger"; without "animal", all that may be a species."""
    names = {
        category: name.strip().casefold() for category, name in output.detection_categories.items()
    }
    if "animal" in names.values():
        return {category for category, name in names.items() if name in ("animal", "tiger")}
    species_names = {
        category: name for category, name in names.items() if name not in NON_ANIMAL_CATEGORY_NAMES
    }
    if not species_names:
        raise TigersynthError(
            f"{detections_path}: detection_categories has no animal category, only "
            f'{list(names.values())}. Name the category of animals "animal"'
        )
    logger.warning(
        '%s: detection_categories has no "animal"; using the boxes of: %s',
        detections_path,
        ", ".join(species_names.values()),
    )
    return set(species_names)


def _apply_boxes(
    source: ImageInput, detections: list[_Detection], location: str
) -> list[ImageInput]:
    """Return a copy of `source` with the box of each of `detections` that has an area."""
    boxed_inputs = []
    for detection in detections:
        _, _, width, height = detection.bbox
        if round(min(width, height), BOX_DECIMALS) <= 0:
            logger.warning("%s: ignoring the bbox %s, which has no area", location, detection.bbox)
            continue
        try:
            box = validate_box(detection.bbox)
            boxed_inputs.append(replace(source, box=box, is_box_detected=True))
        except ValueError as error:
            raise TigersynthError(f"{location}: {error}") from error
    return boxed_inputs


def _match_results(
    output: _BatchOutput, image_paths: list[Path], detections_path: Path
) -> list[_ImageResult]:
    """Return the result of each of `image_paths`.

    Listed paths are relative to a base directory that the format does not record. Absolute ones
    are made relative to their common root, since that may have moved. Each image takes the longest
    listed path that its own ends with, and all images must then imply the same base directory.
    """
    listed_images = [_parse_listed_image(result) for result in output.images]
    root_parts = _find_common_parts(
        [image.parts[:-1] for image in listed_images if image.is_absolute]
    )
    images_by_suffix: dict[PathParts, list[_ListedImage]] = defaultdict(list)
    for image in listed_images:
        images_by_suffix[image.parts[len(root_parts) if image.is_absolute else 0 :]].append(image)

    results = []
    # By `is_absolute`: the base directory, which is None for paths that have not moved.
    first_matches: dict[bool, tuple[Path | None, Path]] = {}
    for image_path in image_paths:
        absolute_path = Path(os.path.normpath(image_path.absolute()))
        image, base_directory = _find_listed_image(images_by_suffix, absolute_path, detections_path)
        first_base_directory, first_path = first_matches.setdefault(
            image.is_absolute, (base_directory, image_path)
        )
        if base_directory != first_base_directory:
            raise TigersynthError(
                f"{detections_path} is ambiguous: {first_path} and {image_path} match its paths "
                "from different base directories. Give only the images that it was made for, or "
                "run MegaDetector on a directory that contains them all"
            )
        results.append(image.result)

    base_directory, _ = first_matches.get(True, (None, None))
    if base_directory:
        logger.warning(
            '%s: assuming that the directory "%s" has moved to %s',
            detections_path,
            "/".join(root_parts),
            base_directory,
        )
    return results


def _parse_listed_image(result: _ImageResult) -> _ListedImage:
    path_text = unicodedata.normalize("NFC", result.file)
    windows_path = PureWindowsPath(path_text)  # also parses POSIX paths, and network shares
    if windows_path.root:
        return _ListedImage(result, windows_path.parts[1:], is_absolute=True)
    parts = PurePosixPath(posixpath.normpath(path_text.replace("\\", "/"))).parts
    return _ListedImage(result, tuple(part for part in parts if part != ".."), is_absolute=False)


def _find_common_parts(directories: list[PathParts]) -> PathParts:
    """Return the leading parts that all `directories` share."""
    levels = itertools.takewhile(lambda names: len(set(names)) == 1, zip(*directories))
    return tuple(names[0] for names in levels)


def _find_listed_image(
    images_by_suffix: dict[PathParts, list[_ListedImage]], path: Path, detections_path: Path
) -> tuple[_ListedImage, Path | None]:
    """Return the item for the absolute `path`, and its base directory unless it lists `path`."""
    parts = tuple(unicodedata.normalize("NFC", part) for part in path.parts)
    suffixes = [
        parts[start:] for start in range(1, len(parts)) if parts[start:] in images_by_suffix
    ]
    if not suffixes:
        raise TigersynthError(
            f"{detections_path} does not list {path}. Give only the images that it was made for, "
            "in the subdirectories that they had then"
        )
    exact_images = [
        image
        for suffix in suffixes
        for image in images_by_suffix[suffix]
        if Path(image.result.file) == path
    ]
    image, *other_images = exact_images or images_by_suffix[suffixes[0]]
    for other_image in other_images:
        if other_image.result.detections != image.result.detections:
            raise TigersynthError(
                f'{detections_path} is ambiguous: "{image.result.file}" and '
                f'"{other_image.result.file}" both match {path}. Delete one of them from it'
            )
    if exact_images:
        return image, None
    listed_path = Path(image.result.file)
    if listed_path.is_absolute() and _are_different_files(listed_path, path):
        raise TigersynthError(
            f"{detections_path} does not list {path}: {listed_path} is a different image. "
            "Give only the images that it was made for"
        )
    return image, path.parents[len(suffixes[0]) - 1]


def _are_different_files(first_path: Path, second_path: Path) -> bool:
    """Return whether both files can be read and their contents differ."""
    try:
        return not filecmp.cmp(first_path, second_path, shallow=False)
    except OSError:
        return False
