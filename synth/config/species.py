"""The species file: skin chart, minutia weights, markings, colours and fur.

Field names are keys of the file. Lengths are in metres of skin, with u measured from the nose and
v from the spine. docs/species.md describes every key.
"""

import itertools
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from synth.ace.sequence import MINUTIA_KINDS
from synth.common.schema import (
    CASE_INSENSITIVE,
    Fraction,
    PositiveRange,
    Range,
    StrictModel,
    load_toml_model,
)
from synth.io.assets import get_asset_path

FUR_REGIONS = ("face", "cheek", "neck", "trunk", "belly", "leg", "tail")
LOWER_ROW_MARGIN_METRES = 0.05  # the chart must extend this far below the lower row

Channel = Annotated[float, Field(ge=0, le=255)]
Colour = tuple[Channel, Channel, Channel]  # sRGB
Polyline = Annotated[list[tuple[float, float]], Field(min_length=1)]  # u, v points
ChartLength = Annotated[float, Field(gt=0, le=10)]


class ScanRow(StrictModel):
    """One of the two rows of the scan path, and the extent of the stripes that cross it."""

    v: PositiveFloat
    span: Range  # the u interval that is scanned
    top: Range  # the v at which a stripe starts
    bottom: Range  # the v at which a stripe ends
    width: PositiveFloat  # a factor on the width of ridges


class SkinChart(StrictModel):
    """The flattened flank in which coats are painted, with its landmarks and scan rows."""

    size: tuple[ChartLength, ChartLength]  # along u and v
    shoulder: PositiveFloat  # u
    hip: PositiveFloat  # u
    tail_tip: PositiveFloat  # u
    belly: PositiveFloat  # the v of the belly's midline
    inner_legs: tuple[float, float]  # the u offsets of the inner fore and hind legs
    band: Range  # the v interval that contains junctions
    shortest_mark: PositiveFloat  # a shorter mark is not a minutia
    rows: tuple[ScanRow, ScanRow]  # upper and lower


class Region(StrictModel):
    """An interval of the flank with its own stripe statistics."""

    name: str
    span: Range  # its u interval on the upper row
    odds: dict[str, NonNegativeFloat]  # the sampling weight of each minutia kind
    spacing: tuple[PositiveFloat, PositiveFloat]  # between stripes, in the upper and lower row
    long_stripes: Fraction  # of upper stripes that continue through the lower row
    lowest: PositiveFloat  # the maximum v of any stripe
    sweep: float  # a stripe's u offset toward the tail between the upper and lower row

    @model_validator(mode="after")
    def _check_weights(self) -> Self:
        if set(self.odds) != set(MINUTIA_KINDS) or not sum(self.odds.values()):
            raise ValueError(
                f"odds needs {', '.join(MINUTIA_KINDS)}, not all of them zero, got {self.odds}"
            )
        return self


class StripeRanges(StrictModel):
    """The ranges from which each animal's stripe style is sampled."""

    density: PositiveRange  # a factor on the stripe count
    boldness: PositiveRange  # a factor on the stripe width
    slant: Range
    waviness: Range
    raggedness: Range
    gap: PositiveFloat  # the minimum distance between stripes, for every animal


class Marking(StrictModel):
    """A group of strokes, each a curve through one point on `starts`, `middles` and `ends`."""

    name: str
    starts: Polyline
    middles: Polyline
    ends: Polyline
    count: Range
    width: PositiveRange
    length: PositiveRange = (0.8, 1.0)  # the fraction of the curve that a stroke covers
    breaks: Fraction = 0.0  # the probability that a stroke has a gap
    scatter: NonNegativeFloat = 0.008  # the standard deviation of the three control points
    spots: bool = False  # draw only a spot, `length` metres long, anywhere on the curve


class Colours(StrictModel):
    """For each coat material, the two colours between which an image's colour is sampled."""

    spine: tuple[Colour, Colour]
    flank: tuple[Colour, Colour]
    underside: tuple[Colour, Colour]
    stripe: tuple[Colour, Colour]


class HairClass(StrictModel):
    """The shape of short, medium or long hair."""

    length: PositiveRange  # a factor on the fur region's length
    frizz: NonNegativeFloat
    clump_blend: Fraction
    clump_size: PositiveFloat


class FurRegion(StrictModel):
    """The hair class and the seasonal hair lengths of one of `FUR_REGIONS`."""

    hair: Annotated[Literal["short", "medium", "long"], CASE_INSENSITIVE]
    summer: PositiveFloat
    winter: PositiveFloat


class Groom(StrictModel):
    """The parameters of the guide curves, and of the hairs interpolated from them."""

    guide_density: Annotated[float, Field(ge=100, le=100_000)]  # per square metre
    relax_iterations: Annotated[int, Field(ge=0, le=20)]
    influence_radius: PositiveFloat
    influence_decay: NonNegativeFloat
    frizz_frequency: PositiveFloat  # cycles per metre
    short: HairClass
    medium: HairClass
    long: HairClass
    regions: dict[str, FurRegion]

    @model_validator(mode="after")
    def _check_regions(self) -> Self:
        if set(self.regions) != set(FUR_REGIONS):
            raise ValueError(
                f"regions needs {', '.join(FUR_REGIONS)}, got {', '.join(self.regions) or 'none'}"
            )
        return self


class Species(StrictModel):
    """The contents of a species file."""

    name: Annotated[str, Field(pattern=r"^[a-z]+$")]
    chart: SkinChart
    regions: Annotated[list[Region], Field(min_length=1)]  # from nose to tail
    stripes: StripeRanges
    markings: list[Marking]
    colours: Colours
    fur: Groom
    paper_fur: Groom  # for the `paper` preset

    @model_validator(mode="after")
    def _check_u_extents(self) -> Self:
        for previous, region in itertools.pairwise(self.regions):
            if previous.span[1] != region.span[0]:
                raise ValueError(
                    f'each region must start where the one before it ends: "{region.name}" starts '
                    f'at {region.span[0]}, but "{previous.name}" ends at {previous.span[1]}'
                )
        max_u, (upper, lower) = self.chart.size[0], self.chart.rows
        regions_span = [self.regions[0].span[0], self.regions[-1].span[1]]
        bounds = [0, upper.span[0], *regions_span, upper.span[1], max_u]
        if bounds != sorted(bounds) or not 0 <= lower.span[0] < lower.span[1] <= max_u:
            raise ValueError(
                "the regions must lie within the rows, and the rows within the chart: the spans "
                f"are {regions_span} for regions, {list(upper.span)} and {list(lower.span)} for "
                f"chart.rows, and [0, {max_u}] for chart.size"
            )
        return self

    @model_validator(mode="after")
    def _check_v_extents(self) -> Self:
        max_v, (upper, lower) = self.chart.size[1], self.chart.rows
        region_limits = [region.lowest for region in self.regions]
        low, high = upper.top[1], min(upper.bottom[0], lower.top[0])
        if not low < upper.v < high:
            raise ValueError(
                "upper stripes must cross the upper row, and lower ones start below it: "
                f"chart.rows.0.v must be between {low} and {high}, got {upper.v}"
            )
        low, high = max(upper.bottom[1], lower.top[1]), min(lower.bottom[0], *region_limits)
        if not low < lower.v < high:
            raise ValueError(
                "lower stripes must cross the lower row, and upper ones end above it: "
                f"chart.rows.1.v must be between {low} and {high}, got {lower.v}"
            )
        if (stripes_end := max(*region_limits, lower.v + LOWER_ROW_MARGIN_METRES)) >= max_v:
            raise ValueError(
                "the stripes must end within the chart: "
                f"chart.size.1 must be above {stripes_end:g}, got {max_v}"
            )
        return self


def load_species(path: Path | None = None) -> Species:
    """Read and validate the species file at `path`, by default the bundled tiger."""
    return load_toml_model(Species, path or get_asset_path("species/tiger.toml"))
