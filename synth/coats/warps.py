"""The paper's template augmentation. Keypoints undergo the same transforms as the pixels."""

from dataclasses import dataclass

import cv2
import numpy as np

from synth.coats.templates import Template
from synth.common.arrays import Array
from synth.config.settings import AugmentationSettings

INVERSE_SEARCH_STEPS = 65
CONTROL_BOX_MARGIN_PIXELS = 40
LOCAL_WARP_JITTER_PIXELS = 20  # the maximum offset of the warp's centre from a keypoint, per axis


@dataclass(frozen=True)
class LocalWarp:
    """Gustafsson's local warp, which displaces the pixels within `radius` of `centre`."""

    centre: Array  # (2,) x, y
    displacement: Array  # (2,) the approximate offset at the centre, in pixels
    radius: float
    strength: float

    def compute_source_points(self, points: Array) -> Array:
        """Return the (..., 2) input positions that the (..., 2) output `points` sample."""
        falloff = (self.radius**2 - ((points - self.centre) ** 2).sum(-1)).clip(0)
        damping = 100 / self.strength * (self.displacement @ self.displacement)
        weights = (falloff / (falloff + damping + 1e-9)) ** 2
        return points - weights[..., None] * self.displacement

    def warp_template(self, template: Template) -> Template:
        """Return `template` with its mask and keypoints warped."""
        stripe_mask = template.stripe_mask.copy()
        low = np.maximum(self.centre - self.radius, 0).astype(int)
        high = np.minimum(self.centre + self.radius + 1, stripe_mask.shape[::-1]).astype(int)
        grid = np.stack(np.meshgrid(*map(np.arange, low, high, strict=True)), -1)
        source_points = self.compute_source_points(grid).astype(np.float32)
        stripe_mask[low[1] : high[1], low[0] : high[0]] = cv2.remap(
            template.stripe_mask, source_points, None, cv2.INTER_LINEAR
        )
        # The warp has no closed-form inverse, but points move only along the displacement.
        keypoints = template.keypoints[:, None]
        steps = np.linspace(0, 1, INVERSE_SEARCH_STEPS)[:, None]
        candidates = keypoints + steps * self.displacement
        errors = np.linalg.norm(self.compute_source_points(candidates) - keypoints, axis=-1)
        warped_keypoints = candidates[np.arange(len(candidates)), errors.argmin(1)]
        return Template(template.kind, stripe_mask, warped_keypoints)


def apply_homography(template: Template, homography: Array) -> Template:
    """Return `template` with its mask and keypoints transformed by the (3, 3) `homography`."""
    size = template.stripe_mask.shape[::-1]
    return Template(
        template.kind,
        cv2.warpPerspective(template.stripe_mask, homography, size),
        cv2.perspectiveTransform(template.keypoints[None], homography)[0],
    )


def augment_template(
    template: Template, settings: AugmentationSettings, rng: np.random.Generator
) -> Template:
    """Apply a random homography, local warp and similarity transform, within `settings`."""
    keypoints = template.keypoints
    # Two or three collinear keypoints do not determine a homography, so add a box's corners.
    margin = np.array([CONTROL_BOX_MARGIN_PIXELS, 0])
    low, high = keypoints.min(0) - margin, keypoints.max(0) + margin
    control_points = np.vstack([keypoints, low, high, (low[0], high[1]), (high[0], low[1])])
    jitter = rng.uniform(-settings.jitter, settings.jitter, control_points.shape)
    homography, _ = cv2.findHomography(control_points, control_points + jitter)
    template = apply_homography(template, homography)

    keypoint = template.keypoints[rng.integers(len(keypoints))]
    centre = keypoint + rng.uniform(-LOCAL_WARP_JITTER_PIXELS, LOCAL_WARP_JITTER_PIXELS, 2)
    centre = centre.clip(0, np.array(template.stripe_mask.shape[::-1]) - 1)
    displacement = rng.uniform(-settings.drag, settings.drag, 2)
    warp = LocalWarp(centre, displacement, settings.drag_radius, settings.drag_strength)
    template = warp.warp_template(template)

    rotation_degrees = rng.uniform(-settings.rotation, settings.rotation)
    scale = rng.uniform(*settings.scale)
    similarity = cv2.getRotationMatrix2D(tuple((low + high) / 2), rotation_degrees, scale)
    shift_angle = rng.uniform(0, 2 * np.pi)
    shift_direction = np.array([np.cos(shift_angle), np.sin(shift_angle)])
    similarity[:, 2] += rng.uniform(0, settings.shift) * shift_direction
    return apply_homography(template, np.vstack([similarity, (0, 0, 1)]))
