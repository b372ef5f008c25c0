"""The dense model as a `ReidModel`: its networks, and inference with them."""

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Self, override

import numpy as np
import torch
from torch import Tensor

from reid.data import preprocessing
from reid.data.loader import INFERENCE_BATCH_SIZE, Batch, Example
from reid.data.pseudo_cameras import assign_pseudo_cameras
from reid.data.samples import Sample
from reid.dense.compact_network import CompactNetwork
from reid.dense.compact_search import search_main_animals, widen_proposal
from reid.dense.detection import MAX_CUT_OUT_SIDE_PIXELS, find_tigers, predict_boxes
from reid.dense.detector import Detector
from reid.dense.features import FlankFeatures
from reid.dense.flank_network import FlankMaps, FlankNetwork
from reid.dense.matching import Gallery
from reid.dense.prediction import DensePrediction, predict_windows
from reid.dense.quality import is_doubtful_tiger
from reid.dense.thresholds import ThresholdsRecord
from reid.models.backbones import BackboneFactory
from reid.models.base import ReidModel, SimilarityFunction
from reid.settings import DenseSettings
from synth.common.arrays import Array
from synth.common.parallel import create_thread_pool
from synth.common.progress import create_progress_bar

if TYPE_CHECKING:
    from reid.dense.objective import DenseObjective

CPU_CROP_BATCH_SIZE = 4  # a larger batch overflows the processor's cache


class DenseModel(ReidModel):
    """Finds tigers, and identifies each flank by matching local descriptors of its stripes."""

    settings: DenseSettings
    max_validation_images = 360

    def __init__(
        self, settings: DenseSettings, backbone_factory: BackboneFactory, class_count: int
    ) -> None:
        """Build the networks. `class_count` is unused, because there is no classifier."""
        super().__init__()
        self.settings = settings
        is_full = settings.network == "full"
        self.network = (FlankNetwork if is_full else CompactNetwork)(settings, backbone_factory)
        self.detector = Detector(settings, backbone_factory) if settings.detector else None
        self._objective: DenseObjective | None = None

    @override
    def train(self, mode: bool = True) -> Self:
        """Set the training `mode`. A network that is fine-tuned keeps its batch statistics.

        Those of a few small batches would disturb it more than the gradients do.
        """
        super().train(mode)
        if self.settings.start:
            for module in self.network.modules():
                if isinstance(module, torch.nn.BatchNorm2d):
                    module.eval()
        return self

    @override
    def prepare_training(self, training_samples: list[Sample]) -> None:
        """Build the training data."""
        # Imported here, because `identify` would otherwise wait for the synthesis modules to load.
        from reid.dense.objective import DenseObjective

        self._objective = DenseObjective(self, training_samples)

    @override
    def get_group_size(self, progress_fraction: float) -> int:
        """Return 2, because the descriptor losses compare pairs of views."""
        return 2

    @override
    def load_example(self, sample: Sample, rng: np.random.Generator | None) -> Example:
        """Return a training crop. It needs `rng`, and a call of `prepare_training` first."""
        assert self._objective and rng
        return self._objective.load_example(sample, rng)

    @override
    def forward(self, batch: Batch, step_index: int, step_count: int) -> dict[str, Tensor]:
        """Return the losses of a step. It needs a call of `prepare_training` first."""
        assert self._objective
        return self._objective.compute_losses(batch)

    def find_animals(self, images: list[Array]) -> list[list[DensePrediction]]:
        """Return every tiger, certain or doubtful, in each (height, width) uint8 image.

        The largest is first. A model with no detector finds at most one.
        """
        if self.detector:
            return find_tigers(
                self._run_detector, self._read_proposals, self._predict_windows, images
            )
        predictions = self.predict_images(images, [None] * len(images))
        return [[prediction] if _is_certain_tiger(prediction) else [] for prediction in predictions]

    def predict_images(
        self, images: list[Array], boxes: list[Array | None]
    ) -> list[DensePrediction]:
        """Return one prediction for each image: of its main animal, or else of all of it.

        Args:
            images: (height, width) uint8 greyscale images.
            boxes: For each image, the (2, 2) corners of the animal, or None to find it.
        """
        if not self.detector:
            return search_main_animals(self._run_network, self.settings, images, boxes)
        regions = [
            preprocessing.get_image_box(image) if box is None else box
            for image, box in zip(images, boxes)
        ]
        predictions = self._read_boxes(images, regions)
        # A cut-out that shows a tiger needs no detector.
        searched = [
            index
            for index, (image, box, prediction) in enumerate(zip(images, boxes, predictions))
            if box is None
            and (max(image.shape) > MAX_CUT_OUT_SIDE_PIXELS or not _is_certain_tiger(prediction))
        ]
        for index, animals in zip(searched, self.find_animals([images[i] for i in searched])):
            predictions[index] = animals[0] if animals else predictions[index]
        return predictions

    def predict_samples(self, samples: list[Sample]) -> Iterator[DensePrediction]:
        """Yield a prediction for the main animal of each of `samples`, in order."""
        with (
            create_thread_pool() as pool,
            create_progress_bar("reading", len(samples), unit="image") as progress_bar,
        ):
            for batch in itertools.batched(samples, INFERENCE_BATCH_SIZE, strict=False):
                images = list(pool.map(self.read_image, batch))
                yield from self.predict_images(images, [None] * len(batch))
                progress_bar.update(len(batch))

    def extract_features(self, samples: list[Sample]) -> list[FlankFeatures]:
        """Return the features of the main animal of each of `samples`."""
        return list(map(FlankFeatures.from_prediction, self.predict_samples(samples)))

    @override
    def compute_similarities(self, samples: list[Sample]) -> SimilarityFunction:
        """Return the matching scores of all pairs of `samples`."""
        return Gallery(self.extract_features(samples), self.settings.network).score_all_pairs()

    @override
    def compute_thresholds(
        self, samples: list[Sample], distractor_count: int = 0
    ) -> ThresholdsRecord | None:
        """Return verdict thresholds fitted to `samples`, or None if there are too few queries.

        Their growth with a catalogue's size is measured on `distractor_count` synthetic flanks.
        """
        # Imported here, because `identify` would otherwise wait for scipy.stats to load.
        from reid.dense.calibration import fit_thresholds, run_distractor_trials, run_trials
        from reid.dense.distractors import extract_distractors

        if not samples:
            return None
        network, features = self.settings.network, self.extract_features(samples)
        trials = run_trials(features, assign_pseudo_cameras(samples), network)
        if trials is None:
            return None
        distractor_trials = None
        if distractor_count:
            distractors = extract_distractors(
                self._predict_windows, self.settings, distractor_count
            )
            distractor_trials = run_distractor_trials(*distractors, network)
        data_kind = "renders" if all(sample.is_synthetic for sample in samples) else "photographs"
        return fit_thresholds(trials, data_kind, distractor_trials).to_record()

    def read_image(self, sample: Sample) -> Array:
        """Return the (height, width) uint8 image of `sample`."""
        return preprocessing.read_sample_image(sample, self.settings, greyscale=True)

    def _read_boxes(self, images: list[Array], boxes: list[Array]) -> list[DensePrediction]:
        if self.settings.network == "full" or not images:
            return predict_boxes(self._predict_windows, images, boxes)
        return search_main_animals(self._run_network, self.settings, images, [*boxes])

    def _read_proposals(self, images: list[Array], boxes: list[Array]) -> list[DensePrediction]:
        if self.settings.network == "compact":
            boxes = list(map(widen_proposal, boxes, images, strict=True))
        return self._read_boxes(images, boxes)

    def _predict_windows(self, images: list[Array], windows: list[Array]) -> list[DensePrediction]:
        return predict_windows(self._run_network, self.settings, images, windows)

    @torch.inference_mode()
    def _run_network(self, crops: Array) -> FlankMaps:
        device = self.device_config.device
        images = torch.from_numpy(crops).to(device)[:, None] / 255
        batches = images.split(CPU_CROP_BATCH_SIZE if device.type == "cpu" else len(images))
        outputs = [vars(self.network(batch, self.autocast())).values() for batch in batches]
        return FlankMaps(*(torch.cat(tensors).cpu() for tensors in zip(*outputs)))

    @torch.inference_mode()
    def _run_detector(self, image: Array) -> tuple[Tensor, Tensor]:
        assert self.detector
        images = torch.from_numpy(image).to(self.device_config.device)[None, None] / 255
        logits, boxes = self.detector(images, self.autocast())
        return logits.sigmoid().flatten().cpu(), boxes.flatten(0, 2).cpu()


def _is_certain_tiger(prediction: DensePrediction) -> bool:
    return not is_doubtful_tiger(FlankFeatures.from_prediction(prediction))
