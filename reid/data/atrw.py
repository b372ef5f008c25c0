"""Reader for ATRW (Amur Tiger Re-identification in the Wild).

Its archives may be unpacked into one directory, or each into a subdirectory of its own.
"""

import collections
import contextlib
import re
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field

from reid.data.samples import Sample
from synth.ace.sequence import Side
from synth.body.model import KEYPOINTS
from synth.common.errors import TigersynthError
from synth.common.schema import CASE_INSENSITIVE, PartialModel, validate_model
from synth.io.csv_files import CsvRow, read_csv, read_headerless_csv
from synth.io.json_files import read_json

LIST_FILE_BY_SPLIT = {"train": "reid_list_train.csv", "test": "reid_list_test.csv"}
GROUND_TRUTH_FILE = "gt_test_plain.json"  # from the organisers' evaluation script, not the archives
IMAGE_NAME_PATTERN = re.compile(r"\d+\.jpg", re.IGNORECASE)
KEYPOINT_VALUE_COUNT = 45  # x, y and visibility of 15 keypoints


class _ListEntry(NamedTuple):
    identity: str  # empty in the test list
    path: Path


class _GroundTruthRow(PartialModel):
    imgid: int
    entityid: int
    frame: tuple[int, int, int]  # camera, clip and frame indices
    query: Annotated[Literal["sing", "multi"], CASE_INSENSITIVE]


class _GroundTruthFile(PartialModel):
    rows: list[_GroundTruthRow]


class _KeypointFile(PartialModel):
    images: dict[
        str,
        Annotated[
            list[float], Field(min_length=KEYPOINT_VALUE_COUNT, max_length=KEYPOINT_VALUE_COUNT)
        ],
    ]


def is_atrw(root: Path) -> bool:
    """Return whether `root` or one of its subdirectories holds an ATRW image list."""
    return any(_find_file(root, name, max_depth=1) for name in LIST_FILE_BY_SPLIT.values())


def read_atrw(root: Path) -> list[Sample]:
    """Return the samples under `root`. Test identities are empty without `GROUND_TRUTH_FILE`."""
    train_entries = _read_image_list(root, "train")
    test_paths = [entry.path for entry in _read_image_list(root, "test")]
    side_by_identity = _read_sides(root, train_entries)
    train_samples = [
        Sample(path, identity, "train", side=side_by_identity.get(identity))
        for identity, path in train_entries
    ]
    return train_samples + _label_test_images(root, test_paths)


def _find_file(root: Path, relative_path: str, max_depth: int = 3) -> Path | None:
    """Return the shallowest `relative_path` at most `max_depth` directories below `root`."""
    for depth in range(max_depth + 1):
        if matches := sorted(root.glob("*/" * depth + relative_path)):
            return matches[0]
    return None


def _read_image_list(root: Path, split: str) -> list[_ListEntry]:
    if not (list_path := _find_file(root, LIST_FILE_BY_SPLIT[split], max_depth=1)):
        return []
    columns = ("identity", "image") if split == "train" else ("image",)
    rows = read_headerless_csv(list_path, columns, IMAGE_NAME_PATTERN)
    for row in rows:
        if not IMAGE_NAME_PATTERN.fullmatch(row["image"]):
            raise row.create_error(f'"{row["image"]}" is not an ATRW file name such as 000123.jpg')
    first_name = rows[0]["image"]
    if not (first_path := _find_file(root, f"{split}/{first_name.lower()}")):
        raise rows[0].create_error(
            f'no "{split}" directory under {root} holds {first_name}. Unpack the images there'
        )
    return [
        _ListEntry(
            _parse_identity(row) if split == "train" else "",
            first_path.with_name(row["image"].lower()),
        )
        for row in rows
    ]


def _label_test_images(root: Path, image_paths: list[Path]) -> list[Sample]:
    if not (ground_truth_path := _find_file(root, GROUND_TRUTH_FILE)):
        return [Sample(path, "", "test") for path in image_paths]
    ground_truth = validate_model(
        _GroundTruthFile, {"rows": read_json(ground_truth_path)}, ground_truth_path
    )
    row_by_image_id = {row.imgid: row for row in ground_truth.rows}
    samples = []
    for path in image_paths:
        if not (row := row_by_image_id.get(int(path.stem))):
            raise TigersynthError(
                f"{ground_truth_path} has no entry for {path.name}, which "
                f"{LIST_FILE_BY_SPLIT['test']} lists. Restore the published copies of both files"
            )
        camera_index, clip_index, frame_index = row.frame
        samples.append(
            Sample(
                path,
                str(row.entityid),
                "test",
                camera=str(camera_index),
                frame=(clip_index, frame_index),
                cross_camera=row.query == "multi",
            )
        )
    return samples


def _parse_identity(row: CsvRow) -> str:
    """Return the row's integer identity, which a spreadsheet may have saved as "7.0" or "7E0"."""
    with contextlib.suppress(ValueError):
        if (number := float(row["identity"])).is_integer():
            return str(int(number))
    raise row.create_error(f'identity must be an integer, got "{row["identity"]}"')


def _read_sides(root: Path, train_entries: list[_ListEntry]) -> dict[str, Side]:
    """Return each identity's side, from the PGCFL authors' list or else from the keypoints."""
    if heading_path := _find_file(root, "train_heading.csv"):
        rows = read_csv(heading_path, {"identity": (), "heading": ()}, ("identity", "heading"))
        choices: dict[str, Side] = {"left": "left", "right": "right"}
        sides = {_parse_identity(row): row.parse_choice("heading", choices) for row in rows}
        return {identity: side for identity, side in sides.items() if side}
    if keypoint_path := _find_file(root, "reid_keypoints_train.json"):
        return _infer_sides(keypoint_path, train_entries)
    return {}


def _infer_sides(keypoint_path: Path, train_entries: list[_ListEntry]) -> dict[str, Side]:
    """Return each identity's side by majority vote: a head at the right shows the right flank."""
    keypoints_by_name = validate_model(
        _KeypointFile, {"images": read_json(keypoint_path)}, keypoint_path
    ).images
    front_indices, rear_indices = (
        [index for index, name in enumerate(KEYPOINTS) if name.endswith(suffixes)]
        for suffixes in (("ear", "nose", "shoulder"), ("hip", "knee", "tail"))
    )
    votes = collections.Counter[str]()
    for identity, path in train_entries:
        keypoints = keypoints_by_name.get(path.name, [0] * KEYPOINT_VALUE_COUNT)
        x, _, visibility = np.reshape(keypoints, (-1, 3)).T
        front_x = x[front_indices][visibility[front_indices] > 0]
        rear_x = x[rear_indices][visibility[rear_indices] > 0]
        if len(front_x) and len(rear_x):
            votes[identity] += int(np.sign(front_x.mean() - rear_x.mean()))
    return {identity: "right" if vote > 0 else "left" for identity, vote in votes.items() if vote}
