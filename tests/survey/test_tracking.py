"""Separating the tigers of one event."""

from reid.survey.tracking import Detection, separate_tigers

ADULT, CUB = 0.5, 0.2  # box widths


def separate(*rows, identities=None, doubtful=()):
    """Return the sorted tigers among rows of (camera, seconds, x, width); IDs are row indices.

    `identities` holds the flank of each row whose stripes can be read, such as "left 1".
    """
    identities = identities or {}

    def relate(*tracks):
        first, second = ({identities.get(item.image_id) for item in t} - {None} for t in tracks)
        if first & second:
            return "same"
        sides = [{flank.split()[0] for flank in flanks} for flanks in (first, second)]
        return "different" if sides[0] & sides[1] else "unknown"

    detections = [
        Detection(
            index,
            (camera, seconds),
            camera,
            seconds,
            (x, 0.4, width, width / 2),
            quality=float(index in identities),
            is_doubtful=index in doubtful,
        )
        for index, (camera, seconds, x, width) in enumerate(rows)
    ]
    return separate_tigers(detections, relate)


def test_one_tiger_links_both_flanks_and_carries_its_poor_frames():
    rows = [(camera, seconds, 0.2 * seconds, ADULT) for camera in "AB" for seconds in range(3)]
    (tiger,) = separate(*rows, identities={1: "left 1", 5: "right 1"}, doubtful=[0])
    assert (tiger[:2], sorted(tiger), tiger[-1]) == ([1, 5], list(range(6)), 0)


def test_mother_and_cub_are_tracked_by_position_and_size():
    rows = [("A", 0, 0.3, ADULT), ("A", 0, 0.0, CUB), ("A", 1, 0.3, CUB), ("A", 1, 0.5, ADULT)]
    assert sorted(separate(*rows)) == [[0, 3], [1, 2]]


def test_stripes_overrule_position_when_two_tigers_cross():
    rows = [("A", seconds, x, ADULT) for seconds in (0, 1) for x in (0.0, 0.5)]
    identities = {0: "left 1", 1: "left 2", 2: "left 2", 3: "left 1"}
    assert sorted(separate(*rows, identities=identities)) == [[0, 3], [1, 2]]


def test_flanks_of_several_tigers_are_not_linked():
    rows = [("A", 0, 0.5, ADULT), ("A", 0, 0.0, CUB), ("B", 0, 0.0, ADULT)]
    identities = {0: "left 1", 1: "left 2", 2: "right 1"}
    assert sorted(separate(*rows, identities=identities)) == [[0], [1], [2]]


def test_follower_with_other_stripes_is_a_second_tiger():
    rows = [("A", 0, 0.3, ADULT), ("A", 20, 0.3, ADULT)]
    assert separate(*rows, identities={0: "left 1", 1: "left 2"}) == [[0], [1]]
    assert separate(*rows, identities={0: "left 1"}) == [[0, 1]]
    assert separate(*rows, identities={0: "left 1", 1: "right 1"}) == [[0, 1]]


def test_doubtful_second_detection_does_not_prevent_the_link():
    rows = [("A", 0, 0.8, CUB), ("A", 0, 0.2, ADULT), ("B", 0, 0.2, ADULT)]
    assert separate(*rows, doubtful=[0]) == [[1, 2], [0]]
