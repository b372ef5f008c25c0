"""Comparing newly enrolled images: proposals for unnamed ones, and conflicts between named ones.

Each image is searched for once, among those that were compared before it.
"""

import itertools
from collections.abc import Iterator

from reid.catalogue.conflicts import find_conflict
from reid.catalogue.database import Catalogue, ImageChanges, ImageRecord
from reid.catalogue.extractor import FeatureExtractor
from reid.catalogue.index import read_flank_features
from reid.catalogue.names import generate_unused_names
from reid.catalogue.reports import ImageProblem
from reid.dense.features import FlankFeatures
from reid.dense.matcher import Matcher
from reid.dense.quality import is_doubtful_tiger
from synth.common.progress import create_progress_bar

GROUP_PREFIX = "group"
COMPARISON_BATCH_SIZE = 64  # images per transaction; an interruption repeats at most this many


class IncrementalSearch:
    """A gallery to which each query is added after its search."""

    def __init__(self, matcher: Matcher[str | int]) -> None:
        """Wrap the empty `matcher`."""
        self._matcher = matcher
        self._image_ids: list[int] = []

    def add_images(self, images: list[ImageRecord], all_features: list[FlankFeatures]) -> None:
        """Add `images`, with their features, as candidates for later queries."""
        labels = [image.individual or image.proposal or image.image_id for image in images]
        self._add(images, all_features, labels)

    def search_and_add(self, image: ImageRecord, features: FlankFeatures) -> list[int]:
        """Return the ID of an image of each label that `image` firmly matches, the best first."""
        matches = [match for match in self._matcher.find_matches([features]) if match.is_firm]
        label = image.individual or image.proposal or (matches[0].label if matches else None)
        self._add([image], [features], [label or image.image_id])
        return [self._image_ids[match.image_index] for match in matches]

    def _add(
        self, images: list[ImageRecord], all_features: list[FlankFeatures], labels: list[str | int]
    ) -> None:
        indices = [i for i, features in enumerate(all_features) if not is_doubtful_tiger(features)]
        self._image_ids += [images[index].image_id for index in indices]
        self._matcher.add([all_features[i] for i in indices], [labels[i] for i in indices])


def propose_groups(
    catalogue: Catalogue, extractor: FeatureExtractor, edit_id: int
) -> list[ImageProblem]:
    """Compare the images that are not yet compared, and give each unlabelled one a proposal.

    The proposal is the label of the images that it matches, or else a new name "group-N". Each
    batch is committed as part of `edit_id`. The images of a survey are only candidates.

    Returns:
        One conflict for each pair of individuals that a newly compared image links.
    """
    queries: list[ImageRecord] = []
    candidates: list[ImageRecord] = []
    for image in catalogue.list_images():
        if image.state in ("pending", "confirmed"):
            is_query = not image.is_compared or not (image.individual or image.proposal)
            (queries if is_query and not image.sighting_id else candidates).append(image)
    if not queries:
        return []
    queries.sort(key=lambda image: not image.individual)  # so that unnamed images can match them
    search = IncrementalSearch(extractor.create_matcher())
    search.add_images(candidates, read_flank_features(catalogue, candidates, extractor.version))

    group_names = generate_unused_names(catalogue, GROUP_PREFIX)
    conflicts: dict[frozenset[str], ImageProblem] = {}
    with create_progress_bar("comparing", len(queries), unit="image") as progress_bar:
        for batch in itertools.batched(queries, COMPARISON_BATCH_SIZE, strict=False):
            all_features = read_flank_features(catalogue, batch, extractor.version)
            matched_ids = list(map(search.search_and_add, batch, all_features, strict=True))
            with catalogue.open_transaction():
                for query, image_ids in zip(batch, matched_ids):
                    # Another process may have labelled these images since they were listed.
                    image = catalogue.get_image(query.image_id)
                    matches = [
                        item for item in catalogue.get_images(image_ids) if not item.is_removed
                    ]
                    _record_identity_conflicts(conflicts, image, matches)
                    _update_proposals(catalogue, edit_id, image, matches, group_names)
                catalogue.mark_compared(image.image_id for image in batch)
            progress_bar.update(len(batch))
    return list(conflicts.values())


def _record_identity_conflicts(
    conflicts: dict[frozenset[str], ImageProblem], image: ImageRecord, matches: list[ImageRecord]
) -> None:
    for match in matches:
        if image.individual and match.individual and image.individual != match.individual:
            reason = (
                f'it is enrolled as "{image.individual}", '
                f'and matches "{match.individual}" ({match.path})'
            )
            problem = ImageProblem(photo=image.path, reason=reason, box=image.box and [*image.box])
            conflicts.setdefault(frozenset((image.individual, match.individual)), problem)


def _update_proposals(
    catalogue: Catalogue,
    edit_id: int,
    image: ImageRecord,
    matches: list[ImageRecord],
    group_names: Iterator[str],
) -> None:
    """Give `image` a label if it has none, and merge the groups that it matches into its own."""
    label = image.individual
    match_labels = list(filter(None, (match.individual or match.proposal for match in matches)))
    if image.state == "pending" and not image.proposal:
        # An individual is preferred to a group, which then joins it.
        match_labels.sort(key=lambda name: not catalogue.has_individual(name))
        label = next((name for name in match_labels if _can_join(catalogue, [image], name)), None)
        label = label or next(name for name in group_names if not _list_members(catalogue, name))
        catalogue.update_image(edit_id, image.image_id, ImageChanges(proposal=label))
    for name in dict.fromkeys(match_labels):
        if not label or name == label or not name.startswith(f"{GROUP_PREFIX}-"):
            continue
        members = _list_members(catalogue, name)
        is_free = not any(member.individual or member.sighting_id for member in members)
        if is_free and _can_join(catalogue, members, label):
            for member in members:
                catalogue.update_image(edit_id, member.image_id, ImageChanges(proposal=label))


def _list_members(catalogue: Catalogue, label: str) -> list[ImageRecord]:
    return catalogue.list_individual_images(label) + catalogue.list_proposed_images(label)


def _can_join(catalogue: Catalogue, images: list[ImageRecord], label: str) -> bool:
    members = catalogue.list_nearby_images(label, images, include_proposed=True)
    return not members or not find_conflict(images, members, catalogue.list_deployments())
