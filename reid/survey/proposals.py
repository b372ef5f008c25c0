"""The name, verdict and score that the clustering gives each sighting. No torch is imported."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from datetime import datetime

from reid.catalogue.database import Catalogue, Sighting, Verdict
from reid.catalogue.names import generate_unused_names
from reid.survey.clustering import EVENT_LINK, FIRM_PROBABILITY, Cluster, Edge, NodeId
from reid.survey.graph import SurveyGraph, is_withdrawn, mark_regrouped

GROUP_PREFIX = "group"
GROUP_NAME_PATTERN = re.compile(rf"{GROUP_PREFIX}-\d+")
MAX_NEW_CANDIDATE_PROBABILITY = 0.2  # a more probable candidate makes a new animal uncertain


@dataclass(frozen=True)
class Proposal:
    """The model's opinion of one sighting."""

    name: str | None  # of an individual or a proposed animal; None if it is unusable
    verdict: Verdict
    score: float | None
    probability: float | None


class SurveyState:
    """A catalogue's animals with their names, which follows the changes to the catalogue.

    Attributes:
        graph: The sightings and their clustering.
    """

    def __init__(self, catalogue: Catalogue) -> None:
        """Read and cluster `catalogue`."""
        self._load_graph(catalogue)

    def refresh(self, catalogue: Catalogue) -> None:
        """Follow `catalogue`, reading all of it again only if more than decisions changed."""
        if catalogue.get_revision() == self.graph.revision:
            return
        if self.graph.follow_decisions(catalogue):
            self._name_groups()
        else:
            self._load_graph(catalogue)

    def get_name(self, cluster: Cluster) -> str:
        """Return the name of the individual or proposed animal `cluster`."""
        return cluster.individual or self._group_names[cluster]

    def create_proposal(self, sighting: Sighting) -> Proposal:
        """Return the proposal for `sighting`, given every decision so far.

        The earliest sighting of a proposed animal is "new" or "uncertain", and the others "match".
        """
        clustering = self.graph.clustering
        cluster = clustering.cluster_by_node.get(sighting.sighting_id)
        if cluster is None:
            name = sighting.proposal if is_withdrawn(sighting) else None
            return Proposal(name, "unusable", None, None)
        ranking = clustering.rank_clusters(sighting.sighting_id)
        verdict: Verdict = "uncertain"
        if cluster.individual or sighting.sighting_id != self._first_node_ids[cluster]:
            if not self._has_firm_alternative(cluster, ranking):
                verdict = "match"
        elif sighting.verdict == "new" and not is_withdrawn(sighting):
            other_ratio = next((ratio for other, ratio, _ in ranking if other is not cluster), 0)
            if clustering.to_probability(other_ratio) <= MAX_NEW_CANDIDATE_PROBABILITY:
                verdict = "new"
        if not ranking:
            return Proposal(self.get_name(cluster), verdict, None, None)
        _, ratio, edges = next((item for item in ranking if item[0] is cluster), ranking[0])
        score = max((edge.score for edge in edges if edge.channel != EVENT_LINK), default=None)
        probability = round(clustering.to_probability(ratio), 4)
        return Proposal(self.get_name(cluster), verdict, score, probability)

    def is_ambiguous(self, node_id: NodeId) -> bool:
        """Return whether `node_id` firmly matches an individual other than that of its cluster."""
        clustering = self.graph.clustering
        cluster = clustering.cluster_by_node[node_id]
        return self._has_firm_alternative(cluster, clustering.rank_clusters(node_id))

    def _has_firm_alternative(
        self, cluster: Cluster, ranking: list[tuple[Cluster, float, list[Edge]]]
    ) -> bool:
        return any(
            other.individual
            and other is not cluster
            and self.graph.clustering.to_probability(ratio) >= FIRM_PROBABILITY
            for other, ratio, _ in ranking
        )

    def _load_graph(self, catalogue: Catalogue) -> None:
        self.graph = SurveyGraph(catalogue)
        self._unused_names: Iterator[str] = generate_unused_names(catalogue, GROUP_PREFIX)
        self._group_names: dict[Cluster, str] = {}
        self._name_by_node: dict[NodeId, str] = {
            sighting_id: sighting.proposal
            for sighting_id, sighting in self.graph.sightings.items()
            if GROUP_NAME_PATTERN.fullmatch(sighting.proposal or "") and sighting.proposal
        }
        self._name_groups()

    def _name_groups(self) -> None:
        """Give each proposed animal the name that most of its sightings had, or an unused one."""
        sightings, clusters = self.graph.sightings, self.graph.clustering.clusters
        groups = [cluster for cluster in clusters if not cluster.individual]
        self._first_node_ids = {
            group: min(group.node_ids, key=lambda key: (sightings[key].start or datetime.max, key))
            for group in groups
        }
        taken_names = {cluster.individual for cluster in clusters}
        self._group_names = {}
        for group in sorted(groups, key=lambda g: (-len(g.node_ids), self._first_node_ids[g])):
            first = sightings[self._first_node_ids[group]]
            if is_withdrawn(first):
                self._group_names[group] = first.proposal or ""
                continue
            counts = Counter(self._name_by_node.get(node_id) for node_id in sorted(group.node_ids))
            names = (name for name, _ in counts.most_common() if name and name not in taken_names)
            name = next(names, None) or next(n for n in self._unused_names if n not in taken_names)
            taken_names.add(name)
            self._group_names[group] = name
            self._name_by_node |= dict.fromkeys(group.node_ids, name)


def write_proposals(catalogue: Catalogue) -> SurveyState:
    """Cluster `catalogue`, store the proposals that changed in one transaction, and return it."""
    state = SurveyState(catalogue)
    with catalogue.open_transaction():
        state.refresh(catalogue)  # a reviewer may have decided during the clustering
        for sighting in state.graph.sightings.values():
            if sighting.state != "pending" or not sighting.is_compared:
                continue
            proposal = state.create_proposal(sighting)
            stored = (sighting.proposal, sighting.verdict, sighting.score, sighting.probability)
            if astuple(proposal) != stored:
                catalogue.write_proposal(
                    sighting.sighting_id,
                    proposal.name,
                    proposal.verdict,
                    proposal.score,
                    proposal.probability,
                    sighting.candidates,
                )
        mark_regrouped(catalogue)
    return state
