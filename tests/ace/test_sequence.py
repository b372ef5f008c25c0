import numpy as np
import pytest

from synth.ace.sequence import Sequence
from synth.ace.text import format_code, parse_sequence
from synth.common.errors import TigersynthError

SEQUENCE = parse_sequence("b, r, c, e, r, /, r, c, b")


def test_anchor_shift_rotates_the_sequence():
    assert format_code(SEQUENCE.anchored(2)) == "c, e, r, /, r, c, b, b, r"
    assert format_code(SEQUENCE.anchored(-1)) == "b, b, r, c, e, r, /, r, c"


@pytest.mark.parametrize("k", [1, 2, 6])
def test_anchor_permutation_yields_k_rotations_including_the_original(k):
    rng = np.random.default_rng(0)
    rotations = {SEQUENCE.permute_anchor(k, rng) for _ in range(200)}
    assert len(rotations) == k
    assert SEQUENCE in rotations


@pytest.mark.parametrize("count", [0, 3, 8, 50])
def test_remove_minutiae_keeps_the_turn_and_the_token_order(count):
    reduced = SEQUENCE.remove_minutiae(count, np.random.default_rng(count))
    original_tokens = iter(SEQUENCE.tokens)
    assert len(reduced.minutia_indices) == max(8 - count, 0)
    assert "/" in reduced.tokens
    assert all(token in original_tokens for token in reduced.tokens)


def test_adjacent_hidden_tokens_are_merged():
    assert Sequence(tuple("r???b")).tokens == tuple("r?b")


@pytest.mark.parametrize(
    ("tokens", "expected_message"),
    [("rx", "'x' is not one of"), ("r/r/r", "got 2 turns"), ("r" * 501, "at most 500 .* got 501")],
    ids=["unknown token", "two turns", "too long"],
)
def test_invalid_tokens_are_rejected(tokens, expected_message):
    with pytest.raises(TigersynthError, match=expected_message):
        Sequence(tuple(tokens))
