"""Proposals, the review queue and decisions, on catalogues of constructed matches."""

import contextlib
import runpy
import subprocess
import sys
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from reid.catalogue import decisions
from reid.catalogue.database import NewEvent, open_catalogue
from reid.survey.clustering import LEFT, RIGHT, Clustering, Edge, Node
from reid.survey.proposals import write_proposals
from reid.survey.review_queue import ReviewQueue
from synth.common.errors import TigersynthError
from synth.common.rng import create_rng

BUILDER = runpy.run_path(str(Path(__file__).with_name("builder.py")))
NOON = datetime(2026, 1, 10, 12)


class Review:
    """An open catalogue whose events are addressed by their indices."""

    def __init__(self, catalogue, sighting_ids):
        self.catalogue, self.sighting_ids, self._queue = catalogue, sighting_ids, ReviewQueue()

    @property
    def queue(self):
        self._queue.refresh(self.catalogue)
        return self._queue

    def get_item(self, index):
        return self.queue.get_item(self.sighting_ids[index])

    def get_image_ids(self, index):
        return self.get_item(index).sighting.image_ids

    def list_names(self):
        return [self.get_item(index).individual for index in range(len(self.sighting_ids))]

    def to_indices(self, sighting_ids):
        return [self.sighting_ids.index(sighting_id) for sighting_id in sighting_ids]

    def create_individual(self, index, name):
        decisions.create_individual(self.catalogue, self.get_image_ids(index), name)


@pytest.fixture
def open_review(tmp_path):
    with contextlib.ExitStack() as stack:

        def open_review(animals, **options):
            path = tmp_path / "tigers.db"
            sighting_ids = BUILDER["build_survey_catalogue"](path, animals, **options)
            return Review(stack.enter_context(open_catalogue(path)), sighting_ids)

        yield open_review


def test_stored_proposals_name_each_animal_once(open_review):
    review = open_review([1, 2, 2, None, 2, 1])
    assert [(item.proposal, item.verdict) for item in review.catalogue.list_sightings()] == [
        ("group-2", "new"),
        ("group-1", "new"),
        ("group-1", "match"),
        (None, "unusable"),
        ("group-1", "match"),
        ("group-2", "match"),
    ]
    assert review.list_names() == [item.proposal for item in review.catalogue.list_sightings()]


def test_queue_starts_with_the_largest_animal_and_ends_with_skipped_sightings(open_review):
    review = open_review([3, 1, 2, 2, None, 2, 1])
    decisions.skip_sighting(review.catalogue, review.sighting_ids[0])
    order = review.to_indices(review.queue.list_pending())
    assert (order[0] in (2, 3, 5), order[1] in (1, 6), order[-2:]) == (True, True, [4, 0])
    assert review.to_indices(review.queue.list_unidentified()) == [4]
    assert (review.queue.pending_count, review.queue.sighting_count) == (7, 7)


def test_naming_one_sighting_makes_its_group_firm_matches_until_undone(open_review):
    review = open_review([1, 1, 1, 2])
    review.create_individual(1, "Raja")
    (group,) = review.queue.list_groups()
    assert (group.name, group.is_confirmed) == ("Raja", True)
    assert sorted(review.to_indices(group.sighting_ids)) == [0, 2]
    assert set(group.reference_image_ids) == set(review.get_image_ids(1))
    assert review.to_indices(review.queue.list_pending(1)) == [3]
    candidate = review.get_item(2).candidates[0]
    assert (candidate.name, candidate.is_firm, len(candidate.pairs)) == ("Raja", True, 2)
    assert {pair.image_id for pair in candidate.pairs} == set(review.get_image_ids(1))
    assert (candidate.last_station, candidate.sighting_count) == ("S02", 1)
    assert candidate.distance_metres == pytest.approx(3030, abs=20)
    decisions.undo_edit(review.catalogue)
    assert review.list_names() == ["group-1"] * 3 + ["group-2"]


def test_proposed_animal_is_one_group_without_its_skipped_sightings(open_review):
    review = open_review([1, 1, 1, 2])
    decisions.skip_sighting(review.catalogue, review.sighting_ids[1])
    (group,) = review.queue.list_groups()
    assert (group.name, group.is_confirmed, group.reference_image_ids) == ("group-1", False, ())
    assert sorted(review.to_indices(group.sighting_ids)) == [0, 2]


def test_weak_match_is_a_candidate_and_confirming_it_names_the_group(open_review):
    review = open_review([1, 1, 1], weak=[2])
    item = review.get_item(2)
    candidate = item.candidates[0]
    assert (item.individual, item.verdict) == ("group-2", "uncertain")
    assert (candidate.name, candidate.is_firm) == ("group-1", False)
    shown = review.catalogue.get_sighting(candidate.sighting_id)
    decisions.create_individual(review.catalogue, item.sighting.image_ids + shown.image_ids)
    assert (review.list_names(), review.queue.pending_count) == (["tiger-1"] * 3, 1)


def test_event_seen_from_both_sides_joins_a_left_and_a_right_flank(open_review):
    review = open_review([1, 1, 1], sides={0: ["left"], 1: ["right"]})
    assert review.list_names() == ["group-1"] * 3


def test_one_tiger_is_not_in_two_places_at_once(open_review):
    review = open_review([1, 1], visits={0: ("S01", NOON), 1: ("S04", NOON + timedelta(minutes=1))})
    assert review.list_names() == ["group-1", "group-2"]
    (candidate,) = review.get_item(1).candidates
    assert not candidate.is_firm
    assert candidate.conflict == "it cannot travel between S04 and S01 in 60 seconds"


def test_two_individuals_are_never_merged_but_are_suspected_duplicates(open_review):
    review = open_review([1, 1, 1])
    review.create_individual(0, "Raja")
    assert review.queue.list_duplicates(review.catalogue) == []
    review.create_individual(1, "Sultan")
    write_proposals(review.catalogue)
    assert review.list_names()[:2] == ["Raja", "Sultan"]
    assert (review.get_item(2).verdict, review.queue.list_groups()) == ("uncertain", [])
    (duplicate,) = review.queue.list_duplicates(review.catalogue)
    assert (duplicate.first, duplicate.second, duplicate.kind) == ("Raja", "Sultan", "stripes")
    assert duplicate.image_ids[0] in review.get_image_ids(0)
    decisions.mark_distinct(review.catalogue, "Sultan", "Raja")
    assert review.queue.list_duplicates(review.catalogue) == []


def test_withdrawn_sighting_is_not_proposed_again(open_review):
    review = open_review([1, 1, 1])
    review.create_individual(0, "Raja")
    decisions.withdraw_images(review.catalogue, review.get_image_ids(1))
    write_proposals(review.catalogue)
    item = review.get_item(1)
    assert (item.verdict, item.candidates[0].name) == ("uncertain", "Raja")
    assert review.list_names() == ["Raja", item.sighting.proposal, "Raja"]
    assert item.sighting.proposal != "Raja"


def test_flanks_named_separately_are_proposed_as_a_link(open_review):
    review = open_review([1])
    for image_id, name in zip(review.get_image_ids(0), ("L1", "R1")):
        decisions.create_individual(review.catalogue, [image_id], name)
    (link,) = review.queue.list_duplicates(review.catalogue)
    assert (link.first, link.second, link.kind) == ("L1", "R1", "left-right link")


def test_facing_card_added_after_review_is_proposed_as_the_same_tiger(open_review):
    review = open_review([1], sides={0: ["left"]}, visits={0: ("S01", NOON)})
    review.create_individual(0, "Raja")
    catalogue, (left,) = review.catalogue, review.get_item(0).images
    with catalogue.open_edit("survey", "surveyed CamB") as edit_id:
        file_id, image_id = BUILDER["insert_sighting_image"](
            catalogue, edit_id, "S01", NOON, "right"
        )
        event = NewEvent(
            station="S01",
            start=NOON,
            end=NOON,
            file_ids=[left.file_id, file_id],
            image_groups=[[left.image_id, image_id]],
        )
        catalogue.write_events([event])
    item = review.queue.get_item(*review.queue.list_pending())
    assert (item.individual, item.verdict, item.candidates[0].pairs) == ("Raja", "match", ())


def test_queue_after_random_decisions_equals_a_new_queue(open_review):
    review = open_review([index % 4 for index in range(16)], weak=[5])
    catalogue, rng = review.catalogue, create_rng(0, "random decisions")
    for step in range(60):
        sighting = rng.choice(catalogue.list_sightings())
        image_ids = sighting.image_ids
        names = sorted(catalogue.get_individual_names()) or ["nobody"]
        function, *arguments = [
            (decisions.create_individual, image_ids),
            (decisions.confirm_images, image_ids, str(rng.choice(names))),
            (decisions.reject_images, image_ids, "not a tiger"),
            (decisions.split_sighting, sighting.sighting_id, image_ids[:1]),
            (decisions.merge_individuals, names[0], names[-1]),
            (decisions.remove_individual, names[0]),
            (decisions.assign_side, image_ids[:1], "right"),
            (decisions.undo_edit, "decision"),
            (decisions.undo_edit, "decision"),
            (decisions.redo_edit, "decision"),
        ][rng.integers(10)]
        with contextlib.suppress(TigersynthError):  # such as nothing to undo
            function(catalogue, *arguments)
        if step % 7 == 6:  # several decisions can precede one refresh
            continue
        queue, expected_queue = review.queue, Review(catalogue, []).queue
        assert sorted(queue.list_pending()) == sorted(expected_queue.list_pending())
        assert queue.list_duplicates(catalogue) == expected_queue.list_duplicates(catalogue)
        for expected in catalogue.list_sightings():
            item = queue.get_item(expected.sighting_id, candidate_count=0)
            assert item.sighting == expected
            assert expected.state == "pending" or item.individual == expected.individual


def cluster_nodes(nodes, matches):
    """Return the sorted clusters of `nodes` with `matches` of (first, second, channel, ratio)."""
    edges = {node_id: [] for node_id in nodes}
    for first, second, channel, ratio in matches:
        edges[first].append(Edge(second, channel, ratio, 0, 0, 0))
        edges[second].append(Edge(first, channel, ratio, 0, 0, 0))
    clustering = Clustering(edges, lambda *visits: False)
    clustering.update_nodes(nodes)
    return sorted(sorted(cluster.node_ids) for cluster in clustering.clusters)


def test_two_moderate_flanks_link_where_one_does_not():
    nodes = dict.fromkeys([1, 2], Node(None, frozenset([LEFT, RIGHT])))
    assert cluster_nodes(nodes, [(1, 2, LEFT, 50)]) == [[1], [2]]
    assert cluster_nodes(nodes, [(1, 2, LEFT, 50), (1, 2, RIGHT, 50)]) == [[1, 2]]


def test_two_tigers_of_one_frame_differ_even_through_a_third_sighting():
    left = frozenset([LEFT])
    nodes = {
        1: Node(None, left, excluded_ids=frozenset([2])),
        2: Node(None, left, excluded_ids=frozenset([1])),
        3: Node(None, left),
    }
    assert cluster_nodes(nodes, [(1, 3, LEFT, 1e5), (2, 3, LEFT, 1e4)]) == [[1, 3], [2]]


def test_one_false_match_does_not_join_two_large_animals():
    animals = [list(range(1, 21)), list(range(21, 41))]
    matches = [(a, b, LEFT, 1e4) for ids in animals for a in ids for b in ids if a < b]
    nodes = dict.fromkeys(range(1, 41), Node(None, frozenset([LEFT])))
    assert cluster_nodes(nodes, [*matches, (20, 40, LEFT, 5e3)]) == animals


def test_review_queue_imports_no_torch():
    script = "import sys, reid.survey.review_queue; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
