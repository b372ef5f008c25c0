"""Random body shapes, poses, cameras and crops, rasterised into a batch of G-buffers."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from synth.body.pose import Pose, blend_transforms, compute_joint_transforms, transform_points
from synth.body.surface import Surface
from synth.common.arrays import Array
from synth.config.species import FUR_REGIONS
from synth.online.library import SourceLibrary
from synth.online.poses import sample_joint_angles, sample_postures
from synth.online.random_fields import BatchRng, Shape, build_grid
from synth.scenes.raster import rasterise_triangles

MAX_INFLATION_METRES = {
    "face": 0.02,
    "cheek": 0.055,
    "neck": 0.06,
    "trunk": 0.04,
    "belly": 0.06,
    "leg": 0.035,
    "tail": 0.014,
}
CROP_ASPECT_RANGE = (1.05, 2.3)  # within it, stretching a body's box undoes an oblique view
PARTIAL_VIEW_PROBABILITY = 0.16
TIGHT_IMAGE_PROBABILITY = 0.55  # the source image ends near the body, as a cut-out does
UNBOUNDED = 9.0  # beyond any projected coordinate


@dataclass(frozen=True)
class GBuffers:
    """What a camera sees of the left flanks of n bodies. Images are (n, channels, h, w)."""

    mask: Tensor  # 1 on the animal
    skin_coordinates: Tensor  # metres of skin chart; v is negative on the far flank
    normals: Tensor  # x is right, y is away from the camera and z is up
    tone: Tensor  # as in Body
    marks: Tensor  # the grey level and the opacity of eyes, nose and ears
    tail: Tensor  # 1 on the tail
    image_mask: Tensor  # 0 where the crop extends beyond its source image
    aspect: Tensor  # (n,) the crop's width over its height, before it was stretched
    is_whole: Tensor  # (n,) whether the crop holds the whole body


class GeometrySampler:
    """Holds the body on a device, and samples G-buffers of it."""

    def __init__(self, library: SourceLibrary, device: torch.device) -> None:
        """Copy the body of `library` to `device`."""
        self._body, self._gait_angles, self._device = library.body, library.joint_angles, device
        body = library.body
        self._faces = torch.as_tensor(body.faces, device=device).long()
        self._vertices = self._to_device(body.vertices)
        self._normals = self._to_device(Surface(body.vertices, body.faces).vertex_normals)
        self._skin_weights = self._to_device(body.skin_weights)
        self._regions = self._to_device(body.fur_region_weights)
        self._max_inflation = self._to_device([MAX_INFLATION_METRES[name] for name in FUR_REGIONS])
        tail = body.fur_region_weights[:, FUR_REGIONS.index("tail")]
        self._is_tail = self._to_device(tail) > 0.5
        attributes = np.c_[body.tone, body.marks[:, :3].mean(1), body.marks[:, 3], tail]
        self._corner_attributes = self._to_device(
            np.concatenate([body.skin_chart, attributes[body.faces]], 2)
        )

    def sample_gbuffers(self, count: int, shape: Shape, rng: np.random.Generator) -> GBuffers:
        """Return `count` G-buffers of `shape`, each of a new body, pose, camera and crop."""
        batch_rng = BatchRng.from_numpy(rng, count, self._device)
        postures = sample_postures(count, rng)
        vertices, normals = self._sample_posed_bodies(postures, rng, batch_rng)
        sunken_metres = self._to_device((postures == "lying") * rng.uniform(0.05, 0.2, count))
        heights = vertices[..., 2] - vertices[..., 2].amin(1, keepdim=True) - sunken_metres[:, None]

        to_camera = self._to_device(_sample_camera_rotations(count, rng)).mT
        vertices = (vertices - vertices.mean(1, keepdim=True)) @ to_camera
        depths = (vertices[..., 1] + batch_rng.sample_log_uniform(2.4, 14).view(-1, 1)).clamp(0.5)
        points = torch.stack([vertices[..., 0], -vertices[..., 2]], -1) / depths[..., None]
        window, image_box, is_whole = _sample_crops(
            points, self._is_tail | (heights < 0), batch_rng
        )
        window_size = window[:, 1:] - window[:, :1]
        pixels = (points - window[:, :1]) / window_size * self._to_device(shape[::-1]) - 0.5

        raster = rasterise_triangles(pixels[:, self._faces], depths[:, self._faces], shape)
        image_indices = raster.face_indices // len(self._faces)
        face_indices = raster.face_indices % len(self._faces)
        posed_attributes = torch.cat([normals @ to_camera, heights[..., None]], -1)
        corners = torch.cat(
            [
                self._corner_attributes[face_indices],
                posed_attributes[image_indices[:, None], self._faces[face_indices]],
            ],
            -1,
        )
        planes = torch.zeros(corners.shape[2], count * shape[0] * shape[1], device=self._device)
        planes[:, raster.pixel_indices] = (corners * raster.weights[..., None]).sum(1).T
        skin, tone, marks, tail, normal_map, height_map = (
            planes.view(-1, count, *shape).transpose(0, 1).split((2, 1, 2, 1, 3, 1), 1)
        )
        image_mask = fill_boxes(2 * (image_box - window[:, :1]) / window_size - 1, shape)
        aspect = window_size[:, 0, 0] / window_size[:, 0, 1]
        mask = (height_map > 0).float()
        return GBuffers(mask, skin, normal_map, tone, marks, tail, image_mask, aspect, is_whole)

    def _sample_posed_bodies(
        self, postures: Array, rng: np.random.Generator, batch_rng: BatchRng
    ) -> tuple[Tensor, Tensor]:
        """Return (n, V, 3) vertices and normals."""
        build = batch_rng.sample_uniform(-0.2, 0.6, 1)
        inflation = (build + batch_rng.sample_uniform(-0.1, 0.5, len(FUR_REGIONS))).clamp(-0.15)
        inflation = (inflation * self._max_inflation) @ self._regions.T
        vertices = self._vertices + self._normals * inflation[..., None]
        phases = self._vertices @ batch_rng.sample_normal(6, 3, 10)
        waves = (phases + batch_rng.sample_uniform(0, 2 * np.pi, 1, 10)).sin()
        vertices = vertices + waves @ batch_rng.sample_normal(0.007, 10, 3)
        belly = self._regions[:, FUR_REGIONS.index("belly")]
        vertices[..., 2] -= batch_rng.sample_uniform(-0.03, 0.09, 1) * belly

        angles = sample_joint_angles(self._body, self._gait_angles, postures, rng)
        joint_transforms = compute_joint_transforms(self._body, Pose("sampled", angles, 0))
        proportions = rng.normal((1, 1.05, 1.02, 1), (0.06, 0.11, 0.07, 0), (len(postures), 1, 4))
        scaled_transforms = self._to_device(joint_transforms * proportions[..., None])
        matrices = blend_transforms(self._skin_weights, scaled_transforms)
        points = torch.stack([vertices, vertices + self._normals], 2)
        posed = transform_points(matrices.flatten(0, 1), points.flatten(0, 1)).view_as(points)
        return posed[:, :, 0], functional.normalize(posed[:, :, 1] - posed[:, :, 0], dim=-1)

    def _to_device(self, values: object) -> Tensor:
        return torch.as_tensor(np.asarray(values, np.float32), device=self._device)


def fill_boxes(boxes: Tensor, shape: Shape) -> Tensor:
    """Return (n, 1, *shape) masks of (n, 2, 2) `boxes`: two corners, with the edges at ±1."""
    x, y = build_grid(shape, boxes.device)
    left, top, right, bottom = boxes.reshape(-1, 4, 1, 1).split(1, 1)
    return ((x > left) & (x < right) & (y > top) & (y < bottom)).float()


def _sample_camera_rotations(count: int, rng: np.random.Generator) -> Array:
    """Return (count, 3, 3) rotations: mostly broadside and level, often oblique or steep."""
    azimuth = np.where(
        rng.random(count) < 0.3, rng.uniform(-76, 76, count), rng.normal(0, 25, count)
    )
    elevation = rng.uniform(-6, 18, count) + (rng.random(count) < 0.35) * rng.uniform(0, 42, count)
    roll = rng.normal(0, rng.choice((5, 20, 45), count, p=(0.83, 0.13, 0.04)))
    angles = np.stack([azimuth.clip(-80, 80), elevation, roll], 1)
    return Rotation.from_euler("zxy", angles, degrees=True).as_matrix()


def _sample_crops(points: Tensor, excluded: Tensor, rng: BatchRng) -> tuple[Tensor, Tensor, Tensor]:
    """Return the (n, 2, 2) boxes of the crop and of its source image, and which bodies are whole.

    The crop imitates what inference makes of a detector's box around the (n, V, 2) `points` that
    are not `excluded`.
    """
    low = points.masked_fill(excluded[..., None], UNBOUNDED).amin(1)
    high = points.masked_fill(excluded[..., None], -UNBOUNDED).amax(1)
    outward = torch.arange(-1, 2, 2, device=points.device)[:, None]
    box, size = torch.stack([low, high], 1), (high - low)[:, None]
    is_cut = rng.sample_flags(PARTIAL_VIEW_PROBABILITY / 4, 2, 2)
    box = box - outward * size * is_cut * rng.sample_uniform(0.1, 0.42, 2, 2)
    is_loose = 1 - rng.sample_flags(TIGHT_IMAGE_PROBABILITY, 1, 1)
    margins = (rng.sample_uniform(-0.4, 1, 2, 2).pow(3) * 0.2 + is_loose) * (1 - is_cut)
    image_box = box + outward * size * margins

    size = (box[:, 1] - box[:, 0])[:, None]
    deviation = 0.025 + 0.06 * rng.sample_flags(0.2, 1, 1)
    box = box + outward * size * (0.03 + deviation * rng.sample_normal(1, 2, 2).clamp(-2, 3))
    width, height = (box[:, 1] - box[:, 0]).unbind(1)
    min_aspect, max_aspect = CROP_ASPECT_RANGE
    size = torch.stack([width.maximum(min_aspect * height), height.maximum(width / max_aspect)], 1)
    window = box.mean(1, keepdim=True) + outward * size[:, None] / 2
    return window, image_box, is_cut.sum((1, 2)) == 0
