"""The schema of model.json."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict

from reid.data.selection import DatasetSummary, SeenIndividuals
from reid.dense.thresholds import Thresholds
from reid.settings import DenseSettings
from synth.common.schema import PartialModel, validate_model
from synth.config.layering import SettingsLayer
from synth.io.json_files import read_versioned_json

FORMAT_VERSION = 2
# The skin chart that every dense model of format 1 was read with.
FORMAT_1_CHART: SettingsLayer = {
    "size": [3.0, 1.25], "shoulder": 0.66, "hip": 1.74, "tail_tip": 2.92, "belly": 0.74,
    "inner_legs": [1.5, 0.9], "band": [0.14, 0.52], "shortest_mark": 0.05,
    "rows": [
        {"v": 0.2, "span": [0.64, 1.88], "top": [-0.07, 0.08], "bottom": [0.29, 0.42], "width": 1},
        {"v": 0.45, "span": [0.58, 1.98], "top": [0.25, 0.38], "bottom": [0.55, 0.72],
         "width": 1.55},
    ],
}  # fmt: skip


class ParentModel(TypedDict):
    """Provenance of the model that supplied the initial weights."""

    weights: str  # hash of its model.safetensors
    data: list[DatasetSummary]
    started_from: NotRequired[ParentModel]


class ModelMetadata(TypedDict):
    """The contents of model.json."""

    format: int
    method: str  # a key of `SETTINGS_CLASSES`
    tigersynth: NotRequired[str]  # the version that trained the model
    settings: SettingsLayer
    processes: int
    classes: int  # number of training individuals
    backbones: NotRequired[list[str]]  # names of the pretrained models
    data: list[DatasetSummary]
    validation: Mapping[str, Any] | None  # a `ScoreReport`, once training has finished
    seen: SeenIndividuals
    started_from: NotRequired[ParentModel]
    thresholds: NotRequired[Mapping[str, Any]]  # a `ThresholdsRecord`; dense models only
    steps: NotRequired[int]  # absent only before the file is first written
    compute: NotRequired[str]  # device type and precision, such as "cpu fp32"


class _RequiredMetadata(PartialModel):
    """The keys that readers rely on. Other keys pass through unvalidated."""

    method: Literal["retrieval", "triplet", "pgcfl", "dense"]
    settings: dict[str, object]
    steps: int
    processes: int
    classes: int
    data: list[dict[str, object]]
    seen: SeenIndividuals
    validation: dict[str, object] | None
    thresholds: Thresholds | None = None


def read_model_metadata(path: Path) -> ModelMetadata:
    """Read and validate the model.json at `path`, preserving its key order and unknown keys."""
    metadata = read_versioned_json(path, FORMAT_VERSION)
    validate_model(_RequiredMetadata, metadata, path)
    if metadata["format"] == 1 and metadata["method"] == "dense":
        _migrate_dense_metadata(metadata, path)
    return metadata


def _migrate_dense_metadata(metadata: ModelMetadata, path: Path) -> None:
    """Convert the `metadata` of a format-1 dense model to format 2, in place."""
    settings = {key: value for key, value in metadata["settings"].items() if key != "sketches"}
    settings |= {
        "network": "compact",
        "detector": False,
        "chart": FORMAT_1_CHART,
        "dataset_share": 0.5,
    }
    metadata["settings"] = validate_model(DenseSettings, settings, path).model_dump(mode="json")
    metadata["format"] = FORMAT_VERSION
