"""Storing an animal that the model found: its crop, its features and its ACE code."""

from dataclasses import dataclass, replace

from reid.catalogue.database import Box, Catalogue, NewImage, StoredFeatures
from reid.catalogue.extractor import Animal
from reid.dense.features import FlankFeatures
from reid.dense.quality import CONFIDENT_SIDE_LOGIT, is_doubtful_tiger
from synth.ace.sequence import Sequence
from synth.ace.text import format_code
from synth.io.images import encode_image

CROP_JPEG_QUALITY = 90


@dataclass(frozen=True)
class EncodedAnimal:
    """An animal in its stored form, which holds no reference to its frame."""

    box: Box
    is_box_given: bool
    is_doubtful: bool
    crop_jpeg: bytes
    features: StoredFeatures


def encode_features(features: FlankFeatures, sequence: Sequence) -> StoredFeatures:
    """Return the `features` and the ACE `sequence` of one image in their stored form."""
    is_confident = abs(features.metrics.side_logit) >= CONFIDENT_SIDE_LOGIT
    return StoredFeatures(
        confident_side=features.side if is_confident and not is_doubtful_tiger(features) else None,
        ace_code=format_code(sequence),
        blob=features.to_bytes(),
    )


def encode_animal(animal: Animal) -> EncodedAnimal:
    """Return `animal` in its stored form. This takes milliseconds, so hold no transaction."""
    crop = animal.crop()
    # The predicted side is stored, so that a later change of side can be checked against it.
    features = replace(crop.features, metrics=animal.predicted_features.metrics)
    return EncodedAnimal(
        box=animal.box,
        is_box_given=animal.given_box is not None,
        is_doubtful=animal.is_doubtful,
        crop_jpeg=encode_image(crop.image, quality=CROP_JPEG_QUALITY),
        features=encode_features(features, animal.sequence),
    )


def store_animal(
    catalogue: Catalogue,
    edit_id: int,
    model_version: str,
    file_id: int,
    encoded: EncodedAnimal,
    frame_seconds: float | None = None,
) -> int:
    """Insert `encoded` as a pending image of `file_id`, as part of `edit_id`. Return its ID."""
    image = NewImage(
        file_id=file_id,
        box=encoded.box,
        crop_jpeg=encoded.crop_jpeg,
        frame_seconds=frame_seconds,
        is_doubtful=encoded.is_doubtful,
        is_box_given=encoded.is_box_given,
    )
    with catalogue.open_transaction():
        catalogue.check_model_version(model_version)
        image_id = catalogue.insert_image(edit_id, image)
        catalogue.write_features(model_version, image_id, encoded.features)
    return image_id
