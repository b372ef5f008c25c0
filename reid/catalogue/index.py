"""Reading stored features, and the in-memory index that `identify` searches."""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from safetensors import SafetensorError

from reid.catalogue.database import Catalogue, ImageRecord
from reid.catalogue.reports import Candidate
from reid.catalogue.sides import apply_assigned_side
from reid.dense.features import FlankFeatures
from reid.dense.quality import is_doubtful_tiger
from synth.ace.sequence import Side

if TYPE_CHECKING:  # it imports torch, which a text query and `review` do not need
    from reid.dense.matcher import Identification, Matcher

READ_BATCH_SIZE = 1000  # a read transaction delays every writer's commit


class FeatureIndex:
    """The confirmed images of a catalogue. The features of a side are read when first needed.

    Attributes:
        images: The confirmed images when the index was created.
    """

    def __init__(self, catalogue: Catalogue, model_version: str, matcher: Matcher[str]) -> None:
        """List the images of `catalogue`, to be added to the empty `matcher` of `model_version`."""
        self.images = [image for image in catalogue.list_images() if image.individual]
        self._catalogue = catalogue
        self._model_version = model_version
        self._matcher = matcher
        self._gallery_images: list[ImageRecord] = []
        self._unread_images: dict[Side | None, list[ImageRecord]] = {}
        for image in self.images:
            # An assigned side that contradicts the model is matched against both sides.
            side = None if image.assigned_side else image.side
            self._unread_images.setdefault(side, []).append(image)

    def identify(self, features: FlankFeatures) -> tuple[Identification[str], list[Candidate]]:
        """Return the verdict for one flank, and a candidate for each of its matches."""
        for side in (features.known_side, None) if features.known_side else ("left", "right", None):
            self._read_features(self._unread_images.pop(side, []))
        identification = self._matcher.identify([features])
        candidates = []
        for match in identification.matches:
            side = self._matcher.gallery.features[match.image_index].known_side
            candidate = create_candidate(self._gallery_images[match.image_index], match.score, side)
            candidate["probability"] = round(match.probability, 4)
            candidates.append(candidate)
        return identification, candidates

    def _read_features(self, images: list[ImageRecord]) -> None:
        all_features = read_flank_features(self._catalogue, images, self._model_version)
        # An image in which the model sees no tiger is only a capture record.
        pairs = [pair for pair in zip(images, all_features) if not is_doubtful_tiger(pair[1])]
        self._gallery_images += [image for image, _ in pairs]
        self._matcher.add(
            [features for _, features in pairs], [image.individual or "" for image, _ in pairs]
        )


def create_candidate(image: ImageRecord, score: float, side: Side | None) -> Candidate:
    """Return the report entry of the confirmed `image`, with its `score` and `side`."""
    assert image.individual
    return Candidate(
        identity=image.individual,
        score=round(float(score), 2),
        side=side,
        photo=image.path,
        photo_id=image.image_id,
    )


def read_flank_features(
    catalogue: Catalogue, images: Sequence[ImageRecord], model_version: str | None = None
) -> list[FlankFeatures]:
    """Return the features of each of `images`, with the side that the user assigned, if any.

    Raises:
        TigersynthError: If `model_version` is given and is not the active model, or if features
            are missing or corrupt.
    """
    model_version = model_version or catalogue.get_model_version()
    features = []
    for batch in itertools.batched(images, READ_BATCH_SIZE, strict=False):
        with catalogue.open_transaction(read_only=True):
            catalogue.check_model_version(model_version)
            for image in batch:
                _, predicted = load_features(catalogue, model_version, image)
                features.append(apply_assigned_side(predicted, image.assigned_side))
    return features


def load_features(
    catalogue: Catalogue, model_version: str | None, image: ImageRecord
) -> tuple[str, FlankFeatures]:
    """Return the ACE code and the features that `catalogue` stores for `image`.

    Raises:
        TigersynthError: If those from `model_version` are missing or corrupt.
    """
    stored = catalogue.read_features(model_version, image.image_id)
    if stored is None:
        raise catalogue.create_corruption_error(f"the features of {image.path} are missing")
    try:
        return stored.ace_code, FlankFeatures.from_bytes(stored.blob)
    except (SafetensorError, TypeError, ValueError, KeyError) as error:
        raise catalogue.create_corruption_error(
            f"the features of {image.path} cannot be decoded"
        ) from error
