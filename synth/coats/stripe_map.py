"""Painting a design's stripe map. A map is accepted only if it decodes to the design's sequence."""

from dataclasses import dataclass

import cv2
import numpy as np

from synth.ace.sequence import MINUTIA_NAMES
from synth.ace.text import format_code
from synth.coats.layout import PlacedMinutia, Strip, build_strip
from synth.coats.library import TemplateLibrary
from synth.coats.markings import paint_markings
from synth.coats.records import CoatRecord, MinutiaRecord
from synth.coats.sampling import CoatDesign, StripeStyle
from synth.coats.templates import measure_angles
from synth.coats.topology import DetectedStripe, decode_sequence, detect_stripes
from synth.common.arrays import Array, resize_bicubic, sample_noise_2d, smoothstep
from synth.common.errors import TigersynthError
from synth.common.rng import create_rng
from synth.config.species import SkinChart, Species

MAX_LAYOUT_ATTEMPTS = 200
WAVINESS_CELL_METRES = 0.14
BELLY_NOISE_CELL_METRES = 0.055
RAGGEDNESS_CELL_METRES = 0.012
BELLY_SHIFT_RANGE_METRES = (0.0, 0.09)
MIN_HOLE_PERIMETER_METRES = 0.1
MASK_GAIN = 1.3  # keeps one-pixel arms connected after resampling
WARP_MARGIN_METRES = 0.18  # how far stripes may extend beyond the regions


@dataclass(frozen=True)
class Coat:
    """A painted flank and its labels."""

    stripe_map: Array  # (height, width) uint8 in the skin chart; stripes are dark
    record: CoatRecord


def compute_map_shape(chart: SkinChart, pixels_per_metre: float) -> tuple[int, int]:
    """Return the (height, width) in pixels of a stripe map that covers `chart`."""
    return round(chart.size[1] * pixels_per_metre), round(chart.size[0] * pixels_per_metre)


def paint_coat(
    design: CoatDesign,
    species: Species,
    library: TemplateLibrary,
    pixels_per_metre: float,
    seed: int,
) -> Coat:
    """Paint a coat, repeating the layout until the map decodes to the design's sequence.

    Args:
        design: The coat's identity, style and minutiae.
        species: The skin chart, regions and markings.
        library: The source of minutia templates.
        pixels_per_metre: The resolution of the stripe map.
        seed: The run's seed.

    Raises:
        TigersynthError: None of `MAX_LAYOUT_ATTEMPTS` layouts decoded correctly.
    """
    shape = compute_map_shape(species.chart, pixels_per_metre)
    rng = create_rng(seed, "paint", design.identity)
    marking_mask = paint_markings(species.markings, design.style, shape, pixels_per_metre, rng)
    # A marking on a scan row would be detected as a minutia.
    marking_mask[_build_scan_row_mask(species.chart, shape, pixels_per_metre)] = 0
    kernel_size = 2 * round(species.stripes.gap * pixels_per_metre * 0.7) + 1
    gap_kernel = np.ones((kernel_size, kernel_size), np.uint8)
    for _ in range(MAX_LAYOUT_ATTEMPTS):
        strip = build_strip(design, species, library, pixels_per_metre, rng)
        stripe_mask, keypoints = _warp_strip(
            strip, design.style, species, shape, pixels_per_metre, rng
        )
        clearance = cv2.blur(cv2.dilate(stripe_mask, gap_kernel), (3, 3))
        visible_markings = cv2.subtract(marking_mask, cv2.add(clearance, clearance))
        stripe_map = 255 - cv2.max(stripe_mask, visible_markings)
        stripes = detect_stripes(stripe_map, species.chart)
        # Resampling can erase or disconnect a thin end, which leaves its keypoint off the stripe.
        if decode_sequence(stripes) == design.sequence and all(
            map(DetectedStripe.contains_points, stripes, keypoints, strict=True)
        ):
            minutiae = [
                _build_minutia_record(*parts) for parts in zip(strip.minutiae, keypoints, stripes)
            ]
            return Coat(stripe_map, CoatRecord(ace=format_code(design.sequence), minutiae=minutiae))
    raise TigersynthError(
        f"individual {design.identity}: stripes touched or broke in all {MAX_LAYOUT_ATTEMPTS} "
        f"layouts. Raise generate.pixels_per_metre (now {pixels_per_metre}), or use thicker "
        "templates or wider spacing"
    )


def _build_scan_row_mask(
    chart: SkinChart, shape: tuple[int, int], pixels_per_metre: float
) -> Array:
    """Return a bool mask of `shape` that is true within one pixel of either scan row."""
    mask = np.zeros(shape, bool)
    for row in chart.rows:
        y = int(row.v * pixels_per_metre)
        start, end = (round(u * pixels_per_metre) for u in row.span)
        mask[y - 1 : y + 2, start:end] = True
    return mask


def _warp_strip(
    strip: Strip,
    style: StripeStyle,
    species: Species,
    shape: tuple[int, int],
    pixels_per_metre: float,
    rng: np.random.Generator,
) -> tuple[Array, list[Array]]:
    """Fit `strip` to the species' regions, and slant, curve and roughen its stripes.

    Pixels move only horizontally and keep their order, so stripes cannot cross or change rows.

    Returns:
        A uint8 stripe mask of `shape`, and the (k, 2) keypoints of each minutia in it.
    """
    regions = species.regions
    bounds = np.array([regions[0].span[0], *(region.span[1] for region in regions)])
    bounds = bounds * pixels_per_metre
    start = max(int(bounds[0] - WARP_MARGIN_METRES * pixels_per_metre), 0)
    end = min(int(bounds[-1] + WARP_MARGIN_METRES * pixels_per_metre), shape[1])
    height = min(int(max(region.lowest for region in regions) * pixels_per_metre) + 2, shape[0])
    x, y = np.arange(start, end, dtype=np.float32), np.arange(height, dtype=np.float32)[:, None]

    offsets = _sample_u_offsets(x, y, bounds, style, species, pixels_per_metre, rng)
    extrapolation = 10 * shape[1]  # beyond the regions, the map continues with slope 1
    source_x = np.interp(
        x - offsets * pixels_per_metre,
        [bounds[0] - extrapolation, *bounds, bounds[-1] + extrapolation],
        [-extrapolation, *strip.region_bounds, strip.region_bounds[-1] + extrapolation],
    ).astype(np.float32)
    source_y = np.ascontiguousarray(np.broadcast_to(y, source_x.shape))

    warped_mask = cv2.remap(strip.stripe_mask, source_x, source_y, cv2.INTER_LINEAR)
    warped_mask = cv2.convertScaleAbs(warped_mask, alpha=MASK_GAIN)
    _fill_small_holes(warped_mask, MIN_HOLE_PERIMETER_METRES * pixels_per_metre)
    stripe_mask = np.zeros(shape, np.uint8)
    stripe_mask[:height, start:end] = warped_mask

    def warp_point(strip_x: float, strip_y: float) -> tuple[float, float]:
        return np.interp(strip_x, source_x[round(strip_y)], x), strip_y

    keypoints = [
        np.array([warp_point(*point) for point in minutia.keypoints]) for minutia in strip.minutiae
    ]
    return stripe_mask, keypoints


def _sample_u_offsets(
    x: Array,
    y: Array,
    region_bounds: Array,
    style: StripeStyle,
    species: Species,
    pixels_per_metre: float,
    rng: np.random.Generator,
) -> Array:
    """Return (height, width) offsets toward the tail in metres, for (width,) x and (height, 1) y.

    `x`, `y` and `region_bounds` are in map pixels.
    """
    upper, lower = species.chart.rows

    def sample_noise(cell_metres: float) -> Array:
        return sample_noise_2d(rng, (len(y), len(x)), cell_metres * pixels_per_metre)

    depth = (y / pixels_per_metre - upper.v) / (lower.v - upper.v)  # 0 and 1 on the two rows
    centres = (region_bounds[1:] + region_bounds[:-1]) / 2
    sweep = np.interp(x, centres, [region.sweep for region in species.regions]).astype(np.float32)
    sweep += resize_bicubic(rng.normal(0, 0.014, (1, 5)).astype(np.float32), (1, len(x)))[0]
    slant = style.slant * (lower.v - upper.v) * smoothstep(region_bounds[-1], centres[-1], x)
    offsets = style.waviness * sample_noise(WAVINESS_CELL_METRES)
    offsets -= offsets[int(upper.v * pixels_per_metre)]
    offsets += (
        sweep * np.minimum(depth**2, depth.clip(0.5) * 1.2) + slant.astype(np.float32) * depth
    )
    # The loose skin of the belly distorts its stripes and shifts their ends toward the head.
    belly_weight = smoothstep(region_bounds[0], centres[len(centres) // 2], x)
    belly_weight = belly_weight * smoothstep(region_bounds[-1], region_bounds[-2], x)
    belly_shift = rng.uniform(*BELLY_SHIFT_RANGE_METRES)
    offsets -= (belly_shift * belly_weight * smoothstep(0.6, 1.7, depth)).astype(np.float32)
    offsets += style.waviness * smoothstep(0.4, 1.3, depth) * sample_noise(BELLY_NOISE_CELL_METRES)
    offsets += style.raggedness * sample_noise(RAGGEDNESS_CELL_METRES)
    return offsets


def _fill_small_holes(stripe_mask: Array, min_perimeter: float) -> None:
    """Fill, in place, the holes between converging arms, which would decode as enclosures."""
    contours, hierarchy = cv2.findContours(
        (stripe_mask >= 128).view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_NONE
    )
    for contour, parent in zip(contours, hierarchy[0, :, 3]):
        if parent >= 0 and len(contour) < min_perimeter:
            cv2.fillPoly(stripe_mask, [contour], 255)


def _build_minutia_record(
    minutia: PlacedMinutia, keypoints: Array, stripe: DetectedStripe
) -> MinutiaRecord:
    return {
        "type": MINUTIA_NAMES[minutia.kind],
        "region": minutia.region,
        "row": minutia.row,
        "template": minutia.template_index,
        "keypoints": keypoints.round(1).tolist(),
        "crossing": [round(value, 1) for value in stripe.crossing],
        "opening": stripe.opening,
        **measure_angles(minutia.kind, keypoints),
    }
