"""Scanning a survey's files: hashing each one, reading its metadata and finding its tigers."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from reid.catalogue.camera_metadata import (
    CaptureMetadata,
    extract_image_metadata,
    read_capture_metadata,
)
from reid.catalogue.database import Catalogue, open_catalogue
from reid.catalogue.extractor import (
    MAX_IMAGE_SIDE_PIXELS,
    MIN_IMAGE_SIDE_PIXELS,
    Animal,
    FeatureExtractor,
    hash_pixels,
)
from reid.catalogue.storing import EncodedAnimal, encode_animal
from synth.common.errors import TigersynthError
from synth.io.discovery import hash_bytes, hash_files
from synth.io.images import (
    READABLE_SUFFIXES,
    check_image_size,
    decode_grey_image,
    open_image,
    read_image,
)
from synth.io.videos import is_video, read_video

MAX_IMAGE_FILE_BYTES = 500 << 20


class FrameAnimal(NamedTuple):
    """One tiger in one frame."""

    animal: EncodedAnimal
    frame_seconds: float | None = None  # from the start of a video


@dataclass(frozen=True)
class FileScan:
    """What one file holds. If the catalogue has its `file_hash`, no other field is filled in."""

    file_hash: str
    pixel_hash: str = ""
    metadata: CaptureMetadata | None = None
    animals: tuple[FrameAnimal, ...] = ()
    duration_seconds: float | None = None


type ScanResult = FileScan | str  # or the reason why the file is unreadable


def scan_files(
    catalogue: Catalogue, extractor: FeatureExtractor, paths: list[str]
) -> list[ScanResult]:
    """Return the result for each of `paths`, without decoding the files that `catalogue` has."""
    extractor.model  # noqa: B018 - an error of the model is not that of a file
    results: list[ScanResult] = []
    for path in map(Path, paths):
        try:
            scan_file = _scan_video if is_video(path) else _scan_image
            results.append(scan_file(catalogue, extractor, path))
        except TigersynthError as error:
            results.append(str(error))
        except OSError as error:
            results.append(f"cannot read {path}: {error.strerror}")
    return results


@dataclass(frozen=True)
class ScanWorker:
    """Scans files in a process of a `WorkerPool`, with its own copy of the model."""

    catalogue_path: Path
    model_name: str
    model_version: str
    gpu: bool

    @cached_property
    def extractor(self) -> FeatureExtractor:
        """The model, which must still be the one that the parent process opened."""
        extractor = FeatureExtractor(self.model_name, self.gpu)
        if extractor.version != self.model_version:
            raise TigersynthError(f"the model {self.model_name} has changed. Repeat this command")
        return extractor

    def scan_files(self, paths: list[str]) -> list[ScanResult]:
        """Return the result for each of `paths`."""
        with open_catalogue(self.catalogue_path) as catalogue:
            return scan_files(catalogue, self.extractor, paths)


def _scan_image(catalogue: Catalogue, extractor: FeatureExtractor, path: Path) -> FileScan:
    """Read the file once, search its luminance, and decode its colour only if it has a tiger."""
    if path.suffix.lower() not in READABLE_SUFFIXES:
        raise TigersynthError(f"the format {path.suffix.lower()} is unsupported. Save it as JPEG")
    if path.stat().st_size > MAX_IMAGE_FILE_BYTES:
        raise TigersynthError(f"{path} is larger than {MAX_IMAGE_FILE_BYTES >> 20} MB")
    data = path.read_bytes()
    if catalogue.find_file(file_hash := hash_bytes(data)):
        return FileScan(file_hash)
    with open_image(path, data) as file:
        metadata = extract_image_metadata(file)
        grey_image = decode_grey_image(file, MAX_IMAGE_SIDE_PIXELS)
    check_image_size(path, grey_image, MIN_IMAGE_SIDE_PIXELS, MAX_IMAGE_SIDE_PIXELS)
    (predictions,) = extractor.model.find_animals([grey_image])
    if not predictions:
        return FileScan(file_hash, hash_pixels(grey_image), metadata)
    image = read_image(path, MAX_IMAGE_SIDE_PIXELS, data)
    animals = (FrameAnimal(encode_animal(Animal(image, p))) for p in predictions)
    return FileScan(file_hash, hash_pixels(image), metadata, tuple(animals))


def _scan_video(catalogue: Catalogue, extractor: FeatureExtractor, path: Path) -> FileScan:
    if catalogue.find_file(file_hash := hash_files([path])):
        return FileScan(file_hash)
    video = read_video(path, MAX_IMAGE_SIDE_PIXELS)
    check_image_size(path, video.frames[0].image, MIN_IMAGE_SIDE_PIXELS, MAX_IMAGE_SIDE_PIXELS)
    animals = (
        FrameAnimal(encode_animal(animal), frame.seconds)
        for frame in video.frames
        for animal in extractor.find_animals([frame.image])[0]
    )
    pixel_hash = hash_pixels(video.frames[-1].image)
    metadata = read_capture_metadata(path)
    return FileScan(file_hash, pixel_hash, metadata, tuple(animals), video.duration_seconds)
