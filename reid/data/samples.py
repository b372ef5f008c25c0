"""Labelled images, and datasets of them."""

import hashlib
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypedDict

from synth.ace.sequence import Side
from synth.common.arrays import Array
from synth.common.errors import TigersynthError
from synth.common.rng import create_rng
from synth.config.layering import SettingsLayer
from synth.runs.directory import RunDirectory

SIDE_SIGNS: dict[Side | None, float] = {"left": -1.0, "right": 1.0, None: 0.0}

# Columns of `RenderLabels.minutiae`.
MINUTIA_XY_COLUMNS = slice(0, 2)  # image pixels
MINUTIA_CLASS_COLUMN = 2  # scan row * len(MINUTIA_KINDS) + index of the kind
MINUTIA_U_COLUMN = 3  # metres along the skin chart
MINUTIA_COLUMN_COUNT = 4


@dataclass(frozen=True)
class RenderLabels:
    """The labels that only a synthetic image has."""

    run: RunDirectory
    scene_index: int
    mask_path: Path
    affine: Array  # (2, 3) from bake pixels to image pixels
    minutiae: Array  # (n, MINUTIA_COLUMN_COUNT) float32, in caption order


@dataclass(frozen=True)
class Sample:
    """One image and its labels."""

    path: Path
    identity: str  # as its dataset spells it; empty if the dataset withholds it
    split: str | None = None  # None if its dataset has no splits
    individual: str = ""  # a hash that, unlike `identity`, is unique across datasets
    captions: tuple[str, ...] = ()
    side: Side | None = None  # the visible flank, if known
    camera: str | None = None
    frame: tuple[int, int] | None = None  # ATRW's clip index and frame index
    cross_camera: bool = False  # whether ATRW lists it as a cross-camera query
    render_labels: RenderLabels | None = None

    @property
    def is_synthetic(self) -> bool:
        """Whether the image comes from a run."""
        return self.render_labels is not None


class DatasetProvenance(TypedDict, total=False):
    """What model.json stores to identify a dataset. It holds no path."""

    generate: SettingsLayer  # the settings of a run's two phases
    render: SettingsLayer
    hash: str


@dataclass(frozen=True)
class Dataset:
    """The samples of one source. No individual may be in two splits."""

    root: Path
    kind: str  # "synthetic", "atrw", "rstpreid", "csv" or "folders"; stored in model.json
    samples: list[Sample]
    provenance: DatasetProvenance = field(default_factory=lambda: DatasetProvenance())
    unreadable: dict[Path, str] = field(default_factory=dict)  # excluded images, with the reasons

    def __post_init__(self) -> None:
        """Check that the splits have no individual in common."""
        split_by_identity: dict[str, str | None] = {}
        for sample in self.samples:
            first_split = split_by_identity.setdefault(sample.identity, sample.split)
            if sample.identity and first_split != sample.split:
                raise TigersynthError(
                    f'{self.root}: individual "{sample.identity}" is in the {first_split} split '
                    f"and the {sample.split} split. Assign each individual to one split"
                )

    @property
    def is_synthetic(self) -> bool:
        """Whether the dataset is a run."""
        return self.kind == "synthetic"

    def get_split(self, name: str, validation_fraction: float = 0, seed: int = 0) -> list[Sample]:
        """Return the samples of the split `name`: "train", "val" or "test".

        If a real dataset has no "val" split, `validation_fraction` of its training individuals
        form one, selected by `seed`. A dataset without splits counts as both "train" and "test".
        """
        if name == "test" or self.is_synthetic or any(s.split == "val" for s in self.samples):
            return [sample for sample in self.samples if sample.split in (name, None)]
        candidates = [sample for sample in self.samples if sample.split in ("train", None)]
        identities = shuffle_identities(candidates, seed, "validation")
        validation_identities: set[str] = set()
        validation_count = max(round(validation_fraction * len(identities)), 2)
        if validation_fraction and len(identities) >= 2 * validation_count:
            validation_identities = set(identities[:validation_count])
        return [
            sample
            for sample in candidates
            if (sample.identity in validation_identities) == (name == "val")
        ]


def shuffle_identities(samples: Iterable[Sample], seed: int, stream_key: str) -> list[str]:
    """Return the distinct identities of `samples` in random order.

    Each identity has its own random stream, so adding images or individuals keeps the relative
    order of the others.
    """
    identities = {sample.identity for sample in samples}
    return sorted(identities, key=lambda identity: create_rng(seed, stream_key, identity).random())


def normalise_name(name: str) -> str:
    """Return `name` in Unicode NFC, with whitespace trimmed and collapsed."""
    return unicodedata.normalize("NFC", " ".join(name.split()))


def hash_text(text: str) -> str:
    """Return the first 16 hexadecimal digits of the SHA-256 of `text`."""
    return hashlib.sha256(text.encode()).hexdigest()[:16]
