"""All labels of one image: those in its label file, and those derived from its bake."""

import functools
from pathlib import Path

import numpy as np

from synth.baking.bake import SkinGeometry
from synth.common.arrays import Array
from synth.common.errors import TigersynthError
from synth.compositing.camera_labels import CameraLabels, compute_camera_labels
from synth.compositing.labels import compute_amodal_mask, compute_skin_coordinates
from synth.io.images import read_generated_image
from synth.io.npz import read_npz
from synth.runs.directory import RunDirectory
from synth.runs.records import ViewLabels, read_label_records


class DenseLabels(ViewLabels, CameraLabels):
    """The stored labels of one image, with its pixels, its camera and its per-pixel labels."""

    image: Array  # (height, width, 3) uint8 RGB
    mask: Array  # (height, width) bool, true where the animal is visible
    amodal_mask: Array  # (height, width) bool: `mask`, and the parts that vegetation occludes
    skin: Array  # (height, width, 2) skin chart coordinates in metres, NaN outside `mask`


def read_dense_labels(run: RunDirectory, image_id: int) -> DenseLabels:
    """Return the pixels and all labels of the image `image_id` of the rendered `run`."""
    run.check_finished("render")
    label_paths = _list_label_paths(run.root.resolve(), run.metadata_path.stat().st_mtime_ns)
    if not 0 <= image_id < len(label_paths):
        raise TigersynthError(
            f"{run.root}: image_id must be from 0 to {len(label_paths) - 1}, got {image_id}"
        )
    records = read_label_records(run.root / label_paths[image_id])
    record = next(record for record in records if record["image_id"] == image_id)
    mask = read_generated_image(run.root / record["mask"], grey=True)
    skin = read_npz(run.get_bake_path(record["scene"]), SkinGeometry)
    affine = np.array(record["affine"])
    return {
        **record,
        "image": read_generated_image(run.root / record["path"]),
        "mask": mask > 0,
        "amodal_mask": compute_amodal_mask(skin, affine, mask),
        "skin": compute_skin_coordinates(skin, affine, mask),
        **compute_camera_labels(skin, affine, mask),
    }


@functools.lru_cache(maxsize=4)
def _list_label_paths(root: Path, _metadata_mtime_ns: int) -> list[str]:
    """Return each image's label file. The modification time is only part of the cache key."""
    return [row["labels"] for row in RunDirectory(root).read_metadata()]
