"""Weight keys and their order are part of format 1, whatever the attributes are called."""

import copy
import itertools
from typing import ClassVar

import pytest
from torch import nn

from reid.models.backbones import BackboneFactory
from reid.models.stored_keys import StoredKeyModule
from reid.settings import SETTINGS_CLASSES
from reid.storage.registry import build_model

LAYOUT_KEYS = """
    log_scale classifier image.fine image.medium image.coarse image.whole image.back_to_medium
    image.back_to_fine image.find image.place image.layout.plain image.layout.deep
    text.words text.reader text.place text.layout.plain text.layout.deep
"""
PAIR_KEYS = """
    towers.backbone.net towers.seen towers.centred towers.text_backbone towers.read towers.order
    towers.joined
"""
CLIP_KEYS = "towers.backbone towers.order towers.joined"
PGCFL_KEYS = "backbones.0.net heads.0.neck heads.0.identity heads.0.heading"


@pytest.fixture(scope="module")
def text_backbone_directory(tmp_path_factory, clip_directory):
    """A tiny BERT, with the tokenizer of the tiny CLIP."""
    from transformers import AutoTokenizer, BertConfig, BertModel

    directory = tmp_path_factory.mktemp("bert")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    BertModel(BertConfig(vocab_size=514, num_hidden_layers=1, **sizes)).save_pretrained(directory)
    AutoTokenizer.from_pretrained(clip_directory).save_pretrained(directory)
    return directory


def test_renamed_attribute_is_registered_under_its_stored_key():
    class Network(StoredKeyModule):
        stored_keys: ClassVar = {"projection": "stored"}

    network = Network()
    network.projection = nn.Linear(1, 1, bias=False)
    network_copy = copy.deepcopy(network)
    network_copy.load_state_dict({"stored.weight": network.projection.weight + 1})
    assert list(dict(network.named_parameters())) == list(network.state_dict()) == ["stored.weight"]
    assert network_copy.projection.weight == network.projection.weight + 1


@pytest.mark.parametrize(
    ("method_name", "overrides", "expected_keys"),
    [
        ("retrieval", {}, LAYOUT_KEYS),
        ("retrieval", {"encoder": "pair"}, f"log_scale classifier {PAIR_KEYS}"),
        ("triplet", {"inputs": "both"}, PAIR_KEYS),
        ("triplet", {"encoder": "clip"}, CLIP_KEYS),
        ("pgcfl", {"branches": 0}, PGCFL_KEYS),
    ],
    ids=["layout", "pair retrieval", "pair triplet", "clip", "pgcfl"],
)
def test_model_keeps_its_stored_keys_in_order(
    small_settings, clip_directory, text_backbone_directory, method_name, overrides, expected_keys
):
    values = small_settings | overrides
    if method_name != "pgcfl":
        values["text_backbone"] = str(text_backbone_directory)
    if values.get("encoder") == "clip":
        values["backbone"] = str(clip_directory)
    model = build_model(method_name, SETTINGS_CLASSES[method_name](**values), BackboneFactory(), 2)
    expected_prefixes = expected_keys.split()

    def find_prefix(key):
        return next((p for p in expected_prefixes if f"{key}.".startswith(f"{p}.")), key)

    for keys in (model.state_dict(), dict(model.named_parameters())):
        assert [prefix for prefix, _ in itertools.groupby(keys, find_prefix)] == expected_prefixes
