"""Locating an animal with the compact network: a pass over the image, then a close-up pass."""

from dataclasses import replace

import cv2
import numpy as np

from reid.data import preprocessing
from reid.dense.crops import compute_close_up_window, expand_box
from reid.dense.prediction import DensePrediction, NetworkFunction, predict_windows
from reid.settings import DenseSettings
from synth.common.arrays import Array

DETECTION_ASPECT_RANGE = (1.25, 1.9)
PROPOSAL_MARGIN_SCALE = 1.3
MIN_CUT_OUT_FRACTION = 0.3  # of an image's area; a larger proposal is searched for in all of it


def search_main_animals(
    run_network: NetworkFunction,
    settings: DenseSettings,
    images: list[Array],
    boxes: list[Array | None],
) -> list[DensePrediction]:
    """Return a prediction for the main animal of each image.

    Args:
        run_network: Evaluates the network on one batch.
        settings: Gives the size of the network's input.
        images: (height, width) uint8 greyscale images.
        boxes: For each image, the (2, 2) corners of the region to search, or None for all of it.
    """
    # The detection pass is mirrored, so that averaging the two passes cancels any side bias.
    mirrored_images = [cv2.flip(image, 1) for image in images]
    windows = [
        expand_box(
            preprocessing.get_image_box(image) if box is None else _mirror_box(box, image),
            DETECTION_ASPECT_RANGE,
        )
        for image, box in zip(images, boxes)
    ]
    predictions = predict_windows(run_network, settings, mirrored_images, windows)

    # A distant animal in a large image is too small to detect at the usual input size.
    doubled = settings.model_copy(
        update={"height": 2 * settings.height, "width": 2 * settings.width}
    )
    for index, (image, box, window) in enumerate(zip(mirrored_images, boxes, windows)):
        if not predictions[index].has_animal and box is None and image.shape[1] > doubled.width:
            (predictions[index],) = predict_windows(run_network, doubled, [image], [window])

    detected_indices = [i for i, prediction in enumerate(predictions) if prediction.has_animal]
    if not detected_indices:
        return predictions
    close_up_windows = [
        compute_close_up_window(_mirror_box(predictions[index].body_box, images[index]))
        for index in detected_indices
    ]
    detected_images = [images[index] for index in detected_indices]
    close_ups = predict_windows(run_network, settings, detected_images, close_up_windows)
    for index, close_up in zip(detected_indices, close_ups):
        side_logit = (close_up.side_logit - predictions[index].side_logit) / 2
        predictions[index] = replace(close_up, side_logit=side_logit)
    return predictions


def widen_proposal(box: Array, image: Array) -> Array:
    """Return the region of `image` in which to search for the animal of the proposed `box`."""
    if np.ptp(box, axis=0).prod() > MIN_CUT_OUT_FRACTION * image.size:
        return preprocessing.get_image_box(image)
    return expand_box(box, (0.1, 10), PROPOSAL_MARGIN_SCALE)


def _mirror_box(box: Array, image: Array) -> Array:
    return np.c_[image.shape[1] - 1 - box[::-1, 0], box[:, 1]]
