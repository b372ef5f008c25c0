"""Re-identification from an image, its caption or both, by the hardness-weighted triplet loss."""

from typing import override

import numpy as np
import torch
from torch import Tensor

from reid.data.captions import sample_training_caption
from reid.data.loader import Batch, Example
from reid.data.preprocessing import load_colour_input
from reid.data.samples import Sample
from reid.models.backbones import BackboneFactory
from reid.models.base import ReidModel
from reid.models.layers import normalise_embeddings
from reid.models.losses import compute_triplet_loss
from reid.models.towers import build_towers
from reid.settings import TripletSettings


class TripletModel(ReidModel):
    """Pretrained towers whose normalised outputs are concatenated into one embedding."""

    settings: TripletSettings

    def __init__(
        self, settings: TripletSettings, backbone_factory: BackboneFactory, class_count: int
    ) -> None:
        """Create the towers. `class_count` is unused, because the model has no classifier."""
        super().__init__()
        self.settings, self.reads_text = settings, settings.reads_text
        self.towers = build_towers(settings, backbone_factory)

    @override
    def get_group_size(self, progress_fraction: float) -> int:
        return self.settings.per_individual

    @override
    def load_example(self, sample: Sample, rng: np.random.Generator | None) -> Example:
        """Return the (h, w, 3) uint8 "pixels", the "caption" or both, by `settings.inputs`."""
        settings = self.settings
        example: Example = {}
        if settings.inputs != "text":
            example["pixels"] = load_colour_input(sample, settings, rng)
        if self.reads_text:
            example["caption"] = (
                sample_training_caption(sample, settings.anchors, settings.removed, rng)
                if rng
                else sample.captions[0]
            )
        return example

    @override
    def forward(self, batch: Batch, step_index: int, step_count: int) -> dict[str, Tensor]:
        loss = compute_triplet_loss(
            self.embed_batch(batch),
            batch["class_indices"],
            self.settings.triplet_margin,
            self.settings.hardness,
        )
        return {"triplet": loss}

    @override
    def embed_batch(self, batch: Batch) -> Tensor:
        embeddings = []
        with self.autocast():
            if "pixels" in batch:
                embeddings.append(normalise_embeddings(self.towers.encode_images(batch["pixels"])))
            if "caption" in batch:
                embeddings.append(normalise_embeddings(self.towers.encode_texts(batch["caption"])))
        return normalise_embeddings(torch.cat(embeddings, 1))
