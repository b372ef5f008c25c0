"""The `enroll` command: adding images to a catalogue, and applying the user's decisions."""

import itertools
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from reid.catalogue.boxes import compute_iou
from reid.catalogue.camera_metadata import read_capture_metadata
from reid.catalogue.clustering import propose_groups
from reid.catalogue.database import Box, Catalogue, ImageRecord, MediaFile
from reid.catalogue.extractor import Animal, Extraction, FeatureExtractor, hash_pixels
from reid.catalogue.input_checks import check_identities
from reid.catalogue.inputs import ImageInput, format_path, unify_stations
from reid.catalogue.labelling import Labeller, create_problem
from reid.catalogue.new_individuals import name_new_individuals
from reid.catalogue.reports import EnrollReport, ImageProblem
from reid.catalogue.storing import EncodedAnimal, encode_animal, store_animal
from reid.data.samples import hash_text
from reid.dense.quality import find_unusable_reason
from synth.io.discovery import hash_files

MIN_SAME_ANIMAL_IOU = 0.6  # between two boxes in one frame
MAX_SAME_FRAME_SECONDS = 0.01
LOOKUP_BATCH_SIZE = 200  # inputs per transaction, which delays other writers
SEVERAL_ANIMALS_REASON = (
    "it shows several animals, and has one name. Give its box, or use identify --output, "
    "which writes a row for each"
)


@dataclass(frozen=True)
class EncodedFile:
    """An extraction in its stored form."""

    source: ImageInput
    file: MediaFile
    frame_seconds: float | None
    animals: list[tuple[Animal, EncodedAnimal]]


class Enrolment:
    """Finds or inserts the image that each input of one `enroll` command refers to.

    Attributes:
        labeller: Applies the labels of the inputs to those images.
        skipped: The inputs and animals that are not enrolled, with the reasons.
        unreadable: The inputs that cannot be read.
    """

    def __init__(self, labeller: Labeller, extractor: FeatureExtractor) -> None:
        """Prepare to add the features of `extractor` to the catalogue of `labeller`."""
        self.labeller = labeller
        self.skipped: list[ImageProblem] = []
        self.unreadable: list[ImageProblem] = []
        self._catalogue = labeller.catalogue
        self._extractor = extractor
        self._box_by_image_id: dict[int, Box] = {}  # two boxes of one command are two animals

    def update_enrolled_files(self, inputs: list[ImageInput]) -> list[ImageInput]:
        """Apply the `inputs` whose animals are enrolled; return those that need extraction."""
        box_counts = Counter(
            (source.path, source.frame_seconds, source.identity)
            for source in {replace(source, location=None) for source in inputs}
            if source.box and not source.decision
        )
        pending_inputs = []
        for batch in itertools.batched(inputs, LOOKUP_BATCH_SIZE, strict=False):
            file_hashes = [source.content_hash or _hash_file(source.path) for source in batch]
            with self._catalogue.continue_edit(self.labeller.edit_id):
                self._catalogue.check_model_version(self._extractor.version)
                for source, file_hash in zip(batch, file_hashes):
                    key = source.path, source.frame_seconds, source.identity
                    if source.decision == "undecided":
                        self.skipped.append(create_problem(source, "its decision is not final"))
                    elif source.identity and box_counts[key] > 1:
                        self.skipped.append(create_problem(source, SEVERAL_ANIMALS_REASON))
                    elif not self._update_enrolled_file(source, file_hash):
                        pending_inputs.append(source)
        return pending_inputs

    def add_extractions(self, extractions: list[Extraction]) -> None:
        """Enroll the animals of `extractions` in one transaction, or record their problems."""
        encoded_files = list(filter(None, map(self._encode_file, extractions)))
        with self._catalogue.continue_edit(self.labeller.edit_id):
            self._catalogue.check_model_version(self._extractor.version)
            for encoded_file in encoded_files:
                self._add_file(encoded_file)

    def _update_enrolled_file(self, source: ImageInput, file_hash: str | None) -> bool:
        """Label the enrolled images that `source` refers to. Return False if that is unclear."""
        images = self._list_frame_images(self._catalogue.find_file(file_hash), source.frame_seconds)
        if not images:
            return source.is_negative
        if source.box:
            images = [image] if (image := self._find_same_image(images, source.box)) else []
        elif source.names_one_animal or source.side:
            # The frame of an unnamed image may hold another tiger, too poor to be enrolled.
            is_subject = source.content_hash or images[0].individual or not source.identity
            images = images if len(images) == 1 and is_subject else []
        elif any(image.is_box_given for image in images):  # the frame was never searched
            images = []
        for image in images:
            self._label_image(image, source)
        return bool(images)

    def _encode_file(self, extraction: Extraction) -> EncodedFile | None:
        source, animals = extraction.source, extraction.animals
        if extraction.error:
            self.unreadable.append(create_problem(source, extraction.error))
        elif source.content_hash not in (None, extraction.file_hash):
            self.labeller.add_conflict(source, "it is not the photograph that was judged")
        elif not animals:
            self.skipped.append(create_problem(source, extraction.empty_reason))
        elif source.names_one_animal and not extraction.subject:
            self.skipped += [
                create_problem(source, SEVERAL_ANIMALS_REASON, animal.box) for animal in animals
            ]
        else:
            if source.names_one_animal and extraction.subject:
                self.skipped += [
                    create_problem(source, "it may not be a tiger", animal.box)
                    for animal in animals
                    if animal is not extraction.subject
                ]
                animals = (extraction.subject,)
            encoded_animals = [(animal, encode_animal(animal)) for animal in animals]
            file = _create_file(extraction)
            return EncodedFile(source, file, extraction.frame_seconds, encoded_animals)
        return None

    def _add_file(self, encoded_file: EncodedFile) -> None:
        catalogue, edit_id = self._catalogue, self.labeller.edit_id
        file = catalogue.find_file(encoded_file.file.file_hash, encoded_file.file.pixel_hash)
        images = self._list_frame_images(file, encoded_file.frame_seconds)
        for animal, encoded in encoded_file.animals:
            source = replace(encoded_file.source, side=animal.assigned_side)
            if image := self._find_enrolled_animal(images, animal):
                images.remove(image)
                self._label_image(image, source)
            elif source.is_negative:
                continue
            elif not source.asserts_tiger and (reason := find_unusable_reason(animal.features)):
                self.skipped.append(create_problem(source, reason, animal.box))
            else:
                file = file or catalogue.get_file(catalogue.insert_file(edit_id, encoded_file.file))
                catalogue.update_file(edit_id, replace(file, status="tiger"))
                version, seconds = self._extractor.version, encoded_file.frame_seconds
                image_id = store_animal(catalogue, edit_id, version, file.file_id, encoded, seconds)
                self._label_image(catalogue.get_image(image_id), source, is_inserted=True)
                if encoded.is_doubtful:
                    reason = (
                        "it is enrolled as you labelled it, but the model sees no tiger to match"
                    )
                    self.labeller.add_conflict(source, reason, animal.box)

    def _label_image(
        self, image: ImageRecord, source: ImageInput, is_inserted: bool = False
    ) -> None:
        if source.box:
            self._box_by_image_id[image.image_id] = source.box
        self.labeller.apply_labels(image, source, is_inserted)

    def _list_frame_images(
        self, file: MediaFile | None, seconds: float | None
    ) -> list[ImageRecord]:
        """Return the images of `file`, removed or not, in its frame at `seconds` if that is set."""
        images = (
            self._catalogue.list_file_images(file.file_id, include_removed=True) if file else []
        )
        return [
            image
            for image in images
            if seconds is None
            or image.frame_seconds is None
            or abs(image.frame_seconds - seconds) <= MAX_SAME_FRAME_SECONDS
        ]

    def _find_same_image(self, images: list[ImageRecord], *boxes: Box) -> ImageRecord | None:
        """Return the image whose box best overlaps one of `boxes`, of which the first is given."""
        ious = {
            image: max(compute_iou(image.box, box) for box in boxes)
            for image in images
            if image.box
        }
        for image in sorted(ious, key=ious.__getitem__, reverse=True):
            if ious[image] >= MIN_SAME_ANIMAL_IOU and (
                self._box_by_image_id.get(image.image_id, boxes[0]) == boxes[0]
            ):
                return image
        return None

    def _find_enrolled_animal(
        self, images: list[ImageRecord], animal: Animal
    ) -> ImageRecord | None:
        if image := self._find_same_image(images, animal.box, animal.predicted_box):
            return image
        for image in images:
            if not image.box:  # format 1 stored no box for the main animal of a frame
                (found_animals,) = self._extractor.find_animals([animal.image])
                main_box = (found_animals[0] if found_animals else animal).predicted_box
                if compute_iou(main_box, animal.predicted_box) >= MIN_SAME_ANIMAL_IOU:
                    return image
        return None


def enroll_inputs(
    catalogue: Catalogue, extractor: FeatureExtractor, inputs: list[ImageInput], force: bool = False
) -> EnrollReport:
    """Enroll `inputs` in `catalogue`, then propose groups for the unnamed images.

    Each batch is committed separately. An interrupted command keeps the batches that it finished,
    and forms one edit with its repetition. `force` overrules impossible journeys.
    """
    check_identities(catalogue, inputs)
    inputs = unify_stations(inputs, catalogue.get_station_names())
    job_key = hash_text(ascii([(source.path.absolute(), source) for source in inputs]))
    summary = f"enrolled {len(inputs)} photographs"
    edit_id = catalogue.begin_edit("enroll", f"{summary} (interrupted)", job_key)
    labeller = Labeller(catalogue, extractor.version, edit_id, force)
    enrolment = Enrolment(labeller, extractor)

    pending_inputs = enrolment.update_enrolled_files(inputs)
    for extractions in extractor.extract_batches(pending_inputs, len(inputs) - len(pending_inputs)):
        enrolment.add_extractions(extractions)
    conflicts = name_new_individuals(catalogue, extractor, edit_id, labeller.new_inputs)
    labeller.apply_attributes()
    conflicts += propose_groups(catalogue, extractor, edit_id)
    has_changes = catalogue.count_changes(edit_id)
    catalogue.finish_edit(edit_id, summary if has_changes else f"{summary} (no change)")

    individual_names = catalogue.get_individual_names()
    return EnrollReport(
        catalogue=str(catalogue.path),
        ok=not enrolment.unreadable,
        enrolled=labeller.enrolled_count,
        updated=labeller.updated_count,
        duplicates=labeller.duplicate_count,
        individuals=len(individual_names),
        proposed_groups=len(catalogue.get_proposal_names()),
        conflicts=labeller.conflicts + conflicts,
        skipped=enrolment.skipped,
        unreadable=enrolment.unreadable,
    )


def _hash_file(path: Path) -> str | None:
    try:
        return hash_files([path])
    except OSError:  # extraction reports the file as unreadable
        return None


def _create_file(extraction: Extraction) -> MediaFile:
    assert extraction.image is not None
    path = extraction.source.path
    metadata = read_capture_metadata(path)
    is_video = extraction.frame_seconds is not None
    return MediaFile(
        path=format_path(path.absolute()),
        status="tiger",
        file_hash=extraction.file_hash,
        pixel_hash="" if is_video else hash_pixels(extraction.image),
        camera=metadata.camera,
        camera_model=metadata.camera,
        camera_time=metadata.capture_time,
        capture_time=metadata.capture_time,
        is_video=is_video,
    )
