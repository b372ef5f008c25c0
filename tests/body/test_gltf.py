"""Valid and invalid variants of one triangle that is skinned to a chain of five joints."""

import base64
import json

import numpy as np
import pytest

from synth.body.gltf import read_gltf
from synth.common.errors import TigersynthError

JOINT_COUNT = 5
POSITIONS = np.array([(0, 1, 0), (1, 2, 0), (0, 3, 1)], np.float32)
JOINT_POSITIONS = np.array([(0, height, 0) for height in range(1, JOINT_COUNT + 1)])


class GltfBuilder:
    """A document in which each joint is 1 above its parent, and whose buffer is mesh data.bin."""

    def __init__(self):
        self.data = b""
        joints = [
            {"name": f"j{index}", "translation": [0, 1, 0], "children": [index + 1]}
            for index in range(JOINT_COUNT)
        ]
        del joints[-1]["children"]
        self.document = {"asset": {"version": "2.0"}, "nodes": joints}
        self.document |= {"accessors": [], "bufferViews": [], "meshes": [], "skins": []}

    def add_accessor(self, values, element_type):
        index = len(self.document["accessors"])
        self.document["bufferViews"].append(
            {"buffer": 0, "byteOffset": len(self.data), "byteLength": values.nbytes}
        )
        component_type = 5126 if values.dtype == np.float32 else 5121
        self.document["accessors"].append(
            {
                "bufferView": index,
                "componentType": component_type,
                "count": len(values),
                "type": element_type,
            }
        )
        self.data += values.tobytes()
        return index

    def add_skinned_mesh(self, joints, influence_sets, positions=POSITIONS, has_bind_matrices=True):
        """Add a skin of `joints`. Each of `influence_sets` is an index into them, and a weight."""
        attributes = {
            "POSITION": self.add_accessor(positions, "VEC3"),
            "TEXCOORD_0": self.add_accessor(POSITIONS[:, :2] / 3, "VEC2"),
        }
        for set_index, (joint, weight) in enumerate(influence_sets):
            for name, value, dtype in (
                ("JOINTS", joint, np.uint8),
                ("WEIGHTS", weight, np.float32),
            ):
                values = np.array([(value, 0, 0, 0)] * 3, dtype)
                attributes[f"{name}_{set_index}"] = self.add_accessor(values, "VEC4")
        skin = {"joints": joints}
        if has_bind_matrices:
            columns = np.tile(np.eye(4, dtype=np.float32), (len(joints), 1, 1))
            columns[:, 3, :3] = -JOINT_POSITIONS[joints]
            skin["inverseBindMatrices"] = self.add_accessor(columns, "MAT4")
        index = len(self.document["skins"])
        self.document["skins"].append(skin)
        self.document["meshes"].append({"primitives": [{"attributes": attributes}]})
        self.document["nodes"].append({"mesh": index, "skin": index})
        return self

    def write_file(self, directory, uri="mesh%20data.bin"):
        (directory / "mesh data.bin").write_bytes(self.data)
        buffers = [{"uri": uri, "byteLength": len(self.data)}]
        path = directory / "mesh.gltf"
        path.write_text(json.dumps(self.document | {"buffers": buffers}))
        return path


@pytest.fixture
def builder():
    return GltfBuilder().add_skinned_mesh([4, 3, 2, 1, 0], [(0, 1)])


@pytest.mark.parametrize(
    "uri",
    [
        "mesh%20data.bin",
        "mesh data.bin",
        "data:application/octet-stream;base64,{}",
        "data:application/gltf-buffer;base64,{}",
    ],
)
def test_each_kind_of_buffer_uri_is_read(builder, tmp_path, uri):
    encoded_data = base64.b64encode(builder.data).decode()
    mesh = read_gltf(builder.write_file(tmp_path, uri.format(encoded_data)))
    assert mesh.positions[0] == pytest.approx(POSITIONS)
    assert mesh.joint_positions == pytest.approx(JOINT_POSITIONS)
    assert mesh.joint_parents == [-1, 0, 1, 2, 3]
    assert mesh.skin_weights[0, 0].tolist() == [0, 0, 0, 0, 1]


def test_missing_buffer_file_is_named(builder, tmp_path):
    with pytest.raises(TigersynthError, match=r'mesh\.gltf: buffer 0 is the file "lost\.bin"'):
        read_gltf(builder.write_file(tmp_path, "lost.bin"))


@pytest.mark.parametrize("byte_count", [0, 100])
def test_truncated_buffer_file_is_rejected(builder, tmp_path, byte_count):
    builder.data = builder.data[:byte_count]
    with pytest.raises(TigersynthError, match=r"accessor \d needs \d+ bytes"):
        read_gltf(builder.write_file(tmp_path))


def test_skin_without_inverse_bind_matrices_is_posed_by_its_nodes(tmp_path):
    local_positions = (POSITIONS - JOINT_POSITIONS[2]).astype(np.float32)
    builder = GltfBuilder().add_skinned_mesh([0, 1, 2, 3, 4], [(2, 1)], local_positions, False)
    mesh = read_gltf(builder.write_file(tmp_path))
    assert mesh.positions[0] == pytest.approx(POSITIONS)
    assert mesh.joint_positions == pytest.approx(JOINT_POSITIONS)


def test_second_set_of_influences_is_added(tmp_path):
    builder = GltfBuilder().add_skinned_mesh([0, 1, 2, 3, 4], [(1, 0.75), (4, 0.25)])
    mesh = read_gltf(builder.write_file(tmp_path))
    assert mesh.skin_weights[0, 0].tolist() == [0, 0.75, 0, 0, 0.25]


def test_two_skins_of_one_armature_are_merged(builder, tmp_path):
    mesh = read_gltf(builder.add_skinned_mesh([2, 3], [(1, 1)]).write_file(tmp_path))
    assert mesh.positions == pytest.approx(np.array([POSITIONS] * 2))
    assert mesh.joint_names == ["j0", "j1", "j2", "j3", "j4"]
    assert mesh.skin_weights[:, 0].argmax(1).tolist() == [4, 3]


def test_two_separate_armatures_are_rejected(tmp_path):
    builder = GltfBuilder().add_skinned_mesh([0, 1], [(0, 1)]).add_skinned_mesh([2, 3], [(0, 1)])
    del builder.document["nodes"][1]["children"]
    with pytest.raises(TigersynthError, match="one armature, but its 2 skins have separate ones"):
        read_gltf(builder.write_file(tmp_path))
