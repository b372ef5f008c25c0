"""Camera labels for datasets that have none, from clustering images by their background."""

from dataclasses import replace

import cv2
import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage

from reid.data.samples import Sample
from synth.common.arrays import Array
from synth.io.images import read_image

THUMBNAIL_SIZE_PIXELS = 48
BORDER_WIDTH_PIXELS = 7
LAB_CHANNEL_WEIGHTS = (0.25, 1, 1)
MAX_CLUSTER_DISTANCE = 14.0  # average linkage between background descriptors


def compute_background_descriptor(sample: Sample) -> Array:
    """Return (9,) Lab quantiles of the image's border, which the animal's pose barely affects."""
    size = THUMBNAIL_SIZE_PIXELS
    image = read_image(sample.path, 2 * size)
    thumbnail = cv2.resize(image, (size, size), interpolation=cv2.INTER_AREA)
    interior = slice(BORDER_WIDTH_PIXELS, -BORDER_WIDTH_PIXELS)
    border_mask = np.ones((size, size), bool)
    border_mask[interior, interior] = False
    border_lab = cv2.cvtColor(thumbnail, cv2.COLOR_RGB2LAB)[border_mask] * LAB_CHANNEL_WEIGHTS
    return np.quantile(border_lab, (0.2, 0.5, 0.8), axis=0).ravel()


def assign_pseudo_cameras(samples: list[Sample]) -> list[Sample]:
    """Return `samples` in order, with a pseudo-camera for each that has no camera.

    A synthetic image's pseudo-camera is its scene. Real images are clustered per individual, so
    their labels are comparable only within one individual.
    """
    indices_by_individual: dict[str, list[int]] = {}
    for index, sample in enumerate(samples):
        if sample.camera is None:
            indices_by_individual.setdefault(sample.individual, []).append(index)
    labelled_samples = list(samples)
    for indices in indices_by_individual.values():
        cluster_labels = _cluster_backgrounds([samples[index] for index in indices])
        for index, cluster_label in zip(indices, cluster_labels):
            labelled_samples[index] = replace(samples[index], camera=f"place {cluster_label}")
    return labelled_samples


def _cluster_backgrounds(samples: list[Sample]) -> list[int]:
    """Return a cluster label for each of one individual's `samples`."""
    if len(samples) == 1 or samples[0].is_synthetic:
        return [
            sample.render_labels.scene_index if sample.render_labels else 0 for sample in samples
        ]
    dendrogram = linkage([compute_background_descriptor(sample) for sample in samples], "average")
    return fcluster(dendrogram, MAX_CLUSTER_DISTANCE, "distance").tolist()
