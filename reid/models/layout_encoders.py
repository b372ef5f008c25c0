"""A dual encoder in which both modalities locate minutiae along the body and embed that layout.

A small convolutional network detects the minutiae of an image. A GRU estimates the positions of
those in a sequence of any length. Neither needs pretrained weights.
"""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from reid.data.samples import SIDE_SIGNS
from reid.data.synthetic import MINUTIA_CLASS_COUNT
from reid.models.layers import build_conv_block, upsample_2x
from reid.models.minutia_density import build_density_head
from reid.models.stored_keys import StoredKeyModule
from synth.ace.sequence import MINUTIA_KINDS, TOKENS, Sequence

U_RANGE_METRES = (0.58, 1.98)  # the extent of a tiger's lower scan row on the skin chart
U_CENTRE_METRES = sum(U_RANGE_METRES) / 2
U_LENGTH_METRES = U_RANGE_METRES[1] - U_RANGE_METRES[0]
BIN_COUNT = 40
EMBEDDING_CHANNELS = 12
EMBEDDING_SIZE = EMBEDDING_CHANNELS * BIN_COUNT // 2 + 1  # the last dimension encodes the side
IMAGE_SIGMA_FRACTION = 0.025  # uncertainty of a detected minutia's u, relative to U_LENGTH_METRES
GRU_HIDDEN_SIZE = 48


@dataclass(frozen=True)
class ImageEncoding:
    """The output of `ImageEncoder`."""

    embedding: Tensor  # (batch, EMBEDDING_SIZE), unit length
    log_density: Tensor  # (batch, MINUTIA_CLASS_COUNT, rows, columns)
    chart_u: Tensor  # (batch, rows, columns) metres
    side_logits: Tensor  # (batch,) for the right flank


@dataclass(frozen=True)
class TextEncoding:
    """The output of `TextEncoder`."""

    embedding: Tensor  # (batch, EMBEDDING_SIZE), unit length
    row_logits: Tensor  # (batch, tokens) for the lower scan row
    chart_u: Tensor  # (batch, tokens) metres
    u_sigma: Tensor  # (batch, tokens) uncertainty of `chart_u`, in metres


class LayoutEmbedding(StoredKeyModule):
    """Embeds weighted points along the body through a soft histogram."""

    stored_keys: ClassVar = {"linear_branch": "plain", "nonlinear_branch": "deep"}
    bin_centres: Tensor

    def __init__(self) -> None:
        """Create the layers, initialised so that both modalities agree from the first step."""
        super().__init__()
        bin_centres = torch.linspace(*U_RANGE_METRES, BIN_COUNT)
        self.register_buffer("bin_centres", bin_centres, persistent=False)
        self.linear_branch = nn.Conv1d(MINUTIA_CLASS_COUNT, EMBEDDING_CHANNELS, 7, 2, 3)
        self.nonlinear_branch = nn.Sequential(
            nn.Conv1d(MINUTIA_CLASS_COUNT + 1, 48, 7, 1, 3),
            nn.GELU(),
            nn.Conv1d(48, EMBEDDING_CHANNELS, 7, 2, 3),
        )
        # The initial embedding is close to a blur of each class's histogram.
        with torch.no_grad():
            for layer in (self.linear_branch, self.nonlinear_branch[2]):
                for parameter in layer.parameters():
                    parameter.mul_(0.05)
            blur_kernel = torch.hann_window(9, periodic=False)[1:-1]
            for class_index in range(MINUTIA_CLASS_COUNT):
                is_ridge = class_index % len(MINUTIA_KINDS) == 0
                gain = 0.25 if is_ridge else 1
                self.linear_branch.weight[class_index, class_index] += gain * blur_kernel

    def forward(
        self, class_weights: Tensor, chart_u: Tensor, u_sigma: Tensor, side_signs: Tensor
    ) -> Tensor:
        """Return the (batch, EMBEDDING_SIZE) unit-length embedding of n points per example.

        Args:
            class_weights: (batch, MINUTIA_CLASS_COUNT, n) expected minutia count at each point.
            chart_u: (batch, n) positions, in metres.
            u_sigma: (batch, n) standard deviations of the positions, in metres.
            side_signs: (batch,) from -1 for the left flank to 1 for the right.
        """
        z_scores = (chart_u[..., None] - self.bin_centres) / u_sigma[..., None]
        bin_weights = (-0.5 * z_scores**2).clamp(-40).softmax(-1)
        histogram = class_weights @ bin_weights
        positions = torch.linspace(-0.3, 0.3, BIN_COUNT, device=chart_u.device)
        positions = positions.expand(len(chart_u), 1, BIN_COUNT)
        features = self.linear_branch(histogram) + self.nonlinear_branch(
            torch.cat([histogram, positions], 1)
        )
        features = functional.normalize(features.flatten(1), dim=1)
        return functional.normalize(torch.cat([features, 0.3 * side_signs[:, None]], 1), dim=1)


class ImageEncoder(StoredKeyModule):
    """An encoder-decoder that detects minutiae in an image and embeds their layout."""

    stored_keys: ClassVar = {
        "encoder_8": "fine",
        "encoder_16": "medium",
        "encoder_32": "coarse",
        "global_projection": "whole",
        "decoder_16": "back_to_medium",
        "decoder_8": "back_to_fine",
        "density_head": "find",
        "u_head": "place",
    }

    def __init__(self, channels: int) -> None:
        """Create the layers, the first with `channels`. A name's suffix is its output stride."""
        super().__init__()
        self.encoder_8 = nn.Sequential(
            build_conv_block(2, channels, stride=2, kernel_size=4),
            build_conv_block(channels, 2 * channels, stride=2),
            build_conv_block(2 * channels, 2 * channels),
            build_conv_block(2 * channels, 3 * channels, stride=2),
            build_conv_block(3 * channels, 3 * channels),
        )
        self.encoder_16 = nn.Sequential(
            build_conv_block(3 * channels + 2, 4 * channels, stride=2),
            build_conv_block(4 * channels, 4 * channels),
        )
        self.encoder_32 = nn.Sequential(
            build_conv_block(4 * channels, 6 * channels, stride=2),
            build_conv_block(6 * channels, 6 * channels),
            build_conv_block(6 * channels, 4 * channels),
        )
        self.global_projection = nn.Linear(4 * channels, 4 * channels + 1)
        self.decoder_16 = build_conv_block(4 * channels, 3 * channels)
        self.decoder_8 = build_conv_block(3 * channels, 3 * channels)
        self.density_head = build_density_head(3 * channels)
        self.u_head = nn.Conv2d(3 * channels, 1, 3, padding=1)
        self.layout = LayoutEmbedding()
        with torch.no_grad():
            self.u_head.weight *= 0.1
        self.to(memory_format=torch.channels_last)

    def forward(self, planes: Tensor, autocast: AbstractContextManager[object]) -> ImageEncoding:
        """Encode (batch, 2, h, w) contrast `planes`. All but the heads run under `autocast`."""
        with autocast:
            features_8, features_16, side_logits = (
                tensor.float() for tensor in self._extract_features(planes)
            )
        log_density = self.density_head(features_8).clamp(max=2)
        u_offsets = upsample_2x(self.u_head(features_16))[:, 0]
        chart_u = U_CENTRE_METRES + 0.25 * U_LENGTH_METRES * u_offsets
        u_sigma = torch.full_like(chart_u, IMAGE_SIGMA_FRACTION * U_LENGTH_METRES).flatten(1)
        embedding = self.layout(
            log_density.exp().flatten(2), chart_u.flatten(1), u_sigma, side_logits.tanh()
        )
        return ImageEncoding(embedding, log_density, chart_u, side_logits)

    def _extract_features(self, planes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the decoded feature maps at strides 8 and 16, and the (batch,) side logits."""
        features_8 = self.encoder_8(planes.contiguous(memory_format=torch.channels_last))
        axes = [torch.linspace(-1, 1, size, device=planes.device) for size in features_8.shape[2:]]
        coordinates = torch.stack(torch.meshgrid(*axes, indexing="ij"))
        coordinates = coordinates.expand(len(planes), -1, -1, -1)
        features_16 = self.encoder_16(
            torch.cat([features_8, coordinates.contiguous(memory_format=torch.channels_last)], 1)
        )
        features_32 = self.encoder_32(features_16)
        global_features = self.global_projection(features_32.mean((2, 3)))
        features_32 = features_32 + global_features[:, 1:, None, None]
        features_16 = self.decoder_16(features_16 + upsample_2x(features_32))
        features_8 = self.decoder_8(features_8 + upsample_2x(features_16))
        return features_8, features_16, global_features[:, 0]


class TextEncoder(StoredKeyModule):
    """A GRU that estimates the position of each minutia in a sequence and embeds their layout."""

    stored_keys: ClassVar = {"token_embedding": "words", "gru": "reader", "position_head": "place"}

    def __init__(self) -> None:
        """Create the layers. Token ID 0 is padding."""
        super().__init__()
        self.token_embedding = nn.Embedding(len(TOKENS) + 1, 16)
        self.gru = nn.GRU(16, GRU_HIDDEN_SIZE, batch_first=True, bidirectional=True)
        self.position_head = nn.Sequential(
            nn.Linear(2 * GRU_HIDDEN_SIZE, 64), nn.GELU(), nn.Linear(64, 3)
        )
        self.layout = LayoutEmbedding()

    def forward(self, sequences: list[Sequence]) -> TextEncoding:
        """Encode `sequences`. The per-token outputs are padded to the longest."""
        device = self.token_embedding.weight.device
        token_id_rows = [
            torch.tensor([TOKENS.index(token) + 1 for token in sequence.tokens])
            for sequence in sequences
        ]
        token_ids = nn.utils.rnn.pad_sequence(token_id_rows, batch_first=True).to(device)
        side_signs = [SIDE_SIGNS[sequence.facing] for sequence in sequences]
        lengths = (token_ids > 0).sum(1).cpu()
        packed_embeddings = nn.utils.rnn.pack_padded_sequence(
            self.token_embedding(token_ids), lengths, batch_first=True, enforce_sorted=False
        )
        packed_states, _ = self.gru(packed_embeddings)
        hidden_states, _ = nn.utils.rnn.pad_packed_sequence(packed_states, batch_first=True)
        row_logits, u_offsets, raw_sigma = self.position_head(hidden_states).unbind(-1)
        chart_u = U_CENTRE_METRES + 0.5 * U_LENGTH_METRES * u_offsets
        u_sigma = U_LENGTH_METRES * (0.012 + 0.1 * functional.softplus(raw_sigma))
        one_hot_tokens = functional.one_hot(token_ids, len(TOKENS) + 1)
        one_hot_kinds = one_hot_tokens[..., 1 : len(MINUTIA_KINDS) + 1].transpose(1, 2)
        upper_row_weights = one_hot_kinds * (-row_logits[:, None]).sigmoid()
        lower_row_weights = one_hot_kinds * row_logits[:, None].sigmoid()
        class_weights = torch.cat([upper_row_weights, lower_row_weights], 1)
        embedding = self.layout(
            class_weights, chart_u, u_sigma, torch.tensor(side_signs, device=device)
        )
        return TextEncoding(embedding, row_logits, chart_u, u_sigma)
