"""The camera, depth and amodal mask that `tigersynth.labels` derives from a bake."""

import dataclasses

import numpy as np
import pytest
from scipy.spatial import cKDTree

import tigersynth
from synth.baking.bake import SkinGeometry
from synth.body.model import MIRRORED_KEYPOINT_INDICES
from synth.compositing.camera_labels import fit_projection_matrix
from synth.io.npz import read_npz


@pytest.fixture(scope="module")
def scene_labels(rendered_run):
    """The labels of the last animal, whose two flanks are in one scene, so one is mirrored."""
    return [tigersynth.labels(rendered_run, image_id) for image_id in range(132, 144)]


def test_camera_projects_the_keypoints_and_depth_lies_on_the_skin(scene_labels, render_resources):
    setup = render_resources.sample_setup(scene_labels[0]["scene"])
    assert {labels["mirrored"] for labels in scene_labels} == {False, True}
    skin_tree = cKDTree(setup.vertices)
    for labels in scene_labels:
        camera_matrix, world_to_camera = labels["camera_matrix"], labels["world_to_camera"]
        rotation, translation = world_to_camera[:3, :3], world_to_camera[:3, 3]
        assert rotation @ rotation.T == pytest.approx(np.eye(3))
        assert np.linalg.det(rotation) == pytest.approx(1)
        signs = (1, -1 if labels["mirrored"] else 1, 1)
        order = MIRRORED_KEYPOINT_INDICES[:14] if labels["mirrored"] else range(14)
        projected = (setup.keypoints[order] * signs @ rotation.T + translation) @ camera_matrix.T
        keypoints = np.reshape(labels["keypoints"], (15, 3))[:14]
        errors = projected[:, :2] / projected[:, 2:] - keypoints[:, :2]
        assert abs(errors[keypoints[:, 2] > 0]).max() < 0.1

        assert np.array_equal(np.isfinite(labels["depth"]), labels["mask"])
        rows, columns = (indices[::50] for indices in np.nonzero(labels["mask"]))
        rays = np.c_[columns, rows, np.ones(len(rows))] @ np.linalg.inv(camera_matrix).T
        world_points = (rays * labels["depth"][rows, columns, None] - translation) @ rotation
        assert np.median(skin_tree.query(world_points * signs)[0]) < 0.01


def test_amodal_mask_adds_only_the_occluded_parts(scene_labels):
    assert all(labels["amodal_mask"][labels["mask"]].all() for labels in scene_labels)
    visible_fractions = [
        labels["mask"].sum() / labels["amodal_mask"].sum() for labels in scene_labels
    ]
    assert min(visible_fractions) < 0.95 < max(visible_fractions)


@pytest.mark.parametrize("scene", range(6))
def test_fitted_projection_agrees_with_the_stored_one(render_resources, scene):
    skin = read_npz(render_resources.run.get_bake_path(scene), SkinGeometry)
    fitted = fit_projection_matrix(dataclasses.replace(skin, projection_matrix=None))
    points = np.c_[skin.positions, np.ones(len(skin.positions))]
    actual, expected = points @ fitted.T, points @ skin.projection_matrix.T
    assert actual[:, 2] == pytest.approx(expected[:, 2], rel=0.01)
    assert abs(actual[:, :2] / actual[:, 2:] - expected[:, :2] / expected[:, 2:]).max() < 0.2
