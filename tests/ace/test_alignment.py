"""Alignment scores between a description and stored sequences."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from synth.ace.alignment import score_alignments
from synth.ace.text import parse_sequence


@given(st.integers(0, 10**6), st.integers(-3, 3))
def test_shifted_and_incomplete_description_scores_its_own_sequence_highest(seed, anchor_shift):
    rng = np.random.default_rng(seed)
    tokens = rng.choice(list("rbce"), (20, 2, 15), p=(0.55, 0.2, 0.1, 0.15))
    sequences = [parse_sequence("/".join(map("".join, rows))) for rows in tokens]
    query = sequences[7].anchored(anchor_shift).remove_minutiae(2, rng)
    assert score_alignments(query, sequences).argmax() == 7


def test_hidden_interval_outscores_mismatch_and_opposite_side_is_excluded():
    query = parse_sequence("left, 2r, b, b, b, b, e, /, r")
    codes = ("2r, b, ?, e, /, r", "2r, b, 4r, c, e, /, r", "right, 2r, b")
    hidden, mismatched, opposite_side = score_alignments(query, list(map(parse_sequence, codes)))
    assert hidden > mismatched > opposite_side == -np.inf
