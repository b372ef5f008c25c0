"""The G-buffer of the skin without fur, from which labels and ground shadows are derived."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from synth.body.model import Body
from synth.body.surface import Surface
from synth.common.arrays import (
    Array,
    blur_gaussian,
    find_nearest_mask_indices,
    normalise_vectors,
    sample_bilinear,
)
from synth.config.species import SkinChart
from synth.scenes.camera import Camera, sees_left_flank
from synth.scenes.raster import rasterise_triangles
from synth.scenes.setup import SceneSetup

FLANK_CELL_METRES = 0.01  # spacing of `GBuffer.flank_grid` in the skin chart
MIN_VIEW_COSINE = 0.3  # at a more grazing angle, adjacent stripes cannot be resolved
DEPTH_TOLERANCE_METRES = 0.03
MAX_KEYPOINT_DEPTH_METRES = 0.14  # a visible keypoint is at most this far behind the visible skin
SHADOW_RESOLUTION_SCALE = 0.25  # relative to the window; shadows are blurred, so this suffices
SHADOW_MARGIN_FRACTION = 0.5  # of the window's width, on each of its four sides
GROUND_CELL_METRES = 0.025
GROUND_SIZE_CELLS = 280


class OcclusionLayer(NamedTuple):
    """The ambient occlusion on the ground by all faces below one height."""

    max_height_metres: float
    blur_sigma_metres: float
    max_opacity: float


OCCLUSION_LAYERS = (
    OcclusionLayer(0.03, 0.025, 0.8),
    OcclusionLayer(0.2, 0.09, 0.5),
    OcclusionLayer(0.7, 0.3, 0.85),
)


@dataclass(frozen=True)
class GBuffer:
    """Per-pixel attributes of the skin in one camera's (h, w) window.

    Fur extends beyond `mask`, so the other images repeat the nearest covered pixel outside it.

    Attributes:
        mask: (h, w) bool, True where the skin covers the pixel.
        skin_chart: (h, w, 2) chart coordinates in metres.
        tone: (h, w); see `Body`.
        marks: (h, w, 4); see `Body`.
        positions: (h, w, 3) world coordinates.
        normals: (h, w, 3) unit vectors.
        depth: (h, w) metres along the optical axis.
        flank_grid: (rows, columns, 3) for each chart cell of the flank that faces the camera:
            its pixel x and y, and 1 if it is visible.
        keypoints: (14, 3) pixel x and y, and 1 if visible.
        shadows: (2, h', w') uint8 opacity of the sun's shadow and of the sky's, on the ground.
            `get_shadow_to_window_matrix` maps its pixels to the window's.
    """

    mask: Array
    skin_chart: Array
    tone: Array
    marks: Array
    positions: Array
    normals: Array
    depth: Array
    flank_grid: Array
    keypoints: Array
    shadows: Array


def rasterise_gbuffer(
    body: Body, setup: SceneSetup, camera_index: int, chart: SkinChart
) -> GBuffer:
    """Return the G-buffer of `body` in `setup` for its camera `camera_index`.

    The layout `chart` determines the size of the flank grid.
    """
    camera = setup.cameras[camera_index]
    vertex_pixels, vertex_depths = camera.project_points(setup.vertices)
    normals = Surface(setup.vertices, body.faces).vertex_normals
    raster = rasterise_triangles(vertex_pixels[body.faces], vertex_depths[body.faces], camera.shape)
    mask = raster.mask
    nearest_indices = find_nearest_mask_indices(mask)

    def rasterise_attribute(vertex_values: Array) -> Array:
        pixel_values = raster.interpolate_corners(vertex_values[body.faces])
        return pixel_values[nearest_indices].astype(np.float32)

    depth = rasterise_attribute(vertex_depths)
    keypoint_pixels, keypoint_depths = _project_against_depth(camera, depth, setup.keypoints)
    return GBuffer(
        mask=mask,
        skin_chart=raster.interpolate_corners(body.skin_chart)[nearest_indices],
        tone=rasterise_attribute(setup.tone),
        marks=rasterise_attribute(body.marks),
        positions=rasterise_attribute(setup.vertices),
        normals=normalise_vectors(rasterise_attribute(normals)),
        depth=depth,
        flank_grid=_build_flank_grid(body, setup, camera_index, chart, normals, depth),
        keypoints=np.column_stack([keypoint_pixels, keypoint_depths < MAX_KEYPOINT_DEPTH_METRES]),
        shadows=_render_ground_shadows(body, setup, camera),
    )


def get_shadow_to_window_matrix(window_width: int) -> Array:
    """Return the (3, 3) affine map from pixels of `GBuffer.shadows` to pixels of the window."""
    scale, offset = 1 / SHADOW_RESOLUTION_SCALE, -SHADOW_MARGIN_FRACTION * window_width
    return np.array([[scale, 0, offset], [0, scale, offset], [0, 0, 1]])


def _project_against_depth(camera: Camera, depth: Array, points: Array) -> tuple[Array, Array]:
    """Return the (n, 2) pixels of `points`, and their (n,) metres behind the `depth` image."""
    pixels, point_depths = camera.project_points(points)
    return pixels, point_depths - sample_bilinear(depth, pixels.round())


def _build_flank_grid(
    body: Body, setup: SceneSetup, camera_index: int, chart: SkinChart, normals: Array, depth: Array
) -> Array:
    """Return `GBuffer.flank_grid`, given the posed (V, 3) `normals` and the `depth` image."""
    camera = setup.cameras[camera_index]
    row_count = round(chart.belly / FLANK_CELL_METRES)
    column_count = round(chart.rows[1].span[1] / FLANK_CELL_METRES) + 20
    v_sign = 1 if sees_left_flank(camera_index) else -1
    face_indices = np.flatnonzero(body.skin_chart[..., 1].sum(1) * v_sign > 0)
    faces = body.faces[face_indices]
    # Where a leg and the belly overlap in the chart, the depth test selects the outermost skin.
    raster = rasterise_triangles(
        abs(body.skin_chart[face_indices]) / FLANK_CELL_METRES - 0.5,
        -abs(body.vertices[faces, 1]),
        (row_count, column_count),
    )
    positions = raster.interpolate_corners(setup.vertices[faces])
    cell_normals = normalise_vectors(raster.interpolate_corners(normals[faces]))
    view_cosines = (cell_normals * normalise_vectors(camera.position - positions)).sum(1)
    pixels, relative_depths = _project_against_depth(camera, depth, positions)
    visible_mask = (view_cosines > MIN_VIEW_COSINE) & (relative_depths < DEPTH_TOLERANCE_METRES)
    return raster.scatter_to_image(np.column_stack([pixels, visible_mask]))


def _render_ground_shadows(body: Body, setup: SceneSetup, camera: Camera) -> Array:
    """Return `GBuffer.shadows`: rasterise them on a ground grid, and project that to `camera`."""
    grid_origin = np.median(setup.vertices, 0)[:2] - GROUND_CELL_METRES * GROUND_SIZE_CELLS / 2
    grid_shape = (GROUND_SIZE_CELLS, GROUND_SIZE_CELLS)
    heights = setup.vertices[:, 2]

    def rasterise_silhouette(vertices: Array, faces: Array) -> Array:
        corners = (vertices[faces][..., :2] - grid_origin) / GROUND_CELL_METRES
        return rasterise_triangles(corners, corners[..., 0], grid_shape).mask.astype(np.float32)

    sun = setup.sun_direction
    sun_silhouette = rasterise_silhouette(
        setup.vertices - np.outer(heights / sun[2], sun), body.faces
    )
    sun_shadow = blur_gaussian(sun_silhouette, 0.6 + setup.sun_angle_degrees / 5)
    sky_visibility = np.ones(grid_shape, np.float32)
    for layer in OCCLUSION_LAYERS:
        layer_faces = body.faces[heights[body.faces[:, 0]] < layer.max_height_metres]
        silhouette = rasterise_silhouette(setup.vertices, layer_faces)
        occlusion = blur_gaussian(silhouette, layer.blur_sigma_metres / GROUND_CELL_METRES)
        sky_visibility *= 1 - (1.3 * layer.max_opacity * occlusion).clip(0, layer.max_opacity)

    window_height, window_width = camera.shape
    height, width = (
        int((size + 2 * SHADOW_MARGIN_FRACTION * window_width) * SHADOW_RESOLUTION_SCALE)
        for size in (window_height, window_width)
    )
    shadow_pixels = np.stack(np.meshgrid(np.arange(width), np.arange(height), 1), -1).reshape(-1, 3)
    window_pixels = shadow_pixels @ get_shadow_to_window_matrix(window_width).T
    rays = (window_pixels - (*camera.principal_point, 1 - camera.focal_length)) @ camera.axes
    ground_points = camera.position + rays * (camera.position[2] / (-rays[:, 2:]).clip(1e-3))
    opacities = sample_bilinear(
        np.dstack([sun_shadow, 1 - sky_visibility]),
        (ground_points[:, :2] - grid_origin) / GROUND_CELL_METRES,
    )
    return (opacities.T.reshape(2, height, width) * 255).astype(np.uint8)
