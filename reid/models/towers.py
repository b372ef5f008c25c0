"""Pretrained encoders of images and free text: CLIP, or a pair of independent networks."""

import itertools
from typing import Any, ClassVar, override

import torch
from torch import Tensor, nn

from reid.models.backbones import BackboneFactory, ChannelStatistics
from reid.models.convnet import Convnet, standardise_images
from reid.models.layers import pool_to_grid
from reid.models.stored_keys import StoredKeyModule
from reid.settings import CaptionedSettings
from synth.common.errors import TigersynthError

CLIP_STATISTICS = ChannelStatistics(
    mean=(0.48145466, 0.4578275, 0.40821073), std=(0.26862954, 0.26130258, 0.27577711)
)
PAIR_EMBEDDING_SIZE = 256
PAIR_GRID_SHAPE = (2, 4)  # captions describe positions, which global pooling would discard


class Towers(StoredKeyModule):
    """The base class of an image encoder and a text encoder with equal output sizes.

    A text is split into windows that fit the text model. A GRU combines them in order, so no text
    is truncated.
    """

    stored_keys: ClassVar = {"window_gru": "order", "window_projection": "joined"}
    embedding_size: int

    def encode_images(self, images: Tensor) -> Tensor:
        """Return (batch, embedding_size) features of (batch, h, w, 3) uint8 RGB `images`."""
        raise NotImplementedError

    def encode_texts(self, texts: list[str]) -> Tensor:
        """Return (len(texts), embedding_size) features of `texts`, which may have any length."""
        start_id, end_id = self._tokenizer.encode("").ids
        windows_per_text = [
            list(itertools.batched(encoding.ids, self._window_size, strict=False)) or [()]
            for encoding in self._tokenizer.encode_batch(texts, add_special_tokens=False)
        ]
        rows = [
            torch.tensor([start_id, *window, end_id])
            for windows in windows_per_text
            for window in windows
        ]
        device = self.window_projection.weight.device
        token_ids = nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-1).to(device)
        is_token = token_ids >= 0
        window_features = self._encode_windows(token_ids.where(is_token, end_id), is_token.long())
        features_per_text = window_features.float().split([*map(len, windows_per_text)])
        with torch.autocast(device.type, enabled=False):
            packed = nn.utils.rnn.pack_sequence(list(features_per_text), enforce_sorted=False)
            final_states = self.window_gru(packed)[1][0]
            mean_features = torch.stack([features.mean(0) for features in features_per_text])
            return mean_features + self.window_projection(final_states)

    def _initialise_windowing(self, tokenizer: Any, position_count: int) -> None:
        """Create the layers that combine windows of `position_count` tokens with delimiters."""
        self._tokenizer, self._window_size = tokenizer, position_count - 2
        hidden_size = self.embedding_size // 4
        self.window_gru = nn.GRU(self.embedding_size, hidden_size, batch_first=True)
        self.window_projection = nn.Linear(hidden_size, self.embedding_size, bias=False)
        # With zero weights, a text of one window starts with its pretrained embedding.
        nn.init.zeros_(self.window_projection.weight)

    def _encode_windows(self, token_ids: Tensor, attention_mask: Tensor) -> Tensor:
        """Return (windows, embedding_size) features of padded (windows, tokens) `token_ids`."""
        raise NotImplementedError


class ClipTowers(Towers):
    """The two encoders of a CLIP model."""

    def __init__(self, settings: CaptionedSettings, backbone_factory: BackboneFactory) -> None:
        """Load `settings.backbone`, which must be a CLIP model."""
        super().__init__()
        self.backbone, tokenizer = backbone_factory.create_transformer(settings.backbone)
        config = self.backbone.config
        if config.model_type != "clip":
            raise TigersynthError(
                f"backbone {settings.backbone} is {config.model_type}, not CLIP. "
                'Name a CLIP model, or set encoder = "pair"'
            )
        self.embedding_size = config.projection_dim
        self._initialise_windowing(tokenizer, config.text_config.max_position_embeddings)

    @override
    def encode_images(self, images: Tensor) -> Tensor:
        output = self.backbone.vision_model(
            pixel_values=standardise_images(images, CLIP_STATISTICS), interpolate_pos_encoding=True
        )
        return self.backbone.visual_projection(output.pooler_output)

    @override
    def _encode_windows(self, token_ids: Tensor, attention_mask: Tensor) -> Tensor:
        output = self.backbone.text_model(input_ids=token_ids, attention_mask=attention_mask)
        end_indices = attention_mask.sum(1) - 1
        end_states = output.last_hidden_state[torch.arange(len(token_ids)), end_indices]
        return self.backbone.text_projection(end_states)


class PairTowers(Towers):
    """A timm network and a text transformer, each with a linear projection."""

    stored_keys: ClassVar = {
        **Towers.stored_keys,
        "image_projection": "seen",
        "image_norm": "centred",
        "text_projection": "read",
    }

    def __init__(self, settings: CaptionedSettings, backbone_factory: BackboneFactory) -> None:
        """Load `settings.backbone` and, if the model reads text, `settings.text_backbone`."""
        super().__init__()
        self.embedding_size = PAIR_EMBEDDING_SIZE
        self.backbone = Convnet(settings, backbone_factory, [4])
        pooled_size = self.backbone.channel_counts[0] * PAIR_GRID_SHAPE[0] * PAIR_GRID_SHAPE[1]
        self.image_projection = nn.Linear(pooled_size, self.embedding_size)
        self.image_norm = nn.BatchNorm1d(self.embedding_size)
        if settings.reads_text:
            self.text_backbone, tokenizer = backbone_factory.create_transformer(
                settings.text_backbone
            )
            config = self.text_backbone.config
            self.text_projection = nn.Linear(config.hidden_size, self.embedding_size)
            # RoBERTa-style models reserve two position embeddings for padding.
            self._initialise_windowing(tokenizer, config.max_position_embeddings - 2)

    @override
    def encode_images(self, images: Tensor) -> Tensor:
        feature_maps = self.backbone(standardise_images(images, self.backbone.input_statistics))[0]
        return self.image_norm(self.image_projection(pool_to_grid(feature_maps, PAIR_GRID_SHAPE)))

    @override
    def _encode_windows(self, token_ids: Tensor, attention_mask: Tensor) -> Tensor:
        output = self.text_backbone(input_ids=token_ids, attention_mask=attention_mask)
        state_sums = (output.last_hidden_state * attention_mask[..., None]).sum(1)
        return self.text_projection(state_sums / attention_mask.sum(1, keepdim=True))


def build_towers(settings: CaptionedSettings, backbone_factory: BackboneFactory) -> Towers:
    """Return the towers that `settings.encoder` names."""
    towers_class = ClipTowers if settings.encoder == "clip" else PairTowers
    return towers_class(settings, backbone_factory)
