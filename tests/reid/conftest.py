"""Settings and backbones small enough to train in seconds."""

import pytest
import torch


@pytest.fixture
def small_settings():
    """Values for a `[train]` section with a tiny ResNet of random weights."""
    return {
        "backbone": "test_resnet",
        "pretrained": False,
        "fixed_layers": [],
        "height": 64,
        "width": 96,
        "batch": 8,
    }


@pytest.fixture(scope="session")
def clip_directory(tmp_path_factory):
    """A tiny CLIP with the real classes and the 77-token limit, and one token per character."""
    from tokenizers.pre_tokenizers import ByteLevel
    from transformers import CLIPConfig, CLIPModel, CLIPTokenizer

    characters = sorted(ByteLevel.alphabet())
    word_endings = [f"{character}</w>" for character in characters]
    tokens = [*characters, *word_endings, "<|startoftext|>", "<|endoftext|>"]
    tower_config = {
        "hidden_size": 16,
        "intermediate_size": 32,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    token_config = {"vocab_size": len(tokens), "bos_token_id": 512, "eos_token_id": 513}
    config = CLIPConfig(
        text_config=tower_config | token_config, vision_config=tower_config, projection_dim=16
    )
    directory = tmp_path_factory.mktemp("clip")
    torch.manual_seed(0)
    CLIPModel(config).save_pretrained(directory)
    vocabulary = {token: index for index, token in enumerate(tokens)}
    CLIPTokenizer(vocabulary, [], model_max_length=77).save_pretrained(directory)
    return directory
