"""Selection of the training and validation samples, and their summary for model.json."""

import logging
from dataclasses import dataclass
from typing import TypedDict

from reid.data.samples import Dataset, DatasetProvenance, Sample, hash_text, shuffle_identities
from reid.settings import TrainingSettings
from synth.common.errors import TigersynthError
from synth.io.discovery import hash_files

logger = logging.getLogger(__name__)


class DatasetSummary(DatasetProvenance):
    """The part of one dataset that a model trained on, as stored in model.json."""

    kind: str
    individuals: int
    pictures: int
    with_heading: int  # number of images whose side is known


class SeenIndividuals(TypedDict):
    """Sorted fingerprints of the training individuals, by which evaluation detects leakage."""

    coats: list[str]  # `Sample.individual` of the synthetic individuals
    photos: list[str]  # file hashes of the real images
    names: list[str]  # identities of the real individuals


@dataclass(frozen=True)
class SampleSelection:
    """The samples that one model is trained and validated on."""

    training_samples: list[Sample]
    validation_samples: list[Sample]  # only the real ones, if there are any
    dataset_summaries: list[DatasetSummary]
    seen_individuals: SeenIndividuals


def select_samples(
    datasets: list[Dataset], settings: TrainingSettings, requires_captions: bool
) -> SampleSelection:
    """Select the training and validation samples of `datasets`.

    `settings` limits the individuals. If `requires_captions`, images without one are excluded.

    Raises:
        TigersynthError: If a dataset has no training images, or there are too few individuals.
    """
    training_samples: list[Sample] = []
    validation_samples: list[Sample] = []
    summaries: list[DatasetSummary] = []
    seen = SeenIndividuals(coats=[], photos=[], names=[])
    remaining_synthetic_count = settings.synthetic_individuals  # None is unlimited
    for dataset in datasets:
        candidates = _get_usable_split(dataset, "train", settings, requires_captions)
        validation_samples += _get_usable_split(dataset, "val", settings, requires_captions)
        if not candidates:
            raise TigersynthError(f"{dataset.root} has no images to train on in its train split")
        identities = shuffle_identities(candidates, settings.seed, "kept")
        if dataset.is_synthetic:
            selected_identities = set(identities[:remaining_synthetic_count])
            if remaining_synthetic_count:
                remaining_synthetic_count -= len(selected_identities)
        else:
            selected_count = max(round(settings.real_individuals * len(identities)), 2)
            selected_identities = set(identities[:selected_count])
        samples = [sample for sample in candidates if sample.identity in selected_identities]
        summary, dataset_seen = _summarise_samples(dataset, samples)
        summaries.append(summary)
        seen = merge_seen_individuals(seen, dataset_seen)
        training_samples += samples
    if remaining_synthetic_count:
        raise TigersynthError(
            f"the runs have {len(seen['coats'])} training individuals, not "
            f"{settings.synthetic_individuals}. Lower synthetic_individuals or add a run"
        )
    training_individuals = {sample.individual for sample in training_samples}
    if datasets and len(training_individuals) < 2:
        raise TigersynthError(
            f"training needs at least two individuals, got {len(training_individuals)}"
        )
    validation_samples = [
        sample for sample in validation_samples if sample.individual not in training_individuals
    ]
    real_validation_samples = [sample for sample in validation_samples if not sample.is_synthetic]
    return SampleSelection(
        training_samples, real_validation_samples or validation_samples, summaries, seen
    )


def merge_seen_individuals(first: SeenIndividuals, second: SeenIndividuals) -> SeenIndividuals:
    """Return the sorted union of `first` and `second`."""
    return SeenIndividuals(
        coats=sorted({*first["coats"], *second["coats"]}),
        photos=sorted({*first["photos"], *second["photos"]}),
        names=sorted({*first["names"], *second["names"]}),
    )


def filter_captioned(
    dataset: Dataset, samples: list[Sample], requires_captions: bool
) -> list[Sample]:
    """Return `samples`, less those without a caption if `requires_captions`, and log the rest.

    Raises:
        TigersynthError: If that excludes every sample. The message names `dataset`.
    """
    usable_samples = [sample for sample in samples if sample.captions or not requires_captions]
    if samples and not usable_samples:
        raise TigersynthError(
            f"{dataset.root} has no captions, and this method requires them. "
            "Add captions, or use a method that reads only images"
        )
    if excluded_count := len(samples) - len(usable_samples):
        logger.warning("%s: %d images with no caption are excluded", dataset.root, excluded_count)
    return usable_samples


def _get_usable_split(
    dataset: Dataset, split: str, settings: TrainingSettings, requires_captions: bool
) -> list[Sample]:
    samples = dataset.get_split(split, settings.validation_share, settings.seed)
    return filter_captioned(dataset, samples, requires_captions)


def _summarise_samples(
    dataset: Dataset, samples: list[Sample]
) -> tuple[DatasetSummary, SeenIndividuals]:
    """Return the summary and the unsorted fingerprints of the training `samples` of `dataset`."""
    identities = {sample.identity for sample in samples}
    if dataset.is_synthetic:
        provenance = dataset.provenance
        seen = SeenIndividuals(coats=[s.individual for s in samples], photos=[], names=[])
    else:
        file_hashes = [hash_files([sample.path]) for sample in samples]
        # The repr is hashed and stored, so resuming depends on these types and their order.
        labels = [
            (file_hash, sample.identity, sample.captions, sample.side)
            for file_hash, sample in zip(file_hashes, samples)
        ]
        provenance = DatasetProvenance(hash=hash_text(repr(labels)))
        seen = SeenIndividuals(coats=[], photos=file_hashes, names=list(identities))
    summary: DatasetSummary = {
        "kind": dataset.kind,
        "individuals": len(identities),
        "pictures": len(samples),
        "with_heading": sum(sample.side is not None for sample in samples),
        **provenance,
    }
    return summary, seen
