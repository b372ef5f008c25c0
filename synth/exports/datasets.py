"""Exports of the images and labels, for detection, text-to-image and re-identification code."""

import json
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypedDict

import numpy as np
from pycocotools import mask as coco_mask

from synth.ace.text import format_compact, parse_sequence
from synth.body.model import KEYPOINTS
from synth.common.errors import TigersynthError
from synth.common.progress import create_progress_bar
from synth.io.atomic import write_bytes
from synth.io.csv_files import encode_csv
from synth.io.images import read_generated_image
from synth.io.json_files import write_json
from synth.runs.data_card import DataCard
from synth.runs.directory import RunDirectory
from synth.runs.plan import SPLITS
from synth.runs.records import MetadataRow

# ATRW's skeleton, as pairs of zero-based keypoint indices. COCO's are one-based.
SKELETON_EDGES = (
    (0, 2), (1, 2), (2, 14), (5, 6), (5, 14), (3, 4), (3, 14), (13, 14), (9, 8), (8, 7), (7, 13),
    (12, 11), (11, 10), (10, 13),
)  # fmt: skip
COCO_CATEGORY_ID = COCO_LICENCE_ID = 1
# IRRA cuts a caption at 77 tokens of CLIP's tokenizer, including its start and end tokens.
MAX_CAPTION_TOKEN_COUNT = 75


class _RunLengthMask(TypedDict):
    size: list[int]  # height, width
    counts: str


class _CocoImage(TypedDict):
    id: int
    file_name: str
    width: int
    height: int
    license: int
    scene: int
    camera: int
    light: str


class _CocoAnnotation(TypedDict):
    id: int
    image_id: int
    category_id: int
    iscrowd: int
    bbox: list[int]
    area: int
    segmentation: _RunLengthMask
    keypoints: list[float]
    num_keypoints: int
    identity: int
    animal: int
    orientation: str
    pose: str
    ace: str
    caption: str


def export_coco(run: RunDirectory, card: DataCard, output_directory: Path) -> None:
    """Write images/ and annotations/SPLIT.json, with each image's mask, box and keypoints."""
    images: dict[str, list[_CocoImage]] = {split: [] for split in SPLITS}
    annotations: dict[str, list[_CocoAnnotation]] = {split: [] for split in SPLITS}
    for row, file_name in _copy_images(run, output_directory / "images"):
        annotation = _build_coco_annotation(run, row)
        height, width = annotation["segmentation"]["size"]
        images[row["split"]].append(
            {
                "id": annotation["image_id"],
                "file_name": file_name,
                "width": width,
                "height": height,
                "license": COCO_LICENCE_ID,
                "scene": int(row["scene"]),
                "camera": int(row["camera"]),
                "light": row["light"],
            }
        )
        annotations[row["split"]].append(annotation)
    category = {
        "id": COCO_CATEGORY_ID,
        "name": run.species.name,
        "supercategory": "animal",
        "keypoints": KEYPOINTS,
        "skeleton": (np.array(SKELETON_EDGES) + 1).tolist(),
    }
    licence_name = "; ".join(f"{item['component']}: {item['licence']}" for item in card["licences"])
    for split in SPLITS:
        document = {
            "info": {"description": "tigersynth", "version": card["version"], "seed": card["seed"]},
            "licenses": [{"id": COCO_LICENCE_ID, "name": licence_name, "url": ""}],
            "categories": [category],
            "images": images[split],
            "annotations": annotations[split],
        }
        write_json(output_directory / "annotations" / f"{split}.json", document)


def export_rstpreid(run: RunDirectory, _card: DataCard, output_directory: Path) -> None:
    """Write imgs/ and data_captions.json. Training identities start at 0, as IRRA requires."""
    if not run.has_paired_flanks:
        raise TigersynthError(
            f"{run.root} was generated from --coats, so it has no captions for --format rstpreid. "
            "Use coco or wildlife"
        )
    records = [
        {
            "id": int(row["identity"]),
            "img_path": file_name,
            "captions": [_build_clip_caption(row)],
            "prose": row["caption"],
            "split": row["split"],
        }
        for row, file_name in _copy_images(run, output_directory / "imgs")
    ]
    write_json(output_directory / "data_captions.json", records)


def export_wildlife(run: RunDirectory, _card: DataCard, output_directory: Path) -> None:
    """Write images/ and a metadata.csv for wildlife-tools, with run-length encoded masks."""
    rows = [
        {column: value for column, value in row.items() if column not in ("mask", "labels")}
        | {
            "path": f"images/{file_name}",
            "species": run.species.name,
            "segmentation": json.dumps(_encode_mask(run, row)),
        }
        for row, file_name in _copy_images(run, output_directory / "images")
    ]
    table: list[Iterable[object]] = [rows[0].keys(), *(row.values() for row in rows)]
    write_bytes(output_directory / "metadata.csv", encode_csv(table, with_bom=False))


def _copy_images(run: RunDirectory, image_directory: Path) -> Iterator[tuple[MetadataRow, str]]:
    """Copy each image of `run`, and yield its row and its path relative to `image_directory`."""
    rows = run.read_metadata()
    with create_progress_bar("images", len(rows), unit="image") as progress_bar:
        for row in rows:
            file_name = row["path"].removeprefix("images/")
            (image_directory / file_name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(run.root / row["path"], image_directory / file_name)
            yield row, file_name
            progress_bar.update()


def _build_clip_caption(row: MetadataRow) -> str:
    """Return the whole caption of `row` in at most `MAX_CAPTION_TOKEN_COUNT` tokens."""
    caption = format_compact(parse_sequence(row["caption"]))
    # CLIP's byte-pair encoding never needs more than one token for an ASCII character.
    if (token_count := len(caption.replace(" ", ""))) > MAX_CAPTION_TOKEN_COUNT:
        raise TigersynthError(
            f"the caption of {row['path']} needs up to {token_count} tokens, and IRRA reads "
            f"{MAX_CAPTION_TOKEN_COUNT}. Use a species with fewer stripes, or another --format"
        )
    return caption


def _encode_mask(run: RunDirectory, row: MetadataRow) -> _RunLengthMask:
    mask = read_generated_image(run.root / row["mask"], grey=True) > 0
    encoded = coco_mask.encode(np.asfortranarray(mask, np.uint8))
    return {"size": encoded["size"], "counts": str(encoded["counts"], "ascii")}


def _build_coco_annotation(run: RunDirectory, row: MetadataRow) -> _CocoAnnotation:
    coco_id = int(row["image_id"]) + 1  # COCOeval treats the id 0 as "no match"
    segmentation = _encode_mask(run, row)
    keypoints = np.reshape(json.loads(row["keypoints"]), (-1, 3))
    is_labelled = keypoints[:, 2] > 0
    keypoints[is_labelled, :2] += 0.5  # COCO's integer coordinates are pixel corners, not centres
    return {
        "id": coco_id,
        "image_id": coco_id,
        "category_id": COCO_CATEGORY_ID,
        "iscrowd": 0,
        "bbox": json.loads(row["bbox"]),
        "area": int(coco_mask.area(segmentation)),
        "segmentation": segmentation,
        "keypoints": [
            value
            for x, y, visibility in keypoints.round(1).tolist()
            for value in (x, y, int(visibility))
        ],
        "num_keypoints": int(is_labelled.sum()),
        "identity": int(row["identity"]),
        "animal": int(row["animal"]),
        "orientation": row["orientation"],
        "pose": row["pose"],
        "ace": row["ace"],
        "caption": row["caption"],
    }
