import pytest

import tigersynth
from reid.catalogue.database import open_catalogue
from synth.common.errors import TigersynthError


def test_undo_reverts_each_edit_in_reverse_order(catalogue_copy, get_views, get_side_counts):
    states = [{}, get_side_counts(catalogue_copy)]
    for apply_edit in (
        lambda: tigersynth.enroll(catalogue_copy, get_views(8)[0], name="Bheem"),
        lambda: tigersynth.rename(catalogue_copy, "007", "Bond"),
        lambda: tigersynth.link(catalogue_copy, "Bond", "Rani"),
        lambda: tigersynth.merge(catalogue_copy, "Bheem", "Raja"),
        lambda: tigersynth.remove(catalogue_copy, "=1+1 <b>"),
    ):
        apply_edit()
        states.append(get_side_counts(catalogue_copy))
    assert states.pop() == {"Raja": (3, 2), "Bond": (2, 2)}
    for expected_state in reversed(states):
        tigersynth.undo(catalogue_copy)
        assert get_side_counts(catalogue_copy) == expected_state
    with pytest.raises(TigersynthError, match="nothing to undo"):
        tigersynth.undo(catalogue_copy)
    assert tigersynth.redo(catalogue_copy) == {"redone": "enrolled 10 photographs"}
    assert get_side_counts(catalogue_copy) == states[1]


def test_undo_of_enroll_that_changed_nothing_changes_nothing(
    catalogue_copy, enrolled_directory, get_side_counts
):
    initial_counts = get_side_counts(catalogue_copy)
    tigersynth.enroll(catalogue_copy, enrolled_directory)
    assert tigersynth.undo(catalogue_copy) == {"undone": "enrolled 10 photographs (no change)"}
    assert get_side_counts(catalogue_copy) == initial_counts


@pytest.mark.parametrize(
    ("command", "names", "expected_message"),
    [
        ("link", ("Raja", "007"), "each have a left flank"),
        ("rename", ("Raja", "007"), "merge them"),
        ("merge", ("Raja", "Raja"), "with itself"),
        ("remove", ("Rajah",), 'no individual "Rajah". Did you mean "Raja"'),
    ],
)
def test_invalid_edit_is_rejected(catalogue_copy, command, names, expected_message):
    with pytest.raises(TigersynthError, match=expected_message):
        getattr(tigersynth, command)(catalogue_copy, *names)


def test_undo_restores_overwritten_station(catalogue_copy, enrolled_directory):
    for station in ("A", "B"):
        report = tigersynth.enroll(catalogue_copy, enrolled_directory, station=station)
        assert report["updated"] == 10
    for expected_station in ("A", None):
        tigersynth.undo(catalogue_copy)
        with open_catalogue(catalogue_copy) as opened_catalogue:
            assert {image.station for image in opened_catalogue.list_images()} == {expected_station}
