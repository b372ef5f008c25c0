import numpy as np
import pytest
import trimesh

from synth.body.chart import label_uv_islands, select_flank_faces
from synth.body.surface import Surface


def test_mesh_is_one_closed_surface_with_adult_dimensions(tiger_body):
    mesh = trimesh.Trimesh(tiger_body.vertices, tiger_body.faces, process=False)
    assert mesh.is_watertight
    assert mesh.is_winding_consistent
    assert mesh.euler_number == 2
    assert 170 < 1000 * mesh.volume < 270  # litres, which is about the mass in kilograms
    tail_root_x = tiger_body.joint_positions[tiger_body.joint_chains["tail"][0], 0]
    assert 1.67 < tail_root_x < 2.08
    assert 0.88 < mesh.bounds[1, 0] - tail_root_x < 1.0
    assert 0.9 < mesh.bounds[1, 2] < 1.07


def test_uv_layout_has_no_folds_and_one_island_per_flank(tiger_body, species):
    uv = tiger_body.uv
    assert 0 < uv.min() < uv.max() < 1
    signed_areas = np.linalg.det(uv[:, 1:] - uv[:, :1])
    assert max((signed_areas > 0).mean(), (signed_areas < 0).mean()) > 0.999
    surface = Surface(tiger_body.vertices, tiger_body.faces)
    left_mask = surface.corners[..., 1].mean(1) < 0
    flank_mask = select_flank_faces(surface, tiger_body.skin_chart, species.chart)
    island_labels = label_uv_islands(tiger_body.faces, uv, left_mask)
    assert len(set(island_labels[flank_mask & left_mask])) == 1
    assert ((tiger_body.skin_chart[..., 1].mean(1) > 0) == left_mask).mean() > 0.99


def test_rbf_removes_most_of_the_stretch(tiger_body):
    stretch_percent = tiger_body.stretch_percent
    assert stretch_percent["after"] < min(12, stretch_percent["before"] / 2)


def test_skin_chart_preserves_flank_area(tiger_body, species):
    surface = Surface(tiger_body.vertices, tiger_body.faces)
    flank_mask = select_flank_faces(surface, tiger_body.skin_chart, species.chart)
    corners = tiger_body.skin_chart[flank_mask]
    chart_area = abs(np.linalg.det(corners[:, 1:] - corners[:, :1])).sum() / 2
    assert chart_area == pytest.approx(surface.face_areas[flank_mask].sum(), rel=0.1)


def test_skin_weights_are_smooth_and_sum_to_one(tiger_body):
    weights, faces = tiger_body.skin_weights, tiger_body.faces
    assert weights.sum(1) == pytest.approx(1, abs=1e-5)
    assert abs(weights[faces[:, 0]] - weights[faces[:, 1]]).max() < 0.35
