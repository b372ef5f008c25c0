import json
from dataclasses import dataclass, field

import numpy as np

from synth.io.npz import get_stored_keys, read_npz, stored_as, write_npz


@dataclass(frozen=True)
class ExampleRecord:
    radiance: np.ndarray = field(metadata=stored_as("plain"))
    depth: np.ndarray
    scene_index: int = field(metadata=stored_as("scene"))


def test_fields_are_written_and_read_under_their_stored_keys(tmp_path):
    write_npz(path := tmp_path / "record.npz", ExampleRecord(np.ones(2), np.zeros(3), 7))
    with np.load(path) as archive:
        assert archive.files == ["plain", "depth", "json"]
        assert json.loads(str(archive["json"])) == {"scene": 7}
    record = read_npz(path, ExampleRecord)
    assert (record.radiance.tolist(), record.depth.shape, record.scene_index) == ([1, 1], (3,), 7)


def test_stored_keys_default_to_field_names():
    expected = {"radiance": "plain", "depth": "depth", "scene_index": "scene"}
    assert get_stored_keys(ExampleRecord) == expected
