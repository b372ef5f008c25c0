"""The ACE sequence type, and the perturbations that training applies to it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from synth.common.errors import TigersynthError

MINUTIA_NAMES = {"r": "ridge", "b": "bifurcation", "c": "convergence", "e": "enclosure"}
MINUTIA_KINDS = tuple(MINUTIA_NAMES)
TURN_TOKEN = "/"  # the scan path turns from the upper row to the lower row
HIDDEN_TOKEN = "?"  # any number of stripes that are not visible
TOKENS = (*MINUTIA_KINDS, TURN_TOKEN, HIDDEN_TOKEN)
MAX_TOKEN_COUNT = 500  # a real flank has about 25

Side = Literal["left", "right"]


@dataclass(frozen=True)
class Sequence:
    """The minutiae on the scan path: the upper row from shoulder to tail, then the lower row back.

    Attributes:
        tokens: Elements of `TOKENS`, with at most one turn. Adjacent hidden tokens are merged.
        facing: The direction in which the animal faces in the image, or None if it is unknown.
    """

    tokens: tuple[str, ...]
    facing: Side | None = None

    def __post_init__(self) -> None:
        """Validate the tokens and merge adjacent hidden tokens."""
        if unknown_tokens := set(self.tokens) - set(TOKENS):
            raise TigersynthError(f"token {min(unknown_tokens)!r} is not one of {' '.join(TOKENS)}")
        if len(self.tokens) > MAX_TOKEN_COUNT:
            raise TigersynthError(
                f"a sequence holds at most {MAX_TOKEN_COUNT} minutiae, got {len(self.tokens)}"
            )
        if (turn_count := self.tokens.count(TURN_TOKEN)) > 1:
            raise TigersynthError(f"the scan path turns only once, got {turn_count} turns")
        merged_tokens = tuple(
            token
            for token, previous_token in zip(self.tokens, (None, *self.tokens))
            if not token == previous_token == HIDDEN_TOKEN
        )
        object.__setattr__(self, "tokens", merged_tokens)

    @property
    def minutia_indices(self) -> list[int]:
        """The indices of the tokens that are minutiae."""
        return [index for index, token in enumerate(self.tokens) if token in MINUTIA_KINDS]

    def anchored(self, shift: int) -> Sequence:
        """Return the sequence rotated to start `shift` minutiae later, or earlier if negative."""
        indices = self.minutia_indices
        if not indices or shift == 0:
            return self
        start = indices[shift % len(indices)]
        return replace(self, tokens=self.tokens[start:] + self.tokens[:start])

    def permute_anchor(self, k: int, rng: np.random.Generator) -> Sequence:
        """Return the sequence rotated to start at a random one of the `k` minutiae near its anchor.

        This simulates a describer who picks a different first stripe.
        """
        return self.anchored(int(rng.choice(get_anchor_shifts(k))))

    def remove_minutiae(self, count: int, rng: np.random.Generator) -> Sequence:
        """Return the sequence without `count` random minutiae, or without any if it has fewer.

        No hidden token marks the gaps. This simulates a describer who overlooks stripes.
        """
        if count < 0:
            raise TigersynthError(f"count must be at least 0, got {count}")
        return self.drop_minutiae(rng.permutation(len(self.minutia_indices))[:count])

    def drop_minutiae(self, minutia_numbers: Iterable[int]) -> Sequence:
        """Return the sequence without `minutia_numbers`, which index `minutia_indices`."""
        indices = self.minutia_indices
        dropped_indices = {indices[number] for number in minutia_numbers}
        tokens = (token for index, token in enumerate(self.tokens) if index not in dropped_indices)
        return replace(self, tokens=tuple(tokens))


def get_anchor_shifts(k: int) -> range:
    """Return the `Sequence.anchored` shifts of the `k` minutiae nearest the anchor."""
    if k < 1:
        raise TigersynthError(f"k must be at least 1 for anchor permutation, got {k}")
    return range(-((k - 1) // 2), k // 2 + 1)
