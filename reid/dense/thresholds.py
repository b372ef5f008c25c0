"""A model's calibration: from matching scores to probabilities and verdicts."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Self, TypedDict, cast

import numpy as np

from reid.dense.features import FlankFeatures
from reid.dense.quality import (
    FAILURE_REASONS,
    NEW_VERDICT_MINIMUMS,
    compute_quality,
    find_quality_failure,
    find_unusable_reason,
    is_doubtful_tiger,
)
from synth.common.arrays import Array

type Verdict = Literal["match", "new", "uncertain", "unusable", "no tiger"]

FALSE_MATCH_RATE = 0.01
FALSE_NEW_RATE = 0.01
MIN_QUERY_COUNT = 100  # fewer queries cannot measure a rate of 1%
# A smaller catalogue lowers the match threshold no further. Its few flanks come from similar
# cameras and poses, which raises impostor scores above those of a random sample.
MIN_FLANK_COUNT = 50
FORMAT_1_MIN_FLANK_COUNT = 10
MIN_SHARED_FRACTION = 0.4  # a smaller shared area lowers it no further
MIN_SCORE_RATIO = 1e-6  # keeps the logarithm of a score of 0 finite
UNCALIBRATED_MATCH_SCORE = 15  # sets the scale of probabilities that serve only to rank


@dataclass(frozen=True)
class SearchSize:
    """The number of chances that an impostor had to score highly."""

    flank_count: int  # in the catalogue, on the query's side
    query_frame_count: int = 1
    candidate_frame_count: int = 1


@dataclass(frozen=True)
class Match[Label]:
    """The best pair of frames between a query and the gallery images that have `label`."""

    label: Label
    score: float  # 0 to 100
    shared_fraction: float  # 0 to 1: the part of a flank that both frames show
    probability: float  # of the same flank, if the query is as likely to be enrolled as not
    is_firm: bool  # reaches the match threshold
    frame_index: int  # among the query's frames
    image_index: int  # in the gallery
    is_plausible: bool = True  # reaches the threshold below which a query is new


class ThresholdsRecord(TypedDict):
    """`Thresholds` as model.json stores it and `calibrate` reports it."""

    match: float
    growth: float
    new: float
    false_new_alone: float
    flanks: int
    queries: int
    data: str
    match_by_flanks: list[list[float]]
    area_exponent: float
    frame_exponent: float
    frames: float
    new_single_frame: float | None
    log_odds: float
    log_odds_slope: float
    distractors: int
    distractor_growth: float | None
    suspect_pairs: int
    held_out_false_match: float | None
    held_out_false_match_with_suspects: float | None


@dataclass(frozen=True)
class Thresholds:
    """Calibrated thresholds on adjusted scores. The field names are keys of model.json.

    Format 1 has only the fields without a default. The defaults reproduce its verdicts.

    Attributes:
        match: The score that an unknown flank reaches at FALSE_MATCH_RATE among `flanks` flanks
            of one frame each.
        growth: The increase of `match` when that gallery grows by a factor of e.
        new: The score that the best match of a good image of an enrolled flank falls below at
            FALSE_NEW_RATE, among `flanks` flanks of `frames` frames each.
        false_new_alone: The fraction of those images whose own flank scores below `new`.
        flanks: The number of flanks per side in the calibration gallery.
        queries: The number of calibration queries; 0 if the model is uncalibrated.
        data: A description of the calibration data, such as "renders" or "photographs".
        match_by_flanks: [flank count, `match`] for larger galleries, measured with distractors.
        area_exponent: A score is divided by the shared fraction to this power.
        frame_exponent: n pairs of frames count as n to this power flanks.
        frames: The mean number of frames per flank in the calibration gallery.
        new_single_frame: `new` for flanks of one frame each.
        log_odds: The log odds of the same flank at the match threshold.
        log_odds_slope: Their increase when the score grows by a factor of e.
        distractors: The number of synthetic flanks behind `match_by_flanks`.
        distractor_growth: `growth` among those, to compare with that of the calibration data.
        suspect_pairs: The pairs of individuals that scored like one flank, and were ignored.
        held_out_false_match: The false-match rate of each half of the individuals, with thresholds
            fitted to the other half. None if a half is too small.
        held_out_false_match_with_suspects: The same, counting suspect pairs as false matches.
    """

    match: float
    growth: float
    new: float
    false_new_alone: float
    flanks: int
    queries: int
    data: str
    match_by_flanks: list[list[float]] = field(default_factory=list)
    area_exponent: float = 0
    frame_exponent: float = 0
    frames: float = 1
    new_single_frame: float | None = None
    log_odds: float = 3
    log_odds_slope: float = 4
    distractors: int = 0
    distractor_growth: float | None = None
    suspect_pairs: int = 0
    held_out_false_match: float | None = None
    held_out_false_match_with_suspects: float | None = None

    def __post_init__(self) -> None:
        """Raise ValueError if a value would make the thresholds undefined."""
        if self.flanks < 1 or self.frames < 1:
            raise ValueError(
                f"flanks and frames must be at least 1, got {self.flanks} and {self.frames}"
            )
        counts = [self.flanks, *(row[0] for row in self.match_by_flanks if len(row) == 2)]
        if len(counts) <= len(self.match_by_flanks) or counts != sorted(set(counts)):
            raise ValueError(
                "match_by_flanks must hold [flank count, score] pairs whose counts increase from "
                f"{self.flanks}, got {self.match_by_flanks}"
            )

    @classmethod
    def from_record(cls, record: Mapping[str, Any] | None) -> Self:
        """Return the thresholds of model.json's `record`, or uncalibrated ones if it is None."""
        if record is None:
            return cls(UNCALIBRATED_MATCH_SCORE, 0, 0, 0, flanks=1, queries=0, data="none")
        return cls(**record)

    def to_record(self) -> ThresholdsRecord:
        """Return the fields as a JSON-serialisable dictionary."""
        return cast(ThresholdsRecord, asdict(self))

    def adjust_score(self, score: Array | float, shared_fraction: Array | float) -> Array:
        """Return `score` as if both images showed a whole flank. The arguments broadcast."""
        return score / np.maximum(shared_fraction, MIN_SHARED_FRACTION) ** self.area_exponent

    def get_match_threshold(
        self, flank_count: Array | int, frame_pair_count: Array | int = 1
    ) -> Array:
        """Return the minimum adjusted score of a match. The arguments broadcast.

        Args:
            flank_count: The number of flanks of the query's side.
            frame_pair_count: The query's number of frames times the candidate's.
        """
        is_format_1 = self.new_single_frame is None and not self.area_exponent
        min_flank_count = FORMAT_1_MIN_FLANK_COUNT if is_format_1 else MIN_FLANK_COUNT
        log_size = np.log(np.maximum(flank_count, min_flank_count))
        log_size = log_size + self.frame_exponent * np.log(frame_pair_count)
        sizes, scores = np.transpose([[self.flanks, self.match], *self.match_by_flanks])
        log_sizes = np.log(sizes)
        # Beyond the table, the threshold keeps the table's mean slope.
        final_growth = np.ptp(scores) / np.ptp(log_sizes) if self.match_by_flanks else self.growth
        return (
            np.interp(log_size, log_sizes, scores)
            + self.growth * np.minimum(log_size - log_sizes[0], 0)
            + final_growth * np.maximum(log_size - log_sizes[-1], 0)
        ).clip(MIN_SCORE_RATIO)

    def get_new_threshold(
        self, flank_count: Array | int, candidate_frame_count: Array | int = 1
    ) -> Array:
        """Return the adjusted score that rules out a candidate. The arguments broadcast.

        It is lower in a small gallery, where fewer impostors raise the best score of an enrolled
        flank that matches poorly, and for a candidate with fewer frames.
        """
        single_frame = self.new if self.new_single_frame is None else self.new_single_frame
        threshold = np.interp(
            np.log(candidate_frame_count), [0, math.log(self.frames)], [single_frame, self.new]
        )
        return threshold * np.minimum(np.log1p(flank_count) / math.log1p(self.flanks), 1)

    def compute_probability(self, score_ratio: Array | float) -> Array:
        """Return the probability of the same flank at `score_ratio` times the match threshold."""
        log_ratio = np.log(np.maximum(score_ratio, MIN_SCORE_RATIO))
        return np.exp(-np.logaddexp(0, -self.log_odds - self.log_odds_slope * log_ratio))

    def create_match[Label](
        self,
        label: Label,
        score: float,
        shared_fraction: float,
        size: SearchSize,
        frame_index: int = 0,
        image_index: int = 0,
    ) -> Match[Label]:
        """Return the `Match` with these fields, rated for a search of `size`."""
        adjusted_score = self.adjust_score(score, shared_fraction)
        frame_pair_count = size.query_frame_count * size.candidate_frame_count
        score_ratio = adjusted_score / self.get_match_threshold(size.flank_count, frame_pair_count)
        new_threshold = self.get_new_threshold(size.flank_count, size.candidate_frame_count)
        return Match(
            label=label,
            score=score,
            shared_fraction=shared_fraction,
            probability=float(self.compute_probability(score_ratio)),
            is_firm=bool(self.queries and score_ratio >= 1),
            frame_index=frame_index,
            image_index=image_index,
            is_plausible=bool(adjusted_score >= new_threshold),
        )

    def decide_verdict[Label](
        self, frames: Sequence[FlankFeatures], matches: Sequence[Match[Label]]
    ) -> tuple[Verdict, str | None]:
        """Return the verdict for a query, and its reason unless it is "match" or "new".

        Args:
            frames: The images of one flank; empty if no tiger was found.
            matches: The candidates, the most probable first.
        """
        if not frames:
            return "no tiger", FAILURE_REASONS["stripe_fraction"]
        usable_frames = sorted(filter(compute_quality, frames), key=compute_quality, reverse=True)
        if not usable_frames:
            return "unusable", find_unusable_reason(min(frames, key=is_doubtful_tiger))
        if not self.queries:
            return "uncertain", "the model has no thresholds. Run: tigersynth calibrate"
        if matches and matches[0].is_firm:
            if any(other.is_firm and other.score >= matches[0].score / 2 for other in matches[1:]):
                return "uncertain", "it matches two individuals, which may be one"
            return "match", None
        if any(match.is_plausible for match in matches):
            return "uncertain", "its best match is weak"
        reasons = [find_quality_failure(frame, NEW_VERDICT_MINIMUMS) for frame in usable_frames]
        return ("uncertain", reasons[0]) if all(reasons) else ("new", None)


UNCALIBRATED_THRESHOLDS = Thresholds.from_record(None)


def can_measure_rates(query_count: int) -> bool:
    """Return whether `query_count` queries can measure FALSE_MATCH_RATE and FALSE_NEW_RATE."""
    return query_count >= MIN_QUERY_COUNT
