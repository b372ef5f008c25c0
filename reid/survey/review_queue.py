"""What a reviewer sees next: the queue, the candidates, the grid and the suspected duplicates.

It needs only the matches that `survey` cached, so it imports no torch and loads no model.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, NamedTuple

from reid.catalogue.database import Catalogue, ImageRecord, Sighting
from reid.survey.clustering import EVENT_LINK, FIRM_PROBABILITY, RIGHT, Cluster, Edge, NodeId
from reid.survey.flanks import infer_sides
from reid.survey.graph import SurveyGraph
from reid.survey.proposals import SurveyState
from reid.survey.reports import SightingVerdict
from synth.ace.sequence import Side
from synth.common.errors import TigersynthError

MIN_DUPLICATE_PROBABILITY = 0.3
EVENT_LINK_PROBABILITY = 0.5  # nominal: it only ranks a link among the suspected duplicates
# The sections of the queue, in order.
UNNAMED_ANIMAL, GROUP_MEMBER, MATCH, UNUSABLE, SKIPPED = range(5)


class ImagePair(NamedTuple):
    """The best match on one flank, between an image of a sighting and one of a candidate."""

    query_image_id: int
    image_id: int
    side: Side
    score: float
    is_confirmed: bool  # whether a person has confirmed `image_id` as the candidate


@dataclass(frozen=True)
class Candidate:
    """A confirmed individual or a proposed animal that a sighting may be."""

    name: str
    is_confirmed: bool
    score: float
    probability: float  # with both flanks pooled
    is_firm: bool
    pairs: tuple[ImagePair, ...]  # the best first; empty if only the event links the two
    sighting_id: int | None  # that of the best pair; None for an enrolled photograph
    sighting_count: int  # of an individual, only the confirmed ones count here and below
    conflict: str | None  # why they cannot be one tiger
    last_station: str | None  # of its latest earlier sighting, or else of its earliest later one
    last_time: datetime | None
    distance_metres: float | None


@dataclass(frozen=True)
class ReviewItem:
    """One tiger of one event, with the current proposal and candidates."""

    sighting: Sighting
    images: tuple[ImageRecord, ...]  # the best first
    individual: str | None
    is_individual_confirmed: bool
    verdict: SightingVerdict
    score: float | None
    candidates: tuple[Candidate, ...]  # the most probable first, and those with a conflict last


@dataclass(frozen=True)
class FirmGroup:
    """Pending sightings that one decision can confirm as one animal."""

    name: str
    is_confirmed: bool  # whether `name` is an individual
    sighting_ids: tuple[int, ...]  # the most certain first
    reference_image_ids: tuple[int, ...]  # a confirmed image of each flank of the individual


@dataclass(frozen=True)
class SuspectedDuplicate:
    """Two confirmed individuals that may be one animal."""

    first: str
    second: str
    kind: Literal["stripes", "left-right link"]
    score: float | None
    probability: float
    image_ids: tuple[int, int]


class ReviewQueue:
    """A view of a catalogue for one thread at a time. Call `refresh` before each use."""

    _state: SurveyState

    def __init__(self) -> None:
        """Create a queue that has read nothing yet."""
        self._is_loaded = False

    def refresh(self, catalogue: Catalogue) -> None:
        """Follow `catalogue`. After a decision, only the animals that it touched are clustered."""
        was_loaded, self._is_loaded = self._is_loaded, False  # a failure must leave no half update
        if was_loaded:
            self._state.refresh(catalogue)
        else:
            self._state = SurveyState(catalogue)
        self._is_loaded = True

    @property
    def sighting_count(self) -> int:
        """The number of sightings, decided or not."""
        return len(self._graph.sightings)

    @property
    def pending_count(self) -> int:
        """The number of sightings that await a decision."""
        return len(self._list_pending_sightings())

    def list_pending(self, limit: int | None = None) -> list[int]:
        """Return the IDs of at most `limit` pending sightings, the most informative first.

        The best-connected sighting of each proposed animal comes first, the largest animal first,
        because naming it makes all the others firm matches. The weakest matches come next.
        """
        clustering = self._graph.clustering
        representative_ids = {
            max(cluster.node_ids, key=lambda node_id: (clustering.get_support(node_id), -node_id))
            for cluster in clustering.clusters
            if not cluster.individual
        }

        def get_priority(sighting: Sighting) -> tuple[int, int, float, int]:
            sighting_id = sighting.sighting_id
            cluster = clustering.cluster_by_node.get(sighting_id)
            if sighting.is_skipped or cluster is None:
                return SKIPPED if sighting.is_skipped else UNUSABLE, 0, 0, sighting_id
            support = clustering.get_support(sighting_id)
            if sighting_id in representative_ids:
                flank_count = len(clustering.nodes[sighting_id].channels)
                return UNNAMED_ANIMAL, -len(cluster.node_ids), -flank_count, sighting_id
            return MATCH if cluster.individual else GROUP_MEMBER, 0, support, sighting_id

        priorities = sorted(map(get_priority, self._list_pending_sightings()))
        return [priority[-1] for priority in priorities[:limit]]

    def list_unidentified(self) -> list[int]:
        """Return the IDs of the pending sightings that are too poor or too doubtful to match."""
        return [
            sighting.sighting_id
            for sighting in self._list_pending_sightings()
            if sighting.sighting_id not in self._graph.clustering.nodes
        ]

    def get_item(self, sighting_id: int, candidate_count: int = 5) -> ReviewItem:
        """Return the sighting `sighting_id` with its `candidate_count` best candidates."""
        sighting, clustering = self._get_sighting(sighting_id), self._graph.clustering
        proposal = self._state.create_proposal(sighting)
        cluster = clustering.cluster_by_node.get(sighting_id)
        candidates = [
            self._create_candidate(sighting, *ranked)
            for ranked in clustering.rank_clusters(sighting_id)[:candidate_count]
        ]
        return ReviewItem(
            sighting=sighting,
            images=tuple(self._graph.get_node_images(sighting_id)),
            individual=proposal.name if sighting.state == "pending" else sighting.individual,
            is_individual_confirmed=bool(cluster and cluster.individual),
            verdict=proposal.verdict if sighting.state == "pending" else sighting.state,
            score=proposal.score,
            candidates=tuple(sorted(candidates, key=lambda candidate: bool(candidate.conflict))),
        )

    def list_groups(self) -> list[FirmGroup]:
        """Return the firm matches of each individual and each proposed animal, the most first.

        A group omits skipped sightings, and those that also match another individual.
        """
        groups = filter(None, map(self._create_group, self._graph.clustering.clusters))
        return sorted(groups, key=lambda group: (-len(group.sighting_ids), group.name))

    def list_duplicates(self, catalogue: Catalogue) -> list[SuspectedDuplicate]:
        """Return the pairs of individuals that may be one animal, the most probable first.

        Pairs that `catalogue` marks as distinct, and two tigers of one frame, are omitted.
        """
        duplicates = {}
        for duplicate in [*self._find_flank_links(), *self._find_stripe_duplicates()]:
            duplicates[frozenset((duplicate.first, duplicate.second))] = duplicate
        distinct_pairs = catalogue.list_distinct_pairs()
        return sorted(
            (duplicate for names, duplicate in duplicates.items() if names not in distinct_pairs),
            key=lambda duplicate: (-duplicate.probability, duplicate.first, duplicate.second),
        )

    @property
    def _graph(self) -> SurveyGraph:
        return self._state.graph

    def _get_sighting(self, sighting_id: int) -> Sighting:
        if sighting_id not in self._graph.sightings:
            raise TigersynthError(
                f"the catalogue has no sighting {sighting_id}. A survey may have regrouped it"
            )
        return self._graph.sightings[sighting_id]

    def _list_pending_sightings(self) -> list[Sighting]:
        return [item for item in self._graph.sightings.values() if item.state == "pending"]

    def _create_candidate(
        self, sighting: Sighting, cluster: Cluster, ratio: float, edges: list[Edge]
    ) -> Candidate:
        graph, sighting_id = self._graph, sighting.sighting_id
        nodes = graph.clustering.nodes
        # Confirmed images come first, so that one wrong proposal does not lead to another.
        edges = sorted(
            edges,
            key=lambda edge: (
                not nodes[edge.other_id].individual,
                -edge.likelihood_ratio,
                -edge.score,
            ),
        )
        pairs = [
            ImagePair(
                query_image_id=edge.image_id,
                image_id=edge.other_image_id,
                side="right" if edge.channel == RIGHT else "left",
                score=edge.score,
                is_confirmed=bool(nodes[edge.other_id].individual),
            )
            for edge in _select_best_edges(edges)
        ]
        conflict = None
        if sighting_id not in cluster.node_ids and sighting_id in graph.clustering.nodes:
            query = Cluster()
            query.add_node(sighting_id, graph.clustering.nodes[sighting_id])
            conflict = graph.clustering.find_conflict(query, cluster)
        other_ids = {
            node_id
            for node_id in cluster.node_ids
            if node_id != sighting_id and nodes[node_id].individual == cluster.individual
        }
        last_time, last_station = self._find_last_visit(other_ids, sighting.start)
        distance_metres = None
        if last_station and sighting.station:
            distance_metres = graph.compute_station_distance(last_station, sighting.station)
        probability = graph.clustering.to_probability(ratio)
        return Candidate(
            name=self._state.get_name(cluster),
            is_confirmed=bool(cluster.individual),
            score=max((pair.score for pair in pairs), default=0),
            probability=probability,
            is_firm=not conflict
            and (probability >= FIRM_PROBABILITY or sighting_id in cluster.node_ids),
            pairs=tuple(pairs),
            sighting_id=edges[0].other_id if edges[0].other_id > 0 else None,
            sighting_count=len(other_ids),
            conflict=conflict,
            last_station=last_station,
            last_time=last_time,
            distance_metres=distance_metres,
        )

    def _find_last_visit(
        self, node_ids: set[NodeId], time: datetime | None
    ) -> tuple[datetime | None, str | None]:
        """Return the time and station of the last of `node_ids` before `time`, or the first."""
        visits = []
        for node_id in node_ids:
            if node_id > 0:
                sighting = self._graph.sightings[node_id]
                visit_time, station = sighting.start, sighting.station
            else:
                image = self._graph.images[-node_id]
                visit_time, station = image.capture_time, image.station
            if visit_time:
                visits.append((visit_time, station or ""))
        earlier = [visit for visit in visits if time is None or visit[0] <= time]
        visit_time, station = max(earlier) if earlier else min(visits, default=(None, None))
        return visit_time, station or None

    def _create_group(self, cluster: Cluster) -> FirmGroup | None:
        graph, clustering = self._graph, self._graph.clustering
        sighting_ids = [
            node_id
            for node_id in cluster.node_ids
            if not clustering.nodes[node_id].individual and not graph.sightings[node_id].is_skipped
        ]
        if sighting_ids and clustering.can_match_other_individual(cluster):
            sighting_ids = [key for key in sighting_ids if not self._state.is_ambiguous(key)]
        if len(sighting_ids) < (1 if cluster.individual else 2):
            return None
        sighting_ids.sort(key=lambda node_id: (-clustering.get_support(node_id), node_id))
        return FirmGroup(
            name=self._state.get_name(cluster),
            is_confirmed=bool(cluster.individual),
            sighting_ids=tuple(sighting_ids),
            reference_image_ids=self._select_references(cluster) if cluster.individual else (),
        )

    def _select_references(self, cluster: Cluster) -> tuple[int, ...]:
        """Return a confirmed image of each flank of `cluster`, from its best-connected nodes."""
        clustering = self._graph.clustering
        confirmed_ids = [key for key in cluster.node_ids if clustering.nodes[key].individual]
        confirmed_ids.sort(key=lambda node_id: (-clustering.get_support(node_id), node_id))
        image_ids: dict[Side, int] = {}
        for node_id in confirmed_ids:
            images = self._graph.get_node_images(node_id)
            for image, side in zip(images, infer_sides(images)):
                image_ids.setdefault(side, image.image_id)
            if len(image_ids) == 2:
                break
        return tuple(image_ids.values())

    def _find_stripe_duplicates(self) -> Iterable[SuspectedDuplicate]:
        """Yield the pairs of individuals whose confirmed images match."""
        clustering = self._graph.clustering
        for cluster in clustering.clusters:
            if not cluster.individual or not any(other.individual for other in cluster.ratio_sums):
                continue
            for other, ratio, edges in clustering.rank_individuals(cluster):
                probability = clustering.to_probability(ratio)
                assert other.individual
                if (
                    cluster.individual < other.individual
                    and probability >= MIN_DUPLICATE_PROBABILITY
                ):
                    edge = max(edges, key=lambda edge: (edge.likelihood_ratio, edge.score))
                    image_ids = edge.image_id, edge.other_image_id
                    yield SuspectedDuplicate(
                        cluster.individual,
                        other.individual,
                        "stripes",
                        edge.score,
                        probability,
                        image_ids,
                    )

    def _find_flank_links(self) -> Iterable[SuspectedDuplicate]:
        """Yield the individuals, each known by one flank, that facing cameras saw in one event."""
        for left, right in self._graph.list_event_pairs():
            if (
                left.individual
                and right.individual
                and left.individual != right.individual
                and self._get_confirmed_sides(left).isdisjoint(self._get_confirmed_sides(right))
            ):
                image_ids = left.image_ids[0], right.image_ids[0]
                yield SuspectedDuplicate(
                    left.individual,
                    right.individual,
                    "left-right link",
                    None,
                    EVENT_LINK_PROBABILITY,
                    image_ids,
                )

    def _get_confirmed_sides(self, sighting: Sighting) -> set[Side]:
        """Return the sides of all images of the individual of the confirmed `sighting`."""
        cluster = self._graph.clustering.cluster_by_node[sighting.sighting_id]
        return {
            image.side
            for node_id in cluster.node_ids
            for image in self._graph.get_node_images(node_id)
            if image.individual and image.side
        }


def _select_best_edges(edges: list[Edge]) -> list[Edge]:
    """Return the first of `edges` on each flank, in their order."""
    best_edges: dict[int, Edge] = {}
    for edge in edges:
        if edge.channel != EVENT_LINK:
            best_edges.setdefault(edge.channel, edge)
    return list(best_edges.values())
