"""The visible part of a coat's ACE sequence. Each minutia that is not visible becomes `?`."""

from collections.abc import Callable
from typing import TypedDict

import numpy as np

from synth.ace.sequence import HIDDEN_TOKEN, MINUTIA_NAMES, TURN_TOKEN, Sequence, Side
from synth.coats.records import MinutiaRecord
from synth.coats.templates import KEYPOINT_ROLES
from synth.common.arrays import Array

KIND_BY_NAME = {name: kind for kind, name in MINUTIA_NAMES.items()}
MIN_OPENING_PIXELS = 2.0  # measured in the final image
MAX_KEYPOINT_COUNT = max(map(len, KEYPOINT_ROLES.values()))
FIRST_KEYPOINT_INDEX = 3  # a minutia's points: its crossing, two opening points, its keypoints

# Maps (n, 2) skin-chart points in metres to (n, 2) image points and an (n,) visibility mask.
type ProjectFunction = Callable[[Array], tuple[Array, Array]]


class MinutiaMarker(TypedDict):
    """The position of a minutia in an image."""

    index: int  # in the coat's sequence
    type: str
    place: list[float]  # x, y of the mean of its junctions, or of a ridge's crossing
    crossing: list[float]  # x, y at which it crosses the scan row


class MinutiaLabel(MinutiaMarker):
    """A visible minutia, as stored in a run's labels."""

    row: int  # index of the scan row
    u: float  # skin-chart coordinate of the crossing, in metres


def build_caption(
    minutiae: list[MinutiaRecord],
    pixels_per_metre: float,
    flank_band: tuple[float, float],
    project_points: ProjectFunction,
    blur_radius: float,
    side: Side,
) -> tuple[Sequence, list[MinutiaLabel]]:
    """Return the visible ACE sequence of a coat, and a label for each visible minutia.

    A minutia is visible if its keypoints and the midpoints between them and its crossing are all
    visible, and its opening spans at least `MIN_OPENING_PIXELS` and `blur_radius`.

    Args:
        minutiae: The coat's minutiae in sequence order, with points in stripe-map pixels.
        pixels_per_metre: Resolution of the stripe map.
        flank_band: Minimum and maximum skin-chart v of the flank, in metres.
        project_points: Projection from the skin chart to the image.
        blur_radius: Radius of the image's motion blur, in pixels.
        side: The flank that the image shows.
    """
    kinds = [KIND_BY_NAME[minutia["type"]] for minutia in minutiae]
    chart_points = _compute_test_points(minutiae, kinds, pixels_per_metre, flank_band)
    image_points, is_point_visible = project_points(chart_points.reshape(-1, 2))
    image_points = image_points.reshape(chart_points.shape)
    is_unoccluded = is_point_visible.reshape(chart_points.shape[:2]).all(1)
    opening_widths = np.linalg.norm(image_points[:, 1] - image_points[:, 2], axis=1)
    min_opening_width = max(MIN_OPENING_PIXELS, blur_radius)

    row_tokens: tuple[list[str], list[str]] = ([], [])
    labels: list[MinutiaLabel] = []
    for index, (kind, minutia) in enumerate(zip(kinds, minutiae)):
        is_resolved = kind == "r" or opening_widths[index] >= min_opening_width
        is_visible = is_unoccluded[index] and is_resolved
        row_tokens[minutia["row"]].append(kind if is_visible else HIDDEN_TOKEN)
        if not is_visible:
            continue
        junction_indices = [
            point_index
            for point_index, role in enumerate(KEYPOINT_ROLES[kind], FIRST_KEYPOINT_INDEX)
            if role == "junction"
        ]
        junctions = image_points[index, junction_indices or [0]]
        labels.append(
            {
                "index": index,
                "type": minutia["type"],
                "place": (junctions.sum(0) / len(junctions)).round(1).tolist(),
                "crossing": image_points[index, 0].round(1).tolist(),
                "row": minutia["row"],
                "u": round(float(chart_points[index, 0, 0]), 3),
            }
        )
    return Sequence((*row_tokens[0], TURN_TOKEN, *row_tokens[1]), side), labels


def _compute_test_points(
    minutiae: list[MinutiaRecord],
    kinds: list[str],
    pixels_per_metre: float,
    flank_band: tuple[float, float],
) -> Array:
    """Return the (minutiae, points, 2) skin-chart points, in metres, that must be visible.

    Stripe ends are clipped to `flank_band`: no camera trap sees the part that continues over the
    spine or under the belly, and that part contains no junction.
    """
    map_points = np.array(
        [
            [
                minutia["crossing"],
                *(minutia["opening"] or [minutia["crossing"]] * 2),
                *minutia["keypoints"],
                *[minutia["crossing"]] * (MAX_KEYPOINT_COUNT - len(minutia["keypoints"])),
            ]
            for minutia in minutiae
        ]
    )
    points = (map_points + 0.5) / pixels_per_metre
    crossings, keypoints = points[:, :1], points[:, FIRST_KEYPOINT_INDEX:]
    offsets = keypoints - crossings
    v_offsets = offsets[..., 1]
    clipped_v_offsets = keypoints[..., 1].clip(*flank_band) - crossings[..., 1]
    band_fractions = np.divide(
        clipped_v_offsets, v_offsets, out=np.ones_like(clipped_v_offsets), where=v_offsets != 0
    )
    end_counts = np.array([KEYPOINT_ROLES[kind].count("end") for kind in kinds])
    is_end = np.arange(MAX_KEYPOINT_COUNT) < end_counts[:, None]
    offsets *= np.where(is_end, band_fractions, 1)[..., None]
    return np.concatenate(
        [points[:, :FIRST_KEYPOINT_INDEX], crossings + offsets, crossings + offsets / 2], 1
    )
