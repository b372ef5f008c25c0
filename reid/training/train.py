"""Training of any method, from a command's options to a finished model directory."""

import functools
import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from torch import Tensor

from reid.data.captions import check_ace_captions
from reid.data.loader import BatchLoader
from reid.data.samples import Dataset, Sample
from reid.data.selection import SampleSelection, merge_seen_individuals, select_samples
from reid.device import select_device
from reid.evaluation.evaluate import score_samples
from reid.models.backbones import BackboneDescriptions, BackboneFactory
from reid.models.base import ReidModel
from reid.settings import (
    DENSE_ARCHITECTURE_KEYS,
    DURATION_KEYS,
    PRESETS,
    SETTINGS_CLASSES,
    CaptionedSettings,
    DenseSettings,
    TrainingSettings,
)
from reid.storage.metadata import FORMAT_VERSION, ModelMetadata, ParentModel
from reid.storage.model_directory import ModelDirectory
from reid.storage.registry import build_model
from reid.storage.weights import LogRow, TensorHeader, read_tensors, write_tensors
from reid.training.distributed import (
    broadcast_integer,
    get_rank,
    get_world_size,
    join_process_group,
)
from reid.training.loop import Trainer, estimate_step_count, run_training_loop
from reid.training.plots import plot_training_curves
from synth.common.errors import TigersynthError
from synth.common.rng import create_rng
from synth.config.layering import SettingsLayer, describe_differences, resolve_settings
from synth.io.discovery import hash_files
from synth.io.output_checks import check_output_directory

logger = logging.getLogger(__name__)

MAX_PERIODIC_VALIDATION_IMAGES = 240
# Stored names of the modules that classify training individuals; they do not transfer.
CLASSIFIER_KEYS = frozenset({"classifier", "identity"})


@dataclass(frozen=True)
class TrainingRequest:
    """The options of a training command."""

    method: str | None  # None resumes with the stored method
    options: Mapping[str, object]  # overrides of settings; None values are ignored
    preset: str | None = None
    config_path: Path | None = None
    weights_directory: Path | None = None  # the output of `fetch`
    use_gpu: bool = False


def train_model(
    datasets: list[Dataset], model_directory: ModelDirectory, request: TrainingRequest
) -> ModelMetadata:
    """Train on the training individuals of `datasets`, or resume, and return the metadata.

    If `model_directory` holds a finished model of the same settings and data, do not train again.

    Raises:
        TigersynthError: If `model_directory` holds a model of other settings or data.
    """
    check_output_directory(model_directory.metadata_path, "a model")
    is_resuming = model_directory.metadata_path.exists()
    stored_metadata = model_directory.read_metadata() if is_resuming else None
    method_name, settings = _resolve_request(request, datasets, stored_metadata, model_directory)
    device_config = select_device(request.use_gpu, settings.precision)
    requires_captions = isinstance(settings, CaptionedSettings) and settings.reads_text
    selection = select_samples(datasets, settings, requires_captions)
    loader = BatchLoader(selection.training_samples, settings)
    metadata = stored_metadata or _create_metadata(
        method_name, settings, selection, len(loader.class_indices)
    )
    if is_resuming:
        _check_unchanged(metadata, settings, selection, model_directory)
        if model_directory.weights_path.exists():
            model_directory.remove_temporary_files()
            return metadata

    with device_config.fork_rng(), join_process_group(device_config.device):
        device_config.seed_rng(int(create_rng(settings.seed, "weights").integers(2**63)))
        model, backbone_descriptions = _initialise_model(
            metadata, settings, model_directory, request.weights_directory
        )
        _check_samples(model.to_device(device_config), selection)
        model.prepare_training(selection.training_samples)
        if not is_resuming:
            metadata["steps"] = _compute_step_count(model, loader, len(selection.training_samples))
            metadata["compute"] = str(device_config)
            if get_rank() == 0:  # among concurrent commands, the first writer's metadata wins
                metadata = model_directory.write_metadata_once(metadata)
                _check_unchanged(metadata, settings, selection, model_directory)
            metadata["steps"] = broadcast_integer(metadata["steps"], device_config.device)
        if get_rank() == 0:
            logger.info(
                "Training %s on %s, in %d process(es)", method_name, device_config, get_world_size()
            )
        log = run_training_loop(
            Trainer(model, loader, metadata["steps"]),
            model_directory,
            backbone_descriptions,
            functools.partial(_compute_validation_metrics, model, selection.validation_samples),
        )
    if get_rank() == 0:
        _write_diagnostics(model.eval(), log, selection, model_directory)
        _add_final_validation(metadata, model, selection.validation_samples)
        model_directory.write_metadata(metadata)
        header = TensorHeader(backbones=backbone_descriptions)
        write_tensors(model_directory.weights_path, model.state_dict(), header)
        model_directory.remove_temporary_files()
    return metadata


def trains_without_datasets(method: str | None, model_directory: ModelDirectory) -> bool:
    """Return whether a command that names no data trains on online data alone, not on ./run."""
    if model_directory.metadata_path.is_file():
        return not model_directory.read_metadata()["data"]
    return (method or "").lower() == "dense"


def _resolve_request(
    request: TrainingRequest,
    datasets: list[Dataset],
    stored_metadata: ModelMetadata | None,
    model_directory: ModelDirectory,
) -> tuple[str, TrainingSettings]:
    """Return the method's name and its settings, with the stored ones as defaults."""
    method_name = (request.method or (stored_metadata["method"] if stored_metadata else "")).lower()
    if method_name not in SETTINGS_CLASSES:
        choices = ", ".join(name for name in SETTINGS_CLASSES if name != "retrieval")
        problem = f'no method "{request.method}"' if request.method else "no method was given"
        raise TigersynthError(f"{problem}. Set --method to one of {choices}")
    if stored_metadata and stored_metadata["method"] != method_name:
        raise TigersynthError(
            f"{model_directory.root} holds a {stored_metadata['method']} model, not a "
            f"{method_name} model. Name another directory with -o"
        )

    def resolve_over(defaults: SettingsLayer) -> TrainingSettings:
        return resolve_settings(
            SETTINGS_CLASSES[method_name],
            "train",
            {name: defaults | values for name, values in PRESETS[method_name].items()},
            request.preset,
            request.config_path,
            dict(request.options),
            stored_metadata["settings"] if stored_metadata else None,
            DURATION_KEYS,
        )

    settings = resolve_over({})
    if method_name == "dense":
        settings = resolve_over(_get_inherited_dense_settings(settings.start, datasets))
    if settings.epochs and not datasets:
        raise TigersynthError(
            f"train.epochs is {settings.epochs}, but online data has none. Set steps or minutes"
        )
    return method_name, settings


def _get_inherited_dense_settings(start: str | None, datasets: list[Dataset]) -> SettingsLayer:
    """Return the architecture of the model `start`, and the skin chart of the first run."""
    inherited: SettingsLayer = {}
    if start and (parent := ModelDirectory.from_name(start).read_metadata())["method"] == "dense":
        inherited = {key: parent["settings"][key] for key in DENSE_ARCHITECTURE_KEYS}
    for dataset in reversed(datasets):
        if dataset.samples and (labels := dataset.samples[0].render_labels):
            inherited["chart"] = labels.run.species.chart.model_dump(mode="json")
    return inherited


def _create_metadata(
    method_name: str, settings: TrainingSettings, selection: SampleSelection, class_count: int
) -> ModelMetadata:
    """Return a new model's metadata, without the `steps` and `compute` that need the network."""
    metadata = ModelMetadata(
        format=FORMAT_VERSION,
        method=method_name,
        tigersynth=version("tigersynth"),
        settings=settings.model_dump(mode="json"),
        processes=get_world_size(),
        classes=class_count,
        backbones=settings.list_backbones(),
        data=selection.dataset_summaries,
        validation=None,
        seen=selection.seen_individuals,
    )
    if settings.start:
        _inherit_metadata(metadata, ModelDirectory.from_name(settings.start))
    return metadata


def _inherit_metadata(metadata: ModelMetadata, parent_directory: ModelDirectory) -> None:
    """Add the provenance, thresholds and seen individuals of the initial model to `metadata`."""
    parent_metadata = parent_directory.read_metadata()
    parent_directory.check_finished()
    parent = ParentModel(
        weights=hash_files([parent_directory.weights_path]), data=parent_metadata["data"]
    )
    if "started_from" in parent_metadata:
        parent["started_from"] = parent_metadata["started_from"]
    metadata["started_from"] = parent
    if thresholds := parent_metadata.get("thresholds"):
        metadata["thresholds"] = {**thresholds, "data": "the model that it started from"}
    metadata["seen"] = merge_seen_individuals(metadata["seen"], parent_metadata["seen"])


def _check_unchanged(
    stored_metadata: ModelMetadata,
    settings: TrainingSettings,
    selection: SampleSelection,
    model_directory: ModelDirectory,
) -> None:
    """Raise if the settings, data or process count differ from `stored_metadata`."""
    changes = describe_differences(stored_metadata["settings"], settings.model_dump(mode="json"))
    if stored_metadata["data"] != selection.dataset_summaries:
        changes.append("it was trained on other data")
    process_count = stored_metadata["processes"]
    if process_count != get_world_size() and not model_directory.weights_path.exists():
        changes.append(f"it was started in {process_count} process(es), not {get_world_size()}")
    if changes:
        raise TigersynthError(
            f"{model_directory.root} already holds a model, and {changes[0]}. "
            "Name another directory with -o"
        )


def _initialise_model(
    metadata: ModelMetadata,
    settings: TrainingSettings,
    model_directory: ModelDirectory,
    weights_directory: Path | None,
) -> tuple[ReidModel, BackboneDescriptions]:
    """Build the model with its initial weights, and return it with its backbones' descriptions.

    Pretrained weights are loaded only if neither a checkpoint nor `settings.start` replaces them.
    """
    initial_weights: dict[str, Tensor] = {}
    header = TensorHeader(backbones={})
    if settings.start:
        parent_directory = ModelDirectory.from_name(settings.start)
        initial_weights, header = read_tensors(parent_directory.weights_path)
        has_detector = any(key.startswith("detector.") for key in initial_weights)
        if isinstance(settings, DenseSettings) and settings.detector and not has_detector:
            header["backbones"].pop(settings.detector_backbone, None)  # so that it is downloaded
    elif model_directory.checkpoint_path.exists():
        _, header = read_tensors(model_directory.checkpoint_path)
    backbone_factory = BackboneFactory(header["backbones"], weights_directory)
    model = build_model(metadata["method"], settings, backbone_factory, metadata["classes"])
    if initial_weights:
        _transfer_weights(model, initial_weights)
    return model, backbone_factory.descriptions


def _transfer_weights(model: ReidModel, initial_weights: dict[str, Tensor]) -> None:
    """Load `initial_weights` into every module of `model` except its identity classifiers.

    A detector that the initial model lacks keeps its own initialisation.
    """
    initial_modules = {key.split(".")[0] for key in initial_weights}
    skipped_keys = CLASSIFIER_KEYS | ({"detector"} - initial_modules)
    shapes = {
        key: tensor.shape
        for key, tensor in model.state_dict().items()
        if skipped_keys.isdisjoint(key.split("."))
    }
    for key, shape in shapes.items():
        if key not in initial_weights or initial_weights[key].shape != shape:
            raise TigersynthError(
                f"--from {model.settings.start} is another network than these settings build: it "
                f'has no "{key}" of shape {tuple(shape)}. Use the settings in its model.json'
            )
    model.load_state_dict({key: initial_weights[key] for key in shapes}, strict=False)


def _check_samples(model: ReidModel, selection: SampleSelection) -> None:
    model.check_samples(selection.training_samples + selection.validation_samples)
    settings = model.settings
    if isinstance(settings, CaptionedSettings) and (settings.anchors > 1 or settings.removed):
        check_ace_captions(
            selection.training_samples,
            "Only ACE captions can be augmented: set anchors = 1 and removed = 0",
        )


def _compute_step_count(model: ReidModel, loader: BatchLoader, image_count: int) -> int:
    settings = model.settings
    if settings.minutes:
        return estimate_step_count(settings.minutes, model, loader)
    if settings.epochs:
        return math.ceil(settings.epochs * image_count / settings.batch / get_world_size())
    return settings.steps or 1


def _compute_validation_metrics(model: ReidModel, samples: list[Sample]) -> dict[str, float]:
    """Return the validation columns of the log, or none if `samples` allow no query."""
    report = score_samples(model, samples[:MAX_PERIODIC_VALIDATION_IMAGES], rerank=False)
    if "mAP" not in report:
        return {}
    return {"validation_mAP": report["mAP"], "validation_top1": report["top1"]}


def _write_diagnostics(
    model: ReidModel, log: list[LogRow], selection: SampleSelection, model_directory: ModelDirectory
) -> None:
    """Write log.csv, curves.png and the method's visualisations."""
    model_directory.write_log(log)
    plot_training_curves(log, model_directory.curves_path)
    samples = selection.validation_samples or selection.training_samples
    model.write_visualisations(samples, model_directory.root)


def _add_final_validation(metadata: ModelMetadata, model: ReidModel, samples: list[Sample]) -> None:
    """Add the metrics and verdict thresholds that `model` gives on `samples` to `metadata`."""
    samples = samples[: model.max_validation_images]
    metadata["validation"] = score_samples(model, samples, rerank=False) or None
    if thresholds := model.compute_thresholds(samples):
        metadata["thresholds"] = thresholds
    elif metadata["method"] == "dense":
        logger.warning(
            "Too few validation images (%d) to set thresholds, so the model %s. "
            "Run calibrate on more individuals to set them",
            len(samples),
            "keeps those it started with" if "thresholds" in metadata else "has none",
        )
