"""Scoring a query against many ACE sequences by an alignment that tolerates description errors."""

import numpy as np

from synth.ace.sequence import HIDDEN_TOKEN, TOKENS, TURN_TOKEN, Sequence, get_anchor_shifts
from synth.common.arrays import Array

ANCHOR_COUNT = 7  # the number of starting minutiae that are tried
ANCHOR_SHIFT_COST = 0.4  # for starting anywhere but at the query's own anchor
# The log odds that two tokens describe the same stripe. Both axes are in the order of TOKENS.
SUBSTITUTION_SCORES = np.array(
    [
        [0.35, -0.7, -0.6, -0.6, -9, -9],
        [-0.7, 1.5, -1.0, 0.0, -9, -9],
        [-0.6, -1.0, 2.2, 0.2, -9, -9],
        [-0.6, 0.0, 0.2, 1.7, -9, -9],
        [-9, -9, -9, -9, 2.5, -9],
        [-9, -9, -9, -9, -9, 0.0],
    ],
    np.float32,
)
# The cost of each token when the other sequence lacks it.
GAP_COSTS = np.array([0.9, 1.4, 1.4, 1.4, 1.0, 0], np.float32)
# The cost instead if the other sequence has a hidden token there, or a partial query has ended.
HIDDEN_GAP_COST = 0.1
HIDDEN_TOKEN_ID = TOKENS.index(HIDDEN_TOKEN)


def score_alignments(query: Sequence, sequences: list[Sequence]) -> Array:
    """Return the (len(sequences),) scores of the best alignment of `query` with each sequence.

    A higher score is a better match. A sequence of the opposite side scores -inf.
    """
    if not sequences:
        return np.zeros(0)
    lengths = np.array([len(sequence.tokens) for sequence in sequences])
    token_ids = np.full((lengths.max(), len(sequences)), HIDDEN_TOKEN_ID)
    for column, sequence in zip(token_ids.T, sequences):
        column[: len(sequence.tokens)] = [TOKENS.index(token) for token in sequence.tokens]
    # Only a complete loop can be rotated. A partial query just gains or loses leading stripes.
    shifts = get_anchor_shifts(ANCHOR_COUNT) if TURN_TOKEN in query.tokens else (0,)
    scores_by_shift = [
        _align_query(query.anchored(shift), token_ids, lengths) - ANCHOR_SHIFT_COST * bool(shift)
        for shift in shifts
    ]
    side_matches = [{query.facing, sequence.facing} != {"left", "right"} for sequence in sequences]
    return np.where(side_matches, np.max(scores_by_shift, 0), -np.inf)


def _align_query(query: Sequence, token_ids: Array, lengths: Array) -> Array:
    """Run the Needleman-Wunsch algorithm against n sequences at once.

    Args:
        query: The sequence to align.
        token_ids: (max_length, n) indices into `TOKENS`, padded with the hidden token.
        lengths: (n,) sequence lengths without the padding.

    Returns:
        (n,) alignment scores.
    """
    zero_row = np.zeros((1, token_ids.shape[1]), np.float32)
    # Cumulative costs of skipping each prefix, where the query is visible and where it is hidden.
    visible_gap_costs = np.vstack([zero_row, GAP_COSTS[token_ids].cumsum(0)])
    hidden_gap_costs = np.vstack(
        [zero_row, np.minimum(GAP_COSTS[token_ids], HIDDEN_GAP_COST).cumsum(0)]
    )
    follows_hidden = np.vstack([zero_row, token_ids == HIDDEN_TOKEN_ID]) > 0
    follows_hidden &= np.arange(len(visible_gap_costs))[:, None] <= lengths
    scores = -np.minimum(visible_gap_costs, hidden_gap_costs + 2 * GAP_COSTS[0])
    for query_id in map(TOKENS.index, query.tokens):
        matched_scores = scores[:-1] + SUBSTITUTION_SCORES[query_id][token_ids]
        gap_cost = GAP_COSTS[query_id]
        scores = scores - np.where(follows_hidden, np.minimum(gap_cost, HIDDEN_GAP_COST), gap_cost)
        scores[1:] = np.maximum(scores[1:], matched_scores)
        prefix_costs = hidden_gap_costs if query_id == HIDDEN_TOKEN_ID else visible_gap_costs
        scores = np.maximum.accumulate(scores + prefix_costs) - prefix_costs
    prefix_costs = visible_gap_costs if TURN_TOKEN in query.tokens else hidden_gap_costs
    return (scores + prefix_costs - prefix_costs[-1]).max(0)
