"""Measure images per second of PGCFL's default network: our loop against a plain PyTorch loop.

    python benchmarks/training_speed.py ATRW [--batch 24] [--steps 4]

The plain loop uses float32 and PyTorch's default memory format and optimiser, and decodes each
image whenever it is used. Both are timed with all layers trainable and with the stem frozen.
"""

import argparse
import json
import multiprocessing
import time
from collections.abc import Callable
from pathlib import Path

import torch

from reid.data import preprocessing
from reid.data.loader import BatchLoader
from reid.data.sources import open_dataset
from reid.device import select_device
from reid.models.backbones import BackboneFactory
from reid.models.convnet import Convnet
from reid.models.pgcfl import PgcflModel
from reid.settings import PRESETS, PgcflSettings
from reid.training.loop import Trainer
from tigersynth.process import tune_malloc

WARM_UP_STEP_COUNT = 2
SCHEDULE_STEP_COUNT = 1000  # long enough that every timed step is in the first training stage


def forward_contiguous(self: Convnet, images: torch.Tensor) -> list[torch.Tensor]:
    """Replace `Convnet.forward` with a version that uses the default memory format."""
    return self.net.forward_intermediates(
        images.contiguous(), indices=self.levels, stop_early=True, intermediates_only=True
    )


def create_plain_step(model: PgcflModel, loader: BatchLoader) -> Callable[[int], object]:
    """Disable our optimisations for this process, and return a plain training step."""
    Convnet.forward = forward_contiguous
    preprocessing._read_cached_image = preprocessing._read_cached_image.__wrapped__
    optimiser = torch.optim.AdamW(model.to(memory_format=torch.contiguous_format).parameters())

    def run_step(step_index: int) -> None:
        batch = loader.load_batch(step_index, 1, model.load_example)
        optimiser.zero_grad()
        sum(model(batch, step_index, SCHEDULE_STEP_COUNT).values()).backward()
        optimiser.step()

    return run_step


def create_trainer_step(
    model: PgcflModel, loader: BatchLoader, step_count: int
) -> Callable[[int], object]:
    """Cache the images of `step_count` steps, as the first epoch does, and return our step."""
    tune_malloc()  # as the command line does
    for batch_index in range(step_count + 1):  # the trainer prefetches one batch
        for sample in loader.select_samples(batch_index, 1):
            preprocessing.read_sample_image(sample, model.settings)
    return Trainer(model.to_device(select_device(False)), loader, SCHEDULE_STEP_COUNT).run_step


def measure_throughput(
    atrw_directory: Path, batch_size: int, step_count: int, use_plain_loop: bool, freeze_stem: bool
) -> float:
    """Return the images per second over `step_count` steps that follow the warm-up."""
    overrides = {"batch": batch_size} | ({} if freeze_stem else {"fixed_layers": ()})
    settings = PgcflSettings(**PRESETS["pgcfl"]["default"] | overrides)
    loader = BatchLoader(open_dataset(atrw_directory).get_split("train"), settings)
    model = PgcflModel(settings, BackboneFactory(), len(loader.class_indices)).train()
    total_step_count = WARM_UP_STEP_COUNT + step_count
    if use_plain_loop:
        run_step = create_plain_step(model, loader)
    else:
        run_step = create_trainer_step(model, loader, total_step_count)
    for step_index in range(WARM_UP_STEP_COUNT):
        run_step(step_index)
    start_time = time.perf_counter()
    for step_index in range(WARM_UP_STEP_COUNT, total_step_count):
        run_step(step_index)
    return round(step_count * batch_size / (time.perf_counter() - start_time), 1)


def main() -> None:
    """Parse the command line, time each case in its own process, and print the result as JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("atrw", type=Path)
    parser.add_argument("--batch", type=int, default=24)
    parser.add_argument("--steps", type=int, default=4)
    arguments = parser.parse_args()
    report: dict[str, str | float] = {"ours runs on": str(select_device(False))}
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["timm", "reid.training.train"])
    for layers_label, freeze_stem in (("all layers", False), ("fixed stem", True)):
        for loop_label, use_plain_loop in (("plain", True), ("ours", False)):
            case = (arguments.atrw, arguments.batch, arguments.steps, use_plain_loop, freeze_stem)
            with context.Pool(1) as pool:
                report[f"{loop_label}, {layers_label}"] = pool.apply(measure_throughput, case)
    print(json.dumps(report))


if __name__ == "__main__":
    main()
