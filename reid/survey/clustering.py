"""Constrained agglomerative clustering of sightings into animals.

The evidence that two clusters are one animal is a likelihood ratio. For each flank it is the mean
ratio over their pairs of sightings, which the best pair dominates but which one false match between
two large clusters cannot raise much. The two flanks are independent, so their ratios multiply.
"""

import bisect
import heapq
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

# A cached probability is that of a catalogue with this many flanks, whatever its real size, so
# that it stays valid as the survey grows.
REFERENCE_FLANK_COUNT = 10
MAX_LIKELIHOOD_RATIO = 1e5  # of one pair; calibration cannot measure a rarer false match
MISMATCH_LIKELIHOOD_RATIO = 0.3  # of one pair of views of a flank that do not match
MIN_LINKING_LIKELIHOOD_RATIO = 0.3  # a weaker pair only ranks candidates
EVENT_LINK_LIKELIHOOD_RATIO = 1e7  # of the only two sightings of an event, one of each flank
FIRM_PROBABILITY = 0.95
LEFT, RIGHT, EVENT_LINK = range(3)  # the channels of evidence

type NodeId = int  # a sighting's ID, or minus the ID of an enrolled image


class Visit(NamedTuple):
    """A trusted time and station."""

    seconds: float
    station: str


class Edge(NamedTuple):
    """The best pair of images of one flank, between a node and the node `other_id`."""

    other_id: NodeId
    channel: int
    likelihood_ratio: float
    score: float
    image_id: int
    other_image_id: int


@dataclass(frozen=True)
class Node:
    """A sighting or an enrolled image."""

    individual: str | None  # confirmed by the user
    channels: frozenset[int]  # the flanks that it shows
    visit: Visit | None = None
    excluded_ids: frozenset[NodeId] = frozenset()  # the other tigers in its frames
    is_isolated: bool = False  # a person rejected its proposal, so only a person may join it


@dataclass(eq=False)
class Cluster:
    """The nodes of one confirmed individual or proposed animal."""

    individual: str | None = None
    node_ids: set[NodeId] = field(default_factory=set)
    flank_counts: list[int] = field(default_factory=lambda: [0, 0])  # nodes with LEFT and RIGHT
    visits: list[Visit] = field(default_factory=list)  # sorted
    excluded_ids: set[NodeId] = field(default_factory=set)
    # The sum of the likelihood ratios in each channel. Both clusters hold the same list.
    ratio_sums: dict[Cluster, list[float]] = field(default_factory=dict)

    def add_node(self, node_id: NodeId, node: Node) -> None:
        """Add `node`, without updating `ratio_sums`."""
        self.node_ids.add(node_id)
        self.excluded_ids |= node.excluded_ids
        for channel in node.channels:
            self.flank_counts[channel] += 1
        if node.visit:
            bisect.insort(self.visits, node.visit)


def to_likelihood_ratio(probability: float) -> float:
    """Return the likelihood ratio of a match `probability` among REFERENCE_FLANK_COUNT flanks."""
    odds = probability / max(1 - probability, 1 / MAX_LIKELIHOOD_RATIO)
    return min(REFERENCE_FLANK_COUNT * odds, MAX_LIKELIHOOD_RATIO)


def pool_evidence(
    ratio_sums: list[float], first_flank_counts: list[int], second_flank_counts: list[int]
) -> float:
    """Return the likelihood ratio that two clusters are one animal.

    Args:
        ratio_sums: The sum of the ratios of their pairs of nodes, in each channel.
        first_flank_counts: The number of nodes of the first cluster with each flank.
        second_flank_counts: The same for the second cluster.
    """
    ratio = max(ratio_sums[EVENT_LINK], 1)
    for channel in (LEFT, RIGHT):
        pair_count = first_flank_counts[channel] * second_flank_counts[channel]
        if pair_count or ratio_sums[channel]:  # a flank of unclear side matches either side
            pair_count = max(pair_count, 1)
            # More failures to match are stronger evidence, but they are not independent.
            mismatch_ratio = MISMATCH_LIKELIHOOD_RATIO / math.sqrt(pair_count)
            ratio *= mismatch_ratio + ratio_sums[channel] / pair_count
    return ratio


class Clustering:
    """A partition of nodes into animals, which can be updated after a decision.

    The nodes of one individual are always one cluster, and two individuals never are. No other
    node joins a cluster with another tiger of its frames, or with a visit that it cannot reach.

    Attributes:
        nodes: Every node that may be an animal.
        cluster_by_node: The cluster of each node.
        clusters: An ordered set of all clusters.
    """

    def __init__(
        self,
        edges: Mapping[NodeId, list[Edge]],
        are_incompatible: Callable[[Visit, Visit], bool],
    ) -> None:
        """Start empty. `edges` is symmetric, and may refer to nodes that are absent."""
        self.nodes: dict[NodeId, Node] = {}
        self.cluster_by_node: dict[NodeId, Cluster] = {}
        self.clusters: dict[Cluster, None] = {}
        self._cluster_by_individual: dict[str, Cluster] = {}
        self._supports: dict[NodeId, float] = {}
        self._edges = edges
        self._are_incompatible = are_incompatible

    def update_in_place(self, node_id: NodeId, node: Node | None) -> bool:
        """Replace a node with unchanged edges and return True, if its cluster cannot change.

        That is so if `node` is unchanged, or is confirmed as the individual that was proposed.
        """
        previous = self.nodes.get(node_id)
        if node is None or previous is None:
            return node is previous
        individual = self.cluster_by_node[node_id].individual
        if node not in (previous, replace(previous, individual=individual)):
            return False
        self.nodes[node_id] = node
        return True

    def update_nodes(self, changes: Mapping[NodeId, Node | None]) -> None:
        """Add, replace or (for None) remove nodes, and cluster again the animals that they touch.

        The time is linear in the number of edges of those animals, apart from sorting.
        """
        released_ids = set(changes)
        for node_id, node in changes.items():
            self._supports.pop(node_id, None)
            target = self._cluster_by_individual.get(node.individual or "") if node else None
            for cluster in (self.cluster_by_node.get(node_id), target):
                if cluster in self.clusters:
                    released_ids |= cluster.node_ids
                    self._remove_cluster(cluster)
            if node:
                self.nodes[node_id] = node
            else:
                self.nodes.pop(node_id, None)
                self.cluster_by_node.pop(node_id, None)
        self._merge_greedily(self._create_clusters(sorted(released_ids & self.nodes.keys())))

    def to_probability(self, likelihood_ratio: float) -> float:
        """Return the probability of a match with `likelihood_ratio`, among the current animals."""
        return likelihood_ratio / (
            likelihood_ratio + max(len(self.clusters), REFERENCE_FLANK_COUNT)
        )

    def get_support(self, node_id: NodeId) -> float:
        """Return how strongly the two flanks of `node_id` match anything, as a logarithm."""
        if node_id not in self._supports:
            ratio_sums = _sum_ratios(self._edges.get(node_id, ()))
            self._supports[node_id] = sum(map(math.log1p, ratio_sums))
        return self._supports[node_id]

    def compute_cluster_ratio(self, first: Cluster, second: Cluster) -> float:
        """Return the likelihood ratio between `first` and `second`, a key of its `ratio_sums`."""
        return pool_evidence(first.ratio_sums[second], first.flank_counts, second.flank_counts)

    def can_match_other_individual(self, cluster: Cluster) -> bool:
        """Return whether any node of `cluster` can firmly match another individual.

        It is an upper bound, which needs no pass over the nodes.
        """
        for other, ratio_sums in cluster.ratio_sums.items():
            if other.individual:
                max_ratio = math.prod(1 + ratio_sum for ratio_sum in ratio_sums)
                if self.to_probability(max_ratio) >= FIRM_PROBABILITY:
                    return True
        return False

    def rank_clusters(self, node_id: NodeId) -> list[tuple[Cluster, float, list[Edge]]]:
        """Return each cluster that `node_id` has edges to, with the ratio and those edges.

        The most probable cluster is first. The node's own cluster is judged without the node.
        """
        edges_by_cluster: dict[Cluster, list[Edge]] = {}
        for edge in self._edges.get(node_id, ()):
            if cluster := self.cluster_by_node.get(edge.other_id):
                edges_by_cluster.setdefault(cluster, []).append(edge)
        node = self.nodes.get(node_id)
        own_counts = [int(bool(node and channel in node.channels)) for channel in (LEFT, RIGHT)]
        ranking = []
        for cluster, edges in edges_by_cluster.items():
            is_member = node_id in cluster.node_ids
            counts = [
                count - own * is_member for count, own in zip(cluster.flank_counts, own_counts)
            ]
            ranking.append((cluster, pool_evidence(_sum_ratios(edges), own_counts, counts), edges))
        return sorted(ranking, key=lambda item: -item[1])

    def rank_individuals(self, cluster: Cluster) -> list[tuple[Cluster, float, list[Edge]]]:
        """Return the other individuals that the individual `cluster` matches, as `rank_clusters`.

        Only confirmed nodes count, and an individual that shares a frame with it is omitted.
        """
        confirmed = self._select_confirmed(cluster)
        edges_by_cluster: dict[Cluster, list[Edge]] = {}
        for node_id in confirmed.node_ids:
            for edge in self._edges.get(node_id, ()):
                other = self.nodes.get(edge.other_id)
                if other and other.individual not in (None, cluster.individual):
                    edges_by_cluster.setdefault(self.cluster_by_node[edge.other_id], []).append(
                        edge
                    )
        ranking = []
        for other_cluster, edges in edges_by_cluster.items():
            if other_cluster in cluster.ratio_sums:
                other_confirmed = self._select_confirmed(other_cluster)
                counts = confirmed.flank_counts, other_confirmed.flank_counts
                if confirmed.excluded_ids.isdisjoint(other_confirmed.node_ids):
                    ranking.append(
                        (other_cluster, pool_evidence(_sum_ratios(edges), *counts), edges)
                    )
        return sorted(ranking, key=lambda item: -item[1])

    def find_conflict(self, first: Cluster, second: Cluster) -> str | None:
        """Return the reason why `first` and `second` cannot be one animal, or None."""
        if not first.excluded_ids.isdisjoint(second.node_ids):
            return "they are two tigers in one frame"
        smaller, larger = sorted((first.visits, second.visits), key=len)
        for visit in smaller:
            # If the visits just before and after are reachable, so are all the others.
            index = bisect.bisect(larger, visit)
            for other in larger[max(index - 1, 0) : index + 1]:
                if visit.station != other.station and self._are_incompatible(visit, other):
                    return (
                        f"it cannot travel between {visit.station} and {other.station} "
                        f"in {abs(visit.seconds - other.seconds):.0f} seconds"
                    )
        return None

    def _select_confirmed(self, cluster: Cluster) -> Cluster:
        confirmed = Cluster(cluster.individual)
        for node_id in cluster.node_ids:
            if self.nodes[node_id].individual:
                confirmed.add_node(node_id, self.nodes[node_id])
        return confirmed

    def _remove_cluster(self, cluster: Cluster) -> None:
        del self.clusters[cluster]
        self._cluster_by_individual.pop(cluster.individual or "", None)
        for neighbour in cluster.ratio_sums:
            del neighbour.ratio_sums[cluster]

    def _create_clusters(self, node_ids: Collection[NodeId]) -> list[Cluster]:
        """Create a cluster for each individual and each undecided node among `node_ids`."""
        created: dict[Cluster, None] = {}
        for node_id in node_ids:
            node = self.nodes[node_id]
            cluster = self._cluster_by_individual.get(node.individual or "")
            cluster = cluster or Cluster(node.individual)
            if node.individual:
                self._cluster_by_individual[node.individual] = cluster
            cluster.add_node(node_id, node)
            self.cluster_by_node[node_id] = cluster
            created[cluster] = None
        self.clusters |= created
        for node_id in node_ids:
            cluster = self.cluster_by_node[node_id]
            for edge in self._edges.get(node_id, ()):
                if edge.likelihood_ratio < MIN_LINKING_LIKELIHOOD_RATIO:
                    continue
                other = self.cluster_by_node.get(edge.other_id)
                if other is None or other is cluster:
                    continue
                # An edge between two new clusters is listed at both ends, and is counted at one.
                if other in created and edge.other_id < node_id:
                    continue
                if self.nodes[node_id].is_isolated or self.nodes[edge.other_id].is_isolated:
                    continue
                if other not in cluster.ratio_sums:
                    cluster.ratio_sums[other] = other.ratio_sums[cluster] = [0.0, 0.0, 0.0]
                cluster.ratio_sums[other][edge.channel] += edge.likelihood_ratio
        return list(created)

    def _merge_greedily(self, created: Iterable[Cluster]) -> None:
        """Merge the most probable pair with a `created` cluster, until no such pair is firm.

        A merge can raise the ratio only of the source cluster's neighbours. Other heap entries
        are upper bounds, and are corrected when they are popped.
        """
        heap: list[tuple[float, int, Cluster, Cluster]] = []
        tie_breakers = itertools.count()
        min_ratio = REFERENCE_FLANK_COUNT * FIRM_PROBABILITY / (1 - FIRM_PROBABILITY)

        def push_pair(first: Cluster, second: Cluster) -> None:
            if first.individual and second.individual:
                return
            if (ratio := self.compute_cluster_ratio(first, second)) >= min_ratio:
                heapq.heappush(heap, (-ratio, next(tie_breakers), first, second))

        visited: set[Cluster] = set()
        for cluster in created:
            visited.add(cluster)
            for neighbour in cluster.ratio_sums:
                if neighbour not in visited:
                    push_pair(cluster, neighbour)
        while heap:
            negative_ratio, _, first, second = heapq.heappop(heap)
            if first not in self.clusters or second not in self.clusters:
                continue
            ratio = self.compute_cluster_ratio(first, second)
            if not math.isclose(ratio, -negative_ratio) or (first.individual and second.individual):
                push_pair(first, second)
            elif self.to_probability(ratio) < FIRM_PROBABILITY:
                break
            elif not self.find_conflict(first, second):
                source, target = sorted((first, second), key=lambda item: len(item.node_ids))
                for neighbour in self._merge_clusters(target, source):
                    push_pair(target, neighbour)

    def _merge_clusters(self, target: Cluster, source: Cluster) -> list[Cluster]:
        """Move the nodes of `source` to `target`, and return the other neighbours of `source`."""
        self._remove_cluster(source)
        target.individual = target.individual or source.individual
        if target.individual:
            self._cluster_by_individual[target.individual] = target
        for node_id in source.node_ids:
            target.add_node(node_id, self.nodes[node_id])
            self.cluster_by_node[node_id] = target
        neighbours = [neighbour for neighbour in source.ratio_sums if neighbour is not target]
        for neighbour in neighbours:
            ratio_sums = source.ratio_sums[neighbour]
            if neighbour in target.ratio_sums:
                ratio_sums = [a + b for a, b in zip(ratio_sums, target.ratio_sums[neighbour])]
            target.ratio_sums[neighbour] = neighbour.ratio_sums[target] = ratio_sums
        return neighbours


def _sum_ratios(edges: Iterable[Edge]) -> list[float]:
    """Return the sum of the likelihood ratios of `edges` in each channel."""
    ratio_sums = [0.0, 0.0, 0.0]
    for edge in edges:
        ratio_sums[edge.channel] += edge.likelihood_ratio
    return ratio_sums
