"""Deciding which flank each image of one tiger shows."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from reid.catalogue.database import ImageRecord
from synth.ace.sequence import Side

OPPOSITE_SIDES: dict[Side, Side] = {"left": "right", "right": "left"}


def infer_sides(images: Sequence[ImageRecord]) -> list[Side]:
    """Return the side of each of the `images` of one sighting.

    An image of unclear side takes the commonest side of its camera, or else the opposite of the
    other cameras'. One flank therefore never counts as two pieces of evidence.
    """
    counts_by_camera: dict[str | None, Counter[Side]] = defaultdict(Counter)
    if any(image.side is None for image in images):
        for image in images:
            if image.side:
                counts_by_camera[image.camera][image.side] += 1
    facing_counts = sum(counts_by_camera.values(), Counter[Side]())
    default_side = OPPOSITE_SIDES[_get_commonest_side(facing_counts) or "right"]
    return [
        image.side or _get_commonest_side(counts_by_camera[image.camera]) or default_side
        for image in images
    ]


def _get_commonest_side(counts: Counter[Side]) -> Side | None:
    return counts.most_common(1)[0][0] if counts else None
