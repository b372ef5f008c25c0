import json
from pathlib import Path

import pytest

from reid.catalogue.inputs import ImageInput
from reid.catalogue.megadetector import apply_detections
from synth.common.errors import TigersynthError

BOX = (0.62, 0.55, 0.31, 0.33)  # around the tiger in `trap_frame`
OTHER_BOX = (0.0, 0.0, 0.3, 0.3)


def create_detection(box=BOX, category="1", confidence=0.9):
    return {"category": category, "conf": confidence, "bbox": box}


@pytest.fixture
def write_output(tmp_path, monkeypatch):
    """Work in `tmp_path`, and return a function that writes MegaDetector's JSON there."""
    monkeypatch.chdir(tmp_path)

    def write_output(detections_by_file, **other_keys):
        images = [
            {"file": file, "detections": detections}
            | {"failure": "Failure image access" if detections is None else None}
            for file, detections in detections_by_file.items()
        ]
        Path("output.json").write_text(json.dumps({"images": images} | other_keys))
        return Path("output.json")

    return write_output


def get_boxes(output_path, *image_paths):
    """Return the box of each resulting input: None for the whole image, "empty" for no animal."""
    inputs = apply_detections([ImageInput(Path(path)) for path in image_paths], output_path)
    return ["empty" if source.is_empty else source.box for source in inputs]


def test_each_animal_box_gets_a_result(catalogue, trap_frame, get_verdicts, write_output):
    person = create_detection((0, 0, 1, 1), category="2")
    output_path = write_output(
        {"frame.jpg": [create_detection(), create_detection(OTHER_BOX), person], "empty.jpg": []}
    )
    verdicts = get_verdicts(catalogue, trap_frame, "empty.jpg", boxes=output_path)
    assert verdicts == [("match", "007"), ("no tiger", None), ("no tiger", None)]


def test_unlisted_image_is_rejected(write_output):
    with pytest.raises(TigersynthError, match="does not list"):
        get_boxes(write_output({"A/1.jpg": []}), "B/1.jpg")


def test_non_finite_confidence_is_rejected(write_output):
    output_path = write_output({"1.jpg": [create_detection(confidence=float("nan"))]})
    with pytest.raises(TigersynthError, match=r"detections\.0\.conf: .* finite"):
        get_boxes(output_path, "1.jpg")


def test_image_that_megadetector_failed_to_read_is_searched_whole(write_output):
    assert get_boxes(write_output({"1.jpg": None}), "1.jpg") == [None]


@pytest.mark.parametrize("second_path", ["B/1.jpg", "B/2.jpg"])
@pytest.mark.parametrize("prefix", ["", "D:\\A\\"])
def test_output_for_one_card_applied_to_two_is_ambiguous(write_output, prefix, second_path):
    output_path = write_output({f"{prefix}1.jpg": [create_detection()], f"{prefix}2.jpg": []})
    assert get_boxes(output_path, "A/1.jpg", "A/2.jpg") == [BOX, "empty"]
    with pytest.raises(TigersynthError, match=f"is ambiguous: A/1.jpg and {second_path}"):
        get_boxes(output_path, "A/1.jpg", second_path)


@pytest.mark.parametrize(
    "prefix", ["", "./", "..\\", "D:\\survey\\", "\\\\server\\share\\survey\\", "/old/survey/"]
)
def test_paths_match_below_any_moved_root(write_output, prefix, caplog):
    output_path = write_output(
        {
            f"{prefix}A\\1.jpg": [create_detection()],
            f"{prefix}B/1.jpg": [create_detection(OTHER_BOX)],
            f"{prefix}1.jpg": [],
            f"{prefix}Zoe\u0301/1.jpg": [],
        }
    )
    paths = ("moved/A/1.jpg", "moved/A/../B/1.jpg", "moved/1.jpg", "moved/Zoé/1.jpg")
    assert get_boxes(output_path, *paths) == [BOX, OTHER_BOX, "empty", "empty"]
    assert ("has moved to" in caplog.text) == ("survey" in prefix)


def test_absolute_path_matches_its_file_or_a_copy_but_no_other(write_output, tmp_path, caplog):
    for directory, content in (("A", "first"), ("copy", "first"), ("B", "other")):
        Path(directory).mkdir()
        Path(directory, "1.jpg").write_text(content)
    output_path = write_output({str(tmp_path / "A/1.jpg"): [create_detection()]})
    assert get_boxes(output_path, "A/1.jpg") == [BOX]
    assert not caplog.records
    assert get_boxes(output_path, "copy/1.jpg") == [BOX]
    with pytest.raises(TigersynthError, match="is a different image"):
        get_boxes(output_path, "B/1.jpg")


def test_same_path_on_two_drives_is_ambiguous(write_output):
    output_path = write_output({"D:\\DCIM\\1.jpg": [create_detection()], "E:\\DCIM\\1.jpg": []})
    with pytest.raises(TigersynthError, match=r"is ambiguous: .* both match"):
        get_boxes(output_path, "DCIM/1.jpg")


def test_box_without_area_is_ignored_with_warning(write_output, caplog):
    flat_detection = create_detection((0.1, 0.5, 0.2, 0))
    output_path = write_output(
        {"1.jpg": [flat_detection, create_detection()], "2.jpg": [flat_detection]}
    )
    assert get_boxes(output_path, "1.jpg", "2.jpg") == [BOX, None]
    assert caplog.text.count("has no area") == 2


def test_box_in_pixels_is_rejected(write_output):
    output_path = write_output({"1.jpg": [create_detection((10, 20, 300, 200))]})
    with pytest.raises(TigersynthError, match=r'file "1\.jpg": a box must be .* from 0 to 1'):
        get_boxes(output_path, "1.jpg")


@pytest.mark.parametrize("name", ["animal", "Animal", "tiger", "wildlife"])
def test_animal_category_is_found_by_name(write_output, name):
    detections = [
        create_detection(OTHER_BOX, category="1"),
        create_detection(category="0"),
        create_detection(OTHER_BOX, category="7"),  # unlisted, which means no detection
    ]
    output_path = write_output(
        {"1.jpg": detections}, detection_categories={"0": name, "1": "person"}
    )
    assert get_boxes(output_path, "1.jpg") == [BOX]


def test_output_without_animal_category_is_rejected(write_output):
    output_path = write_output({"1.jpg": []}, detection_categories={"1": "person"})
    with pytest.raises(TigersynthError, match="has no animal category"):
        get_boxes(output_path, "1.jpg")


@pytest.mark.parametrize(("threshold", "expected_count"), [(0.8, 1), (None, 2), (0.05, 3), (0, 3)])
def test_typical_detection_threshold_selects_boxes(write_output, threshold, expected_count):
    output_path = write_output(
        {"1.jpg": [create_detection(confidence=confidence) for confidence in (0.8, 0.2, 0.1)]},
        info={"detector_metadata": {"typical_detection_threshold": threshold}},
    )
    assert get_boxes(output_path, "1.jpg") == [BOX] * expected_count
