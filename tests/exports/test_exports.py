"""Each export is opened by the target tool's own reader."""

import dataclasses
import json
import re
from importlib.metadata import version

import cv2
import numpy as np
import pytest
import trimesh
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import tigersynth
from reid.data.sources import open_dataset
from synth.common.arrays import sample_bilinear
from synth.common.errors import TigersynthError
from synth.exports import datasets
from synth.exports.assets_3d import GroomGeometry
from synth.io.images import read_generated_image
from synth.io.npz import get_stored_keys
from synth.scenes.atlas import Atlas
from synth.scenes.geometry import build_geometry

# Houdini 20 reads crate files up to this version, which is stored in bytes 8 and 9.
MAX_USD_CRATE_VERSION = (0, 8)


def test_pycocotools_reads_masks_boxes_and_keypoints(rendered_run, tmp_path):
    tigersynth.export(rendered_run, format="COCO", output=tmp_path)
    coco = COCO(tmp_path / "annotations/train.json")
    assert len(coco.imgs) == 120
    info, (licence,) = coco.dataset["info"], coco.dataset["licenses"]
    assert (info["version"], info["seed"]) == (version("tigersynth"), 3)
    assert {image["license"] for image in coco.imgs.values()} == {licence["id"]}
    assert "environment maps: CC0-1.0" in licence["name"]
    for annotation in coco.loadAnns([1, 50]):
        expected = tigersynth.labels(rendered_run, annotation["image_id"] - 1)
        image_path = tmp_path / "images" / coco.imgs[annotation["image_id"]]["file_name"]
        assert np.array_equal(read_generated_image(image_path), expected["image"])
        assert np.array_equal(coco.annToMask(annotation), expected["mask"])
        assert annotation["bbox"] == list(cv2.boundingRect(coco.annToMask(annotation)))
        assert annotation["pose"] == expected["pose"]
        assert coco.imgs[annotation["image_id"]]["light"] == expected["light"]
        assert annotation["keypoints"] == pytest.approx(expected["keypoints"], abs=0.51)
    for iou_type in ("segm", "keypoints"):
        perfect_detections = [annotation | {"score": 1} for annotation in coco.anns.values()]
        evaluator = COCOeval(coco, coco.loadRes(perfect_detections), iou_type)
        evaluator.params.kpt_oks_sigmas = np.full(15, 0.05)
        evaluator.evaluate()
        evaluator.accumulate()
        evaluator.summarize()
        assert evaluator.stats[0] == pytest.approx(1)


def test_rstpreid_export_has_consecutive_training_ids_and_round_trips(rendered_run, tmp_path):
    def read_samples(root):
        return [
            (
                sample.identity,
                sample.split,
                *map(tigersynth.parse, sample.captions),
                sample.path.read_bytes(),
            )
            for sample in open_dataset(root).samples
        ]

    tigersynth.export(rendered_run, format="rstpreid", output=tmp_path / "out")
    records = json.loads((tmp_path / "out/data_captions.json").read_text())
    assert {record["id"] for record in records if record["split"] == "train"} == set(range(20))
    assert read_samples(tmp_path / "out") == read_samples(rendered_run)
    for record in records:
        side, code = record["captions"][0].split(" ", 1)
        # CLIP's tokenizer splits this code into single characters, each of which is one token.
        assert re.fullmatch(r"(\d*[rbce/?] )+", f"{code} ")
        assert len(side) + len(code.replace(" ", "")) + 2 <= 77
        assert tigersynth.parse(record["prose"]) == tigersynth.parse(record["captions"][0])


def test_caption_that_cannot_fit_is_rejected_and_not_cut():
    with pytest.raises(TigersynthError, match=r"a\.jpg needs up to 80 tokens"):
        datasets._build_clip_caption({"path": "a.jpg", "caption": "b c " * 40})


def test_wildlife_tools_loads_the_masked_animal(rendered_run, tmp_path):
    wildlife_data = pytest.importorskip(
        "wildlife_tools.data", reason="./dev installs wildlife-tools"
    )
    import pandas

    tigersynth.export(rendered_run, format="wildlife", output=tmp_path)
    metadata = pandas.read_csv(tmp_path / "metadata.csv")
    dataset = wildlife_data.WildlifeDataset(metadata, tmp_path, img_load="bbox_mask")
    expected = tigersynth.labels(rendered_run, 13)
    x, y, width, height = expected["bbox"]
    masked_image = expected["image"] * expected["mask"][..., None]
    image, identity = dataset[13]
    assert np.array_equal(image, masked_image[y : y + height, x : x + width])
    assert (identity, dataset.num_classes) == (2, 24)


def test_stripe_texture_matches_the_stripe_map_of_each_flank(render_resources, tmp_path):
    run, body = render_resources.run, render_resources.body
    tigersynth.export(run.root, format="textures", output=tmp_path, individual=3)
    (mesh,) = trimesh.load(tmp_path / "mesh.glb", process=False).geometry.values()
    assert np.ptp(mesh.vertices[:, 1]) == pytest.approx(np.ptp(body.vertices[:, 2]))
    colour_texture = np.asarray(Image.open(tmp_path / "colours/000001.png"))
    assert np.array_equal(mesh.visual.material.baseColorTexture, colour_texture)
    face_uv, face_chart = mesh.visual.uv[mesh.faces].mean(1), body.skin_chart.mean(1)
    stripe_texture = Image.open(tmp_path / "stripes/000001.png")
    texture_values = trimesh.visual.uv_to_color(face_uv, stripe_texture)[:, 0]
    for identity, is_on_flank in ((2, face_chart[:, 1] > 0), (3, face_chart[:, 1] < 0)):
        map_points = abs(face_chart[is_on_flank]) * run.generate_settings.pixels_per_metre - 0.5
        map_values = sample_bilinear(run.read_stripe_map(identity), map_points)
        assert np.corrcoef(texture_values[is_on_flank], map_values)[0, 1] > 0.93


def test_flanks_with_overlapping_uvs_each_get_half_of_the_atlas(render_resources):
    setup = render_resources.sample_setup(0)
    geometry = build_geometry(render_resources.body, render_resources.fur, setup)
    assert np.array_equal(Atlas(geometry).uv, geometry.uv)
    atlas_uv = Atlas(dataclasses.replace(geometry, uv=abs(geometry.skin_chart) / 4)).uv
    is_left_face = geometry.skin_chart[..., 1].sum(1) >= 0
    assert atlas_uv[is_left_face, :, 0].max() <= 0.5 <= atlas_uv[~is_left_face, :, 0].min()


def test_usd_export_is_valid_and_relocatable_and_has_the_scenes_camera(render_resources, tmp_path):
    from pxr import Sdf, Usd, UsdGeom, UsdUtils, UsdValidation

    tigersynth.export(render_resources.run.root, format="usd", output=tmp_path / "first", scene=4)
    stage_path = (tmp_path / "first").rename(tmp_path / "moved") / "scene.usdc"
    stage = Usd.Stage.Open(str(stage_path))
    validators = UsdValidation.ValidationRegistry().GetOrLoadAllValidators()
    for error in UsdValidation.ValidationContext(validators).Validate(stage):
        # Karma's and MaterialX's shaders are registered only inside Houdini.
        assert "kma_hair" in error.GetMessage() or "ND_geompropvalue" in error.GetMessage()
    _, assets, unresolved_paths = UsdUtils.ComputeAllDependencies(Sdf.AssetPath(str(stage_path)))
    assert (len(assets), unresolved_paths) == (2, [])
    assert tuple(stage_path.read_bytes()[8:10]) <= MAX_USD_CRATE_VERSION
    assert sum(prim.IsA(UsdGeom.Camera) for prim in stage.Traverse()) == 6

    frustum = UsdGeom.Camera.Get(stage, "/World/Camera0").GetCamera().frustum
    world_to_clip = np.array(frustum.ComputeViewMatrix() * frustum.ComputeProjectionMatrix())
    points = np.array(UsdGeom.Mesh.Get(stage, "/World/Skin").GetPointsAttr().Get())[::100]
    clip_points = np.c_[points, np.ones(len(points))] @ world_to_clip
    camera = render_resources.sample_setup(4).cameras[4]
    pixels = (clip_points[:, :2] / clip_points[:, 3:] * (0.5, -0.5) + 0.5) * camera.shape[
        ::-1
    ] - 0.5
    assert abs(pixels - camera.project_points(points)[0]).max() < 0.01


def test_export_rejects_a_non_empty_directory_and_an_unfinished_run(
    rendered_run, generated_run_copy, tmp_path
):
    with pytest.raises(TigersynthError, match="not empty"):
        tigersynth.export(rendered_run, format="coco", output=generated_run_copy)
    with pytest.raises(TigersynthError, match="unfinished"):
        tigersynth.export(generated_run_copy, format="coco", output=tmp_path / "out")
    assert list(tmp_path.iterdir()) == [generated_run_copy]


def test_groom_geometry_keeps_the_keys_that_houdini_reads():
    assert " ".join(get_stored_keys(GroomGeometry).values()) == "vertices faces uv classes guides"
