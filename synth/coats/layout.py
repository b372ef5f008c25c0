"""Packing a design's minutiae from left to right on a straight strip, so that none touch."""

from dataclasses import dataclass

import cv2
import numpy as np

from synth.coats.library import TEMPLATES_PER_KIND, TemplateLibrary
from synth.coats.sampling import CoatDesign, StripeStyle
from synth.coats.templates import KEYPOINT_ROLES, METRES_PER_PIXEL
from synth.common.arrays import Array
from synth.config.species import Region, Species

ROW_CLEARANCE_METRES = 0.04  # a stripe with a junction extends at least this far past its row
COLLISION_THRESHOLD = 64  # mask values above this must keep the gap from other stripes
SHIFT_PROPAGATION = 0.3  # the fraction of a stripe's forced shift that later stripes inherit


@dataclass
class PlacedMinutia:
    """A template, scaled to map pixels and positioned on the strip."""

    kind: str
    region: str
    row: int
    template_index: int
    stripe_mask: Array  # (height, width) uint8
    keypoints: Array  # (k, 2) x, y on the strip; x is relative to the mask until it is placed
    top: int
    left: int = 0


@dataclass(frozen=True)
class Strip:
    """A design's stripes before they are warped into the skin chart."""

    stripe_mask: Array  # (map height, any width) uint8; a crowded region is wider than its span
    region_bounds: list[float]  # the x at which each region starts, and the last one ends
    minutiae: list[PlacedMinutia]  # in scan path order


def build_strip(
    design: CoatDesign,
    species: Species,
    library: TemplateLibrary,
    pixels_per_metre: float,
    rng: np.random.Generator,
) -> Strip:
    """Place a random template from `library` for each minutia of `design`, region by region."""
    height = round(species.chart.size[1] * pixels_per_metre)
    gap = species.stripes.gap * pixels_per_metre
    dilation_kernel = np.ones((1, 2 * int(gap) + 1), np.uint8)
    frontier = np.full(height, -np.inf)  # the last occupied x on each line
    scan_lines = [int(row.v * pixels_per_metre) for row in species.chart.rows]
    region_bounds, minutiae = [0.0], []
    for region, kinds in zip(species.regions, design.region_kinds):
        region_start = region_bounds[-1]
        region_width = (region.span[1] - region.span[0]) * pixels_per_metre
        targets: list[tuple[float, PlacedMinutia]] = []
        for row in (0, 1):
            row_minutiae = [
                _sample_minutia(
                    kind, row, region, design.style, species, library, pixels_per_metre, rng
                )
                for kind in kinds[row]
            ]
            targets += zip(_sample_centres(row_minutiae, region_width, rng), row_minutiae)
        accumulated_shift = 0.0
        for centre, minutia in sorted(targets, key=lambda target: target[0]):
            occupied = minutia.stripe_mask > COLLISION_THRESHOLD
            lines = np.flatnonzero(occupied.any(1))
            left_edge = occupied.argmax(1)[lines]
            right_edge = occupied.shape[1] - 1 - occupied[:, ::-1].argmax(1)[lines]
            lines += minutia.top
            target_left = region_start + centre + accumulated_shift - occupied.shape[1] / 2
            min_left = max(
                (frontier[lines] + gap - left_edge).max(),
                region_start + 1 - left_edge.sum() / len(left_edge),
            )
            minutia.left = max(int(np.ceil(max(target_left, min_left))), 0)
            accumulated_shift += SHIFT_PROPAGATION * max(minutia.left - target_left, 0)
            # Dilate the occupied extent vertically, so that two stripes cannot meet tip to tip.
            extent = np.full(height, -np.inf, np.float32)
            extent[lines] = minutia.left + right_edge
            frontier = np.maximum(frontier, cv2.dilate(extent[None], dilation_kernel)[0])
            minutiae.append(minutia)
        region_bounds.append(max(region_start + region_width, frontier[scan_lines].max() + 1))
    for minutia in minutiae:
        minutia.keypoints[:, 0] += minutia.left
    upper_row, lower_row = ([m for m in minutiae if m.row == row] for row in (0, 1))
    return Strip(_draw_minutiae(minutiae, height), region_bounds, upper_row + lower_row[::-1])


def _sample_centres(
    minutiae: list[PlacedMinutia], region_width: float, rng: np.random.Generator
) -> Array:
    """Return each minutia's preferred x in its region, distributing the spare width at random."""
    widths = np.array([minutia.stripe_mask.shape[1] for minutia in minutiae], float)
    widths += max(region_width - widths.sum(), 0) * rng.dirichlet(np.full(len(widths), 5))
    return (widths.cumsum() - widths / 2) * region_width / widths.sum()


def _draw_minutiae(minutiae: list[PlacedMinutia], strip_height: int) -> Array:
    strip_width = max(minutia.left + minutia.stripe_mask.shape[1] for minutia in minutiae)
    strip_mask = np.zeros((strip_height, strip_width), np.uint8)
    for minutia in minutiae:
        height, width = minutia.stripe_mask.shape
        window = strip_mask[minutia.top : minutia.top + height, minutia.left : minutia.left + width]
        np.maximum(window, minutia.stripe_mask, out=window)
    return strip_mask


def _sample_minutia(
    kind: str,
    row: int,
    region: Region,
    style: StripeStyle,
    species: Species,
    library: TemplateLibrary,
    pixels_per_metre: float,
    rng: np.random.Generator,
) -> PlacedMinutia:
    """Pick a template, and scale it to cross `row` with its junctions inside the chart's band."""
    template_sample, length_sample, top_sample, bottom_sample = rng.random(4).tolist()
    template_index = int(template_sample * TEMPLATES_PER_KIND)
    template = library.get_template(kind, template_index)
    scan_row = species.chart.rows[row]
    is_long = length_sample < region.long_stripes and kind in "rb"
    min_top, max_top = scan_row.top
    min_bottom, max_bottom = (species.chart.rows[1] if is_long else scan_row).bottom
    top_v = min_top + top_sample * (max_top - min_top)
    bottom_v = min(min_bottom + bottom_sample * (max_bottom - min_bottom), region.lowest)
    template_height, template_width = template.stripe_mask.shape
    if kind != "r":
        junction_fractions = [
            y / template_height
            for role, (_, y) in zip(KEYPOINT_ROLES[kind], template.keypoints)
            if role == "junction"
        ]
        first_fraction, last_fraction = min(junction_fractions), max(junction_fractions)
        band_top, band_bottom = species.chart.band
        top_limit = (band_top - first_fraction * bottom_v) / max(1 - first_fraction, 0.05)
        top_v = min(max(top_v, top_limit, 0), scan_row.v - ROW_CLEARANCE_METRES)
        bottom_limit = top_v + (band_bottom - top_v) / last_fraction
        bottom_v = max(min(bottom_v, bottom_limit), scan_row.v + ROW_CLEARANCE_METRES)
    x_scale = METRES_PER_PIXEL * pixels_per_metre * style.boldness ** (1 if kind == "r" else 0.5)
    x_scale *= scan_row.width if kind == "r" else 1
    width = max(round(template_width * x_scale), 2)
    height = round((bottom_v - top_v) * pixels_per_metre)
    stripe_mask = cv2.resize(template.stripe_mask, (width, height), interpolation=cv2.INTER_AREA)
    top = round(top_v * pixels_per_metre)
    resize_factors = (width / template_width, height / template_height)
    keypoints = (template.keypoints + 0.5) * resize_factors + (-0.5, top - 0.5)
    if top < 0:  # a ridge that crosses the spine ends, on this flank, at the spine
        stripe_mask, top = stripe_mask[-top:], 0
        if keypoints[0, 1] < 0:
            keypoints[0] = (stripe_mask[0].argmax(), 0)
    return PlacedMinutia(kind, region.name, row, template_index, stripe_mask, keypoints, top)
