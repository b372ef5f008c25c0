"""Selection of an evaluation split, and the check that a model did not train on it."""

from reid.data.samples import Dataset, Sample
from reid.settings import TrainingSettings
from reid.storage.model_directory import ModelDirectory
from synth.common.errors import TigersynthError
from synth.io.discovery import hash_files


def get_evaluation_split(dataset: Dataset, settings: TrainingSettings, split: str) -> list[Sample]:
    """Return the samples of `split`, dividing `dataset` as training with `settings` divided it.

    Raises:
        TigersynthError: `split` is unknown or has no samples.
    """
    if split not in ("train", "val", "test"):
        raise TigersynthError(f'--split must be train, val or test, got "{split}"')
    if samples := dataset.get_split(split, settings.validation_share, settings.seed):
        return samples
    raise TigersynthError(f"{dataset.root} has no {split} individuals. Choose another --split")


def check_individuals_unseen(
    dataset: Dataset,
    samples: list[Sample],
    model_directory: ModelDirectory,
    split: str,
    other_animals: bool,
) -> None:
    """Raise TigersynthError if the model trained on any individual of `samples`.

    Args:
        dataset: The source of `samples`.
        samples: Renders are compared by coat, and real images by file hash and by identity.
        model_directory: The model, whose metadata lists its training data.
        split: The name of the split, for the error message.
        other_animals: Accept identities that equal those of the training data.
    """
    seen = model_directory.read_metadata()["seen"]
    if dataset.is_synthetic:
        coat_hashes = set(seen["coats"])
        trained_identities = {s.identity for s in samples if s.individual in coat_hashes}
        remedy = "Evaluate it on a run with another --seed"
    else:
        file_hashes = set(seen["photos"])
        trained_identities = {s.identity for s in samples if hash_files([s.path]) in file_hashes}
        remedy = "Evaluate it on other individuals, or on its held-out ones with --split val"
    if trained_identities:
        raise TigersynthError(
            f"{model_directory.root} trained on {len(trained_identities)} individuals of this "
            f"{split} split. {remedy}"
        )
    shared_names = {sample.identity for sample in samples} & set(seen["names"])
    if shared_names and not dataset.is_synthetic and not other_animals:
        raise TigersynthError(
            f"{model_directory.root} trained on {len(shared_names)} individuals with names that "
            f'this split has, such as "{min(shared_names)}". If they are other animals, add '
            "--other-animals"
        )
