"""The files of a model: metadata, weights, checkpoint and log."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from reid.device import CPU_FP32
from reid.models.backbones import BackboneFactory
from reid.models.base import ReidModel
from reid.settings import BUNDLED_MODEL, SETTINGS_CLASSES
from reid.storage.metadata import ModelMetadata, read_model_metadata
from reid.storage.registry import build_model
from reid.storage.weights import LogRow, read_tensors
from synth.common.errors import TigersynthError
from synth.common.schema import validate_model
from synth.io.assets import get_asset_path
from synth.io.atomic import find_partial_files, remove_partial_files, write_bytes
from synth.io.csv_files import encode_csv
from synth.io.json_files import write_json, write_json_once


@dataclass(frozen=True)
class ModelDirectory:
    """The directory of a finished or partly trained model. It need not exist yet."""

    root: Path

    @classmethod
    def from_name(cls, name: str) -> Self:
        """Return the directory for `name`, which is a path or `BUNDLED_MODEL`."""
        return cls(get_asset_path("dense") if name == BUNDLED_MODEL else Path(name))

    @property
    def metadata_path(self) -> Path:
        """The path of the metadata, which is written before the first step."""
        return self.root / "model.json"

    @property
    def weights_path(self) -> Path:
        """The path of the weights. They are written last, so they mark training as finished."""
        return self.root / "model.safetensors"

    @property
    def checkpoint_path(self) -> Path:
        """The path of the latest checkpoint, which exists only until training finishes."""
        return self.root / "checkpoint.safetensors"

    @property
    def log_path(self) -> Path:
        """The path of the table of losses and validation metrics."""
        return self.root / "log.csv"

    @property
    def curves_path(self) -> Path:
        """The path of the plot of the log."""
        return self.root / "curves.png"

    def read_metadata(self) -> ModelMetadata:
        """Read and validate model.json."""
        if not self.metadata_path.is_file():
            raise TigersynthError(
                f"{self.root} is not a model: it has no {self.metadata_path.name}. "
                "Create one with train-retrieval or train-reid"
            )
        return read_model_metadata(self.metadata_path)

    def write_metadata(self, metadata: ModelMetadata) -> None:
        """Replace model.json with `metadata`."""
        write_json(self.metadata_path, metadata, indent=1)

    def write_metadata_once(self, metadata: ModelMetadata) -> ModelMetadata:
        """Write `metadata` unless model.json exists, and return the contents of the file."""
        return write_json_once(self.metadata_path, metadata, indent=1)

    def check_finished(self) -> None:
        """Raise `TigersynthError` unless training has finished."""
        if not self.weights_path.is_file():
            raise TigersynthError(
                f"{self.root} is unfinished. Repeat its training command to resume it"
            )

    def load_model(self) -> ReidModel:
        """Return the finished model on the CPU, in evaluation mode. Nothing is downloaded."""
        metadata = self.read_metadata()
        self.check_finished()
        weights, header = read_tensors(self.weights_path)
        settings_class = SETTINGS_CLASSES[metadata["method"]]
        settings = validate_model(settings_class, metadata["settings"], self.metadata_path)
        backbone_factory = BackboneFactory(header["backbones"])
        with CPU_FP32.fork_rng():  # initialising the layers advances the caller's generator
            model = build_model(metadata["method"], settings, backbone_factory, metadata["classes"])
        try:
            model.load_state_dict(weights)
        except RuntimeError as error:
            raise TigersynthError(
                f"{self.weights_path} does not match the network that {self.metadata_path} "
                "describes. Restore both files from the same model"
            ) from error
        return model.eval()

    def remove_temporary_files(self) -> None:
        """Remove the checkpoint and any partial files that interrupted writes left."""
        for target_path in find_partial_files(self.root).values():
            remove_partial_files(target_path)
        self.checkpoint_path.unlink(missing_ok=True)

    def write_log(self, log: list[LogRow]) -> None:
        """Replace log.csv with `log`. A column that a row lacks is left empty."""
        columns = list(dict.fromkeys(column for row in log for column in row))
        rows = [[row.get(column) for column in columns] for row in log]
        write_bytes(self.log_path, encode_csv([columns, *rows], with_bom=False))
