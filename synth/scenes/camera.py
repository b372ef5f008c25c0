"""Pinhole cameras placed like camera traps: six around the animal, three for each flank."""

from dataclasses import dataclass

import numpy as np

from synth.common.arrays import Array, normalise_vectors
from synth.common.rng import sample_log_uniform

CAMERA_COUNT = 6
# For each of a flank's three cameras, the bearing from broadside toward the head: its mean,
# standard deviation and maximum magnitude.
BEARING_DISTRIBUTIONS_DEGREES = ((0, 9, 20), (28, 15, 60), (-24, 14, 55))
LOW_MOUNT_RANGE_METRES = (0.4, 1.3)  # strapped to a tree trunk
HIGH_MOUNT_RANGE_METRES = (1.5, 3.0)  # out of reach of people and elephants
HIGH_MOUNT_PROBABILITY = 0.3
DISTANCE_RANGE_METRES = (2.8, 8.0)
MAX_WINDOW_HEIGHT_FRACTION = 0.66  # of the image size
FUR_MARGIN_METRES = 0.07
FLASH_OFFSET_METRES = 0.08  # above the lens


@dataclass(frozen=True)
class Camera:
    """A pinhole camera whose frame is cropped to a window around the animal."""

    position: Array  # (3,) metres
    axes: Array  # (3, 3) rows: right, down, forward
    focal_length: float  # pixels
    principal_point: Array  # (2,) x and y in the window, in pixels
    shape: tuple[int, int]  # height and width of the window

    @property
    def lens_shift(self) -> Array:
        """(2,) offset of the window's centre from the optical axis: right and up, in widths."""
        height, width = self.shape
        return (self.principal_point + 0.5 - (width / 2, height / 2)) * (-1, 1) / width

    @property
    def projection_matrix(self) -> Array:
        """(3, 4) map from homogeneous world points to pixel x and y times depth, and depth."""
        intrinsics = np.diag([self.focal_length, self.focal_length, 1])
        intrinsics[:2, 2] = self.principal_point
        return intrinsics @ np.column_stack([self.axes, -self.axes @ self.position])

    def project_points(self, points: Array) -> tuple[Array, Array]:
        """Return the (..., 2) pixel coordinates and (...) depths of the (..., 3) world `points`."""
        local = (points - self.position) @ self.axes.T
        pixels = local[..., :2] / local[..., 2:] * self.focal_length + self.principal_point
        return pixels, local[..., 2]


def sees_left_flank(camera_index: int) -> bool:
    """Return True for cameras 0 to 2 and False for 3 to 5. A scene index is also accepted."""
    return camera_index % CAMERA_COUNT < CAMERA_COUNT // 2


def sample_camera(
    camera_index: int, vertices: Array, image_size: int, rng: np.random.Generator
) -> Camera:
    """Sample a camera whose window contains the whole animal.

    Args:
        camera_index: From 0 to 5. It selects the flank and the distribution of the bearing.
        vertices: (V, 3) posed vertices.
        image_size: Maximum width of the window, in pixels.
        rng: Source of the position and the orientation.
    """
    mean_bearing, bearing_std, max_bearing = BEARING_DISTRIBUTIONS_DEGREES[camera_index % 3]
    bearing = np.radians(np.clip(rng.normal(mean_bearing, bearing_std), -max_bearing, max_bearing))
    y_sign = -1 if sees_left_flank(camera_index) else 1
    is_high_mount = rng.random() < HIGH_MOUNT_PROBABILITY
    height = rng.uniform(*(HIGH_MOUNT_RANGE_METRES if is_high_mount else LOW_MOUNT_RANGE_METRES))
    distance = max(sample_log_uniform(rng, *DISTANCE_RANGE_METRES), 1.5 * height)
    body_centre = np.median(vertices, 0)
    position = body_centre + distance * np.array([-np.sin(bearing), y_sign * np.cos(bearing), 0])
    position[2] = height

    # A trap has a fixed orientation, so the animal is off axis and has wide-angle distortion.
    target = body_centre + rng.normal(0, (0.12 * distance, 0, 0.03 * distance))
    forward = normalise_vectors(target - position)
    right = normalise_vectors(np.cross(forward, (0, 0, 1)))
    axes = np.array([right, np.cross(forward, right), forward])

    projected, depths = Camera(position, axes, 1.0, np.zeros(2), (0, 0)).project_points(vertices)
    margin = FUR_MARGIN_METRES / np.median(depths)
    window_min, window_extent = projected.min(0) - margin, np.ptp(projected, axis=0) + 2 * margin
    max_extent = max(window_extent[0], window_extent[1] / MAX_WINDOW_HEIGHT_FRACTION)
    focal_length = float(image_size / max_extent)
    window_width, window_height = np.round(window_extent * focal_length).astype(int).tolist()
    principal_point = -window_min * focal_length - 0.5
    return Camera(position, axes, focal_length, principal_point, (window_height, window_width))


def compute_flash_placement(camera: Camera, target: Array) -> tuple[Array, float]:
    """Return the (3,) position of the camera's flash, and the metres to the (3,) `target`.

    A renderer scales the flash so that its illumination is 1 at that distance.
    """
    position = camera.position - FLASH_OFFSET_METRES * camera.axes[1]
    return position, float(np.linalg.norm(camera.position - target))
