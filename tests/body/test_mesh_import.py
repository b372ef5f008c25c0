import pygltflib
import pytest

import tigersynth
from synth.body.mesh_import import import_body
from synth.common.errors import TigersynthError


@pytest.fixture
def fox_mesh_path(shared_directory):
    return shared_directory / "meshes/fox/Fox.glb"


@pytest.fixture
def fox_rig_path(repository_root):
    return repository_root / "examples/fox.toml"


def test_imported_mesh_renders_with_minutiae_and_keypoints(
    generated_run_copy, fox_mesh_path, fox_rig_path, tiny_config
):
    run = generated_run_copy
    tigersynth.render(
        run, mesh=fox_mesh_path, rig=fox_rig_path, config=tiny_config, size=320, workers=1
    )
    records = [tigersynth.labels(run, image_id) for image_id in range(0, 48, 4)]
    assert sum(len(record["minutiae"]) for record in records) > 6 * len(records)
    for record in records:
        nose_x, _, nose_visibility = record["keypoints"][6:9]
        tail_x, _, tail_visibility = record["keypoints"][39:42]
        if nose_visibility and tail_visibility:
            assert (nose_x < tail_x) == (record["orientation"] == "left")


def test_mesh_without_uvs_is_rejected_before_settings_are_recorded(
    generated_run_copy, fox_mesh_path, fox_rig_path, tmp_path
):
    document = pygltflib.GLTF2().load(fox_mesh_path)
    document.meshes[0].primitives[0].attributes.TEXCOORD_0 = None
    document.save(tmp_path / "no_uvs.glb")
    with pytest.raises(TigersynthError, match=r"no_uvs\.glb has no UVs"):
        tigersynth.render(generated_run_copy, mesh=tmp_path / "no_uvs.glb", rig=fox_rig_path)
    assert '"render"' not in (generated_run_copy / "run.json").read_text()


def test_mesh_above_face_limit_is_rejected_before_decoding(
    fox_mesh_path, fox_rig_path, species, tmp_path
):
    document = pygltflib.GLTF2().load(fox_mesh_path)
    document.accessors[document.meshes[0].primitives[0].attributes.POSITION].count = 3_000_003
    document.save(tmp_path / "oversized.glb")
    with pytest.raises(TigersynthError, match=r"more than 1,000,000 triangles \(1,000,001\)"):
        import_body(tmp_path / "oversized.glb", fox_rig_path, species.chart)


@pytest.mark.parametrize(
    ("old_text", "new_text", "expected_message"),
    [
        ("b_Neck_04", "Neck", 'joints.neck: the mesh has no joint "Neck"'),
        ('"b_Spine01_02", ', "", '"b_Hip_01" is not the parent of "b_Spine02_03"'),
        ("height = 1.1", 'up = "x"', 'up is "x", but the paws are not below the body'),
        ("shoulder = 0.27", "shoulder = 0.9", "regions.shoulder is 0.90 and regions.hip is 0.62"),
        ("height =", "hieght =", 'did you mean "height"'),
    ],
)
def test_invalid_rig_error_names_file_key_and_value(
    fox_mesh_path, fox_rig_path, tmp_path, species, old_text, new_text, expected_message
):
    rig_path = tmp_path / "rig.toml"
    rig_path.write_text(fox_rig_path.read_text().replace(old_text, new_text))
    with pytest.raises(TigersynthError, match=rf"rig\.toml: .*{expected_message}"):
        import_body(fox_mesh_path, rig_path, species.chart)


def test_rig_with_swapped_sides_is_rejected(fox_mesh_path, fox_rig_path, tmp_path, species):
    text = fox_rig_path.read_text()
    swapped_text = text.replace("left_", "\0").replace("right_", "left_").replace("\0", "right_")
    (tmp_path / "rig.toml").write_text(swapped_text)
    with pytest.raises(TigersynthError, match=r"joints\.left_fore is on the right side"):
        import_body(fox_mesh_path, tmp_path / "rig.toml", species.chart)


@pytest.mark.parametrize(
    ("file_name", "data"), [("a.glb", b""), ("a.glb", b"glTF\2"), ("a.gltf", b"[")]
)
def test_malformed_gltf_error_names_file(tmp_path, fox_rig_path, species, file_name, data):
    (tmp_path / file_name).write_bytes(data)
    with pytest.raises(TigersynthError, match=file_name):
        import_body(tmp_path / file_name, fox_rig_path, species.chart)
