"""What the dense model trains on: online batches, mixed with the crops of any datasets."""

import math
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from reid.data import preprocessing
from reid.data.loader import Batch, Example
from reid.data.samples import Sample
from reid.dense.detector import compute_detection_losses
from reid.dense.flank_network import FlankMaps
from reid.dense.losses import compute_descriptor_losses, compute_map_losses, compute_pair_loss
from reid.dense.training_examples import load_photograph_example, load_render_example
from synth.common.arrays import Array
from synth.common.errors import TigersynthError
from synth.common.rng import create_rng
from synth.config.species import load_species
from synth.online import effects
from synth.online.library import COATS_PER_PART
from synth.online.random_fields import BatchRng
from synth.online.sampler import Crops, OnlineSampler

if TYPE_CHECKING:
    from reid.dense.model import DenseModel

FRAME_SHAPE = (192, 288)  # of the detector's training frames
DATASET_BLUR_PIXELS = 1.5  # the images of a dataset have been through a camera already


class DenseObjective:
    """The training data and the losses of one dense model."""

    def __init__(self, model: DenseModel, training_samples: list[Sample]) -> None:
        """Build the online sampler, and locate the tiger in each photograph with `model`."""
        self._model, settings = model, model.settings
        self._windows_and_sides: dict[Path, tuple[Array, float]] = {}
        if settings.detector_only and training_samples:
            raise TigersynthError("train.detector_only trains on online frames, so name no DATA")
        runs = {
            s.render_labels.run.root: s.render_labels.run
            for s in training_samples
            if s.render_labels
        }
        all_species = {str(root): run.species for root, run in runs.items()}
        all_species = all_species or {"the tiger": load_species()}
        for name, species in all_species.items():
            if species.chart != settings.chart:
                raise TigersynthError(
                    f"the skin chart of {name} is not the model's. Train one model on runs of one "
                    "species file"
                )
        coat_count = min(settings.library_coats, (settings.steps or math.inf) * settings.batch / 2)
        self._sampler = OnlineSampler(
            next(iter(all_species.values())),
            settings.seed,
            math.ceil(coat_count / COATS_PER_PART),
            model.device_config.device,
        )
        photographs = [sample for sample in training_samples if not sample.is_synthetic]
        if settings.start:
            for sample, prediction in zip(photographs, model.eval().predict_samples(photographs)):
                side_sign = math.copysign(1, prediction.side_logit)
                self._windows_and_sides[sample.path] = prediction.window, side_sign

    def load_example(self, sample: Sample, rng: np.random.Generator) -> Example:
        """Return a training crop under the field names of `Crops`, with `is_synthetic`."""
        if sample.is_synthetic:
            return load_render_example(sample, self._model.settings, rng)
        whole_image = preprocessing.get_image_box(self._model.read_image(sample)), 0.0
        window, side_sign = self._windows_and_sides.get(sample.path, whole_image)
        return load_photograph_example(sample, window, side_sign, self._model.settings, rng)

    def compute_losses(self, batch: Batch) -> dict[str, Tensor]:
        """Return the losses of new online crops and frames, and of any crops in `batch`."""
        settings = self._model.settings
        # The loop seeds torch from the run's seed, the step and the process.
        rng = create_rng(settings.seed, "online batch", torch.initial_seed())
        pair_count = max(settings.batch - bool(batch) * settings.dataset_batch, 4) // 2
        subjects = self._sampler.sample_subjects(pair_count, (settings.height, settings.width), rng)
        losses: dict[str, Tensor] = {}
        if batch:
            losses = self._compute_mixed_losses(
                self._sampler.compose_crops(subjects, rng), batch, rng
            )
        elif not settings.detector_only:
            crops = self._sampler.compose_crops(subjects, rng)
            losses = _compute_crop_losses(
                self._model.network(crops.images, self._model.autocast()), crops
            )
        if self._model.detector and settings.frames:
            frames = self._sampler.compose_frames(subjects, settings.frames, FRAME_SHAPE, rng)
            logits, boxes = self._model.detector(frames.images, self._model.autocast())
            losses |= compute_detection_losses(logits, boxes, frames)
        return losses

    def _compute_mixed_losses(
        self, online_crops: Crops, batch: Batch, rng: np.random.Generator
    ) -> dict[str, Tensor]:
        """Return the losses of `online_crops` together with the dataset crops of `batch`."""
        crops = Crops(**{field.name: batch[field.name] for field in fields(Crops)})
        batch_rng = BatchRng.from_numpy(rng, len(crops.images), crops.images.device)
        images = effects.add_shadows(crops.images, batch_rng)
        crops = replace(crops, images=effects.apply_camera(images, batch_rng, DATASET_BLUR_PIXELS))
        is_synthetic = torch.cat([batch["is_synthetic"], online_crops.is_tiger | True])
        crops = crops.concatenate(online_crops)
        maps = self._model.network(crops.images, self._model.autocast())
        losses = _compute_crop_losses(maps[is_synthetic], crops[is_synthetic])
        if not is_synthetic.all():
            real_maps, signs = maps[~is_synthetic], crops.side_signs[~is_synthetic]
            class_indices = batch["class_indices"][~batch["is_synthetic"]]
            losses["pair"] = compute_pair_loss(real_maps, class_indices, signs)
        return losses


def _compute_crop_losses(maps: FlankMaps, crops: Crops) -> dict[str, Tensor]:
    descriptor_losses = compute_descriptor_losses(maps.descriptors, maps.matchability_logits, crops)
    return compute_map_losses(maps, crops) | descriptor_losses
