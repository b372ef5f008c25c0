import contextlib

import pytest

from reid.catalogue import decisions
from reid.catalogue.conflicts import ConflictError, compute_distance, is_impossible_travel
from reid.catalogue.database import Deployment
from synth.common.errors import TigersynthError
from synth.common.rng import create_rng


def read_state(catalogue):
    return (
        catalogue.list_images(),
        catalogue.list_sightings(),
        catalogue.list_individuals(),
        catalogue.list_distinct_pairs(),
    )


def test_accepting_a_group_creates_an_individual_and_confirms_only_that_sighting(survey):
    assert decisions.confirm_images(survey, [1, 2], "group-1").individual == "tiger-1"
    first, last = survey.get_sighting(1), survey.get_sighting(4)
    assert (first.state, first.individual, first.is_pinned) == ("confirmed", "tiger-1", True)
    assert (last.state, last.individual, last.proposal) == ("pending", None, "tiger-1")


def test_decision_on_one_image_splits_it_from_its_sighting(survey):
    decisions.create_individual(survey, [6, 7], "Raja")
    decisions.withdraw_images(survey, [7])
    assert [(item.image_ids, item.state) for item in survey.list_event_sightings(3)] == [
        ((6,), "confirmed"),
        ((7,), "pending"),
    ]
    with pytest.raises(TigersynthError, match="some but not all"):
        decisions.split_sighting(survey, 3, [4, 5])


@pytest.mark.parametrize("force", [False, True])
def test_two_tigers_of_one_frame_are_never_one_individual(survey, force):
    decisions.create_individual(survey, [1, 2], "Mother")
    decisions.create_individual(survey, [3], "Cub")
    state = read_state(survey)
    for decide in (
        lambda: decisions.merge_individuals(survey, "Cub", "Mother", force=force),
        lambda: decisions.confirm_images(survey, [3], "Mother", force=force),
        lambda: decisions.create_individual(survey, [1, 3], force=force),
    ):
        with pytest.raises(ConflictError, match=r"two tigers in one frame of 0-left\.jpg"):
            decide()
    assert read_state(survey) == state


def test_impossible_journey_is_conflict_unless_forced(survey):
    decisions.create_individual(survey, [1, 2], "Raja")
    decisions.confirm_images(survey, [6, 7], "Raja")
    with pytest.raises(ConflictError, match='"S1", 3000 m away') as error:
        decisions.confirm_images(survey, [4, 5], "Raja")
    assert error.value.can_force
    assert decisions.confirm_images(survey, [4, 5], "Raja", force=True).image_count == 2


def test_stations_without_coordinates_conflict_only_in_the_same_second():
    assert [is_impossible_travel(seconds, None) for seconds in (0, 1)] == [True, False]
    first, second = (Deployment(station="S", latitude=60, longitude=n) for n in (0, 1))
    assert compute_distance(first, second) == pytest.approx(55_597, abs=2)


def test_attributes_and_distinct_pairs_follow_rename_and_merge(survey):
    for image_id, name in ((1, "A"), (7, "B"), (3, "C")):
        decisions.create_individual(survey, [image_id], name)
    decisions.set_attributes(survey, "A", sex="female", age_class=None, notes="collar")
    decisions.set_attributes(survey, "B", sex="male", age_class="adult", notes="scar")
    decisions.mark_distinct(survey, "B", "C")
    with pytest.raises(ConflictError, match="one is male and the other female"):
        decisions.link_individuals(survey, "A", "B")
    decisions.link_individuals(survey, "A", "B", force=True)
    decisions.rename_individual(survey, "A", "Rani")
    rani = survey.get_individual("Rani")
    assert (rani.sex, rani.age_class, rani.notes) == ("female", "adult", "collar\nscar")
    assert survey.list_distinct_pairs() == {frozenset(("Rani", "C"))}
    decisions.create_individual(survey, [4], "A")
    assert survey.get_individual("A").sex is None


@pytest.mark.parametrize("name", ["NA", "n/a", "Unknown 2", "?", "raja"])
def test_placeholder_or_respelt_name_is_rejected(survey, name):
    decisions.create_individual(survey, [1], "Raja")
    with pytest.raises(TigersynthError, match=r"placeholder|differ only in case"):
        decisions.create_individual(survey, [3], name)


def test_decisions_in_one_edit_are_atomic_and_one_undo_step(survey):
    state = read_state(survey)
    with pytest.raises(ConflictError), survey.open_edit("decision", "accepted a grid"):
        decisions.create_individual(survey, [1, 2], "Raja")
        decisions.confirm_images(survey, [3], "Raja")
    assert read_state(survey) == state
    with survey.open_edit("decision", "accepted a grid"):
        decisions.create_individual(survey, [1, 2], "Raja")
        decisions.reject_images(survey, [3], "not a tiger")
    assert decisions.undo_edit(survey, "decision").summary == "accepted a grid"
    assert read_state(survey) == state
    with pytest.raises(TigersynthError, match="nothing to undo"):
        decisions.undo_edit(survey, "decision")


@pytest.mark.parametrize("seed", range(4))
def test_undo_and_redo_restore_every_state_of_random_decisions(survey, seed):
    rng = create_rng(seed, "decisions")
    survey.execute("PRAGMA synchronous = OFF")

    def draw_images():
        return rng.integers(1, 8, rng.integers(1, 3)).tolist()

    def draw_name():
        return str(rng.choice(["A", "B", "C", "tiger-1", "group-1"]))

    actions = (
        lambda: decisions.create_individual(survey, draw_images(), draw_name()),
        lambda: decisions.create_individual(survey, draw_images()),
        lambda: decisions.confirm_images(survey, draw_images(), draw_name()),
        lambda: decisions.reject_images(survey, draw_images(), "unidentifiable"),
        lambda: decisions.withdraw_images(survey, draw_images()),
        lambda: decisions.assign_side(survey, draw_images(), "right"),
        lambda: decisions.skip_sighting(survey, int(rng.integers(1, 6))),
        lambda: decisions.merge_individuals(survey, draw_name(), draw_name(), force=True),
        lambda: decisions.rename_individual(survey, draw_name(), draw_name()),
        lambda: decisions.mark_distinct(survey, draw_name(), draw_name()),
        lambda: decisions.set_attributes(
            survey, draw_name(), sex="male", age_class=None, notes="n"
        ),
    )
    states = [read_state(survey)]
    for _ in range(80):
        with contextlib.suppress(TigersynthError):
            actions[rng.integers(len(actions))]()
            states.append(read_state(survey))
        assert read_state(survey) == states[-1]
        images, sightings, *_ = states[-1]
        keys = [(image.frame_key, image.individual) for image in images if image.individual]
        assert len(keys) == len(set(keys))
        for sighting in sightings:
            labels = {
                (item.state, item.individual) for item in survey.get_images(sighting.image_ids)
            }
            assert labels == {(sighting.state, sighting.individual)}
    assert len(states) > 25
    for toggle, expected_states in (
        (decisions.undo_edit, states[-2::-1]),
        (decisions.redo_edit, states[1:]),
    ):
        for expected_state in expected_states:
            toggle(survey)
            assert read_state(survey) == expected_state
