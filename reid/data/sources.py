"""Readers for a DATA argument: a run, ATRW, RSTPReid JSON, a CSV file or a directory tree."""

import logging
from dataclasses import replace
from pathlib import Path

from reid.data.atrw import is_atrw, read_atrw
from reid.data.samples import Dataset, Sample, hash_text, normalise_name
from reid.data.synthetic import read_run_dataset
from synth.ace.sequence import Side
from synth.common.errors import TigersynthError
from synth.common.schema import PartialModel, normalise_keyword, validate_model
from synth.io.csv_files import read_csv
from synth.io.image_checks import find_unreadable_images
from synth.io.images import list_images
from synth.io.json_files import read_json
from synth.runs.directory import RunDirectory

logger = logging.getLogger(__name__)

COLUMN_SYNONYMS: dict[str, tuple[str, ...]] = {
    "path": ("file", "filename", "filepath", "image", "imagepath", "photo"),
    "identity": ("individual", "individualid", "tiger", "tigerid", "id"),
    "caption": ("description",),
    "camera": ("cameraid",),
    "split": (),
    "orientation": ("facing", "heading", "flank", "side"),
}
SPLIT_SYNONYMS = (
    dict.fromkeys(("train", "training"), "train")
    | dict.fromkeys(("val", "valid", "validation"), "val")
    | dict.fromkeys(("test", "testing"), "test")
)
SIDE_SYNONYMS: dict[str, Side] = {"left": "left", "l": "left", "right": "right", "r": "right"}
RSTPREID_FILE = "data_captions.json"


class _RstpreidRecord(PartialModel):
    id: int | str
    img_path: str
    captions: list[str]
    split: str


def load_dataset(path: Path, *splits: str) -> Dataset:
    """Return the samples at `path` that `splits` need, after checking that they decode.

    Real images that do not decode are excluded, and listed in `Dataset.unreadable`.
    """
    if _is_run(path):
        return read_run_dataset(RunDirectory(path), splits)
    dataset = open_dataset(path)
    required_splits = {None, *splits}
    if set(splits) - {"test"}:  # the validation split may have to be drawn from the training split
        required_splits |= {"train", "val"}
    samples = [sample for sample in dataset.samples if sample.split in required_splits]
    unreadable = find_unreadable_images([sample.path for sample in samples])
    readable_samples = [sample for sample in samples if sample.path not in unreadable]
    return replace(dataset, samples=readable_samples, unreadable=unreadable)


def open_dataset(path: Path) -> Dataset:
    """Detect the format of `path` and return all of its samples, without decoding any image."""
    if not path.exists():
        raise TigersynthError(f"no such run, directory or file: {path}")
    if _is_run(path):
        return read_run_dataset(RunDirectory(path))
    if (path / RSTPREID_FILE).is_file():
        kind, samples = "rstpreid", _read_rstpreid(path / RSTPREID_FILE)
    elif path.is_dir() and is_atrw(path):
        kind, samples = "atrw", read_atrw(path)
    elif path.is_dir():
        kind, samples = "folders", _read_directory_tree(path)
    elif path.suffix.lower() == ".json":
        kind, samples = "rstpreid", _read_rstpreid(path)
    else:
        kind, samples = "csv", _read_csv_samples(path)
    resolved_path = path.resolve()
    return Dataset(path, kind, [_assign_individual(sample, resolved_path) for sample in samples])


def _is_run(path: Path) -> bool:
    return (path / "run.json").is_file()


def _assign_individual(sample: Sample, dataset_path: Path) -> Sample:
    """Return `sample` with a normalised identity and an `individual` unique to `dataset_path`."""
    identity = normalise_name(sample.identity)
    return replace(sample, identity=identity, individual=hash_text(f"{dataset_path}/{identity}"))


def _read_directory_tree(root: Path) -> list[Sample]:
    """Read images laid out as IDENTITY/... or as SPLIT/IDENTITY/... under `root`."""
    paths = list_images(root, warn_unsupported=True)
    parts_by_path = {path: path.relative_to(root).parts for path in paths}
    for path, parts in parts_by_path.items():
        if len(parts) == 1:
            raise TigersynthError(f"{path} is in no individual's directory. Move it into one")
    has_splits = all(
        parts[0].casefold() in SPLIT_SYNONYMS and len(parts) > 2 for parts in parts_by_path.values()
    )
    if has_splits:
        return [
            Sample(path, identity, SPLIT_SYNONYMS[split.casefold()])
            for path, (split, identity, *_) in parts_by_path.items()
        ]
    return [Sample(path, identity) for path, (identity, *_) in parts_by_path.items()]


def _read_csv_samples(csv_path: Path) -> list[Sample]:
    """Read one sample per image. Further rows for an image add captions to it."""
    rows = read_csv(csv_path, COLUMN_SYNONYMS, ("path", "identity"))
    has_splits = any(row["split"] for row in rows)
    sample_by_path: dict[Path, Sample] = {}
    for row in rows:
        image_path = row.resolve_image_path("path")
        for column in ("identity", "split") if has_splits else ("identity",):
            if not row[column]:
                raise row.create_error(f"the {column} is empty. Fill it in or delete the row")
        sample = sample_by_path.get(image_path) or Sample(
            image_path,
            row["identity"],
            row.parse_choice("split", SPLIT_SYNONYMS),
            side=row.parse_choice("orientation", SIDE_SYNONYMS),
            camera=row["camera"] or None,
        )
        if sample.identity != row["identity"]:
            raise row.create_error(
                f'path "{row["path"]}" has identity "{row["identity"]}" here and '
                f'"{sample.identity}" in an earlier row. Give each image one identity'
            )
        captions = dict.fromkeys(filter(None, (*sample.captions, row["caption"])))
        sample_by_path[image_path] = replace(sample, captions=tuple(captions))
    return list(sample_by_path.values())


def _read_rstpreid(json_path: Path) -> list[Sample]:
    """Read RSTPReid's caption file. As in IRRA's reader, an unknown split counts as "val"."""
    document = read_json(json_path)
    samples, unknown_splits = [], set()
    for number, values in enumerate(document if isinstance(document, list) else [document], 1):
        record = validate_model(_RstpreidRecord, values, f"{json_path}, record {number}")
        if not (split := SPLIT_SYNONYMS.get(normalise_keyword(record.split))):
            split = "val"
            unknown_splits.add(record.split)
        image_path = json_path.parent / "imgs" / record.img_path.replace("\\", "/")
        samples.append(Sample(image_path, str(record.id), split, captions=tuple(record.captions)))
    for split in sorted(unknown_splits):
        logger.warning('%s: the unknown split "%s" is read as val, as in IRRA', json_path, split)
    return samples
