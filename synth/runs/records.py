"""The records that a run stores in run.json, metadata.csv and its label files."""

from pathlib import Path
from typing import Literal, NotRequired, TypedDict

from synth.ace.sequence import Side
from synth.body.model import StretchPercent
from synth.compositing.labels import ImageLabels
from synth.config.layering import SettingsLayer
from synth.io.json_files import read_json

type Phase = Literal["generate", "render"]


class InputRecord(TypedDict):
    """An input file or directory, as a phase recorded it."""

    path: str
    hash: str
    left_out: NotRequired[list[str]]  # unreadable images, relative to `path`


class SceneRecord(TypedDict, total=False):
    """The keys that only the record of the render phase has."""

    scene_key: str  # hash of everything that determines the scenes; the prefix of bake file names
    stretch: StretchPercent


class PhaseRecord(SceneRecord):
    """The settings, inputs and package versions of a phase that has started."""

    settings: SettingsLayer
    inputs: dict[str, InputRecord]
    tools: dict[str, str]  # version by distribution name
    earlier_tools: NotRequired[list[dict[str, str]]]  # other versions that did part of the work


class RunRecord(TypedDict, total=False):
    """The contents of run.json."""

    format: int
    seed: int
    generate: PhaseRecord
    render: PhaseRecord


class MetadataRow(TypedDict):
    """One row of metadata.csv, with the keys in column order. `bbox` and `keypoints` hold JSON."""

    image_id: str
    identity: str
    animal: str
    path: str
    split: str
    orientation: str
    camera: str
    pose: str
    scene: str
    ace: str
    caption: str
    bbox: str
    keypoints: str
    light: str
    mask: str
    labels: str


class ViewLabels(ImageLabels):
    """The compositor's labels of one image, with its position in the run's plan."""

    image_id: int
    identity: int
    animal: int
    path: str  # relative to the run directory
    split: str
    orientation: Side
    camera: int
    pose: str
    scene: int


class LabelRecord(ViewLabels):
    """One entry of a label file."""

    mask: str  # path relative to the run directory


def read_label_records(path: Path) -> list[LabelRecord]:
    """Return the record of each image in the label file at `path`."""
    return read_json(path)
