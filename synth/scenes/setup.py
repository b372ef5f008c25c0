"""Sampling of scene setups: a body shape, pose and lighting, with six cameras around them.

A scene is one setup as viewed by one of its cameras. The run's plan assigns setups to scenes.
"""

from dataclasses import dataclass

import numpy as np

from synth.body.model import Body
from synth.body.pose import (
    Pose,
    compute_joint_transforms,
    compute_skinning_matrices,
    sample_pose,
    transform_points,
)
from synth.body.surface import Surface
from synth.common.arrays import Array, sample_noise_3d, smoothstep
from synth.common.rng import create_rng
from synth.config.species import FUR_REGIONS
from synth.scenes.camera import CAMERA_COUNT, Camera, sample_camera
from synth.scenes.sky import sample_sky

BODY_SCALE_RANGE = (0.9, 1.05)  # from a small female to a large male
BELLY_FAT_RANGE_METRES = (-0.022, 0.03)  # displacement along the normal
FOLD_AMPLITUDE_RANGE_METRES = (0.001, 0.006)
MUSCLE_AMPLITUDE_METRES = 0.008
TONE_NOISE_AMPLITUDE = 0.08
WINTER_PROBABILITY = 0.3
SUN_ELEVATION_RANGE_DEGREES = (15, 75)
SUN_ANGLE_RANGE_DEGREES = (1.0, 10.0)  # angular diameter, from a clear sky to a hazy one


@dataclass(frozen=True)
class SceneSetup:
    """One body shape in one pose and lighting, with its cameras."""

    pose: Pose
    rest_vertices: Array  # (V, 3) with fat, folds and muscle, before scaling and posing
    body_scale: Array  # (3,) along x, y and z
    joint_transforms: Array  # (J, 4, 4) from `rest_vertices` to `vertices`, with `body_scale`
    vertices: Array  # (V, 3) posed
    keypoints: Array  # (14, 3) posed
    winter_fraction: float  # 0 for summer fur, 1 for winter fur
    tone: Array  # (V,) `Body.tone` with this setup's variation
    sky: Array  # (height, width, 3) equirectangular linear RGB
    sun_direction: Array  # (3,) unit vector toward the sun
    sun_angle_degrees: float  # angular diameter
    cameras: list[Camera]  # CAMERA_COUNT of them


def sample_scene_setup(
    body: Body,
    hdris: list[Array],
    image_size: int,
    seed: int,
    setup_index: int,
    archetype: str | None = None,
) -> SceneSetup:
    """Return the setup of `body` that `seed` and `setup_index` determine.

    Args:
        body: The animal in its rest pose.
        hdris: Results of `read_hdri`, of which one is chosen at random.
        image_size: Maximum width of a camera's window, in pixels.
        seed: The run's seed.
        setup_index: Selects the random stream.
        archetype: The archetype of the pose, or None to sample one.
    """
    rng = create_rng(seed, "stage", setup_index)
    pose = sample_pose(body, rng, archetype)
    rest_vertices = _sample_body_shape(body, rng)
    tone = _sample_tone(body, rng)
    uniform_scale = rng.uniform(*BODY_SCALE_RANGE)
    body_scale = uniform_scale * rng.normal((0.99, 1, 1.03), (0.025, 0.04, 0.025)).clip(0.93, 1.08)
    joint_transforms = np.diag([*body_scale, 1]) @ compute_joint_transforms(body, pose)
    vertices = transform_points(compute_skinning_matrices(body, joint_transforms), rest_vertices)
    vertices[:, 2] = vertices[:, 2].clip(0)  # flatten the paws against the ground
    sun_direction = _sample_sun_direction(rng)
    is_winter = rng.random() < WINTER_PROBABILITY
    return SceneSetup(
        pose=pose,
        rest_vertices=rest_vertices,
        body_scale=body_scale,
        joint_transforms=joint_transforms,
        vertices=vertices.astype(np.float32),
        keypoints=transform_points(joint_transforms[body.keypoint_joints], body.keypoints),
        winter_fraction=rng.uniform(0.5, 1) if is_winter else rng.uniform(0, 0.15),
        tone=tone,
        sky=sample_sky(hdris[rng.integers(len(hdris))], rng),
        sun_direction=sun_direction,
        sun_angle_degrees=rng.uniform(*SUN_ANGLE_RANGE_DEGREES),
        cameras=[sample_camera(index, vertices, image_size, rng) for index in range(CAMERA_COUNT)],
    )


def _sample_body_shape(body: Body, rng: np.random.Generator) -> Array:
    """Return the (V, 3) rest vertices displaced by random fat, skin folds and muscle."""
    regions = dict(zip(FUR_REGIONS, body.fur_region_weights.T))
    pelvis_height = body.joint_positions[body.joint_chains["spine"][0], 2]
    fat_weights = regions["belly"] + 0.55 * regions["trunk"] + 0.4 * regions["neck"]
    fat_weights *= smoothstep(1.45, 0.75, body.vertices[:, 2] / pelvis_height)
    # The noise has its highest frequency along x, so that the folds are vertical.
    fold_noise = sample_noise_3d(body.vertices * (1, 0.3, 0.25), 9, rng)[:, 0]
    folds = fold_noise * rng.uniform(*FOLD_AMPLITUDE_RANGE_METRES)
    muscle = sample_noise_3d(body.vertices, 4.5, rng)[:, 0] * MUSCLE_AMPLITUDE_METRES
    tissue_weights = regions["belly"] + regions["trunk"] + regions["neck"] + 0.4 * regions["leg"]
    fat = rng.uniform(*BELLY_FAT_RANGE_METRES) * fat_weights
    displacements = fat + (folds + muscle) * tissue_weights
    normals = Surface(body.vertices, body.faces).vertex_normals
    return body.vertices + normals * displacements[:, None]


def _sample_tone(body: Body, rng: np.random.Generator) -> Array:
    """Return the (V,) tone with a random offset on the flank, and none at tones 0 and 1."""
    noise = sum(sample_noise_3d(body.vertices, frequency, rng)[:, 0] for frequency in (2, 7))
    offsets = 0.16 * rng.uniform(-0.4, 1) + noise * TONE_NOISE_AMPLITUDE
    flank_weights = np.sin(np.pi * body.tone**1.2).clip(0) ** 1.5
    return (body.tone + offsets * flank_weights).clip(0, 1).astype(np.float32)


def _sample_sun_direction(rng: np.random.Generator) -> Array:
    elevation = np.radians(rng.uniform(*SUN_ELEVATION_RANGE_DEGREES))
    azimuth = rng.uniform(0, 2 * np.pi)
    horizontal = np.cos(elevation)
    return np.array([horizontal * np.cos(azimuth), horizontal * np.sin(azimuth), np.sin(elevation)])
