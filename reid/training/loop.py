"""The training loop.

A step's batch and random state depend only on its index, so a checkpoint resumes exactly.
"""

import copy
import statistics
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

import torch
from torch import Tensor, nn

from reid.data.loader import Batch, BatchLoader, move_batch
from reid.models.backbones import BackboneDescriptions
from reid.models.base import ReidModel
from reid.storage.model_directory import ModelDirectory
from reid.storage.weights import LogRow, TensorHeader, read_tensors, write_tensors
from reid.training.distributed import get_rank, get_world_size
from reid.training.optimiser import compute_learning_rate_factor, create_optimiser
from synth.common.errors import TigersynthError
from synth.common.progress import create_progress_bar
from synth.common.rng import create_rng

CHECKPOINT_INTERVAL_SECONDS = 30
# A checkpoint that takes longer to write stretches the interval in proportion, which keeps
# checkpointing below 5% of the training time.
MAX_CHECKPOINT_WRITE_SECONDS = 1.5
LOG_INTERVAL_STEPS = 20
VALIDATION_COUNT = 4
MAX_GRADIENT_NORM = 20.0

# `estimate_step_count` times steps near the end of a nominal schedule, where every loss is active.
TIMING_SCHEDULE_STEPS = 1000
TIMING_FIRST_STEP_INDEX = 900
TIMING_WARM_UP_STEPS = 3
TIMING_MEASURED_STEPS = 9


class Trainer:
    """A model with its optimiser, gradient scaler and batch prefetcher."""

    def __init__(
        self, model: ReidModel, loader: BatchLoader, step_count: int, distributed: bool = True
    ) -> None:
        """Prepare `step_count` steps. If `distributed`, average gradients over all processes."""
        self.model, self.loader, self.step_count = model.train(), loader, step_count
        self.optimiser = create_optimiser(model)
        device_config = model.device_config
        self.gradient_scaler = torch.amp.GradScaler(
            device_config.device.type, enabled=device_config.dtype == torch.float16
        )
        self._wrapped_model: nn.Module = model
        if distributed and get_world_size() > 1:
            self._wrapped_model = nn.parallel.DistributedDataParallel(
                model, find_unused_parameters=True
            )
        self._prefetch_executor = ThreadPoolExecutor(1)
        self._prefetched_batches: dict[int, Future[Batch]] = {}

    def run_step(self, step_index: int) -> dict[str, float]:
        """Run the optimisation step with zero-based `step_index`, and return its losses by name."""
        settings, device_config = self.model.settings, self.model.device_config
        # The prefetch thread must not touch the device: MPS is not thread-safe.
        batch = move_batch(self._get_batch(step_index), device_config.device)
        dropout_rng = create_rng(settings.seed, "dropout", step_index, get_rank())
        device_config.seed_rng(int(dropout_rng.integers(2**63)))
        factor = compute_learning_rate_factor(settings, (step_index + 0.5) / self.step_count)
        for group in self.optimiser.param_groups:
            group["lr"] = group["peak_lr"] * factor
        losses = self._wrapped_model(batch, step_index, self.step_count)
        total_loss = torch.stack(list(losses.values())).sum()
        if not total_loss.isfinite():
            raise TigersynthError(
                f"training diverged at step {step_index + 1}: the loss is {total_loss.item()}. "
                f"Lower train.learning_rate, which is {settings.learning_rate}"
            )
        self.optimiser.zero_grad()
        self.gradient_scaler.scale(total_loss).backward()
        self.gradient_scaler.unscale_(self.optimiser)
        nn.utils.clip_grad_norm_(self.model.parameters(), MAX_GRADIENT_NORM)
        self.gradient_scaler.step(self.optimiser)
        self.gradient_scaler.update()
        return {name: loss.item() for name, loss in losses.items()}

    def get_state(self) -> dict[str, Tensor]:
        """Return the weights as "model/KEY" and the optimiser state as "PARAMETER_INDEX/KEY"."""
        state = {f"model/{key}": tensor for key, tensor in self.model.state_dict().items()}
        for parameter_index, parameter_state in self.optimiser.state_dict()["state"].items():
            state |= {f"{parameter_index}/{key}": value for key, value in parameter_state.items()}
        return state

    def load_state(self, state: dict[str, Tensor]) -> None:
        """Restore the weights and optimiser state from the result of `get_state`."""
        tensors_by_prefix: dict[str, dict[str, Tensor]] = {}
        for prefixed_key, tensor in state.items():
            prefix, key = prefixed_key.split("/")
            tensors_by_prefix.setdefault(prefix, {})[key] = tensor
        self.model.load_state_dict(tensors_by_prefix.pop("model"))
        optimiser_state = {int(index): tensors for index, tensors in tensors_by_prefix.items()}
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": optimiser_state})
        # A fused optimiser ignores strides, so each moment needs its parameter's memory layout.
        for parameter, parameter_state in self.optimiser.state.items():
            for key in parameter_state.keys() - {"step"}:
                parameter_state[key] = torch.empty_like(parameter).copy_(parameter_state[key])

    def _get_batch(self, step_index: int) -> Batch:
        """Return the CPU batch of `step_index`, and start loading the next one."""
        future = self._prefetched_batches.pop(step_index, None) or self._submit_batch(step_index)
        batch, next_index = future.result(), step_index + 1
        self._prefetched_batches.clear()
        if next_index < self.step_count:
            self._prefetched_batches[next_index] = self._submit_batch(next_index)
        return batch

    def _submit_batch(self, step_index: int) -> Future[Batch]:
        batch_index = step_index * get_world_size() + get_rank()
        group_size = self.model.get_group_size(step_index / self.step_count)
        return self._prefetch_executor.submit(
            self.loader.load_batch, batch_index, group_size, self.model.load_example
        )


def estimate_step_count(minutes: float, model: ReidModel, loader: BatchLoader) -> int:
    """Return how many steps fit in `minutes`, by timing a few on a copy of `model`."""
    trainer = Trainer(copy.deepcopy(model), loader, TIMING_SCHEDULE_STEPS, distributed=False)
    step_seconds = []
    for offset in range(TIMING_WARM_UP_STEPS + TIMING_MEASURED_STEPS):
        start_time = time.perf_counter()
        trainer.run_step(TIMING_FIRST_STEP_INDEX + offset)
        step_seconds.append(time.perf_counter() - start_time)
    return max(int(60 * minutes / statistics.mean(step_seconds[TIMING_WARM_UP_STEPS:])), 1)


def run_training_loop(
    trainer: Trainer,
    model_directory: ModelDirectory,
    backbone_descriptions: BackboneDescriptions,
    compute_validation_metrics: Callable[[], dict[str, float]],
) -> list[LogRow]:
    """Train to the last step, resuming from a checkpoint if there is one.

    Args:
        trainer: The model and its optimiser.
        model_directory: Receives the checkpoints and log.csv.
        backbone_descriptions: Stored in each checkpoint, so that resuming needs no download.
        compute_validation_metrics: Returns extra log columns. It is called in evaluation mode.

    Returns:
        The rows of the log. Only rank 0 adds rows and writes files.
    """
    step_count = trainer.step_count
    completed_steps, log = _load_checkpoint(trainer, model_directory)
    checkpoint_deadline = time.monotonic() + CHECKPOINT_INTERVAL_SECONDS
    milestones = {step_count * (index + 1) // VALIDATION_COUNT for index in range(VALIDATION_COUNT)}
    is_short_run = step_count <= VALIDATION_COUNT * LOG_INTERVAL_STEPS
    validation_steps = {step_count} if is_short_run else milestones
    is_main_process = get_rank() == 0
    with create_progress_bar(
        "training", step_count, completed_steps, "step", quiet=not is_main_process
    ) as progress_bar:
        for step_number in range(completed_steps + 1, step_count + 1):
            metrics = trainer.run_step(step_number - 1)
            progress_bar.update()
            if not is_main_process:
                continue
            if step_number % LOG_INTERVAL_STEPS == 1 or step_number in milestones:
                progress_bar.set_postfix(metrics, refresh=False)
                if step_number in validation_steps:
                    trainer.model.eval()
                    metrics |= compute_validation_metrics()
                    trainer.model.train()
                rounded_metrics = {name: round(value, 4) for name, value in metrics.items()}
                log.append({"step": step_number} | rounded_metrics)
            if (start_time := time.monotonic()) > checkpoint_deadline:
                header = TensorHeader(
                    step=step_number,
                    log=log,
                    scaler=trainer.gradient_scaler.state_dict(),
                    backbones=backbone_descriptions,
                )
                write_tensors(model_directory.checkpoint_path, trainer.get_state(), header)
                model_directory.write_log(log)
                slowdown = max(1, (time.monotonic() - start_time) / MAX_CHECKPOINT_WRITE_SECONDS)
                checkpoint_deadline = start_time + CHECKPOINT_INTERVAL_SECONDS * slowdown
    return log


def _load_checkpoint(trainer: Trainer, model_directory: ModelDirectory) -> tuple[int, list[LogRow]]:
    """Restore `trainer` from the checkpoint, if any. Return the completed step count and log."""
    if not model_directory.checkpoint_path.exists():
        return 0, []
    state, header = read_tensors(model_directory.checkpoint_path)
    trainer.load_state(state)
    if header["scaler"]:
        trainer.gradient_scaler.load_state_dict(header["scaler"])
    return header["step"], header["log"]
