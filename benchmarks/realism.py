"""Measure the Fréchet distance between DINOv2-small features of rendered and real torso patches.

    python benchmarks/realism.py RUN ATRW [--width 300]

The baseline is the distance between two halves of ATRW's training set that have no individual in
common. All sets have the same size, and each distance is the mean over five random splits.
"""

import argparse
import csv
import json
from pathlib import Path

import cv2
import numpy as np
import torch
from transformers import AutoModel

from synth.body.model import KEYPOINTS
from synth.common.arrays import Array
from synth.common.rng import create_rng
from synth.io.images import read_image
from synth.runs.directory import RunDirectory

PATCH_SIZE_PIXELS = (196, 98)  # width, height
MIN_TORSO_SIDE_PIXELS = 20
SPLIT_COUNT = 5
VISIBLE_FLAG = 2  # COCO's visibility value of an unoccluded keypoint
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def locate_torso(keypoints: list[float]) -> Array | None:
    """Return the (4, 2) top front, top rear, bottom front and bottom rear corners of the torso.

    `keypoints` holds x, y and visibility for each of KEYPOINTS. Return None if a required keypoint
    is occluded, or if the torso is too small.
    """
    visible_points = {
        name: point[:2]
        for name, point in zip(KEYPOINTS, np.reshape(keypoints, (-1, 3)))
        if point[2] == VISIBLE_FLAG
    }
    groups = (["center"], ["tail"], ["left_shoulder", "right_shoulder"], ["left_hip", "right_hip"])
    group_points = [
        [visible_points[name] for name in group if name in visible_points] for group in groups
    ]
    if not all(group_points):
        return None
    # ATRW's "shoulder" is near the elbow, and its "hip" is near the knee.
    centre, tail, elbow, knee = (np.mean(points, 0) for points in group_points)
    corners = np.float32(
        [centre, centre + 0.75 * (tail - centre), elbow + 0.15 * (knee - elbow), knee]
    )
    side_lengths = np.linalg.norm(corners[1:3] - corners[0], axis=1)
    return corners if side_lengths.min() >= MIN_TORSO_SIDE_PIXELS else None


def extract_torso_patch(path: Path, keypoints: list[float], max_width: int | None) -> Array | None:
    """Return the torso in the image at `path` with the head to the left, or None if not visible.

    An image wider than `max_width` pixels is first downsampled to that width.
    """
    corners = locate_torso(keypoints)
    if corners is None:
        return None
    image = read_image(path)
    if max_width and image.shape[1] > max_width:
        scale = max_width / image.shape[1]
        image = cv2.resize(image, None, None, scale, scale, cv2.INTER_AREA)
        corners *= scale
    width, height = PATCH_SIZE_PIXELS
    targets = np.float32([(0, 0), (width, 0), (0, height), (width, height)])
    # With this threshold, all four corners are inliers and the fit is least squares.
    affine = cv2.estimateAffine2D(corners, targets, method=cv2.RANSAC, ransacReprojThreshold=1e6)[0]
    return cv2.warpAffine(image, affine, (width, height), None, cv2.INTER_CUBIC, cv2.BORDER_REFLECT)


def extract_features(patches: list[Array]) -> Array:
    """Return the (n, 384) DINOv2-small features of n uint8 RGB `patches`."""
    model = AutoModel.from_pretrained("facebook/dinov2-small").eval()
    pixels = (np.stack(patches) / 255 - IMAGENET_MEAN) / IMAGENET_STD
    batches = torch.from_numpy(pixels).float().permute(0, 3, 1, 2).split(32)
    with torch.inference_mode():
        return torch.cat([model(batch).pooler_output for batch in batches]).double().numpy()


def compute_frechet_distance(first: Array, second: Array) -> float:
    """Return the squared Fréchet distance between Gaussians fitted to two (n, d) feature sets."""
    first_covariance, second_covariance = np.cov(first.T), np.cov(second.T)
    eigenvalues = np.linalg.eigvals(first_covariance @ second_covariance).real.clip(0)
    mean_term = ((first.mean(0) - second.mean(0)) ** 2).sum()
    return (
        mean_term + np.trace(first_covariance + second_covariance) - 2 * np.sqrt(eigenvalues).sum()
    )


def load_real_patches(atrw_directory: Path, max_width: int | None) -> tuple[list[str], list[Array]]:
    """Return the identity and the patch of each ATRW training image with a visible torso."""
    keypoints = json.loads((atrw_directory / "reid_keypoints_train.json").read_text())
    rows = csv.reader((atrw_directory / "reid_list_train.csv").read_text().splitlines())
    identities, patches = [], []
    for identity, file_name in rows:
        path = atrw_directory / "train" / file_name
        if (patch := extract_torso_patch(path, keypoints[file_name], max_width)) is not None:
            identities.append(identity)
            patches.append(patch)
    return identities, patches


def sample_synthetic_patches(
    run: RunDirectory, patch_count: int, max_width: int | None
) -> list[Array]:
    """Return up to `patch_count` torso patches from random images of `run`."""
    rows, patches = run.read_metadata(), []
    for index in create_rng(0, "realism").permutation(len(rows)):
        row = rows[index]
        patch = extract_torso_patch(run.root / row["path"], json.loads(row["keypoints"]), max_width)
        if patch is not None:
            patches.append(patch)
        if len(patches) == patch_count:
            break
    return patches


def compare_features(synthetic: Array, real: Array, identities: list[str]) -> dict[str, float]:
    """Return the mean distances between halves of `real`, and between `synthetic` and `real`.

    `identities` names the individual in each row of the (n, d) features `real`.
    """
    real_distances, synthetic_distances = [], []
    for split_index in range(SPLIT_COUNT):
        rng = create_rng(0, "halves", split_index)
        half_mask = np.isin(identities, rng.permutation(np.unique(identities))[::2])
        sample_size = min(half_mask.sum(), (~half_mask).sum(), len(synthetic))
        first_half, second_half, real_sample, synthetic_sample = (
            rng.permutation(features)[:sample_size]
            for features in (real[half_mask], real[~half_mask], real, synthetic)
        )
        real_distances.append(compute_frechet_distance(first_half, second_half))
        synthetic_distances.append(compute_frechet_distance(real_sample, synthetic_sample))
    return {
        "patches": int(sample_size),
        "real_halves": round(np.mean(real_distances), 1),
        "ours_against_real": round(np.mean(synthetic_distances), 1),
        "ratio": round(np.mean(synthetic_distances) / np.mean(real_distances), 2),
    }


def main() -> None:
    """Parse the command line and print the distances as JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("atrw", type=Path)
    parser.add_argument(
        "--width", type=int, help="downsample wider images, to exclude the effect of resolution"
    )
    arguments = parser.parse_args()
    identities, real_patches = load_real_patches(arguments.atrw, arguments.width)
    synthetic_patches = sample_synthetic_patches(
        RunDirectory(arguments.run), len(real_patches) // 2, arguments.width
    )
    synthetic, real = extract_features(synthetic_patches), extract_features(real_patches)
    print(json.dumps(compare_features(synthetic, real, identities)))


if __name__ == "__main__":
    main()
