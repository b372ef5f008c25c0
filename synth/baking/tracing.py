"""Tracing the light of one scene for every coat at once.

The lights are white and the animal has a different albedo in each colour channel, so one set of
paths gives its radiance at three albedos. Those define a quadratic in albedo for each pixel and
light.
"""

import itertools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np

from synth.baking.bake import LIGHT_NAMES, MILLIMETRES_PER_METRE, Bake
from synth.baking.denoise import denoise_light
from synth.common.arrays import LUMA_WEIGHTS, Array, blur_gaussian, blur_sparse, normalise_vectors
from synth.renderers.base import Renderer
from synth.scenes.appearance import Appearance
from synth.scenes.camera import Camera, sees_left_flank
from synth.scenes.gbuffer import GBuffer
from synth.scenes.setup import SceneSetup
from synth.scenes.sky import compute_irradiance, convert_to_greyscale

PROBE_ALBEDOS = np.array([0.02, 0.35, 0.9])
MAX_PATHS_PER_BAND = 800_000  # keeps the renderer's buffers small and reusable at any image size
# A root offset is the distance in the skin chart from a hair's root to the skin behind the hair.
MAX_ROOT_OFFSET_METRES = 0.06
BARE_SKIN_OFFSET_METRES = 0.002
RELIEF_SIGMA_PIXELS = 2.2


class ReliefWeights(NamedTuple):
    """The gain in radiance per unit of each feature of `TraceResult.relief`."""

    specular: tuple[float, ...]  # for the constant coefficient
    diffuse: tuple[float, ...]  # for the linear and quadratic coefficients


RELIEF_WEIGHTS = (  # fitted by `benchmarks/fit_shading.py`
    ReliefWeights((0.29, 0.4, -0.46, 0.57), (0.03, -0.01, 0.06, -0.48)),  # daylight
    ReliefWeights((0.39, -0.15, -0.43, -0.06), (-0.04, 0.0, 0.08, -0.27)),  # flash
)


@dataclass(frozen=True)
class TraceResult:
    """The traced passes of one camera, for the n pixels where `alpha` is above 0."""

    alpha: Array  # (height, width) coverage from 0 to 1
    radiance: Array  # (lights, albedos, n)
    root_chart: Array  # (2, subpixels, n) hair roots in metres, by increasing root offset
    tone: Array  # (n,)
    relief: Array  # (4, n) how the fur of each pixel differs from that of its neighbours


class _Band(NamedTuple):
    """The traced passes of a range of image rows, which has n covered pixels."""

    alpha: Array  # (rows, width)
    radiance: Array  # (rows, width, lights, albedos) premultiplied
    roots: Array  # (n, subpixels, 3) the skin chart's u and v, and the tone
    root_offsets: Array  # (n, subpixels) metres


def set_probe_albedos(renderer: Renderer, setup: SceneSetup) -> None:
    """Give the animal in `renderer` the probe albedos, and a grey copy of the sky of `setup`."""
    renderer.set_appearance(
        Appearance(convert_to_greyscale(setup.sky), PROBE_ALBEDOS[None], np.zeros(0), np.zeros(2))
    )


def trace_scene(
    renderer: Renderer, camera: Camera, gbuffer: GBuffer, subpixels: int, seed: int
) -> TraceResult:
    """Trace and denoise the loaded scene. Call `set_probe_albedos` first.

    Args:
        renderer: A renderer that has loaded the scene's geometry.
        camera: The view to trace.
        gbuffer: The bare skin as `camera` sees it.
        subpixels: Subpixels per pixel along each axis. Each subpixel has one path.
        seed: The seed of the renderer's sampler.
    """
    height, width = camera.shape
    band_count = math.ceil(height * width * subpixels**2 / MAX_PATHS_PER_BAND)
    band_edges = (index * height // band_count for index in range(band_count + 1))
    bands = [
        _trace_band(renderer, camera, gbuffer, range(top, bottom), subpixels, seed)
        for top, bottom in itertools.pairwise(band_edges)
    ]
    image = _Band(*map(np.concatenate, zip(*bands)))
    tone = image.roots[..., 2].mean(1)
    return TraceResult(
        alpha=image.alpha,
        radiance=denoise_light(image.radiance, image.alpha, gbuffer, subpixels),
        root_chart=image.roots[..., :2].T,
        tone=tone,
        relief=_compute_relief(image.alpha, image.root_offsets, tone),
    )


def approximate_trace(setup: SceneSetup, camera_index: int, gbuffer: GBuffer) -> TraceResult:
    """Return Lambertian shading of the bare skin in `gbuffer`, for previews with no renderer."""
    mask = gbuffer.mask
    normals = gbuffer.normals[mask]
    camera_directions = normalise_vectors(
        setup.cameras[camera_index].position - gbuffer.positions[mask]
    )
    sky_irradiance = compute_irradiance(setup.sky, normals) @ LUMA_WEIGHTS
    irradiance = np.array(
        [normals @ setup.sun_direction, sky_irradiance, (normals * camera_directions).sum(1)]
    ).clip(0)
    return TraceResult(
        alpha=mask * 1.0,
        radiance=0.7 * irradiance[:, None] * PROBE_ALBEDOS[:, None],
        root_chart=gbuffer.skin_chart[mask].T[:, None],
        tone=gbuffer.tone[mask],
        relief=np.zeros((4, 1)),
    )


def build_bake(
    setup: SceneSetup,
    camera_index: int,
    gbuffer: GBuffer,
    trace_result: TraceResult,
    relief_weights: tuple[ReliefWeights, ReliefWeights] = RELIEF_WEIGHTS,
) -> Bake:
    """Fit each pixel's quadratics to `trace_result`, and quantise the scene's passes to a bake.

    `gbuffer` and `trace_result` are for camera `camera_index` of `setup`. `relief_weights` holds
    the weights for daylight, then those for the flash.
    """
    alpha = np.ceil(trace_result.alpha * 255).astype(np.uint8)
    mask = alpha > 0
    coefficients = np.linalg.inv(np.vander(PROBE_ALBEDOS, increasing=True)) @ trace_result.radiance
    weights_by_light = np.array(relief_weights)[[int(light == "flash") for light in LIGHT_NAMES]]
    coefficients *= (1 + weights_by_light[:, (0, 1, 1)] @ trace_result.relief).clip(0)
    sky_irradiance = compute_irradiance(setup.sky, blur_gaussian(gbuffer.normals, 2)[mask])
    return Bake(
        is_left_flank=sees_left_flank(camera_index),
        pose=setup.pose.archetype,
        alpha=alpha,
        light_coefficients=coefficients.astype(np.float16),
        sky_tint=(sky_irradiance.T / (sky_irradiance @ LUMA_WEIGHTS).clip(1e-6)).astype(np.float16),
        root_chart_mm=_round_to_millimetres(trace_result.root_chart),
        skin_chart_mm=_round_to_millimetres(gbuffer.skin_chart[mask].T),
        tone=trace_result.tone.astype(np.float16),
        markings=(gbuffer.marks * gbuffer.mask[..., None])[mask].T.astype(np.float16),
        positions=gbuffer.positions[mask].astype(np.float16),
        sun_direction=setup.sun_direction,
        flank_pixels=gbuffer.flank_grid,
        keypoints=gbuffer.keypoints,
        shadows=gbuffer.shadows,
        projection_matrix=setup.cameras[camera_index].projection_matrix,
    )


def _round_to_millimetres(metres: Array) -> Array:
    return np.ascontiguousarray(np.round(metres * MILLIMETRES_PER_METRE), np.int16)


def _trace_band(
    renderer: Renderer, camera: Camera, gbuffer: GBuffer, rows: range, subpixels: int, seed: int
) -> _Band:
    """Trace the image rows `rows`.

    Each subpixel has one path, so the render that gives the light also identifies one hair root.
    """
    height, width = len(rows), camera.shape[1]
    band_camera = replace(
        camera, principal_point=camera.principal_point - (0, rows.start), shape=(height, width)
    )
    passes = renderer.render_passes(band_camera, list(LIGHT_NAMES), 1, seed ^ rows.start, subpixels)

    def average_subpixels(image: Array) -> Array:
        return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)

    hit_mask = passes["alpha"] > 0.5
    alpha = average_subpixels(hit_mask.astype(np.float32))
    y, x = np.nonzero(alpha)

    def group_by_pixel(image: Array) -> Array:
        blocks = image.reshape(height, subpixels, width, subpixels, -1)
        return blocks[y, :, x].reshape(len(y), subpixels**2, blocks.shape[-1])

    skin_chart = cv2.resize(gbuffer.skin_chart[rows].astype(np.float32), hit_mask.shape[::-1])
    hits, roots = group_by_pixel(hit_mask)[..., 0], group_by_pixel(passes["root"])
    offset_vectors = np.moveaxis(roots[..., :2] - group_by_pixel(skin_chart), 2, 0)
    root_offsets = np.hypot(*offset_vectors).clip(0, MAX_ROOT_OFFSET_METRES)
    # Subpixels that miss the animal are replaced by copies of hits, so a mean needs no weights.
    ranks = np.arange(subpixels**2) * hits.sum(1, keepdims=True) // subpixels**2
    order = np.take_along_axis(np.where(hits, root_offsets, np.inf).argsort(1), ranks, 1)
    order += subpixels**2 * np.arange(len(y))[:, None]
    radiance = np.stack([average_subpixels(passes[light]) for light in LIGHT_NAMES], 2)
    return _Band(alpha, radiance, roots.reshape(-1, 3).take(order, 0), root_offsets.take(order))


def _compute_relief(alpha: Array, root_offsets: Array, tone: Array) -> Array:
    """Return (4, n) high-pass features of the fur. Hair tips receive more light than the skin.

    The features are the mean and the standard deviation of the relative root offset, the fraction
    of bare skin, and the tone.
    """
    pixel_indices = np.flatnonzero(alpha)
    coverage = alpha.ravel()[pixel_indices]
    blurred_coverage = blur_sparse(coverage, pixel_indices, alpha.shape, RELIEF_SIGMA_PIXELS)

    def compute_local_mean(values: Array) -> Array:
        blurred = blur_sparse(values * coverage, pixel_indices, alpha.shape, RELIEF_SIGMA_PIXELS)
        return blurred / blurred_coverage

    local_offsets = compute_local_mean(root_offsets.mean(1))[:, None]
    relative_offsets = (root_offsets / (local_offsets + BARE_SKIN_OFFSET_METRES / 2)).clip(0, 3)
    bare_fraction = np.exp(-((root_offsets / BARE_SKIN_OFFSET_METRES) ** 2)).mean(1)
    features = (relative_offsets.mean(1), relative_offsets.std(1), bare_fraction, tone)
    return np.array([feature - compute_local_mean(feature) for feature in features])
