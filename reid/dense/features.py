"""The features of one flank, which are what a catalogue stores and what matching compares.

This module does not import torch, so a text search can read a catalogue without loading it.
"""

from dataclasses import astuple, dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
import safetensors.numpy

from reid.dense.crops import get_tail_start
from synth.ace.sequence import Side
from synth.common.arrays import Array
from synth.config.species import SkinChart

if TYPE_CHECKING:
    from reid.dense.prediction import DensePrediction

MAX_CELL_FRACTION = 0.4  # of the cells of a crop
DESCRIPTOR_SCALE = 127  # a descriptor component of 1 is stored as this int8 value
KNOWN_SIDE_LOGIT = 1.5  # magnitude below which a flank is matched against both sides
LABELLED_SIDE_LOGITS = {"left": -99.0, "right": 99.0}
# The most discriminative region of the skin chart, and the grid that measures its visibility.
FLANK_LENGTH_FRACTIONS = (0.037, 1.102)  # from the shoulder to the hip
FLANK_DEPTH_FRACTIONS = (0.162, 0.757)  # from the spine to the belly
FLANK_GRID_SHAPE = (10, 4)
MIN_PIXELS_PER_VISIBLE_BIN = 4


def get_flank_region(chart: SkinChart) -> Array:
    """Return the (2, 2) corners, in metres of `chart`, of the most discriminative region."""
    u = chart.shoulder + (chart.hip - chart.shoulder) * np.array(FLANK_LENGTH_FRACTIONS)
    return np.c_[u, chart.belly * np.array(FLANK_DEPTH_FRACTIONS)].round(3)


@dataclass(frozen=True)
class FlankMetrics:
    """Side and quality of a flank. The field order is that of the stored `figures` array."""

    side_logit: float  # positive for a right flank
    stripe_fraction: float  # of the coat's pixels
    visible_fraction: float  # of the region that `get_flank_region` returns
    stripe_confidence: float  # 0 to 1: the self-weighted mean of the stripe probability
    size_pixels: float  # square root of the animal's area in the image
    coat_confidence: float  # 0 to 1: the mean coat probability within the coat mask
    tiger_probability: float = 1.0  # absent from format 1

    @classmethod
    def from_prediction(cls, prediction: DensePrediction) -> Self:
        """Measure `prediction`, rounding to float32 so that storage changes no value."""
        coat_mask = prediction.coat_probability > 0.5
        pixel_counts, _ = np.histogramdd(
            prediction.fine_skin_coordinates[coat_mask],
            FLANK_GRID_SHAPE,
            get_flank_region(prediction.chart).T.tolist(),
        )
        stripe_probability = prediction.stripe_probability[coat_mask]
        has_animal = prediction.has_animal
        metrics = cls(
            side_logit=prediction.side_logit,
            stripe_fraction=(stripe_probability > 0.5).mean() if has_animal else 0,
            visible_fraction=(pixel_counts >= MIN_PIXELS_PER_VISIBLE_BIN).mean(),
            stripe_confidence=(stripe_probability**2).sum() / max(stripe_probability.sum(), 1),
            size_pixels=np.sqrt(coat_mask.mean() * np.ptp(prediction.window, axis=0).prod()),
            coat_confidence=prediction.coat_probability[coat_mask].mean() if has_animal else 0,
            tiger_probability=prediction.tiger_probability,
        )
        return cls(*metrics.to_array().tolist())

    def to_array(self) -> Array:
        """Return the fields as a float32 array."""
        return np.array(astuple(self), np.float32)


@dataclass(frozen=True)
class FlankFeatures:
    """Local descriptors of n coat cells, the most matchable first."""

    descriptors: Array  # (n, d) int8: unit vectors times DESCRIPTOR_SCALE
    cell_positions: Array  # (n, 2) x and y, from 0 to 1 across the window
    skin_coordinates: Array  # (n, 2) metres in the skin chart
    window: Array  # (2, 2) corners of the crop, in image pixels
    metrics: FlankMetrics

    @classmethod
    def from_prediction(cls, prediction: DensePrediction) -> Self:
        """Select the most matchable cells of `prediction`, none of them on the tail."""
        coverage = prediction.cell_coverage
        grid_size = coverage.shape[::-1]
        is_body = prediction.skin_coordinates[..., 0] < get_tail_start(prediction.chart)
        rows, columns = np.nonzero((coverage > 0.5) & is_body)
        selected = np.argsort(-prediction.matchability[rows, columns], kind="stable")
        selected = selected[: round(MAX_CELL_FRACTION * coverage.size)]
        rows, columns = rows[selected], columns[selected]
        descriptors = np.round(DESCRIPTOR_SCALE * prediction.descriptors[rows, columns])
        return cls(
            descriptors=descriptors.astype(np.int8),
            cell_positions=((np.c_[columns, rows] + 0.5) / grid_size).astype(np.float16),
            skin_coordinates=prediction.skin_coordinates[rows, columns].astype(np.float16),
            window=prediction.window.astype(np.float32),
            metrics=FlankMetrics.from_prediction(prediction),
        )

    @property
    def cell_count(self) -> int:
        """The number of cells, n."""
        return len(self.cell_positions)

    @property
    def side(self) -> Side:
        """The more probable side."""
        return "right" if self.metrics.side_logit > 0 else "left"

    @property
    def known_side(self) -> Side | None:
        """The side, or None if it is ambiguous, as in a frontal view."""
        return self.side if abs(self.metrics.side_logit) >= KNOWN_SIDE_LOGIT else None

    @property
    def image_points(self) -> Array:
        """The (n, 2) cell centres in image pixels."""
        return self.window[0] + self.cell_positions * np.ptp(self.window, axis=0)

    def with_side(self, side: str | None) -> Self:
        """Return a copy whose side is `side` ("left" or "right"), or self if `side` is None."""
        if side is None:
            return self
        return replace(self, metrics=replace(self.metrics, side_logit=LABELLED_SIDE_LOGITS[side]))

    def to_bytes(self) -> bytes:
        """Return the safetensors blob that a catalogue stores. Its keys are part of format 1."""
        arrays = {
            "descriptors": self.descriptors,
            "cells": self.cell_positions,
            "skin": self.skin_coordinates,
            "window": self.window,
            "figures": self.metrics.to_array(),
        }
        return safetensors.numpy.save(
            {key: np.ascontiguousarray(array) for key, array in arrays.items()}
        )

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Return the features that `to_bytes` encoded as `data`.

        Raises:
            SafetensorError: `data` is not a complete safetensors blob.
            KeyError: An array is missing.
            TypeError: `figures` has the wrong length.
            ValueError: The end of `data` has been overwritten with zeros.
        """
        arrays = safetensors.numpy.load(data)
        # The descriptors are last in the blob, and a valid one is never all zeros.
        if not arrays["descriptors"][-1:].any(1).all():
            raise ValueError("the last descriptor in the blob is all zeros")
        return cls(
            descriptors=arrays["descriptors"],
            cell_positions=arrays["cells"],
            skin_coordinates=arrays["skin"],
            window=arrays["window"],
            metrics=FlankMetrics(*arrays["figures"].tolist()),
        )
