"""Matching each new sighting against the catalogue, and caching its candidates.

A sighting is searched for once, among the sightings before it, and is then added to the gallery.
Clustering reads each cached match from both ends.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from reid.catalogue.database import CachedCandidate, Catalogue, ImageRecord, Sighting, Verdict
from reid.catalogue.database.survey import invalidate_comparisons
from reid.catalogue.index import read_flank_features
from reid.data.samples import hash_text
from reid.dense.features import FlankFeatures
from reid.dense.matcher import Matcher, select_query_frames
from reid.survey.clustering import REFERENCE_FLANK_COUNT
from reid.survey.flanks import infer_sides
from synth.common.progress import create_progress_bar

CANDIDATES_PER_FLANK = 12
SIGHTINGS_PER_TRANSACTION = 50
ENROLLED_IMAGES_KEY = "survey enrolled images"


@dataclass(frozen=True)
class _Flank:
    """The best usable images of one side of a sighting."""

    image_ids: list[int]
    frames: list[FlankFeatures]


class _SightingGallery:
    """A matcher whose labels are node IDs, with the ID of each of its images."""

    def __init__(self, matcher: Matcher[int]) -> None:
        self._matcher = matcher
        self._image_ids: list[int] = []

    def add_flanks(self, node_id: int, flanks: list[_Flank]) -> None:
        for flank in flanks:
            self._matcher.add(flank.frames, [node_id] * len(flank.frames))
            self._image_ids += flank.image_ids

    def search_flanks(self, flanks: list[_Flank]) -> tuple[Verdict, list[CachedCandidate]]:
        """Return the candidates of `flanks`, and whether they can be "new" if they join none."""
        verdicts, candidates = set(), []
        for flank in flanks:
            matches = self._matcher.find_matches(flank.frames, flank_count=REFERENCE_FLANK_COUNT)
            verdict, _ = self._matcher.thresholds.decide_verdict(flank.frames, matches)
            verdicts.add(verdict)
            candidates += [
                CachedCandidate(
                    image_id=self._image_ids[match.image_index],
                    query_image_id=flank.image_ids[match.frame_index],
                    score=round(match.score, 2),
                    probability=float(f"{match.probability:.6g}"),
                )
                for match in matches[:CANDIDATES_PER_FLANK]
            ]
        candidates.sort(key=lambda candidate: (-candidate.probability, -candidate.score))
        if not flanks:
            return "unusable", candidates
        return "new" if "new" in verdicts and "match" not in verdicts else "uncertain", candidates


def compare_sightings(catalogue: Catalogue, matcher: Matcher[int], model_version: str) -> None:
    """Cache the candidates of every sighting that has none, in batches that survive a kill.

    Args:
        catalogue: A catalogue whose events are up to date.
        matcher: An empty matcher for the active model.
        model_version: That model's version.
    """
    with catalogue.open_transaction(read_only=True):
        image_by_id = {image.image_id: image for image in catalogue.list_images()}
    enrolled_images = [
        image for image in image_by_id.values() if image.individual and not image.sighting_id
    ]
    _invalidate_after_enrolment(catalogue, enrolled_images)
    sightings = catalogue.list_sightings()
    queries = [sighting for sighting in sightings if not sighting.is_compared]
    if not queries:
        return

    def read_flanks(sighting: Sighting) -> list[_Flank]:
        return _read_flanks(catalogue, catalogue.get_images(sighting.image_ids))

    gallery = _SightingGallery(matcher)
    for image in enrolled_images:
        gallery.add_flanks(-image.image_id, _read_flanks(catalogue, [image]))
    for sighting in sightings:
        if sighting.is_compared:
            gallery.add_flanks(sighting.sighting_id, read_flanks(sighting))
    completed_count = len(sightings) - len(queries)
    with create_progress_bar("matching", len(sightings), completed_count, "tiger") as progress_bar:
        for batch in itertools.batched(queries, SIGHTINGS_PER_TRANSACTION, strict=False):
            results = []
            for sighting in batch:
                flanks = read_flanks(sighting)
                results.append(gallery.search_flanks(flanks))
                gallery.add_flanks(sighting.sighting_id, flanks)
                progress_bar.update()
            with catalogue.open_transaction():
                catalogue.check_model_version(model_version)
                for sighting, (verdict, candidates) in zip(batch, results):
                    _write_candidates(catalogue, sighting, verdict, candidates)


def _invalidate_after_enrolment(catalogue: Catalogue, enrolled_images: list[ImageRecord]) -> None:
    """If `enrolled_images` changed since the last survey, compare the pending sightings again."""
    images_hash = hash_text(str([image.image_id for image in enrolled_images]))
    if catalogue.get_setting(ENROLLED_IMAGES_KEY) != images_hash:
        with catalogue.open_transaction():
            pending = catalogue.list_sightings("pending")
            invalidate_comparisons(catalogue, [sighting.sighting_id for sighting in pending])
            catalogue.set_setting(ENROLLED_IMAGES_KEY, images_hash)


def _read_flanks(catalogue: Catalogue, images: Sequence[ImageRecord]) -> list[_Flank]:
    features, sides = read_flank_features(catalogue, images), infer_sides(images)
    flanks = []
    for side in sorted(set(sides)):
        indices = [index for index, image_side in enumerate(sides) if image_side == side]
        selected = [indices[i] for i in select_query_frames([features[i] for i in indices])]
        if selected:
            image_ids = [images[index].image_id for index in selected]
            flanks.append(_Flank(image_ids, [features[index] for index in selected]))
    return flanks


def _write_candidates(
    catalogue: Catalogue, sighting: Sighting, verdict: Verdict, candidates: list[CachedCandidate]
) -> None:
    """Store the result for `sighting`, unless a reviewer has split it during the search."""
    for current in catalogue.list_event_sightings(sighting.event_id):
        if (current.sighting_id, current.image_ids) == (sighting.sighting_id, sighting.image_ids):
            catalogue.write_proposal(
                current.sighting_id, current.proposal, verdict, None, None, candidates
            )
