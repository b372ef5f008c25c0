"""Feature extraction: decoding the user's images and running the dense model on them."""

import hashlib
import itertools
import logging
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from reid.catalogue.boxes import validate_box
from reid.catalogue.database import Box
from reid.catalogue.inputs import ImageInput
from reid.catalogue.sides import apply_assigned_side, find_side_conflict
from reid.data.loader import INFERENCE_BATCH_SIZE
from reid.dense.ace_decoding import DetectedMinutia, decode_sequence, detect_minutiae
from reid.dense.crops import expand_box
from reid.dense.detection import MIN_DOUBTFUL_PROBABILITY
from reid.dense.features import FlankFeatures
from reid.dense.matcher import Matcher
from reid.dense.model import DenseModel
from reid.dense.prediction import DensePrediction
from reid.dense.quality import compute_quality, is_doubtful_tiger
from reid.dense.thresholds import Thresholds
from reid.device import select_device
from reid.settings import BUNDLED_MODEL
from reid.storage.model_directory import ModelDirectory
from synth.ace.sequence import Sequence as AceSequence
from synth.ace.sequence import Side
from synth.common.arrays import Array
from synth.common.errors import TigersynthError
from synth.common.parallel import create_thread_pool
from synth.common.progress import create_progress_bar
from synth.io.discovery import hash_files
from synth.io.images import check_image_size, read_image
from synth.io.videos import is_video, read_video

logger = logging.getLogger(__name__)

MAX_IMAGE_SIDE_PIXELS = 1536  # a larger image is downscaled when it is decoded
MIN_IMAGE_SIDE_PIXELS = 16  # after that downscaling
MAX_CROP_SIDE_PIXELS = 768
CROP_MARGIN_SCALE = 1.15  # the size of a crop relative to the model's window
CROP_ASPECT_RANGE = (0.01, 100)
NO_DETECTION_REASON = "MegaDetector found no animal"
NO_TIGER_REASON = "no striped coat was found"


class AnimalCrop(NamedTuple):
    """The region of an image around one animal."""

    image: Array  # (height, width, 3) RGB bytes
    features: FlankFeatures  # with their window in the pixels of `image`


@dataclass(frozen=True)
class Animal:
    """The model's output for one animal in one frame."""

    image: Array  # the frame, as (height, width, 3) RGB bytes
    prediction: DensePrediction
    given_box: Box | None = None  # the user's or MegaDetector's
    assigned_side: Side | None = None  # the user's

    @cached_property
    def predicted_features(self) -> FlankFeatures:
        """The features, with the side that the model predicts."""
        return FlankFeatures.from_prediction(self.prediction)

    @cached_property
    def features(self) -> FlankFeatures:
        """The features for matching. A side that the user gave overrides the predicted one."""
        return apply_assigned_side(self.predicted_features, self.assigned_side)

    @property
    def side_conflict(self) -> str | None:
        """The reason, if the side that the user gave contradicts a confident prediction."""
        return find_side_conflict(self.predicted_features, self.assigned_side)

    @cached_property
    def minutiae(self) -> list[DetectedMinutia]:
        """The detected minutiae, in the order of `sequence`."""
        return detect_minutiae(self.prediction)

    @property
    def sequence(self) -> AceSequence:
        """The ACE sequence of the flank."""
        return replace(decode_sequence(self.prediction, self.minutiae), facing=self.features.side)

    @property
    def is_doubtful(self) -> bool:
        """Whether it may be no tiger at all."""
        return is_doubtful_tiger(self.predicted_features)

    @cached_property
    def predicted_box(self) -> Box:
        """The box of the body, without the tail, within the frame."""
        image_size = np.array(self.image.shape[1::-1])
        top_left, bottom_right = self.prediction.body_box + 0.5
        top_left = top_left.clip(0, image_size - 1)
        size = bottom_right.clip(top_left + 1, image_size) - top_left
        return validate_box([*(top_left / image_size).tolist(), *(size / image_size).tolist()])

    @property
    def box(self) -> Box:
        """The given box, or else the predicted one."""
        return self.given_box or self.predicted_box

    def crop(self) -> AnimalCrop:
        """Return the crop of the animal, at most MAX_CROP_SIDE_PIXELS on its longer side."""
        box = expand_box(self.features.window, CROP_ASPECT_RANGE, CROP_MARGIN_SCALE)
        image_size = np.array(self.image.shape[1::-1])
        top_left = box[0].clip(0, image_size - 1).astype(int)
        bottom_right = box[1].clip(top_left + 1, image_size).astype(int)
        crop = self.image[top_left[1] : bottom_right[1], top_left[0] : bottom_right[0]]
        scale = min(MAX_CROP_SIDE_PIXELS / max(crop.shape), 1)
        crop_size = [max(round(length * scale), 1) for length in crop.shape[1::-1]]
        crop = cv2.resize(crop, crop_size, interpolation=cv2.INTER_AREA)
        window = ((self.features.window - top_left) * scale).astype(np.float32)
        return AnimalCrop(crop, replace(self.features, window=window))


@dataclass(frozen=True)
class Extraction:
    """The animals of one input, the largest first."""

    source: ImageInput
    error: str | None = None  # why the file cannot be read
    image: Array | None = None  # (height, width, 3) RGB bytes; None if the file was not decoded
    frame_seconds: float | None = None  # of `image` in a video
    file_hash: str = ""
    animals: tuple[Animal, ...] = ()

    @property
    def empty_reason(self) -> str:
        """The reason why there are no `animals`."""
        return self.error or (NO_DETECTION_REASON if self.image is None else NO_TIGER_REASON)

    @property
    def subject(self) -> Animal | None:
        """The animal that a name or a flank refers to, or None if that would be a guess."""
        animals = [animal for animal in self.animals if not animal.is_doubtful] or self.animals
        return animals[0] if len(animals) == 1 else None


class FeatureExtractor:
    """A trained dense model, loaded on first use.

    Attributes:
        model_directory: The model's files.
        name: BUNDLED_MODEL, or the absolute path of the model's directory.
        version: The hash of its weights. Only features of one version are comparable.
    """

    def __init__(self, model: str, gpu: bool = False) -> None:
        """Open `model`, a directory or BUNDLED_MODEL, to run on the CPU or with `gpu` on a GPU."""
        self.model_directory = ModelDirectory.from_name(model)
        self.name = model if model == BUNDLED_MODEL else str(Path(model).absolute())
        self._use_gpu = gpu
        if (method := self.model_directory.read_metadata()["method"]) != "dense":
            raise TigersynthError(
                f'{model} is not a dense model: its method is "{method}". '
                "Train one with: tigersynth train-reid --method dense"
            )
        self.model_directory.check_finished()
        self.version = hash_files([self.model_directory.weights_path])

    @cached_property
    def model(self) -> DenseModel:
        """The model on its device."""
        model = self.model_directory.load_model()
        assert isinstance(model, DenseModel)
        # Features from different machines must be comparable, which rules out half precision.
        return model.to_device(select_device(self._use_gpu, "fp32"))

    @cached_property
    def thresholds(self) -> Thresholds:
        """The model's verdict thresholds, or UNCALIBRATED_THRESHOLDS if it has none."""
        return Thresholds.from_record(self.model_directory.read_metadata().get("thresholds"))

    def create_matcher[Label: Hashable](self) -> Matcher[Label]:
        """Return an empty matcher for this model's features."""
        return Matcher(self.thresholds, self.model.settings.network)

    def find_animals(self, images: list[Array]) -> list[list[Animal]]:
        """Return every tiger, certain or doubtful, in each (height, width, 3) RGB image."""
        predictions = self.model.find_animals(_to_grey(images)) if images else []
        return [
            [Animal(image, prediction) for prediction in image_predictions]
            for image, image_predictions in zip(images, predictions)
        ]

    def predict_animals(self, images: list[Array], boxes: Sequence[Box | None]) -> list[Animal]:
        """Return one animal for each image, tiger or not: the one in its box, or its main one."""
        pixel_boxes = [_to_pixel_box(box, image) for box, image in zip(boxes, images)]
        predictions = self.model.predict_images(_to_grey(images), pixel_boxes) if images else []
        return list(map(Animal, images, predictions, boxes, strict=True))

    def extract_batches(
        self, inputs: list[ImageInput], completed_count: int = 0
    ) -> Iterator[list[Extraction]]:
        """Yield the extractions of `inputs` in order, INFERENCE_BATCH_SIZE at a time.

        The progress bar also counts `completed_count` inputs that needed no extraction.
        """
        batches = itertools.batched(inputs, INFERENCE_BATCH_SIZE, strict=False)
        total_count = completed_count + len(inputs)
        with (
            create_thread_pool() as pool,
            create_progress_bar("images", total_count, completed_count, "image") as progress_bar,
        ):
            # `pairwise` submits the next batch for decoding before the model runs on this one.
            decoded_batches = (pool.map(_decode_input, batch) for batch in [*batches, ()])
            for decoded_batch, _ in itertools.pairwise(decoded_batches):
                extractions = self._add_animals(list(map(self._decode_video, decoded_batch)))
                yield extractions
                progress_bar.update(len(extractions))

    def _decode_video(self, extraction: Extraction) -> Extraction:
        """Add to the extraction of a video its requested frame, or that with the best tiger."""
        source = extraction.source
        if not extraction.file_hash or not is_video(source.path):
            return extraction
        try:
            frames = read_video(source.path, MAX_IMAGE_SIDE_PIXELS).frames
        except TigersynthError as error:
            return Extraction(source, error=str(error))
        if source.frame_seconds is None:
            ranks = [
                max(
                    ((compute_quality(a.features), a.prediction.coat_area) for a in animals),
                    default=(0, 0),
                )
                for animals in self.find_animals([frame.image for frame in frames])
            ]
            frame = frames[ranks.index(max(ranks))]
        else:
            frame = frames[np.argmin([abs(item.seconds - source.frame_seconds) for item in frames])]
        return replace(extraction, image=frame.image, frame_seconds=frame.seconds)

    def _add_animals(self, extractions: list[Extraction]) -> list[Extraction]:
        """Return `extractions` with their animals. One that the user labelled always has one."""
        images = {i: item.image for i, item in enumerate(extractions) if item.image is not None}
        sources = [extraction.source for extraction in extractions]
        searched = [index for index in images if not sources[index].box]
        animals = dict(zip(searched, self.find_animals([images[index] for index in searched])))
        forced = [
            index
            for index in images
            if sources[index].box or (sources[index].asserts_tiger and not animals[index])
        ]
        boxes = [sources[index].box for index in forced]
        for index, animal in zip(forced, self.predict_animals([images[i] for i in forced], boxes)):
            # MegaDetector's box holds an animal of any species.
            is_kept = sources[index].asserts_tiger or _is_possible_tiger(animal.prediction)
            animals[index] = [animal] if is_kept else []
        return [
            _apply_side(replace(extraction, animals=tuple(animals.get(index, ()))))
            for index, extraction in enumerate(extractions)
        ]


def hash_pixels(image: Array) -> str:
    """Return the hash of decoded pixels, which an edit to the file's EXIF does not change."""
    return hashlib.sha256(image.tobytes()).hexdigest()[:16]


def _is_possible_tiger(prediction: DensePrediction) -> bool:
    return prediction.has_animal and prediction.tiger_probability >= MIN_DOUBTFUL_PROBABILITY


def _apply_side(extraction: Extraction) -> Extraction:
    """Return `extraction` with the side of its source assigned to its subject."""
    source = extraction.source
    if not source.side or not extraction.animals:
        return extraction
    subject = extraction.subject
    if not subject:
        logger.warning("%s shows several tigers, so its flank needs a box", source.path)
    animals = (
        replace(animal, assigned_side=source.side) if animal is subject else animal
        for animal in extraction.animals
    )
    return replace(extraction, animals=tuple(animals))


def _decode_input(source: ImageInput) -> Extraction:
    """Decode a still image. A video is only hashed, because its frames need much memory."""
    if source.is_empty and not source.asserts_tiger:
        return Extraction(source)
    try:
        if is_video(source.path):
            return Extraction(source, file_hash=hash_files([source.path]))
        image = read_image(source.path, MAX_IMAGE_SIDE_PIXELS)
        check_image_size(source.path, image, MIN_IMAGE_SIDE_PIXELS, MAX_IMAGE_SIDE_PIXELS)
        return Extraction(source, image=image, file_hash=hash_files([source.path]))
    except (TigersynthError, OSError) as error:
        return Extraction(source, error=str(error))


def _to_grey(images: list[Array]) -> list[Array]:
    return [cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in images]


def _to_pixel_box(box: Box | None, image: Array) -> Array | None:
    """Return the (2, 2) corners of `box` in `image`, where pixel centres are whole numbers."""
    if box is None:
        return None
    return np.cumsum(np.reshape(box, (2, 2)), axis=0) * image.shape[1::-1] - 0.5
