"""Recomputing features from the stored crops when the model changes."""

import itertools
import logging
from pathlib import Path

import cv2
import numpy as np

from reid.catalogue.database import Box, Catalogue
from reid.catalogue.extractor import Animal, FeatureExtractor
from reid.catalogue.index import load_features
from reid.catalogue.storing import encode_features
from reid.data.loader import INFERENCE_BATCH_SIZE
from reid.dense.crops import CLOSE_UP_MARGIN_FRACTION, expand_box
from reid.dense.features import FlankFeatures
from reid.settings import BUNDLED_MODEL
from synth.common.arrays import Array
from synth.common.errors import TigersynthError
from synth.common.progress import create_progress_bar
from synth.io.images import decode_image

logger = logging.getLogger(__name__)

WINDOW_TO_BOX_SCALE = 1 / (1 + 2 * CLOSE_UP_MARGIN_FRACTION)  # the model adds this margin again
MIN_OWN_COAT_FRACTION = 0.5  # of the previous coat cells that the new outline must cover
MASK_RADIUS_FRACTION = 0.06  # of the window's longer side: about two cells


def open_extractor(catalogue: Catalogue, model: str | None, gpu: bool) -> FeatureExtractor:
    """Return the extractor of `model`, and re-index `catalogue` if it used another model.

    Args:
        catalogue: The catalogue whose features the extractor's must be comparable with.
        model: A model directory, BUNDLED_MODEL, or None for the catalogue's active model.
        gpu: Whether to run the model on a GPU.
    """
    active_name = catalogue.get_model_name() or BUNDLED_MODEL
    if model is None and active_name != BUNDLED_MODEL and not Path(active_name).is_dir():
        raise TigersynthError(
            f"{catalogue.path} uses the model {active_name}, which no longer exists. "
            f"Give its new path, or {BUNDLED_MODEL}, as --model"
        )
    extractor = FeatureExtractor(model or active_name, gpu)
    if (catalogue.get_model_version(), active_name) != (extractor.version, extractor.name):
        _reindex_catalogue(catalogue, extractor)
    return extractor


def load_crop(catalogue: Catalogue, image_id: int) -> Array:
    """Return the crop of `image_id` as (height, width, 3) RGB bytes."""
    crop = decode_image(catalogue.read_crop(image_id))
    if crop is None:
        raise catalogue.create_corruption_error(f"the crop of image {image_id} cannot be decoded")
    return crop


def _reindex_catalogue(catalogue: Catalogue, extractor: FeatureExtractor) -> None:
    """Add the features of `extractor` to every image, and only then make it the active model.

    The previous features stay usable until then. The loop repeats because another process may
    enroll images in the meantime.
    """
    while True:
        with catalogue.open_transaction():
            image_ids = catalogue.list_unindexed_image_ids(extractor.version)
            if not image_ids:
                catalogue.activate_model(extractor.version, extractor.name)
                return
        logger.warning(
            "%s was indexed by another model; re-indexing %d images with %s",
            catalogue.path,
            len(image_ids),
            extractor.name,
        )
        with create_progress_bar("re-indexing", len(image_ids), unit="image") as progress_bar:
            for batch_ids in itertools.batched(image_ids, INFERENCE_BATCH_SIZE, strict=False):
                _reindex_batch(catalogue, extractor, batch_ids)
                progress_bar.update(len(batch_ids))


def _reindex_batch(
    catalogue: Catalogue, extractor: FeatureExtractor, image_ids: tuple[int, ...]
) -> None:
    """Read each crop in the window of its previous features, so that it stays the same animal."""
    crops = [load_crop(catalogue, image_id) for image_id in image_ids]
    previous_features = [_read_previous_features(catalogue, image_id) for image_id in image_ids]
    boxes = [
        _to_box(expand_box(previous.window, (0, 1e6), WINDOW_TO_BOX_SCALE), crop)
        if previous
        else None
        for previous, crop in zip(previous_features, crops)
    ]
    animals = extractor.predict_animals(crops, boxes)
    animals = [_select_own_animal(extractor, *pair) for pair in zip(animals, previous_features)]
    stored_features = [encode_features(animal.features, animal.sequence) for animal in animals]
    with catalogue.open_transaction():
        for image_id, stored in zip(image_ids, stored_features):
            catalogue.write_features(extractor.version, image_id, stored)


def _read_previous_features(catalogue: Catalogue, image_id: int) -> FlankFeatures | None:
    """Return the active model's features, or None if they are missing or corrupt."""
    try:
        image = catalogue.get_image(image_id)
        return load_features(catalogue, catalogue.get_model_version(), image)[1]
    except TigersynthError:  # re-indexing repairs them
        return None


def _select_own_animal(
    extractor: FeatureExtractor, animal: Animal, previous: FlankFeatures | None
) -> Animal:
    """Return `animal`, or the reading of its crop that best covers the `previous` coat cells."""
    if previous is None:
        return animal
    points = previous.image_points
    if animal.prediction.measure_coat(points) >= MIN_OWN_COAT_FRACTION:
        return animal
    crop = animal.image
    corners = np.array([points.min(axis=0), points.max(axis=0)])
    readings = [
        animal,
        *extractor.predict_animals([crop], [_to_box(corners, crop)]),
        *extractor.find_animals([crop])[0],
    ]
    best = max(readings, key=lambda reading: reading.prediction.measure_coat(points))
    if best.prediction.measure_coat(points) >= MIN_OWN_COAT_FRACTION:
        return best
    # The model prefers another animal in every window, so all but the own coat is painted over.
    mask = np.zeros(crop.shape[:2], np.uint8)
    radius = round(MASK_RADIUS_FRACTION * np.ptp(previous.window, axis=0).max())
    for point in points.round().astype(int).tolist():
        cv2.circle(mask, point, radius, 1, cv2.FILLED)
    masked_crop = np.where(mask[..., None], crop, np.uint8(crop.mean()))
    return extractor.predict_animals([masked_crop], [animal.given_box])[0]


def _to_box(corners: Array, crop: Array) -> Box:
    """Return the box of the (2, 2) `corners`, which are in the pixels of `crop`."""
    x, y = ((corners[0] + 0.5) / crop.shape[1::-1]).tolist()
    width, height = (np.maximum(corners[1] - corners[0], 1) / crop.shape[1::-1]).tolist()
    return x, y, width, height
