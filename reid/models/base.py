"""The interface between a model and the training loop, the loader and evaluation."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from reid.data.loader import Batch, Example, iterate_batches
from reid.data.samples import Sample
from reid.device import CPU_FP32, DeviceConfig
from reid.models.stored_keys import StoredKeyModule
from reid.settings import TrainingSettings
from synth.common.arrays import Array

# Maps a slice of the queries to their (query count, gallery size) similarities.
type SimilarityFunction = Callable[[slice], Array]


class ReidModel(StoredKeyModule):
    """The base class of all methods.

    A subclass implements `load_example`, `forward`, and `embed_batch` or `compute_similarities`.
    Its constructor takes the settings, a `BackboneFactory` and the number of training individuals.
    """

    settings: TrainingSettings
    device_config = CPU_FP32
    reads_text = False  # whether every sample needs a caption
    max_validation_images = 2400  # in the validation at the end of training

    def to_device(self, device_config: DeviceConfig) -> Self:
        """Move the model to the device of `device_config`, adopt its precision and return it."""
        self.device_config = device_config
        return self.to(device_config.device)

    def autocast(self) -> AbstractContextManager[object]:
        """Return the mixed-precision context for the large layers. Heads and losses use fp32."""
        return self.device_config.autocast()

    def check_samples(self, samples: list[Sample]) -> None:
        """Raise `TigersynthError` if the model cannot load one of `samples`."""

    def prepare_training(self, training_samples: list[Sample]) -> None:
        """Precompute what training on `training_samples` needs, with the initial weights."""

    def get_group_size(self, progress_fraction: float) -> int:
        """Return the images per individual in a batch after `progress_fraction` of the steps."""
        return 1

    def load_example(self, sample: Sample, rng: np.random.Generator | None) -> Example:
        """Return the inputs for `sample`: augmented and with targets if `rng` is given.

        This runs on loader threads, so it must not use the model's device.
        """
        raise NotImplementedError

    def forward(self, batch: Batch, step_index: int, step_count: int) -> dict[str, Tensor]:
        """Return the scalar losses of `batch`. Their names are the columns of log.csv."""
        raise NotImplementedError

    def embed_batch(self, batch: Batch) -> Tensor:
        """Return the (batch, dimensions) unit-length embeddings of `batch`."""
        raise NotImplementedError

    def compute_thresholds(self, samples: list[Sample]) -> Mapping[str, Any] | None:
        """Return verdict thresholds fitted to validation `samples`, or None if there are none."""
        return None

    def write_visualisations(self, samples: list[Sample], output_directory: Path) -> None:
        """Write any images that show the trained model's behaviour on `samples`."""

    @torch.inference_mode()
    def compute_embeddings(self, samples: list[Sample]) -> Array:
        """Return the (len(samples), dimensions) unit-length embeddings of `samples`."""
        batches = iterate_batches(samples, self.load_example, self.device_config.device)
        return torch.cat([self.embed_batch(batch).cpu() for batch in batches]).numpy()

    def compute_similarities(self, samples: list[Sample]) -> SimilarityFunction:
        """Return a function that compares a slice of `samples` with all of `samples`."""
        embeddings = self.compute_embeddings(samples)
        return lambda query_rows: embeddings[query_rows] @ embeddings.T
