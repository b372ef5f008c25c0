"""Matching a set of frames of one flank against labelled sets of frames, with probabilities."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from reid.dense.features import FlankFeatures
from reid.dense.matching import Gallery
from reid.dense.quality import compute_quality
from reid.dense.thresholds import Match, SearchSize, Thresholds, Verdict
from reid.dense.verification import NetworkName
from synth.ace.sequence import Side
from synth.common.arrays import Array

MAX_QUERY_FRAME_COUNT = 6  # each frame costs a search, and a long burst repeats itself


@dataclass(frozen=True)
class Identification[Label]:
    """The verdict for a query, its reason unless it is "match" or "new", and the candidates."""

    verdict: Verdict
    reason: str | None
    matches: list[Match[Label]]  # the most probable first


class Matcher[Label: Hashable]:
    """A growing gallery of labelled images. Images with equal labels form one set of frames.

    Attributes:
        thresholds: The calibration of the model that computed the features.
        gallery: The features of each image.
        labels: The label of each image. Change one only through `set_label`.
    """

    def __init__(self, thresholds: Thresholds, network: NetworkName) -> None:
        """Create an empty matcher for a model with these `thresholds` and this `network`."""
        self.thresholds = thresholds
        self.gallery = Gallery([], network)
        self.labels: list[Label] = []
        self._frame_counts: dict[Side, Counter[Label]] = {"left": Counter(), "right": Counter()}

    def add(self, features: Sequence[FlankFeatures], labels: Sequence[Label]) -> range:
        """Append images with `features` and `labels`, and return their image indices."""
        if len(features) != len(labels):
            raise ValueError(f"got {len(features)} features but {len(labels)} labels")
        for flank, label in zip(features, labels):
            self._frame_counts[flank.side][label] += 1
        self.labels += labels
        return self.gallery.add(features)

    def set_label(self, image_index: int, label: Label) -> None:
        """Move the image at `image_index` to the set of `label`."""
        frame_counts = self._frame_counts[self.gallery.features[image_index].side]
        previous_label, self.labels[image_index] = self.labels[image_index], label
        frame_counts[label] += 1
        frame_counts[previous_label] -= 1
        if not frame_counts[previous_label]:
            del frame_counts[previous_label]

    def count_flanks(self, side: Side) -> int:
        """Return the number of distinct labels among the images of `side`."""
        return len(self._frame_counts[side])

    def find_matches(
        self,
        frames: Sequence[FlankFeatures],
        candidate_mask: Array | None = None,
        flank_count: int | None = None,
    ) -> list[Match[Label]]:
        """Return the best pair of frames of each shortlisted label, the most probable first.

        Args:
            frames: Images of one flank. The MAX_QUERY_FRAME_COUNT best usable ones are matched.
            candidate_mask: (image count,) boolean mask of the images to consider; None for all.
            flank_count: The catalogue's size on the query's side; None for `count_flanks`.
        """
        frame_indices = select_query_frames(frames)
        if not frame_indices:
            return []
        if flank_count is None:
            flank_count = self.count_flanks(frames[frame_indices[0]].side)
        pairs: list[tuple[float, float, float, int, int]] = []
        for frame_index in frame_indices:
            result = self.gallery.search(frames[frame_index], candidate_mask)
            count = len(result.shared_fractions)
            scores, fractions = result.scores[:count], result.shared_fractions
            pairs += zip(
                self.thresholds.adjust_score(scores, fractions).tolist(),
                scores.tolist(),
                fractions.tolist(),
                [frame_index] * count,
                result.image_indices[:count].tolist(),
            )
        matches: dict[Label, Match[Label]] = {}
        for _, score, shared_fraction, frame_index, image_index in sorted(pairs, reverse=True):
            if (label := self.labels[image_index]) not in matches:
                frame_count = self._frame_counts[self.gallery.features[image_index].side][label]
                size = SearchSize(flank_count, len(frame_indices), frame_count)
                matches[label] = self.thresholds.create_match(
                    label, score, shared_fraction, size, frame_index, image_index
                )
        return sorted(matches.values(), key=lambda match: (-match.probability, -match.score))

    def identify(
        self,
        frames: Sequence[FlankFeatures],
        candidate_mask: Array | None = None,
        flank_count: int | None = None,
    ) -> Identification[Label]:
        """Return the result of `find_matches`, which takes the same arguments, and its verdict."""
        matches = self.find_matches(frames, candidate_mask, flank_count)
        return Identification(*self.thresholds.decide_verdict(frames, matches), matches)


def select_query_frames(frames: Sequence[FlankFeatures]) -> list[int]:
    """Return the indices of the MAX_QUERY_FRAME_COUNT best usable `frames`, the best first."""
    qualities = list(map(compute_quality, frames))
    usable_indices = [index for index, quality in enumerate(qualities) if quality]
    return sorted(usable_indices, key=lambda index: -qualities[index])[:MAX_QUERY_FRAME_COUNT]
