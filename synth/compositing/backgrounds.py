"""Background images, with the ground positions at which an animal may be composited."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from synth.common.arrays import Array, blur_gaussian
from synth.common.errors import TigersynthError
from synth.common.rng import create_rng
from synth.compositing.procedural_forest import generate_forest
from synth.io.images import read_image

PROCEDURAL_BACKGROUND_COUNT = 96
# Each scene samples from a subset, so that a large directory is not decoded once per image.
BACKGROUNDS_PER_SCENE = 16
MIN_SIDE_PIXELS = 64
MAX_SIDE_PIXELS = 1280
# These fractions of the height are excluded even if no information bar is detected, because
# cameras also print logos and text there.
TOP_MARGIN_FRACTION = 0.06
BOTTOM_MARGIN_FRACTION = 0.09
MAX_BAR_HEIGHT_FRACTION = 0.25
GROUND_GRID_SHAPE = (24, 32)


@dataclass(frozen=True)
class Background:
    """A camera-trap frame that contains no animal."""

    name: str
    image: Array  # (height, width, 3) uint8 RGB
    content_rows: tuple[int, int]  # start and stop of the rows between the information bars
    ground_points: Array  # (n, 2) x, y of the grid cells classified as ground
    night_light: str | None  # "flash" or "infrared", or None for daylight


class BackgroundLibrary:
    """The backgrounds of a run, loaded on demand and cached.

    Attributes:
        get_background: Returns the `Background` with a given index.
        get_scene_indices: Returns the (n,) background indices available to a scene, given its
            index and its split.
    """

    def __init__(
        self, seed: int, image_set: dict[str, Path], indices_by_split: Mapping[str, Sequence[int]]
    ) -> None:
        """Use the user's `image_set` (name to path), or procedural forests if it is empty.

        `indices_by_split` lists the backgrounds that each split may use.
        """
        self._seed = seed
        self._named_paths = list(image_set.items())
        self._indices_by_split = indices_by_split
        self.get_background = functools.lru_cache(PROCEDURAL_BACKGROUND_COUNT)(
            self._load_background
        )
        self.get_scene_indices = functools.lru_cache(1)(self._sample_scene_indices)

    def sample_background(
        self, scene_index: int, split: str, light_kind: str | None, rng: np.random.Generator
    ) -> Background:
        """Return a random one of the backgrounds of a scene of `split`.

        A night frame determines the light of its image. If `light_kind` is not None, a background
        that allows that light is therefore preferred.
        """
        indices = self.get_scene_indices(scene_index, split)
        if light_kind is not None:
            for index in rng.permutation(indices).tolist():
                if (background := self.get_background(index)).night_light in (None, light_kind):
                    return background
        return self.get_background(int(rng.choice(indices)))

    def _sample_scene_indices(self, scene_index: int, split: str) -> Array:
        indices = self._indices_by_split[split]
        rng = create_rng(self._seed, "backgrounds", scene_index)
        return rng.choice(indices, min(len(indices), BACKGROUNDS_PER_SCENE), replace=False)

    def _load_background(self, index: int) -> Background:
        if not self._named_paths:
            return generate_background(self._seed, index)
        # The file name alone is ambiguous: each camera's directory may contain an IMG_0001.JPG.
        name, path = self._named_paths[index]
        return replace(read_background(path), name=name)


def generate_background(seed: int, index: int) -> Background:
    """Return procedural forest number `index` of `seed`."""
    image, horizon_row = generate_forest(create_rng(seed, "forest", index))
    content_rows = (0, len(image))
    cell_centres = _compute_cell_centres(image.shape, content_rows).reshape(-1, 2)
    ground_points = cell_centres[cell_centres[:, 1] > max(horizon_row + 50, len(image) / 2)]
    return Background(f"forest {index}", image, content_rows, ground_points, None)


def read_background(path: Path) -> Background:
    """Read the image at `path`, and detect its information bars, ground and night light.

    Raises:
        TigersynthError: The image is unreadable, or has a side below `MIN_SIDE_PIXELS`.
    """
    image = read_image(path, MAX_SIDE_PIXELS)
    height, width = image.shape[:2]
    if min(height, width) < MIN_SIDE_PIXELS:
        raise TigersynthError(
            f"{path}: a background must be at least {MIN_SIDE_PIXELS} pixels wide and high, "
            f"got {width} x {height}"
        )
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    content_rows = (
        _measure_bar_height(grey, TOP_MARGIN_FRACTION),
        height - _measure_bar_height(grey[::-1], BOTTOM_MARGIN_FRACTION),
    )
    content = image[content_rows[0] : content_rows[1]].astype(np.float32)
    cell_colours = _average_cells(content)
    cell_texture = _average_cells(abs(content - blur_gaussian(content, 2)).mean(2))
    is_ground = _classify_ground(cell_colours, cell_texture)
    ground_points = _compute_cell_centres(image.shape, content_rows)[is_ground]
    night_light = _detect_night_light(cell_colours)
    return Background(path.name, image, content_rows, ground_points, night_light)


def _average_cells(image: Array) -> Array:
    return cv2.resize(image, GROUND_GRID_SHAPE[::-1], interpolation=cv2.INTER_AREA)


def _classify_ground(cell_colours: Array, cell_texture: Array) -> Array:
    """Return a (rows, columns) mask of the cells that are low, lit and not above any sky."""
    red, green, blue = cv2.split(cell_colours)
    brightness = (red + green + blue) / 3
    is_sky = (cell_texture < 2.5) & ((blue > red + 25) | (brightness > 235))
    row_fractions = np.linspace(0, 1, GROUND_GRID_SHAPE[0])[:, None]
    is_low = row_fractions > 0.7
    is_above_sky = np.logical_or.accumulate(is_sky[::-1])[::-1]
    is_lit = brightness > 0.5 * brightness[is_low[:, 0]].mean()
    is_ground = is_low & ~is_above_sky & is_lit
    if is_ground.any():
        return is_ground
    # Snow is as smooth and bright as sky, so no cell may qualify. Use the bottom rows.
    return np.broadcast_to(row_fractions > 0.8, GROUND_GRID_SHAPE)


def _detect_night_light(cell_colours: Array) -> str | None:
    """Return "infrared" for a monochrome image, "flash" if its top third is dark, or None."""
    red, green, blue = cv2.split(cell_colours)
    if max(abs(red - green).mean(), abs(blue - green).mean()) < 2:
        return "infrared"
    brightness = (red + green + blue) / 3
    return "flash" if np.median(brightness[: GROUND_GRID_SHAPE[0] // 3]) < 32 else None


def _compute_cell_centres(image_shape: tuple[int, ...], content_rows: tuple[int, int]) -> Array:
    """Return the (rows, columns, 2) x, y centres of the grid that spans `content_rows`."""
    row_count, column_count = GROUND_GRID_SHAPE
    top, bottom = content_rows
    x = (np.arange(column_count) + 0.5) / column_count * image_shape[1]
    y = top + (np.arange(row_count) + 0.5) / row_count * (bottom - top)
    return np.stack(np.meshgrid(x, y), -1)


def _measure_bar_height(grey: Array, margin_fraction: float) -> int:
    """Return the number of top rows to exclude: a uniform bar, with or without text, if any."""
    top_rows = grey[: int(MAX_BAR_HEIGHT_FRACTION * len(grey))].astype(np.int16)
    bar_level = np.median(top_rows[:3])
    is_uniform = (abs(top_rows - bar_level) < 6).mean(1) > 0.35
    # If every row is uniform, the region is darkness or sky, and argmin returns 0.
    bar_height = int(is_uniform.argmin())
    return max(round(margin_fraction * len(grey)), bar_height + round(0.03 * len(grey)))
