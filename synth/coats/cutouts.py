"""Converting a user's stripe images to templates. Kind and keypoints come from the pixels."""

from pathlib import Path

import cv2
import numpy as np

from synth.ace.sequence import MINUTIA_NAMES
from synth.coats.templates import CANVAS_SHAPE, METRES_PER_PIXEL, STRIPE_LENGTH_PIXELS, Template
from synth.coats.topology import MIN_ARM_LENGTH_METRES, StripeTopology, trace_topology
from synth.common.arrays import Array
from synth.common.errors import TigersynthError
from synth.io.images import read_image

KIND_BY_DIRECTORY_NAME = {
    word: kind for kind, name in MINUTIA_NAMES.items() for word in (kind, name, name + "s")
}
MAX_INPUT_SIDE_PIXELS = 1024
MIN_INPUT_HEIGHT_PIXELS = 16
MAX_DARK_FRACTION = 0.7
WIDTH_RANGE_PIXELS = (6, 64)  # a wider cutout would leave no space for its neighbours
MIN_COMPONENT_FRACTION = 0.02  # of the stripe's area; smaller marks are removed


def read_cutout(path: Path) -> Template:
    """Read an image of one dark stripe on a light or transparent background, with the spine up.

    If the parent directory is named after a minutia kind, the stripe must be of that kind.
    """
    stripe_mask = _fit_to_canvas(_segment_stripe(path), path)
    topology = trace_template_topology(stripe_mask)
    if topology is None or topology.kind is None:
        raise TigersynthError(
            f"{path}: expected one connected {', '.join(MINUTIA_NAMES.values())}, with the spine up"
        )
    expected_kind = KIND_BY_DIRECTORY_NAME.get(path.parent.name.casefold(), topology.kind)
    if expected_kind != topology.kind:
        raise TigersynthError(
            f"{path}: its directory is for the kind {MINUTIA_NAMES[expected_kind]}, but the "
            f"detected kind is {MINUTIA_NAMES[topology.kind]}. Move or correct the image"
        )
    return Template(topology.kind, stripe_mask, _extract_keypoints(topology))


def trace_template_topology(stripe_mask: Array) -> StripeTopology | None:
    """Trace a template's uint8 `stripe_mask`. None if it is disconnected or touches the border."""
    mask = stripe_mask >= 128
    touches_border = mask[[0, -1]].any() or mask[:, [0, -1]].any()
    if touches_border or cv2.connectedComponents(mask.view(np.uint8))[0] != 2:
        return None
    return trace_topology(mask, MIN_ARM_LENGTH_METRES / METRES_PER_PIXEL)


def _segment_stripe(path: Path) -> Array:
    """Return a uint8 mask that is 1 on the dark pixels, without small marks and holes."""
    grey = cv2.cvtColor(read_image(path, MAX_INPUT_SIDE_PIXELS), cv2.COLOR_RGB2GRAY)
    _, mask = cv2.threshold(grey, 0, 1, cv2.THRESH_BINARY_INV | cv2.THRESH_OTSU)
    if not 0 < mask.mean() < MAX_DARK_FRACTION:
        raise TigersynthError(
            f"{path}: expected a dark stripe on a light or transparent background, "
            f"but {mask.mean():.0%} of the pixels are dark"
        )
    min_area = MIN_COMPONENT_FRACTION * mask.sum()
    filled_mask = 1 - _remove_small_components(1 - np.pad(mask, 1), min_area / 4)
    return _remove_small_components(filled_mask, min_area)


def _fit_to_canvas(mask: Array, path: Path) -> Array:
    """Scale the stripe in `mask` to the template length, and centre it on a template canvas."""
    left, top, width, height = cv2.boundingRect(mask)
    if width < 1 or height < MIN_INPUT_HEIGHT_PIXELS:
        raise TigersynthError(
            f"{path}: the stripe must be at least {MIN_INPUT_HEIGHT_PIXELS} pixels tall, "
            f"got {height}"
        )
    scaled_width = int(np.clip(width * STRIPE_LENGTH_PIXELS / height, *WIDTH_RANGE_PIXELS))
    x, y = (CANVAS_SHAPE[1] - scaled_width) // 2, (CANVAS_SHAPE[0] - STRIPE_LENGTH_PIXELS) // 2
    canvas = np.zeros(CANVAS_SHAPE, np.uint8)
    canvas[y : y + STRIPE_LENGTH_PIXELS, x : x + scaled_width] = cv2.resize(
        255 * mask[top : top + height, left : left + width],
        (scaled_width, STRIPE_LENGTH_PIXELS),
        interpolation=cv2.INTER_AREA,
    )
    return canvas


def _remove_small_components(mask: Array, min_area: float) -> Array:
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(mask)
    return mask * (statistics[:, cv2.CC_STAT_AREA] >= min_area)[labels]


def _extract_keypoints(topology: StripeTopology) -> Array:
    """Return (k, 2) keypoints in the order of KEYPOINT_ROLES."""
    points = [
        *sorted(topology.upper_ends, key=tuple),
        *sorted(topology.lower_ends, key=tuple),
        *topology.junctions,
    ]
    for contour in topology.holes:
        (left, top), (right, bottom) = contour.argmin(0), contour.argmax(0)
        points += list(contour[[top, bottom, left, right]])
    return np.array(points, float)
