"""Small stand-ins for the external data that the manual's commands name."""

import json
import shutil

import pytest
from huggingface_hub import hf_hub_download

from synth.runs.directory import RunDirectory

ATRW_TRAIN_IDENTITY_COUNT, ATRW_TEST_IDENTITY_COUNT = 12, 4


@pytest.fixture(scope="session")
def require_hub_model():
    """A function that skips the test unless the named Hugging Face model can be downloaded."""

    def require_hub_model(name):
        try:
            hf_hub_download(name, "config.json")
        except OSError as error:
            pytest.skip(f"the Hugging Face Hub is unreachable: {error}")

    return require_hub_model


@pytest.fixture(scope="session")
def atrw_directory(rendered_run, build_once):
    """A directory with ATRW's layout and the images of `rendered_run`."""

    def build(root):
        list_lines, keypoints, ground_truth = {"train": [], "test": []}, {}, []
        for split in list_lines:
            (root / split).mkdir(parents=True)
        for row in RunDirectory(rendered_run).read_metadata():
            image_id, identity = int(row["image_id"]), int(row["identity"])
            if identity >= ATRW_TRAIN_IDENTITY_COUNT + ATRW_TEST_IDENTITY_COUNT:
                continue
            split = "train" if identity < ATRW_TRAIN_IDENTITY_COUNT else "test"
            name = f"{image_id:06}.jpg"
            shutil.copy(rendered_run / row["path"], root / split / name)
            list_lines[split].append(f"{identity},{name}\n" if split == "train" else f"{name}\n")
            keypoints[name] = json.loads(row["keypoints"])
            ground_truth.append(
                {
                    "imgid": image_id,
                    "entityid": identity,
                    "frame": [image_id % 2, image_id, 0],
                    "query": "multi" if identity % 2 else "sing",
                }
            )
        for split, lines in list_lines.items():
            (root / f"reid_list_{split}.csv").write_text("".join(lines))
        (root / "reid_keypoints_train.json").write_text(json.dumps(keypoints))
        (root / "gt_test_plain.json").write_text(json.dumps(ground_truth))

    return build_once("atrw", build)
