"""The Houdini back end, on a test double and on real Houdini where that is installed."""

import json
import os
import posixpath
import re
from pathlib import Path

import numpy as np
import pytest
from pxr import Usd
from scipy.spatial.transform import Rotation

import tigersynth
from synth.baking.bake import Bake
from synth.common.errors import TigersynthError
from synth.exports import assets_3d
from synth.exports.assets_3d import GroomGeometry
from synth.io.npz import read_npz
from synth.renderers.base import RendererOptions
from synth.renderers.conformance import ConformanceSuite
from synth.renderers.houdini import HoudiniRenderer, find_hython
from synth.renderers.registry import create_renderer
from synth.runs.directory import RunDirectory
from synth.scenes.usd import RENDER_PASSES
from synth.scenes.usd_lights import DOME_AXES
from synth.scenes.usd_render_settings import add_render_product, define_render_settings


@pytest.mark.parametrize(
    ("backend", "use_double"),
    [("blender", False), ("houdini", True), ("houdini", False)],
    ids=["blender", "houdini-double", "houdini"],
)
def test_renderer_passes_the_conformance_suite(backend, use_double, request, tiger_body, species):
    hython_path = request.getfixturevalue("fake_hython") if use_double else None
    if backend == "houdini" and not use_double:
        try:
            find_hython(None)
        except TigersynthError as error:
            pytest.skip(str(error))
    with create_renderer(backend, RendererOptions(thread_count=2, hython=hython_path)) as renderer:
        checks = ConformanceSuite(renderer, tiger_body, species).checks
        measurements = {title: measure() for title, measure in checks.items()}
    assert {title: value for title, value in measurements.items() if not value.is_in_range} == {}


def test_bake_rendered_through_usd_matches_blenders_mask_and_hair_roots(
    generated_run_copy, reference_run, tiny_config, fake_hython, monkeypatch
):
    monkeypatch.setenv("HFS", str(fake_hython.parents[1]))
    tigersynth.render(
        generated_run_copy, config=tiny_config, views=12, backend="houdini", shard="0/3"
    )
    bakes = [
        read_npz(RunDirectory(root).get_bake_path(0), Bake)
        for root in (generated_run_copy, reference_run)
    ]
    usd_mask, blender_mask = (bake.alpha > 127 for bake in bakes)
    intersection = usd_mask & blender_mask
    # The threshold allows for one path per pixel on coarse fur.
    assert intersection.sum() / (usd_mask | blender_mask).sum() > 0.85
    usd_roots_mm, blender_roots_mm = (
        bake.root_chart_mm[:, 0, intersection[bake.alpha > 0]].astype(float) for bake in bakes
    )
    root_distances_mm = np.linalg.norm(usd_roots_mm - blender_roots_mm, axis=0)
    assert np.median(root_distances_mm) < 25  # a pixel spans 30 mm
    assert len(list(generated_run_copy.glob("images/*/*/*.jpg"))) == 20 * 12
    with pytest.raises(TigersynthError, match="backend was houdini, not blender"):
        tigersynth.render(generated_run_copy, backend="blender")


@pytest.mark.parametrize(
    ("fault", "expected_message"),
    [
        ("licence", "Houdini has no licence"),
        ("cook", "sublayer0 failed to cook: Unable to read the layer"),
        ("no_output", "Houdini finished, but wrote no complete image"),
    ],
)
def test_houdini_failure_is_named_in_the_error(
    fault, expected_message, fake_hython, tiger_body, species, monkeypatch
):
    monkeypatch.setenv("HOU_FAULT", fault)
    with (
        pytest.raises(TigersynthError, match=expected_message),
        HoudiniRenderer(RendererOptions(hython=fake_hython)) as houdini,
    ):
        _ = ConformanceSuite(houdini, tiger_body, species).passes


def test_missing_houdini_records_no_settings_and_fails_doctor(
    generated_run_copy, tmp_path, monkeypatch
):
    monkeypatch.setenv("HFS", str(tmp_path))
    with pytest.raises(TigersynthError, match="has no bin/hython"):
        tigersynth.render(generated_run_copy, backend="houdini")
    assert RunDirectory(generated_run_copy).read_phase("render") is None
    assert not tigersynth.doctor(backend="houdini")["ok"]


def test_karma_xpu_gets_one_of_the_visible_gpus(
    fake_hython, tiger_body, species, write_script, monkeypatch
):
    gpu_listing = "printf '0, GPU-aa, First\\n1, GPU-bb, Second\\n2, GPU-cc, Third\\n'"
    driver_directory = write_script("driver/nvidia-smi", gpu_listing).parent
    monkeypatch.setenv("PATH", str(driver_directory), prepend=os.pathsep)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,GPU-aa")
    monkeypatch.setenv("HOU_FAULT", "no_output")  # the double prints its delegate and its GPU
    with HoudiniRenderer(RendererOptions(gpu_index=1, hython=fake_hython)) as houdini:
        assert houdini.info.device == "First (Karma XPU)"
        assert houdini.info.gpu_names == ("Third", "First")
        with pytest.raises(TigersynthError, match="on BRAY_HdKarmaXPU GPU-aa"):
            _ = ConformanceSuite(houdini, tiger_body, species).passes
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(TigersynthError, match="no usable GPU"):
        HoudiniRenderer(RendererOptions(gpu_index=0, hython=fake_hython))


def test_asset_uses_and_exposes_the_papers_groom_settings(reference_run, fake_hython, tmp_path):
    tigersynth.export(reference_run, format="hda", output=tmp_path / "asset", hython=fake_hython)
    asset = json.loads((tmp_path / "asset/tiger.hda").read_text())
    groom, coat, lights = (asset["interface"][label] for label in ("Groom", "Coat", "Lights"))
    expected_groom = {
        "density": 20000, "relax_iterations": 3, "influence_radius": 0.0322, "influence_decay": 2,
        "frizz_frequency": 40, "short_shortest": 0.010, "short_longest": 0.015,
        "short_frizz": 0.0092,
        "medium_shortest": 0.015, "medium_longest": 0.020, "medium_frizz": 0.0011,
        "medium_clump_blend": 1.0, "medium_clump_size": 0.141, "long_frizz": 0.0185,
        "long_clump_blend": 0.7, "long_clump_size": 0.018,
    }  # fmt: skip
    assert expected_groom.items() < groom.items()
    assert [lights[f"{name}_intensity"] for name in ("dome", "sun", "sky")] == [5, 5, 0.6]
    assert all(Path(path).is_file() for path in (*coat.values(), lights["dome_map"]))

    nodes, referenced_parameters = {node["path"]: node for node in asset["nodes"]}, set()
    for node in nodes.values():
        for expression in node["expressions"].values():
            target = posixpath.join(node["path"], re.fullmatch(r'chs?\("(.+)"\)', expression)[1])
            referenced_parameters.add(posixpath.relpath(target, asset["path"]))
    assert referenced_parameters == {*groom, *coat, *lights}

    (dome,) = (node["values"] for node in nodes.values() if node["type"] == "domelight")
    dome_rotation = Rotation.from_euler("xz", [dome["rx"], dome["rz"]], degrees=True)
    assert pytest.approx(DOME_AXES) == dome_rotation.as_matrix().T

    clump_nodes = [node for node in nodes.values() if node["type"] == "hairclump::2.0"]
    assert len(clump_nodes) == 3
    for clump in clump_nodes:  # the skin is input 0 of Hair Generate, and input 1 of the others
        process, skin = (nodes[path] for path in clump["inputs"])
        generate = nodes[process["inputs"][0]]
        assert (process["type"], generate["type"]) == ("guideprocess", "hairgen::2.0")
        assert process["inputs"][1] == generate["inputs"][0] == skin["path"]
        stashes = [nodes[path]["values"]["stash"] for path in generate["inputs"]]
        assert [stash["is_closed"] for stash in stashes] == [True, False]


@pytest.fixture
def build_small_asset(fake_hython, species, tmp_path, monkeypatch):
    """A function that builds the asset of one triangle, given HOU_FAULT, and returns its nodes."""

    def build_small_asset(fault):
        monkeypatch.setenv("HOU_FAULT", fault)
        geometry = GroomGeometry(
            np.eye(3), np.array([(0, 1, 2)]), np.zeros((1, 3, 2)), np.zeros(1), np.eye(3)[None]
        )
        files = {name: f"/final/{name}" for name in ("stage", "coat", "dome")}
        for name in files:
            (tmp_path / name).touch()
        groom = assets_3d._serialise_groom(species.paper_fur)
        with HoudiniRenderer(RendererOptions(hython=fake_hython)) as houdini:
            asset_path = houdini.build_asset(geometry, tmp_path, files, groom)
        return {
            node["type"]: node["values"] for node in json.loads(asset_path.read_text())["nodes"]
        }

    return build_small_asset


@pytest.mark.parametrize(
    ("fault", "expected_message"),
    [
        ("cook", "sublayer0 failed to cook"),
        ("no_hair", "grew no hair"),
        ("no_prim", "has no prim /World/Fur"),
    ],
)
def test_broken_asset_is_not_written(build_small_asset, tmp_path, fault, expected_message):
    with pytest.raises(TigersynthError, match=expected_message):
        build_small_asset(fault)
    assert not (tmp_path / "tiger.hda").exists()


def test_asset_adapts_to_the_multiparm_indices_and_dome_schema(build_small_asset):
    nodes = build_small_asset("new_schemas")
    assert (nodes["guideprocess"]["op0"], nodes["guideprocess"]["op1"]) == (2, 7)
    assert (nodes["domelight"]["rx"], nodes["domelight"]["rz"]) == (0, 90)


def test_karma_has_a_box_filter_no_clamp_and_husks_pass_names(tmp_path):
    stage = Usd.Stage.CreateInMemory()
    settings = define_render_settings(stage, "/Camera", (8, 8), 1, 0)
    add_render_product(settings, "root", RENDER_PASSES["root"], tmp_path / "root.exr")
    get_setting = settings.GetPrim().GetAttribute
    assert get_setting("karma:global:pixelfilter").Get() == "box"
    assert get_setting("karma:global:colorlimit").Get() > 1e6
    assert get_setting("karma:global:colorlimitindirect").Get() > 1e6
    get_parameter = stage.GetPrimAtPath("/Render/root_var").GetAttribute
    assert get_parameter("driver:parameters:aov:husk:name").Get() == "root"
    assert get_parameter("driver:parameters:aov:husk:format").Get() == "float3"
