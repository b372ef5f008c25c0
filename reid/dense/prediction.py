"""The flank network's prediction for one window of an image."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from torch import Tensor

from reid.data import preprocessing
from reid.dense.crops import compute_body_box, get_tail_start
from reid.dense.flank_network import FINE_STRIDE_PIXELS, FlankMaps
from reid.settings import DenseSettings
from synth.common.arrays import Array, blur_gaussian, sample_bilinear
from synth.compositing.framing import apply_affine
from synth.config.species import SkinChart

# From (batch, height, width) uint8 crops to their maps, on the CPU.
type NetworkFunction = Callable[[Array], FlankMaps]

# An animal is detected if the fine maps have this much stripe where the coat is this probable.
MIN_STRIPE_PIXEL_COUNT = 12
MIN_COAT_PROBABILITY = 0.7
MIN_WARP_SCALE = 0.45  # below it, halving the image first is faster than a wide antialiasing blur


@dataclass(frozen=True)
class DensePrediction:
    """The network's output for one window, as NumPy arrays with the channels last.

    Fine maps are (height, width) and cell maps are (rows, columns), as in `FlankMaps`.
    """

    window: Array  # (2, 2) corners in image pixels
    affine: Array  # (2, 3) from image pixels to the network's input
    coat_probability: Array  # (height, width), zero outside the main animal
    stripe_probability: Array  # (height, width)
    skin_coordinates: Array  # (rows, columns, 2) metres in the skin chart
    side_logit: float  # positive for a right flank
    minutia_density: Array  # (rows, columns, MINUTIA_CLASS_COUNT) minutiae per cell
    descriptors: Array  # (rows, columns, d) unit vectors
    matchability: Array  # (rows, columns), higher where a cell is more likely to find its match
    tiger_probability: float
    chart: SkinChart  # the layout of `skin_coordinates`

    @cached_property
    def cell_coverage(self) -> Array:
        """The (rows, columns) fraction of each cell that is coat."""
        grid_size = self.skin_coordinates.shape[1::-1]
        return cv2.resize(self.coat_probability, grid_size, interpolation=cv2.INTER_AREA)

    @cached_property
    def fine_skin_coordinates(self) -> Array:
        """The skin coordinates interpolated to (height, width, 2)."""
        return cv2.resize(self.skin_coordinates, self.coat_probability.shape[::-1])

    @property
    def fine_affine(self) -> Array:
        """The (2, 3) transform from image pixels to those of the fine maps."""
        translation = self.affine[:, 2] - (FINE_STRIDE_PIXELS - 1) / 2
        return np.c_[self.affine[:, :2], translation] / FINE_STRIDE_PIXELS

    @property
    def has_animal(self) -> bool:
        """Whether a striped coat was detected. If not, the other values are meaningless."""
        coat_stripes = self.stripe_probability * (self.coat_probability > MIN_COAT_PROBABILITY)
        return coat_stripes.sum() >= MIN_STRIPE_PIXEL_COUNT

    @property
    def body_box(self) -> Array:
        """The (2, 2) corners of the body without the tail, in image pixels."""
        box = compute_body_box(
            self.coat_probability > 0.5, self.fine_skin_coordinates[..., 0], self.chart
        )
        return apply_affine(cv2.invertAffineTransform(self.fine_affine), box)

    @property
    def coat_area(self) -> float:
        """The area of the animal, in image pixels."""
        return float(self.coat_probability.mean() * np.ptp(self.window, axis=0).prod())

    @property
    def coat_points(self) -> Array:
        """The (n, 2) centres of the cells that are coat, in image pixels."""
        cells = np.argwhere(self.cell_coverage > 0.5)[:, ::-1]
        fractions = (cells + 0.5) / self.cell_coverage.shape[::-1]
        return self.window[0] + fractions * np.ptp(self.window, axis=0)

    def measure_coat(self, points: Array) -> float:
        """Return the mean coat probability at (n, 2) `points` of the image, or 1 for no points."""
        values = sample_bilinear(self.coat_probability, apply_affine(self.fine_affine, points))
        return float(values.mean()) if len(points) else 1.0


def predict_windows(
    run_network: NetworkFunction, settings: DenseSettings, images: list[Array], windows: list[Array]
) -> list[DensePrediction]:
    """Return the prediction for one (2, 2) window of each (height, width) uint8 image."""
    if not images:
        return []
    affines = [preprocessing.compute_input_affine(window, settings, None) for window in windows]
    maps = run_network(np.stack([crop_image(*pair, settings) for pair in zip(images, affines)]))
    return [
        _build_prediction(maps[index], window, affine, settings)
        for index, (window, affine) in enumerate(zip(windows, affines))
    ]


def crop_image(image: Array, affine: Array, settings: DenseSettings) -> Array:
    """Return `image` warped to the network's input size and padded with its mean level."""
    while np.abs(affine[:, :2]).max() < MIN_WARP_SCALE:
        image, affine = cv2.pyrDown(image), np.c_[2 * affine[:, :2], affine[:, 2]]
    return preprocessing.warp_image(image, affine, settings, cv2.mean(image))


def _build_prediction(
    maps: FlankMaps, window: Array, affine: Array, settings: DenseSettings
) -> DensePrediction:
    stripe_probability = maps.stripe_logits.sigmoid().numpy()
    coat_probability = maps.coat_logits.sigmoid().numpy()
    matchability = maps.matchability_logits.sigmoid().numpy()
    grid_size = matchability.shape[::-1]
    if settings.network == "compact":  # it outlines every animal, and predicts no matchability
        coat_probability = _select_main_animal(coat_probability, stripe_probability)
        coat_stripes = stripe_probability * (coat_probability > 0.5)
        cell_stripes = cv2.resize(coat_stripes, grid_size, interpolation=cv2.INTER_AREA)
        matchability = blur_gaussian(cell_stripes, 1)
    skin_coordinates = _to_channels_last(maps.skin_coordinates)
    body_weights = cv2.resize(coat_probability, grid_size, interpolation=cv2.INTER_AREA)
    body_weights *= skin_coordinates[..., 0] < get_tail_start(settings.chart)
    side_logit = (maps.side_logits.numpy() * body_weights).sum() / max(body_weights.sum(), 1e-6)
    return DensePrediction(
        window=window,
        affine=affine,
        coat_probability=coat_probability,
        stripe_probability=stripe_probability,
        skin_coordinates=skin_coordinates,
        side_logit=float(side_logit),
        minutia_density=_to_channels_last(maps.log_density.exp()),
        descriptors=_to_channels_last(maps.descriptors),
        matchability=matchability,
        tiger_probability=float(maps.tiger_logits.sigmoid()),
        chart=settings.chart,
    )


def _select_main_animal(coat_probability: Array, stripe_probability: Array) -> Array:
    """Return `coat_probability`, zeroed outside the connected component with the most stripe."""
    dilated_mask = cv2.dilate((coat_probability > 0.5).view(np.uint8), np.ones((5, 5)))
    label_count, labels = cv2.connectedComponents(dilated_mask)
    if label_count <= 2:  # label 0 is the background
        return coat_probability
    stripe_areas = np.bincount(labels.ravel(), (coat_probability * stripe_probability).ravel())
    return coat_probability * (labels == 1 + stripe_areas[1:].argmax())


def _to_channels_last(tensor: Tensor) -> Array:
    return np.ascontiguousarray(tensor.permute(1, 2, 0))
