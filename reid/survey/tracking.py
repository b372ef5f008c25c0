"""Separating the tigers of one event.

Each camera's detections are first linked into tracks, one for each tiger. Tracks of different
cameras are then joined by their stripes, or because each camera saw exactly one tiger.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.optimize import linear_sum_assignment

from reid.catalogue.database import Box

# Within this interval, a camera that shows one tiger in both frames shows the same tiger.
MAX_CONTINUOUS_SECONDS = 3
# The assignment maximises the stripe affinity, minus box distances of about 0 to 2.
AFFINITY_BY_RELATION = {"same": 10.0, "unknown": 0.0, "different": -10.0}
FORBIDDEN_AFFINITY = -1e6
DOUBT_MISMATCH_PENALTY = 1.0
TRACK_AGE_PENALTY = 0.1  # per natural logarithm of the seconds since the track's last frame

type StripeRelation = Literal["same", "unknown", "different"]


@dataclass(frozen=True)
class Detection:
    """One tiger in one frame of an event."""

    image_id: int
    frame_key: Hashable
    camera: str | None
    seconds: float  # on the event's clock
    box: Box | None
    quality: float  # 0 if it cannot be matched
    is_doubtful: bool


type Track = list[Detection]
type RelationFunction = Callable[[Track, Track], StripeRelation]


def separate_tigers(detections: Sequence[Detection], relate: RelationFunction) -> list[list[int]]:
    """Return the image IDs of each tiger of one event, the best image first.

    Two detections of one frame are never one tiger. If several tigers pass, the left and right
    flanks stay separate, because nothing shows which belong together.

    Args:
        detections: Every detection of the event.
        relate: Compares the stripes of two tracks.
    """
    detections_by_camera: dict[str | None, Track] = defaultdict(list)
    for detection in sorted(detections, key=lambda item: (item.seconds, item.image_id)):
        detections_by_camera[detection.camera].append(detection)
    tracks_by_camera = [_link_tracks(items, relate) for items in detections_by_camera.values()]
    is_single_tiger = all(
        sum(not _is_doubtful(track) for track in tracks) <= 1 for tracks in tracks_by_camera
    )
    tigers: list[Track] = []
    for tracks in tracks_by_camera:
        tracks.sort(key=_is_doubtful)
        candidates = tigers.copy()
        for track in tracks:
            for tiger in candidates:
                relation = relate(track, tiger)
                is_main_pair = is_single_tiger and track is tracks[0] and tiger is tigers[0]
                if relation == "same" or (is_main_pair and relation == "unknown"):
                    tiger += track
                    candidates.remove(tiger)
                    break
            else:
                tigers.append(track)
        tigers.sort(key=_is_doubtful)
    return [
        [
            item.image_id
            for item in sorted(tiger, key=lambda item: (-item.quality, item.is_doubtful))
        ]
        for tiger in tigers
    ]


def _link_tracks(detections: Track, relate: RelationFunction) -> list[Track]:
    """Assign each frame's `detections`, which are one camera's in time order, to tracks."""
    frames: dict[Hashable, Track] = defaultdict(list)
    for detection in detections:
        frames[detection.frame_key].append(detection)
    tracks: list[Track] = []
    for frame in frames.values():
        affinities = np.zeros((len(frame), len(tracks)))
        for row, column in itertools.product(range(len(frame)), range(len(tracks))):
            affinities[row, column] = _compute_affinity(
                frame[row], tracks[column], relate, is_ambiguous=affinities.size > 1
            )
        track_index_by_row = dict(zip(*linear_sum_assignment(affinities, maximize=True)))
        for row, detection in enumerate(frame):
            track_index = track_index_by_row.get(row)
            if track_index is None or affinities[row, track_index] <= FORBIDDEN_AFFINITY:
                tracks.append([detection])
            else:
                tracks[track_index].append(detection)
    return tracks


def _compute_affinity(
    detection: Detection, track: Track, relate: RelationFunction, is_ambiguous: bool
) -> float:
    """Return how well `detection` continues `track`, or FORBIDDEN_AFFINITY if it cannot."""
    previous = track[-1]
    interval_seconds = detection.seconds - previous.seconds
    is_continuous = interval_seconds <= MAX_CONTINUOUS_SECONDS
    if is_continuous and not is_ambiguous:
        return 0.0
    relation = relate([detection], track)
    if relation == "different" and not is_continuous:
        return FORBIDDEN_AFFINITY
    return (
        AFFINITY_BY_RELATION[relation]
        - _compute_box_distance(detection.box, previous.box)
        - DOUBT_MISMATCH_PENALTY * (detection.is_doubtful != _is_doubtful(track))
        - TRACK_AGE_PENALTY * math.log1p(interval_seconds)
    )


def _compute_box_distance(first: Box | None, second: Box | None) -> float:
    """Return the distance between the centres, plus the logarithm of the ratio of the sizes."""
    if first is None or second is None:
        return 0.0
    centres = [(x + width / 2, y + height / 2) for x, y, width, height in (first, second)]
    first_area, second_area = (max(box[2] * box[3], 1e-6) for box in (first, second))
    return math.dist(*centres) + abs(math.log(first_area / second_area)) / 2


def _is_doubtful(track: Track) -> bool:
    return all(detection.is_doubtful for detection in track)
