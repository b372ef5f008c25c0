import json

import numpy as np

from synth.body.model import Body
from synth.io.npz import read_npz, write_npz

# The keys of `body.npz` in format 1, each with the field of `Body` that it stores.
ARRAY_FIELDS_BY_KEY = {
    "vertices": "vertices",
    "faces": "faces",
    "uv": "uv",
    "chart": "skin_chart",
    "joints": "joint_positions",
    "weights": "skin_weights",
    "tone": "tone",
    "marks": "marks",
    "fur_regions": "fur_region_weights",
    "whiskers": "whiskers",
    "keypoints": "keypoints",
}
JSON_FIELDS_BY_KEY = {
    "stretch": "stretch_percent",
    "parents": "joint_parents",
    "names": "joint_names",
    "chains": "joint_chains",
    "keypoint_joints": "keypoint_joints",
}


def test_body_is_stored_under_format_1_keys(tiger_body, tmp_path):
    write_npz(tmp_path / "body.npz", tiger_body)
    loaded_body = read_npz(tmp_path / "body.npz", Body)
    with np.load(tmp_path / "body.npz") as archive:
        assert archive.files == [*ARRAY_FIELDS_BY_KEY, "json"]
        json_values = json.loads(str(archive["json"]))
        assert list(json_values) == list(JSON_FIELDS_BY_KEY)
        stored_values = dict(archive) | json_values
    for key, field_name in (ARRAY_FIELDS_BY_KEY | JSON_FIELDS_BY_KEY).items():
        np.testing.assert_equal(stored_values[key], getattr(tiger_body, field_name))
        np.testing.assert_equal(getattr(loaded_body, field_name), getattr(tiger_body, field_name))
