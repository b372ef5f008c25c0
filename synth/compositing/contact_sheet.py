"""Contact sheets, and minutia overlays."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from synth.common.arrays import Array
from synth.compositing.captions import KIND_BY_NAME, MinutiaLabel, MinutiaMarker

CELL_WIDTH_PIXELS = 360
CELL_HEIGHT_PIXELS = 216
CELL_GAP_PIXELS = 4
MAX_COLUMN_COUNT = 4
SHEET_GREY_LEVEL = 24
MINUTIA_COLOURS = {
    "r": (255, 255, 255),
    "b": (60, 230, 255),
    "c": (255, 90, 220),
    "e": (130, 255, 90),
}
SCAN_PATH_COLOUR = (255, 235, 60)


@dataclass(frozen=True)
class SheetImage:
    """An image of a contact sheet, with the labels that its overlay shows."""

    image: Array  # (height, width, 3) uint8 RGB
    identity: int
    minutiae: list[MinutiaLabel]


def draw_contact_sheet(images: list[SheetImage], overlay: bool) -> Array:
    """Return a (height, width, 3) uint8 grid of `images`, annotated if `overlay` is true."""
    column_count = min(MAX_COLUMN_COUNT, len(images))
    row_count = math.ceil(len(images) / column_count)
    sheet_shape = (row_count * CELL_HEIGHT_PIXELS, column_count * CELL_WIDTH_PIXELS, 3)
    sheet = np.full(sheet_shape, SHEET_GREY_LEVEL, np.uint8)
    for index, sheet_image in enumerate(images):
        height, width = sheet_image.image.shape[:2]
        scale = min(
            (CELL_WIDTH_PIXELS - CELL_GAP_PIXELS) / width,
            (CELL_HEIGHT_PIXELS - CELL_GAP_PIXELS) / height,
        )
        interpolation = cv2.INTER_CUBIC if scale > 1 else cv2.INTER_AREA
        tile = cv2.resize(sheet_image.image, None, None, scale, scale, interpolation)
        if overlay:
            draw_minutiae(tile, sheet_image.minutiae, scale)
            _draw_text(tile, str(sheet_image.identity), np.array([4, 14]), SCAN_PATH_COLOUR)
        row, column = divmod(index, column_count)
        tile_height, tile_width = tile.shape[:2]
        top = row * CELL_HEIGHT_PIXELS + (CELL_HEIGHT_PIXELS - tile_height) // 2
        left = column * CELL_WIDTH_PIXELS + (CELL_WIDTH_PIXELS - tile_width) // 2
        sheet[top : top + tile_height, left : left + tile_width] = tile
    return sheet


def draw_minutiae(image: Array, minutiae: Sequence[MinutiaMarker], scale: float) -> None:
    """Draw a marker for each minutia, and the scan path between consecutive ones.

    Args:
        image: (height, width, 3) uint8 RGB, modified in place.
        minutiae: The visible minutiae, in sequence order.
        scale: Pixels of `image` per unit of the minutiae's coordinates.
    """

    def scale_point(point: list[float]) -> Array:
        return ((np.array(point) + 0.5) * scale).astype(int)

    for previous, current in itertools.pairwise(minutiae):
        if current["index"] == previous["index"] + 1:
            start, end = scale_point(previous["crossing"]), scale_point(current["crossing"])
            cv2.line(image, start, end, SCAN_PATH_COLOUR, 1, cv2.LINE_AA)
    for minutia in minutiae:
        kind, position = KIND_BY_NAME[minutia["type"]], scale_point(minutia["place"])
        cv2.circle(image, position, 2, MINUTIA_COLOURS[kind], -1, cv2.LINE_AA)
        if kind != "r":
            _draw_text(image, kind, position + np.array([3, -3]), MINUTIA_COLOURS[kind])


def _draw_text(image: Array, text: str, origin: Array, colour: tuple[int, int, int]) -> None:
    """Draw `text` with a black outline."""
    font = cv2.FONT_HERSHEY_SIMPLEX
    for stroke_colour, thickness in (((0, 0, 0), 3), (colour, 1)):
        cv2.putText(image, text, origin, font, 0.45, stroke_colour, thickness, cv2.LINE_AA)
