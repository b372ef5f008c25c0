"""The stored form of a flank's features."""

from dataclasses import asdict

import numpy as np
import pytest
import safetensors.numpy

from reid.dense.features import FlankFeatures


def test_blob_keeps_format_1_keys_and_metric_order(create_features):
    features = create_features()
    arrays = safetensors.numpy.load(features.to_bytes())
    assert arrays["figures"].dtype == np.float32
    expected = {
        "descriptors": features.descriptors,
        "cells": features.cell_positions,
        "skin": features.skin_coordinates,
        "window": features.window,
        "figures": [5, 0.25, 1, 0.75, 200, 0.875, 1],
    }
    np.testing.assert_equal(arrays, expected)


def test_format_1_blob_counts_as_certain_tiger(create_features):
    arrays = safetensors.numpy.load(create_features().to_bytes())
    blob = safetensors.numpy.save(arrays | {"figures": arrays["figures"][:6]})
    assert FlankFeatures.from_bytes(blob).metrics == create_features(tiger_probability=1).metrics


def test_blob_round_trips(create_features):
    features = create_features()
    np.testing.assert_equal(asdict(FlankFeatures.from_bytes(features.to_bytes())), asdict(features))


def test_blob_with_zeroed_end_is_rejected(create_features):
    blob = create_features().to_bytes()
    with pytest.raises(ValueError, match="all zeros"):
        FlankFeatures.from_bytes(blob[:-16] + bytes(16))


def test_labelled_side_overrides_ambiguous_prediction(create_features):
    features = create_features(side_logit=1)
    assert (features.side, features.known_side) == ("right", None)
    assert features.with_side("left").known_side == "left"
    assert features.with_side(None) is features
