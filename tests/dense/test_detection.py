"""Finding every tiger: the detector's votes, the second stage, and the bundled model."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch

from reid.dense import detection
from reid.dense.detector import compute_box_iou
from reid.dense.features import FlankFeatures
from reid.dense.quality import is_doubtful_tiger
from reid.settings import BUNDLED_MODEL
from reid.storage.model_directory import ModelDirectory
from synth.compositing.backgrounds import generate_background
from synth.io.images import list_images, read_image
from synth.runs.directory import RunDirectory


@pytest.fixture(scope="module")
def model():
    return ModelDirectory.from_name(BUNDLED_MODEL).load_model()


@pytest.fixture(scope="module")
def forest():
    grey = cv2.cvtColor(generate_background(99, 0).image, cv2.COLOR_RGB2GRAY)
    return cv2.resize(grey, (1536, 1152))


@pytest.fixture(scope="module")
def paste_tigers(rendered_run, forest):
    """Return a function from (left, width) pairs to a frame and its tigers' centres."""
    rows = [
        row for row in RunDirectory(rendered_run).read_metadata() if int(row["camera"]) % 3 == 0
    ]
    rows = [row for row in rows if row["light"] in ("sun", "overcast")]

    def paste_tigers(*placements):
        frame, centres = forest.copy(), []
        for row, (left, width) in zip(rows, placements):
            image, mask = (cv2.imread(str(rendered_run / row[key]), 0) for key in ("path", "mask"))
            size = (width, width * image.shape[0] // image.shape[1])
            image, mask = (cv2.resize(a, size, interpolation=cv2.INTER_AREA) for a in (image, mask))
            region = frame[650 : 650 + size[1], left : left + width]
            is_coat = mask[:, : region.shape[1]] > 127
            region[is_coat] = image[:, : region.shape[1]][is_coat]
            centres.append(np.add(np.argwhere(is_coat).mean(0)[::-1], (left, 650)))
        return frame, centres

    return paste_tigers


@pytest.mark.parametrize(
    "placements",
    [
        pytest.param([(600, 230)], id="small"),
        pytest.param([(1150, 600)], id="cut by the edge"),
        pytest.param([(100, 500), (850, 450)], id="two tigers"),
    ],
)
def test_each_tiger_gets_one_box(model, paste_tigers, placements):
    frame, centres = paste_tigers(*placements)
    (predictions,) = model.find_animals([frame])
    boxes = sorted((prediction.body_box for prediction in predictions), key=lambda box: box[0, 0])
    assert len(boxes) == len(centres)
    assert all(((box[0] < point) & (point < box[1])).all() for box, point in zip(boxes, centres))


def test_empty_trap_frames_hold_no_tiger(model, shared_directory):
    paths = list_images(shared_directory / "traps/empty")[::4]
    frames = [cv2.cvtColor(read_image(path, 1536), cv2.COLOR_RGB2GRAY) for path in paths]
    assert model.find_animals(frames) == [[]] * len(paths)


@pytest.mark.parametrize(("score", "expected_count"), [(0.9, 1), (0.5, 0)])
def test_only_strong_proposal_without_stripes_is_doubtful_tiger(
    model, forest, monkeypatch, score, expected_count
):
    proposal = detection.Proposal(np.array([(500.0, 600), (900, 850)]), score)
    monkeypatch.setattr(detection, "propose_boxes", lambda *_: [replace(proposal)])
    (predictions,) = model.find_animals([cv2.GaussianBlur(forest, (0, 0), 20)])
    assert len(predictions) == expected_count
    for prediction in predictions:
        assert is_doubtful_tiger(FlankFeatures.from_prediction(prediction))
        assert prediction.window.mean(0) == pytest.approx(proposal.box.mean(0))


def test_votes_that_agree_become_one_proposal_in_image_pixels():
    def run_detector(image):
        fractions = torch.tensor(
            [(0.1, 0.1, 0.3, 0.3), (0.1, 0.1, 0.31, 0.3), (0.6, 0.6, 0.8, 0.8)]
        )
        return torch.tensor([0.9, 0.8, 0.5]), fractions * len(image)

    first, second = detection.propose_boxes(run_detector, np.zeros((1000, 1000), np.uint8))
    np.testing.assert_allclose(first.box, [(100, 100), (304, 300)], atol=2)
    np.testing.assert_allclose(second.box, [(600, 600), (800, 800)], atol=1)
    assert (first.score, second.score) == pytest.approx((0.9, 0.5))


def test_box_iou_of_known_boxes():
    boxes = torch.tensor([(0.0, 0, 2, 2), (1, 0, 3, 2), (5, 5, 6, 6)])
    assert compute_box_iou(boxes[0], boxes).tolist() == pytest.approx([1, 1 / 3, 0])
