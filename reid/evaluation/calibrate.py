"""The `calibrate` command: fitting a dense model's thresholds to a data set."""

from reid.data.samples import Dataset
from reid.dense.distractors import MAX_DISTRACTOR_COUNT, MIN_DISTRACTOR_COUNT
from reid.dense.model import DenseModel
from reid.dense.thresholds import MIN_QUERY_COUNT, ThresholdsRecord
from reid.evaluation.splits import check_individuals_unseen, get_evaluation_split
from reid.storage.model_directory import ModelDirectory
from synth.common.errors import TigersynthError


def calibrate_model(
    dataset: Dataset,
    model_directory: ModelDirectory,
    split: str,
    other_animals: bool,
    distractor_count: int = 0,
) -> ThresholdsRecord:
    """Fit thresholds, store them in the model's model.json, and return them.

    Args:
        dataset: Images of individuals that the model did not train on.
        model_directory: A dense model.
        split: "train", "val" or "test".
        other_animals: Accept identities that equal those of the training data.
        distractor_count: The number of synthetic flanks that measure the match threshold of large
            catalogues, or 0 to extrapolate it.
    """
    if distractor_count and not MIN_DISTRACTOR_COUNT <= distractor_count <= MAX_DISTRACTOR_COUNT:
        raise TigersynthError(
            f"--distractors must be 0, or from {MIN_DISTRACTOR_COUNT} to {MAX_DISTRACTOR_COUNT}, "
            f"got {distractor_count}"
        )
    model = model_directory.load_model()
    metadata = model_directory.read_metadata()
    if not isinstance(model, DenseModel):
        raise TigersynthError(
            f"{model_directory.root} is a {metadata['method']} model. Only a dense model has "
            "thresholds; train one with train-reid --method dense"
        )
    if dataset.kind == "atrw" and split == "test":
        raise TigersynthError(
            "ATRW's test split is reserved for published figures. Use --split train or --split val"
        )
    if split == "train":
        samples = dataset.get_split(split)
    else:
        samples = get_evaluation_split(dataset, model.settings, split)
    check_individuals_unseen(dataset, samples, model_directory, split, other_animals)
    thresholds = model.compute_thresholds(samples, distractor_count)
    if thresholds is None:
        raise TigersynthError(
            f"{dataset.root}: too few individuals of the {split} split were seen by two cameras. "
            f"Calibration needs at least {MIN_QUERY_COUNT} good images of such individuals, "
            "and six individuals in all"
        )
    metadata["thresholds"] = thresholds
    model_directory.write_metadata(metadata)
    return thresholds
