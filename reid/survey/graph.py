"""A catalogue's sightings and cached matches in memory, clustered, and kept up to date.

This module imports no torch, and runs no model.
"""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from reid.catalogue.conflicts import compute_distance, is_impossible_travel, locate_stations
from reid.catalogue.database import Catalogue, Deployment, ImageRecord, Sighting
from reid.catalogue.database.survey import (
    find_changed_rows,
    get_active_decision_ids,
    get_command_states,
)
from reid.catalogue.decisions import WITHDRAWN_PREFIX
from reid.survey.clustering import (
    EVENT_LINK,
    EVENT_LINK_LIKELIHOOD_RATIO,
    LEFT,
    RIGHT,
    Clustering,
    Edge,
    Node,
    NodeId,
    Visit,
    to_likelihood_ratio,
)
from reid.survey.events import to_seconds
from reid.survey.flanks import infer_sides

REGROUPING_KEY = "survey regrouping"


class _ImageMatch(NamedTuple):
    """A cached match, as seen from one of its two images."""

    other_image_id: int
    query_image_id: int  # either of the two
    likelihood_ratio: float
    score: float


class _Membership(NamedTuple):
    """The node that holds an image, and the flank that the image shows."""

    node_id: NodeId
    channel: int


def mark_regrouped(catalogue: Catalogue) -> None:
    """Record a change to the events or the cached matches, which the edit history does not hold."""
    catalogue.set_setting(REGROUPING_KEY, str(catalogue.get_revision()))


def is_withdrawn(sighting: Sighting) -> bool:
    """Return whether a person split `sighting` off, or rejected its identity or its proposal."""
    is_single = re.fullmatch(rf"{WITHDRAWN_PREFIX}-\d+", sighting.proposal or "")
    return sighting.state == "pending" and sighting.is_pinned and bool(is_single)


class SurveyGraph:
    """A snapshot of a catalogue. Its nodes are the sightings and the confirmed enrolled images.

    Attributes:
        revision: The revision of the catalogue that the snapshot equals.
        sightings: Every sighting by its ID.
        images: Every image of a node by its ID.
        edges: The best match of each flank between each node and each of its neighbours.
        locations: A deployment with the coordinates of each station.
        clustering: The animals.
    """

    def __init__(self, catalogue: Catalogue) -> None:
        """Read `catalogue` and cluster it, in time that is linear in its images."""
        with catalogue.open_transaction(read_only=True):
            self.revision = catalogue.get_revision()
            self._command_state = _read_command_state(catalogue)
            self._decision_ids = get_active_decision_ids(catalogue)
            self.locations: dict[str, Deployment] = locate_stations(catalogue.list_deployments())
            images, sightings = catalogue.list_images(), catalogue.list_sightings()
        self.sightings: dict[int, Sighting] = {}
        self.images: dict[int, ImageRecord] = {}
        self.edges: dict[NodeId, list[Edge]] = {}
        self.clustering = Clustering(self.edges, self._are_incompatible)
        self._memberships: dict[int, _Membership] = {}
        self._sighting_ids_by_event: dict[int, list[int]] = defaultdict(list)
        self._get_distance = functools.cache(self.compute_station_distance)
        self._matches: dict[int, list[_ImageMatch]] = defaultdict(list)
        for sighting in sightings:
            for other_id, query_id, score, probability in sighting.candidates:
                ratio = to_likelihood_ratio(probability)
                self._matches[query_id].append(_ImageMatch(other_id, query_id, ratio, score))
                self._matches[other_id].append(_ImageMatch(query_id, query_id, ratio, score))
        self._apply_changes(images, set(), sightings)

    def follow_decisions(self, catalogue: Catalogue) -> bool:
        """Apply the decisions that were made, undone or redone in `catalogue` since `revision`.

        Returns:
            False if anything else has changed, so that a new snapshot is needed.
        """
        with catalogue.open_transaction(read_only=True):
            if (revision := catalogue.get_revision()) == self.revision:
                return True
            decision_ids = get_active_decision_ids(catalogue)
            toggled_ids = decision_ids ^ self._decision_ids
            image_ids = find_changed_rows(catalogue, toggled_ids, "images")
            sighting_ids = find_changed_rows(catalogue, toggled_ids, "sightings")
            if (
                image_ids is None
                or sighting_ids is None
                or _read_command_state(catalogue) != self._command_state
            ):
                return False
            images = catalogue.get_images(image_ids)
            sighting_ids |= {image.sighting_id for image in images if image.sighting_id}
            event_ids = {image.event_id for image in images if image.event_id} | {
                self.sightings[key].event_id for key in sighting_ids & self.sightings.keys()
            }
            sightings = [
                sighting
                for event_id in sorted(event_ids)
                for sighting in catalogue.list_event_sightings(event_id)
            ]
            member_ids = {image_id for sighting in sightings for image_id in sighting.image_ids}
            images += catalogue.get_images(member_ids - image_ids)
        self._apply_changes(images, event_ids, sightings)
        self.revision, self._decision_ids = revision, decision_ids
        return True

    def get_node_images(self, node_id: NodeId) -> list[ImageRecord]:
        """Return the images of `node_id`, the best first."""
        image_ids = self.sightings[node_id].image_ids if node_id > 0 else [-node_id]
        return [self.images[image_id] for image_id in image_ids]

    def list_event_pairs(self) -> list[tuple[Sighting, Sighting]]:
        """Return the left and the right sighting of each event that has exactly those two."""
        return list(filter(None, map(self._find_flank_pair, self._sighting_ids_by_event)))

    def compute_station_distance(self, first: str, second: str) -> float | None:
        """Return the metres between two stations, or None if either has no coordinates."""
        if first == second:
            return 0.0
        return compute_distance(self.locations.get(first), self.locations.get(second))

    def _are_incompatible(self, first: Visit, second: Visit) -> bool:
        metres = self._get_distance(first.station, second.station)
        return is_impossible_travel(first.seconds - second.seconds, metres)

    def _apply_changes(
        self, images: list[ImageRecord], event_ids: set[int], sightings: list[Sighting]
    ) -> None:
        """Replace `images`, and the sightings of `event_ids` with `sightings`; then re-cluster."""
        node_ids = {key for event_id in event_ids for key in self._sighting_ids_by_event[event_id]}
        for sighting_id in node_ids:
            del self.sightings[sighting_id]
        for event_id in event_ids:
            del self._sighting_ids_by_event[event_id]
        previous_memberships = {}
        for image in images:
            previous_memberships[image.image_id] = self._memberships.pop(image.image_id, None)
            self.images[image.image_id] = image
            if not image.sighting_id:
                node_ids.add(-image.image_id)
                if image.individual and not image.is_removed:
                    self._add_memberships(-image.image_id)
        for sighting in sightings:
            node_ids.add(sighting.sighting_id)
            self.sightings[sighting.sighting_id] = sighting
            self._sighting_ids_by_event[sighting.event_id].append(sighting.sighting_id)
            self._add_memberships(sighting.sighting_id)

        for image_id, previous in previous_memberships.items():
            if self._memberships.get(image_id) != previous:
                others = (self._memberships.get(m.other_image_id) for m in self._matches[image_id])
                node_ids.update(other.node_id for other in others if other)
        changes = {}
        for node_id in sorted(node_ids):
            previous_edges = self.edges.get(node_id, [])
            self.edges[node_id] = self._build_edges(node_id) if self._has_node(node_id) else []
            node = self._build_node(node_id) if self._has_node(node_id) else None
            if self.edges[node_id] != previous_edges or not self.clustering.update_in_place(
                node_id, node
            ):
                changes[node_id] = node
        self.clustering.update_nodes(changes)

    def _has_node(self, node_id: NodeId) -> bool:
        return node_id in self.sightings if node_id > 0 else -node_id in self._memberships

    def _add_memberships(self, node_id: NodeId) -> None:
        images = self.get_node_images(node_id)
        for image, side in zip(images, infer_sides(images)):
            self._memberships[image.image_id] = _Membership(
                node_id, RIGHT if side == "right" else LEFT
            )

    def _build_edges(self, node_id: NodeId) -> list[Edge]:
        best_edges: dict[tuple[NodeId, int], Edge] = {}
        for image in self.get_node_images(node_id):
            for other_image_id, query_image_id, ratio, score in self._matches[image.image_id]:
                other = self._memberships.get(other_image_id)
                if other is None or other.node_id == node_id:
                    continue
                key = (other.node_id, self._memberships[query_image_id].channel)
                if key not in best_edges or ratio > best_edges[key].likelihood_ratio:
                    best_edges[key] = Edge(*key, ratio, score, image.image_id, other_image_id)
        return [*best_edges.values(), *self._build_event_links(node_id)]

    def _build_event_links(self, node_id: NodeId) -> Iterable[Edge]:
        """Link a confirmed sighting with the facing camera's, whose card was added after review."""
        if node_id < 0 or not (pair := self._find_flank_pair(self.sightings[node_id].event_id)):
            return
        own, other = pair if pair[0].sighting_id == node_id else pair[::-1]
        if node_id == own.sighting_id and {own.state, other.state} == {"confirmed", "pending"}:
            pending = own if own.state == "pending" else other
            if not pending.is_pinned:
                image_ids = own.image_ids[0], other.image_ids[0]
                yield Edge(
                    other.sighting_id, EVENT_LINK, EVENT_LINK_LIKELIHOOD_RATIO, 0, *image_ids
                )

    def _find_flank_pair(self, event_id: int) -> tuple[Sighting, Sighting] | None:
        """Return the only two tigers of `event_id`, if different cameras saw a left and a right."""
        sightings = [self.sightings[key] for key in self._sighting_ids_by_event[event_id]]
        sightings = [sighting for sighting in sightings if sighting.state != "not a tiger"]
        if len(sightings) != 2:
            return None
        first, second = (self.get_node_images(sighting.sighting_id) for sighting in sightings)
        if not {image.camera for image in first}.isdisjoint(image.camera for image in second):
            return None
        sides = [{image.side for image in images} - {None} for images in (first, second)]
        if sides[0] & sides[1]:
            return None
        return (sightings[1], sightings[0]) if "right" in sides[0] else (sightings[0], sightings[1])

    def _build_node(self, node_id: NodeId) -> Node | None:
        """Return the node `node_id`, or None if it is rejected or can match nothing."""
        images, edges = self.get_node_images(node_id), self.edges[node_id]
        channels = frozenset(
            self._memberships[edge.image_id].channel for edge in edges if edge.channel != EVENT_LINK
        )
        sighting = self.sightings.get(node_id)
        time = sighting.start if sighting else images[0].capture_time
        station = images[0].station
        is_trusted = not any(image.has_time_problem for image in images)
        visit = Visit(to_seconds(time), station) if time and station and is_trusted else None
        if sighting is None:
            return Node(images[0].individual, channels, visit)
        if sighting.state not in ("pending", "confirmed") or (
            sighting.state == "pending" and sighting.verdict in (None, "unusable") and not edges
        ):
            return None
        frame_keys = {image.frame_key for image in images}
        excluded_ids = frozenset(
            other_id
            for other_id in self._sighting_ids_by_event[sighting.event_id]
            if other_id != node_id
            and any(image.frame_key in frame_keys for image in self.get_node_images(other_id))
        )
        return Node(sighting.individual, channels, visit, excluded_ids, is_withdrawn(sighting))


def _read_command_state(catalogue: Catalogue) -> object:
    """Return a value that every change but a decision alters."""
    return get_command_states(catalogue), catalogue.get_setting(REGROUPING_KEY)
