"""Batch loading. A training batch's samples and augmentation depend only on its index."""

import collections
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from reid.data.samples import Sample
from reid.settings import TrainingSettings
from synth.common.arrays import Array
from synth.common.parallel import create_thread_pool
from synth.common.progress import create_progress_bar
from synth.common.rng import create_rng

type Example = dict[str, Any]  # the inputs and targets of one sample; each model defines the keys
type Batch = dict[str, Any]  # collated examples
type ExampleLoader = Callable[[Sample, np.random.Generator | None], Example]

INFERENCE_BATCH_SIZE = 16


def collate_examples(examples: list[Example]) -> Batch:
    """Combine `examples` by key: stack NumPy values into CPU tensors, and list the others."""
    values_by_key = {key: [example[key] for example in examples] for key in examples[0]}
    return {
        key: torch.from_numpy(np.stack(values))
        if isinstance(values[0], np.ndarray | np.generic)
        else values
        for key, values in values_by_key.items()
    }


def move_batch(batch: Batch, device: torch.device) -> Batch:
    """Return `batch` with its tensors on `device`. Call it on the thread that runs the model."""
    return {
        key: value.to(device) if isinstance(value, torch.Tensor) else value
        for key, value in batch.items()
    }


def iterate_batches(
    samples: list[Sample], load_example: ExampleLoader, device: torch.device
) -> Iterator[Batch]:
    """Yield `samples` in order as unaugmented batches on `device`, with a progress bar."""
    with (
        create_thread_pool() as thread_pool,
        create_progress_bar("reading", len(samples), unit="image") as progress_bar,
    ):
        for batch_samples in itertools.batched(samples, INFERENCE_BATCH_SIZE, strict=False):
            examples = thread_pool.map(load_example, batch_samples, itertools.repeat(None))
            yield move_batch(collate_examples(list(examples)), device)
            progress_bar.update(len(batch_samples))


class BatchLoader:
    """Random access to the training batches of a list of samples.

    Attributes:
        class_indices: The classifier's index for each `Sample.individual`.
    """

    def __init__(self, samples: list[Sample], settings: TrainingSettings) -> None:
        """Sample from `samples` by the `seed`, `batch` and `real_share` of `settings`."""
        self.settings = settings
        individuals = dict.fromkeys(sample.individual for sample in samples)
        self.class_indices = {individual: index for index, individual in enumerate(individuals)}
        real_samples = [sample for sample in samples if not sample.is_synthetic]
        synthetic_samples = [sample for sample in samples if sample.is_synthetic]
        self._real_fraction = settings.real_share if real_samples and synthetic_samples else None
        # The strings are random stream keys: changing one changes every seeded model.
        if self._real_fraction is None:
            self._samplers = [_EpochSampler(samples, settings.seed, "all")]
        else:
            self._samplers = [
                _EpochSampler(real_samples, settings.seed, "real"),
                _EpochSampler(synthetic_samples, settings.seed, "made"),
            ]
        self._thread_pool = create_thread_pool()

    def select_samples(self, batch_index: int, group_size: int) -> list[Sample]:
        """Return a batch's samples, in consecutive groups of `group_size` of one individual."""
        total_group_count = self.settings.dataset_batch // group_size
        group_counts = [total_group_count]
        if self._real_fraction is not None:
            real_count = round(self._real_fraction * total_group_count)
            real_count = min(max(real_count, 1), total_group_count - 1)
            group_counts = [real_count, total_group_count - real_count]
        return [
            sample
            for sampler, group_count in zip(self._samplers, group_counts)
            for sample in sampler.select_samples(batch_index, group_count, group_size)
        ]

    def load_batch(self, batch_index: int, group_size: int, load_example: ExampleLoader) -> Batch:
        """Return a batch of augmented examples on the CPU, with their (batch,) "class_indices".

        The batch is empty if there are no samples, as when a model synthesises all of its data.
        """
        if not self.class_indices:
            return {}
        samples = self.select_samples(batch_index, group_size)
        rngs = create_rng(self.settings.seed, "batch", batch_index).spawn(len(samples))
        batch = collate_examples(list(self._thread_pool.map(load_example, samples, rngs)))
        class_indices = [self.class_indices[sample.individual] for sample in samples]
        return batch | {"class_indices": torch.tensor(class_indices)}


class _EpochSampler:
    """Samples images or individuals without replacement, in a new permutation for each epoch."""

    def __init__(self, samples: list[Sample], seed: int, stream_key: str) -> None:
        self._samples, self._seed, self._stream_key = samples, seed, stream_key
        samples_by_individual = collections.defaultdict(list)
        for sample in samples:
            samples_by_individual[sample.individual].append(sample)
        self._samples_per_individual = list(samples_by_individual.values())
        self._cached_permutation: tuple[tuple[int, int], Array] = ((0, 0), np.zeros(0))

    def select_samples(self, batch_index: int, group_count: int, group_size: int) -> list[Sample]:
        """Return `group_count` groups. An individual with too few images has some repeated."""
        positions = range(batch_index * group_count, (batch_index + 1) * group_count)
        if group_size == 1:
            return [
                self._samples[self._get_shuffled_index(position, len(self._samples))]
                for position in positions
            ]
        rng = create_rng(self._seed, self._stream_key, "views", batch_index)
        selected_samples = []
        for position in positions:
            individual_index = self._get_shuffled_index(position, len(self._samples_per_individual))
            candidates = self._samples_per_individual[individual_index]
            indices = np.resize(rng.permutation(len(candidates)), group_size)
            selected_samples += [candidates[index] for index in indices]
        return selected_samples

    def _get_shuffled_index(self, position: int, epoch_size: int) -> int:
        """Return element `position` of the concatenated permutations of `range(epoch_size)`."""
        epoch_index, offset = divmod(position, epoch_size)
        cache_key, permutation = self._cached_permutation
        if cache_key != (epoch_index, epoch_size):
            rng = create_rng(self._seed, self._stream_key, epoch_index, epoch_size)
            permutation = rng.permutation(epoch_size)
            self._cached_permutation = (epoch_index, epoch_size), permutation
        return int(permutation[offset])
