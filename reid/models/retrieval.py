"""Text-to-image retrieval with the paper's loss, on pretrained towers or on layout encoders."""

import itertools
import math
from dataclasses import replace
from typing import ClassVar, override

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from reid.data import preprocessing
from reid.data.captions import check_ace_captions, perturb_sequence, sample_training_caption
from reid.data.loader import Batch, Example
from reid.data.samples import (
    MINUTIA_CLASS_COLUMN,
    MINUTIA_COLUMN_COUNT,
    MINUTIA_U_COLUMN,
    SIDE_SIGNS,
    Sample,
)
from reid.models.backbones import BackboneFactory
from reid.models.base import ReidModel
from reid.models.layers import normalise_embeddings
from reid.models.layout_encoders import (
    EMBEDDING_SIZE,
    ImageEncoder,
    ImageEncoding,
    TextEncoder,
    TextEncoding,
)
from reid.models.losses import compute_info_nce_loss, compute_side_loss
from reid.models.minutia_density import (
    U_ERROR_SCALE_METRES,
    compute_density_loss,
    compute_density_targets,
)
from reid.models.towers import build_towers
from reid.settings import RetrievalSettings
from synth.ace.sequence import MINUTIA_KINDS, Side
from synth.ace.text import parse_sequence
from synth.common.arrays import Array

INITIAL_LOGIT_SCALE = 50.0  # as in the paper
MAX_LOGIT_SCALE = 100.0  # as in CLIP
TEXT_BATCH_SIZE = 64
SIDE_LOSS_WEIGHT = 0.3
TOKEN_LOSS_WEIGHT = 0.5
OPPOSITE_SIDES: dict[Side | None, Side | None] = {"left": "right", "right": "left", None: None}


class RetrievalModel(ReidModel):
    """The base class of models that embed images and texts in one space."""

    settings: RetrievalSettings
    reads_text = True

    def __init__(self, settings: RetrievalSettings, embedding_size: int, class_count: int) -> None:
        """Create the logit scale, and the identity classifier that both modalities share."""
        super().__init__()
        self.settings = settings
        self.classifier = nn.Linear(embedding_size, class_count)
        self.log_scale = nn.Parameter(torch.tensor(math.log(INITIAL_LOGIT_SCALE)))

    def embed_texts(self, texts: list[str]) -> Tensor:
        """Return the (len(texts), dimensions) unit-length embeddings of one batch of `texts`."""
        raise NotImplementedError

    @torch.inference_mode()
    def compute_text_embeddings(self, texts: list[str]) -> Array:
        """Return the (len(texts), dimensions) unit-length embeddings of any number of `texts`."""
        batches = itertools.batched(texts, TEXT_BATCH_SIZE, strict=False)
        return torch.cat([self.embed_texts(list(batch)).cpu() for batch in batches]).numpy()

    def compute_paired_losses(
        self, image_embeddings: Tensor, text_embeddings: Tensor, class_indices: Tensor
    ) -> dict[str, Tensor]:
        """Return the "contrastive" and "identity" losses of (batch, dimensions) embedding pairs."""
        logit_scale = self.log_scale.exp().clamp(max=MAX_LOGIT_SCALE)
        class_logits = self.classifier(torch.cat([image_embeddings, text_embeddings]))
        return {
            "contrastive": compute_info_nce_loss(
                image_embeddings, text_embeddings, class_indices, logit_scale
            ),
            "identity": functional.cross_entropy(class_logits, class_indices.repeat(2)),
        }


class TowerRetrievalModel(RetrievalModel):
    """Retrieval with pretrained encoders, which accept any text."""

    def __init__(
        self, settings: RetrievalSettings, backbone_factory: BackboneFactory, class_count: int
    ) -> None:
        """Create the towers that `settings.encoder` names."""
        towers = build_towers(settings, backbone_factory)
        super().__init__(settings, towers.embedding_size, class_count)
        self.towers = towers

    @override
    def load_example(self, sample: Sample, rng: np.random.Generator | None) -> Example:
        """Return the (h, w, 3) uint8 "pixels" and, if `rng` is given, an augmented "caption"."""
        settings = self.settings
        example: Example = {"pixels": preprocessing.load_colour_input(sample, settings, rng)}
        if rng:
            example["caption"] = sample_training_caption(
                sample, settings.anchors, settings.removed, rng
            )
        return example

    @override
    def forward(self, batch: Batch, step_index: int, step_count: int) -> dict[str, Tensor]:
        text_embeddings = self.embed_texts(batch["caption"])
        image_embeddings = self.embed_batch(batch)
        return self.compute_paired_losses(image_embeddings, text_embeddings, batch["class_indices"])

    @override
    def embed_batch(self, batch: Batch) -> Tensor:
        with self.autocast():
            return normalise_embeddings(self.towers.encode_images(batch["pixels"]))

    @override
    def embed_texts(self, texts: list[str]) -> Tensor:
        with self.autocast():
            return normalise_embeddings(self.towers.encode_texts(texts))


class LayoutRetrievalModel(RetrievalModel):
    """Retrieval with layout encoders, which accept only ACE.

    Synthetic images add a "dense" loss on the true position of each captioned minutia.
    """

    stored_keys: ClassVar = {"image_encoder": "image", "text_encoder": "text"}

    def __init__(
        self, settings: RetrievalSettings, backbone_factory: BackboneFactory, class_count: int
    ) -> None:
        """Create both encoders from scratch; `backbone_factory` is unused."""
        super().__init__(settings, EMBEDDING_SIZE, class_count)
        self.image_encoder = ImageEncoder(settings.channels)
        self.text_encoder = TextEncoder()

    @override
    def check_samples(self, samples: list[Sample]) -> None:
        check_ace_captions(
            samples, "This model reads only ACE; train with --preset pretrained to read any text"
        )

    @override
    def load_example(self, sample: Sample, rng: np.random.Generator | None) -> Example:
        """Return the (2, h, w) contrast planes as "pixels"; colour does not identify a tiger.

        If `rng` is given, add the augmented "sequence", its "side_sign", "is_synthetic", the keys
        of `compute_density_targets`, and "token_targets": (tokens, 2) chart u and scan row, where
        u is 0 for a token of unknown position.
        """
        settings, mirror = self.settings, bool(rng and rng.random() < 0.5)
        image = preprocessing.read_sample_image(sample, settings, greyscale=True)
        box = preprocessing.get_image_box(image)
        affine = preprocessing.compute_input_affine(box, settings, rng, mirror)
        planes = preprocessing.compute_contrast_planes(
            preprocessing.warp_image(image, affine, settings)
        )
        if not rng:
            return {"pixels": planes}
        caption = sample.captions[rng.integers(len(sample.captions))]
        sequence, source_indices = perturb_sequence(
            parse_sequence(caption), settings.anchors, settings.removed, rng
        )
        if mirror:
            sequence = replace(sequence, facing=OPPOSITE_SIDES[sequence.facing])
        minutiae = np.zeros((0, MINUTIA_COLUMN_COUNT), np.float32)
        token_targets = torch.zeros(len(sequence.tokens), 2)
        if sample.render_labels:
            minutiae = sample.render_labels.minutiae
            chart_u = minutiae[source_indices, MINUTIA_U_COLUMN]
            scan_rows = minutiae[source_indices, MINUTIA_CLASS_COLUMN] // len(MINUTIA_KINDS)
            token_targets[sequence.minutia_indices] = torch.from_numpy(np.c_[chart_u, scan_rows])
        return compute_density_targets(minutiae, affine, settings) | {
            "pixels": planes,
            "sequence": sequence,
            "token_targets": token_targets,
            "side_sign": np.float32(SIDE_SIGNS[sequence.facing]),
            "is_synthetic": np.bool_(sample.is_synthetic),
        }

    @override
    def forward(self, batch: Batch, step_index: int, step_count: int) -> dict[str, Tensor]:
        image_encoding = self.image_encoder(batch["pixels"], self.autocast())
        text_encoding = self.text_encoder(batch["sequence"])
        losses = self.compute_paired_losses(
            image_encoding.embedding, text_encoding.embedding, batch["class_indices"]
        )
        dense_weight = self.settings.dense_weight
        # Until minutiae are detected, InfoNCE collapses the embeddings, so it is ramped in later.
        delay_steps = min(self.settings.head_start, step_count // 2) if dense_weight else 0
        ramp_steps = delay_steps / 2 + 1
        losses["contrastive"] *= min(max(step_index + 1 - delay_steps, 0) / ramp_steps, 1)
        losses["dense"] = dense_weight * _compute_dense_loss(image_encoding, text_encoding, batch)
        return losses

    @override
    def embed_batch(self, batch: Batch) -> Tensor:
        """Return the normalised mean of the embeddings of each image and of its mirror image."""
        embeddings, mirrored_embeddings = (
            self.image_encoder(planes, self.autocast()).embedding
            for planes in (batch["pixels"], batch["pixels"].flip(-1))
        )
        mirrored_embeddings[:, -1] *= -1  # mirroring inverts the side dimension
        return normalise_embeddings(embeddings + mirrored_embeddings)

    @override
    def embed_texts(self, texts: list[str]) -> Tensor:
        return self.text_encoder([parse_sequence(text) for text in texts]).embedding


def _compute_dense_loss(
    image_encoding: ImageEncoding, text_encoding: TextEncoding, batch: Batch
) -> Tensor:
    """Return the weighted sum of the losses on minutia density, side and token position."""
    is_synthetic = batch["is_synthetic"]
    density_loss = compute_density_loss(
        image_encoding.log_density[is_synthetic],
        image_encoding.chart_u[is_synthetic],
        batch["density"][is_synthetic],
        batch["cell_u"][is_synthetic],
    )
    token_loss = _compute_token_loss(text_encoding, batch["token_targets"])
    side_loss = compute_side_loss(image_encoding.side_logits, batch["side_sign"])
    return density_loss + SIDE_LOSS_WEIGHT * side_loss + TOKEN_LOSS_WEIGHT * token_loss


def _compute_token_loss(encoding: TextEncoding, token_targets: list[Tensor]) -> Tensor:
    """Return the mean negative log-likelihood of the known tokens' chart u and scan row."""
    padded_targets = nn.utils.rnn.pad_sequence(token_targets, batch_first=True)
    target_u, target_rows = padded_targets.to(encoding.chart_u.device).unbind(-1)
    scaled_errors = (encoding.chart_u - target_u).abs() / encoding.u_sigma
    laplace_losses = scaled_errors + (encoding.u_sigma / U_ERROR_SCALE_METRES).log()
    row_losses = functional.binary_cross_entropy_with_logits(
        encoding.row_logits, target_rows, reduction="none"
    )
    is_known = target_u > 0
    return ((laplace_losses + row_losses) * is_known).sum() / is_known.sum().clamp(min=1)
