"""Reader for a rendered run as a dataset."""

from collections.abc import Iterable

import numpy as np

from reid.data.samples import (
    MINUTIA_COLUMN_COUNT,
    Dataset,
    DatasetProvenance,
    RenderLabels,
    Sample,
    hash_text,
)
from synth.ace.sequence import MINUTIA_KINDS
from synth.compositing.captions import KIND_BY_NAME, MinutiaLabel
from synth.io.discovery import hash_files
from synth.io.json_files import read_json
from synth.runs.directory import RunDirectory
from synth.runs.plan import SPLITS, Plan
from synth.runs.records import LabelRecord, read_label_records

MINUTIA_CLASS_COUNT = 2 * len(MINUTIA_KINDS)  # each kind of minutia in each of the two scan rows


def read_run_dataset(run: RunDirectory, splits: Iterable[str] = SPLITS) -> Dataset:
    """Return the samples of `splits` in the rendered `run`, ordered by image ID.

    `Sample.individual` is a hash of the coat, so a coat is recognised in any run that holds it.
    """
    run.check_finished("render")
    plan, has_captions = Plan.from_run(run), run.has_paired_flanks
    labels = [
        label
        for split in splits
        for scene_index in plan.scenes_by_split.get(split, ())
        for labels_path in plan.list_label_paths(scene_index)
        for label in read_label_records(run.root / labels_path)
    ]
    coat_hashes = {
        identity: _hash_coat(run, identity, has_captions)
        for identity in {label["identity"] for label in labels}
    }
    label_by_image_id = {label["image_id"]: label for label in labels}
    samples = [
        _build_sample(run, label, coat_hashes[label["identity"]], has_captions)
        for _, label in sorted(label_by_image_id.items())
    ]
    record = run.read_record()
    provenance = DatasetProvenance(
        generate=record["generate"]["settings"],
        render=record["render"]["settings"],
        hash=hash_files([run.metadata_path]),
    )
    return Dataset(run.root, "synthetic", samples, provenance)


def _hash_coat(run: RunDirectory, identity: int, has_captions: bool) -> str:
    """Hash the ACE sequence of a generated coat, or the stripe map of a user-supplied one."""
    if has_captions:
        return hash_text(read_json(run.get_coat_path(identity, ".json"))["ace"])
    return hash_files([run.get_coat_path(identity, ".png")])


def _build_sample(
    run: RunDirectory, label: LabelRecord, coat_hash: str, has_captions: bool
) -> Sample:
    minutiae = [
        (*minutia["place"], _get_minutia_class(minutia), minutia["u"])
        for minutia in label["minutiae"]
    ]
    return Sample(
        path=run.root / label["path"],
        identity=str(label["identity"]),
        split=label["split"],
        individual=coat_hash,
        captions=(label["caption"],) if has_captions else (),
        side=label["orientation"],
        render_labels=RenderLabels(
            run,
            label["scene"],
            run.root / label["mask"],
            np.array(label["affine"]),
            np.array(minutiae, np.float32).reshape(-1, MINUTIA_COLUMN_COUNT),
        ),
    )


def _get_minutia_class(minutia: MinutiaLabel) -> int:
    return minutia["row"] * len(MINUTIA_KINDS) + MINUTIA_KINDS.index(KIND_BY_NAME[minutia["type"]])
