"""Deciding how many individuals the images with the decision "new" show.

The user has said only that none of them is in the catalogue. Two groups of them become two
individuals only if nothing suggests that they are one, because a false tiger biases an estimate.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from reid.catalogue import decisions
from reid.catalogue.conflicts import find_conflict
from reid.catalogue.database import Catalogue, Deployment, ImageChanges, ImageRecord
from reid.catalogue.extractor import FeatureExtractor
from reid.catalogue.index import read_flank_features
from reid.catalogue.inputs import ImageInput
from reid.catalogue.labelling import create_problem
from reid.catalogue.reports import ImageProblem
from reid.dense.matcher import Matcher
from reid.dense.quality import (
    NEW_VERDICT_MINIMUMS,
    USABLE_MINIMUMS,
    compute_quality,
    find_quality_failure,
)

MAX_BURST_GAP = timedelta(seconds=60)
# A merge is confirmed unseen, and every pair of groups can cause a false one. So its match must be
# firm in a catalogue of this size.
MERGE_FLANK_COUNT = 1000
GOOD_VIEW_MINIMUMS = USABLE_MINIMUMS | NEW_VERDICT_MINIMUMS
MAX_TRIGGER_GAP = timedelta(seconds=5)  # too short for one tiger to leave and another to enter
MIN_BURST_PROBABILITY = 0.1  # below which two good views in one burst are two tigers
MIN_DOUBT_PROBABILITY = 0.8  # from which two groups with no firm match are not both individuals


class Link(NamedTuple):
    """Evidence that the images at two indices show one tiger."""

    is_firm: bool
    probability: float
    first_index: int
    second_index: int


class ImageGroups:
    """A partition of image indices whose groups satisfy the constraints on an identity."""

    def __init__(self, images: list[ImageRecord], deployments: list[Deployment]) -> None:
        """Start with a group for each of `images`."""
        self.sets = DisjointSet(range(len(images)))
        self._images = images
        self._deployments = deployments

    def can_merge(self, first_index: int, second_index: int) -> bool:
        """Return whether the two images are in different groups that may be one tiger."""
        if self.sets.connected(first_index, second_index):
            return False
        first, second = (
            [self._images[member] for member in self.sets.subset(index)]
            for index in (first_index, second_index)
        )
        return not find_conflict(first, second, self._deployments)


def name_new_individuals(
    catalogue: Catalogue,
    extractor: FeatureExtractor,
    edit_id: int,
    inputs: Mapping[int, ImageInput],
) -> list[ImageProblem]:
    """Confirm the images of `inputs`, by image ID, as individuals "tiger-N", in edit `edit_id`.

    Returns:
        A conflict for each image that stays pending because it may be one of those individuals.
    """
    if not inputs:
        return []
    images = catalogue.get_images(inputs)
    matcher: Matcher[int] = extractor.create_matcher()
    matcher.add(read_flank_features(catalogue, images, extractor.version), range(len(images)))
    groups = ImageGroups(images, catalogue.list_deployments())
    candidate_roots = _merge_groups(matcher, groups, images)
    qualities = list(map(compute_quality, matcher.gallery.features))
    subsets = sorted(map(sorted, groups.sets.subsets()))
    accepted_roots: set[int] = set()
    for subset in sorted(subsets, key=lambda indices: -sum(qualities[i] for i in indices)):
        root = groups.sets[subset[0]]
        is_comparable = any(qualities[index] for index in subset) or not accepted_roots
        if is_comparable and accepted_roots.isdisjoint(candidate_roots[root]):
            accepted_roots.add(root)

    image_ids_by_root = {
        groups.sets[subset[0]]: [images[index].image_id for index in subset] for subset in subsets
    }
    problems = []
    with catalogue.continue_edit(edit_id):
        names = {
            root: decisions.create_individual(catalogue, image_ids).individual
            for root, image_ids in image_ids_by_root.items()
            if root in accepted_roots
        }
        for root, image_ids in image_ids_by_root.items():
            if root in accepted_roots:
                continue
            decisions.withdraw_images(catalogue, image_ids)
            name = next((names[other] for other in candidate_roots[root] if other in names), None)
            for image_id in image_ids:
                if name:
                    catalogue.update_image(edit_id, image_id, ImageChanges(proposal=name))
                reason = (
                    f"it stays pending, because it may be {name or 'another of the new tigers'}. "
                    'Write that tiger\'s name, or "new: NAME", as its decision'
                )
                problems.append(create_problem(inputs[image_id], reason))
    return problems


def _merge_groups(
    matcher: Matcher[int], groups: ImageGroups, images: list[ImageRecord]
) -> defaultdict[int, list[int]]:
    """Merge `groups` by burst, and then by firm matches.

    Returns:
        For the root of each group, the roots of the groups that it may match, the best first.
    """
    for gap, first, second in sorted(_list_burst_pairs(images)):
        if groups.can_merge(first, second) and (
            gap <= MAX_TRIGGER_GAP or not _are_distinct(matcher, groups, first, second)
        ):
            groups.sets.merge(first, second)
    links = sorted(_find_links(matcher, groups), reverse=True)
    for is_firm, _, first, second in links:
        if is_firm and groups.can_merge(first, second):
            groups.sets.merge(first, second)
    candidate_roots = defaultdict(list)
    for _, _, first, second in links:
        if groups.can_merge(first, second):
            candidate_roots[groups.sets[first]].append(groups.sets[second])
            candidate_roots[groups.sets[second]].append(groups.sets[first])
    return candidate_roots


def _find_links(matcher: Matcher[int], groups: ImageGroups) -> Iterator[Link]:
    """Label `matcher` by group, and yield the matches between groups that are firm or doubtful."""
    features = matcher.gallery.features
    for index in range(len(features)):
        matcher.set_label(index, groups.sets[index])
    labels = np.array(matcher.labels)
    for subset in map(sorted, groups.sets.subsets()):
        for side in ("left", "right"):
            frames = [features[index] for index in subset if features[index].side == side]
            mask = labels != labels[subset[0]]
            matches = [
                match
                for match in matcher.find_matches(frames, mask)
                if match.is_firm or match.probability >= MIN_DOUBT_PROBABILITY
            ]
            strict_matches = matcher.find_matches(
                frames if matches else [], mask, MERGE_FLANK_COUNT
            )
            firm_labels = {match.label for match in strict_matches if match.is_firm}
            for match in matches:
                is_firm = match.label in firm_labels
                yield Link(is_firm, match.probability, subset[0], match.image_index)


def _list_burst_pairs(images: list[ImageRecord]) -> Iterator[tuple[timedelta, int, int]]:
    """Yield the time gap and the indices of consecutive images of one sighting or one burst.

    Frames with two tigers end a burst, and a directory stands for an unknown station.
    """
    visits = defaultdict(list)
    indices_by_sighting = defaultdict(list)
    for index, image in enumerate(images):
        if image.sighting_id:
            indices_by_sighting[image.sighting_id].append(index)
        elif image.capture_time:
            visits[image.station or Path(image.path).parent].append((image.capture_time, index))
    for indices in indices_by_sighting.values():
        yield from ((timedelta(), *pair) for pair in itertools.pairwise(indices))
    frame_counts = Counter(image.frame_key for image in images)
    for station_visits in visits.values():
        for (time, first), (next_time, second) in itertools.pairwise(sorted(station_visits)):
            is_alone = all(frame_counts[images[index].frame_key] == 1 for index in (first, second))
            if is_alone and next_time - time <= MAX_BURST_GAP:
                yield next_time - time, first, second


def _are_distinct(matcher: Matcher[int], groups: ImageGroups, first: int, second: int) -> bool:
    """Return whether two groups each have a good view of one side, and those do not match."""
    features = matcher.gallery.features
    for side in ("left", "right"):
        queries, candidates = (
            [
                member
                for member in groups.sets.subset(index)
                if features[member].side == side
                and not find_quality_failure(features[member], GOOD_VIEW_MINIMUMS)
            ]
            for index in (second, first)
        )
        if queries and candidates:
            frames, mask = [features[i] for i in queries], np.isin(matcher.labels, candidates)
            matches = matcher.find_matches(frames, mask, flank_count=1)
            if all(match.probability < MIN_BURST_PROBABILITY for match in matches):
                return True
    return False
