"""USD prims for the skin, the fur and the cameras."""

import numpy as np
from pxr import Gf, Sdf, Usd, UsdGeom, Vt

from synth.common.arrays import Array
from synth.scenes.appearance import Appearance, compute_albedo
from synth.scenes.camera import Camera
from synth.scenes.geometry import Geometry

HORIZONTAL_APERTURE = 0.36  # a 36 mm frame; USD's unit is a tenth of the stage's unit
CLIPPING_RANGE_METRES = (0.1, 100)
EXTENT_MARGIN_METRES = 0.01


def define_skin(stage: Usd.Stage, geometry: Geometry, uv: Array) -> UsdGeom.Mesh:
    """Define and return the mesh /World/Skin, with the (F, 3, 2) texture coordinates `uv`.

    Its primvar "root" holds the chart's u and v, and the tone.
    """
    mesh, faces = UsdGeom.Mesh.Define(stage, "/World/Skin"), geometry.faces
    _set_points(mesh, geometry.vertices)
    mesh.CreateFaceVertexCountsAttr(Vt.IntArray.FromNumpy(np.full(len(faces), 3, np.int32)))
    mesh.CreateFaceVertexIndicesAttr(Vt.IntArray.FromNumpy(faces.ravel().astype(np.int32)))
    mesh.CreateSubdivisionSchemeAttr(UsdGeom.Tokens.none)
    mesh.CreateNormalsAttr(_convert_to_vec3f_array(geometry.vertex_normals))
    chart_and_tone = np.dstack([geometry.skin_chart, geometry.tone[faces]])
    _set_float3_primvar(mesh, "root", "faceVarying", chart_and_tone)
    uv_type = Sdf.ValueTypeNames.TexCoord2fArray
    uv_primvar = UsdGeom.PrimvarsAPI(mesh).CreatePrimvar("st", uv_type, "faceVarying")
    uv_primvar.Set(Vt.Vec2fArray.FromNumpy(uv.reshape(-1, 2)))
    return mesh


def define_fur(stage: Usd.Stage, geometry: Geometry, appearance: Appearance) -> UsdGeom.BasisCurves:
    """Define and return the curves /World/Fur.

    The primvar "root" is as on the skin, and "pigment" is each strand's albedo in `appearance`.
    """
    curves = UsdGeom.BasisCurves.Define(stage, "/World/Fur")
    strand_count, point_count, _ = geometry.strands.shape
    _set_points(curves, geometry.strands)
    curves.CreateTypeAttr(UsdGeom.Tokens.linear)
    point_counts = np.full(strand_count, point_count, np.int32)
    curves.CreateCurveVertexCountsAttr(Vt.IntArray.FromNumpy(point_counts))
    curves.CreateWidthsAttr(Vt.FloatArray.FromNumpy(2 * geometry.strand_radii.ravel()))
    curves.SetWidthsInterpolation(UsdGeom.Tokens.vertex)
    chart_points, tone = geometry.strand_chart, geometry.strand_tone
    _set_float3_primvar(curves, "root", "uniform", np.c_[chart_points, tone])
    # displayColor is unsuitable for linear values, because Karma interprets it as sRGB.
    albedo = compute_albedo(appearance, chart_points, tone, geometry.strand_marks)
    _set_float3_primvar(curves, "pigment", "uniform", albedo)
    return curves


def define_camera(stage: Usd.Stage, prim_path: str, camera: Camera) -> None:
    """Define a USD camera at `prim_path` whose frame is the window of `camera`."""
    usd_camera = UsdGeom.Camera.Define(stage, prim_path)
    height, width = camera.shape
    # A USD camera has +y up and looks along -z.
    set_transform(usd_camera, camera.axes * np.array([[1], [-1], [-1]]), camera.position)
    usd_camera.CreateFocalLengthAttr(HORIZONTAL_APERTURE * camera.focal_length / width)
    usd_camera.CreateHorizontalApertureAttr(HORIZONTAL_APERTURE)
    usd_camera.CreateVerticalApertureAttr(HORIZONTAL_APERTURE * height / width)
    usd_camera.CreateHorizontalApertureOffsetAttr(HORIZONTAL_APERTURE * camera.lens_shift[0])
    usd_camera.CreateVerticalApertureOffsetAttr(HORIZONTAL_APERTURE * camera.lens_shift[1])
    usd_camera.CreateClippingRangeAttr(Gf.Vec2f(*CLIPPING_RANGE_METRES))


def set_transform(prim: UsdGeom.Xformable, axes: Array, position: Array) -> None:
    """Move `prim` to the (3,) `position`, with the rows of (3, 3) `axes` as its x, y and z."""
    matrix = np.eye(4)
    matrix[:3, :3], matrix[3, :3] = axes, position
    prim.AddTransformOp().Set(Gf.Matrix4d(matrix))


def _convert_to_vec3f_array(values: Array) -> Vt.Vec3fArray:
    return Vt.Vec3fArray.FromNumpy(values.reshape(-1, 3).astype(np.float32))


def _set_float3_primvar(prim: UsdGeom.Gprim, name: str, interpolation: str, values: Array) -> None:
    value_type = Sdf.ValueTypeNames.Float3Array
    primvar = UsdGeom.PrimvarsAPI(prim).CreatePrimvar(name, value_type, interpolation)
    primvar.Set(_convert_to_vec3f_array(values))


def _set_points(prim: UsdGeom.PointBased, points: Array) -> None:
    """Set the points of `prim` to the (..., 3) `points`, and its extent to their bounds."""
    points = points.reshape(-1, 3)
    extent = np.array([points.min(0) - EXTENT_MARGIN_METRES, points.max(0) + EXTENT_MARGIN_METRES])
    prim.CreatePointsAttr(_convert_to_vec3f_array(points))
    prim.CreateExtentAttr(_convert_to_vec3f_array(extent))
