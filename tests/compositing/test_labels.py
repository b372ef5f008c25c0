"""The labels of a rendered run, checked against the pixels of its images."""

import dataclasses
import json

import cv2
import numpy as np
import pytest

import tigersynth
from synth.ace.sequence import MINUTIA_NAMES
from synth.ace.text import parse_sequence
from synth.body.model import KEYPOINTS
from synth.common.arrays import sample_bilinear
from synth.compositing.captions import build_caption
from synth.compositing.labels import KEYPOINT_OUTSIDE, KEYPOINT_VISIBLE

MAP_PIXELS_PER_METRE = 256


@pytest.fixture(scope="module")
def labelled_images(rendered_run):
    return [tigersynth.labels(rendered_run, image_id) for image_id in range(0, 144, 2)]


def read_coat_record(run, identity):
    return json.loads(run.get_coat_path(identity, ".json").read_text())


def test_stored_label_keys_keep_their_names_and_order(rendered_run):
    records = json.loads(min(rendered_run.glob("labels/*.json")).read_text())
    assert list(records[0]) == [
        *("image_id", "identity", "animal", "path", "mask", "split", "orientation", "camera"),
        *("pose", "scene", "light", "background", "mirrored", "affine", "bbox", "keypoints"),
        *("ace", "caption", "minutiae"),
    ]
    minutia_keys = {tuple(minutia) for record in records for minutia in record["minutiae"]}
    assert minutia_keys == {("index", "type", "place", "crossing", "row", "u")}


def test_skin_coordinates_map_to_the_stripes_in_the_image(render_resources, labelled_images):
    assert {labels["mirrored"] for labels in labelled_images} == {True, False}
    for labels in labelled_images:
        skin, grey = labels["skin"], labels["image"].mean(2).astype(np.float32)
        assert (np.isnan(skin[..., 0]) == ~labels["mask"]).all()
        is_flank = (abs(skin[..., 0] - 1.25) < 0.55) & (abs(skin[..., 1] - 0.3) < 0.18)
        high_pass = (grey - cv2.blur(grey, (11, 11)))[is_flank]
        map_points = skin[is_flank] * MAP_PIXELS_PER_METRE
        correlations = []
        for identity in (labels["identity"], labels["identity"] ^ 1):
            stripes = sample_bilinear(render_resources.run.read_stripe_map(identity), map_points)
            correlations.append(np.corrcoef(stripes, high_pass)[0, 1])
        visible_flank_correlation, opposite_flank_correlation = correlations
        assert visible_flank_correlation > opposite_flank_correlation + 0.1


def test_caption_is_the_coat_sequence_with_hidden_minutiae_marked(
    render_resources, labelled_images
):
    for labels in labelled_images:
        coat = parse_sequence(read_coat_record(render_resources.run, labels["identity"])["ace"])
        visible_indices = {coat.minutia_indices[minutia["index"]] for minutia in labels["minutiae"]}
        expected_tokens = tuple(
            token if index in visible_indices or token == "/" else "?"
            for index, token in enumerate(coat.tokens)
        )
        caption = parse_sequence(labels["caption"])
        expected = dataclasses.replace(coat, tokens=expected_tokens, facing=labels["orientation"])
        assert caption == expected
        assert caption.tokens == parse_sequence(labels["ace"]).tokens
        assert [minutia["type"] for minutia in labels["minutiae"]] == [
            MINUTIA_NAMES[caption.tokens[index]] for index in caption.minutia_indices
        ]
    assert np.mean([len(labels["minutiae"]) for labels in labelled_images]) > 15


def test_labelled_crossing_has_the_skin_coordinates_of_its_minutia(
    render_resources, labelled_images
):
    errors_metres = []
    for labels in labelled_images:
        coat_minutiae = read_coat_record(render_resources.run, labels["identity"])["minutiae"]
        for minutia in labels["minutiae"]:
            x, y = np.round(minutia["crossing"]).astype(int)
            expected = np.divide(coat_minutiae[minutia["index"]]["crossing"], MAP_PIXELS_PER_METRE)
            errors_metres.append(np.linalg.norm(labels["skin"][y, x] - expected))
    assert np.nanpercentile(errors_metres, 98) < 0.025


def test_keypoints_have_the_correct_side_in_mirrored_images(labelled_images):
    hip_visibilities = []
    for labels in labelled_images:
        keypoints = dict(zip(KEYPOINTS, np.reshape(labels["keypoints"], (15, 3))))
        near_side = labels["orientation"]
        far_side = "right" if near_side == "left" else "left"
        assert labels["bbox"] == list(cv2.boundingRect(labels["mask"].view(np.uint8)))
        if KEYPOINT_OUTSIDE not in (keypoints["nose"][2], keypoints["tail"][2]):
            assert (keypoints["nose"][0] < keypoints["tail"][0]) == (near_side == "left")
        x, y, flag = keypoints[f"{near_side}_hip"]
        if flag == KEYPOINT_VISIBLE and labels["mask"][round(y), round(x)]:
            assert labels["skin"][round(y), round(x)] == pytest.approx((1.68, 0.5), abs=0.16)
        hip_visibilities.append(
            [keypoints[f"{side}_hip"][2] == KEYPOINT_VISIBLE for side in (near_side, far_side)]
        )
    near_visible_fraction, far_visible_fraction = np.mean(hip_visibilities, 0)
    assert near_visible_fraction > 0.8
    assert far_visible_fraction < 0.4


@pytest.mark.parametrize(
    ("opening_width", "blur_radius", "expected_tokens"),
    [(2.1, 0, "e/"), (1.9, 0, "?/"), (2.5, 3, "?/")],
)
def test_caption_omits_openings_narrower_than_two_pixels_or_the_blur_radius(
    opening_width, blur_radius, expected_tokens
):
    minutia = {
        "type": "enclosure",
        "row": 0,
        "crossing": (9, 20),
        "keypoints": [(9, 20)] * 6,
        "opening": [(9, 20), (9 + opening_width, 20)],
    }

    def project_points(points):
        return points * 100, np.ones(len(points), bool)

    sequence, _ = build_caption([minutia], 100, (0.1, 0.5), project_points, blur_radius, "left")
    assert "".join(sequence.tokens) == expected_tokens
