"""Sampling each coat's stripe style and ACE sequence, before any pixel is painted."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from synth.ace.sequence import MINUTIA_KINDS, TURN_TOKEN, Sequence
from synth.common.errors import TigersynthError
from synth.common.rng import create_rng
from synth.config.species import Species

MAX_SEQUENCE_ATTEMPTS = 1000


@dataclass(frozen=True)
class StripeStyle:
    """The values of `StripeRanges` for one animal, which both of its flanks share."""

    density: float
    boldness: float
    slant: float
    waviness: float
    raggedness: float


@dataclass(frozen=True)
class CoatDesign:
    """The specification from which one coat is painted."""

    identity: int
    style: StripeStyle
    region_kinds: list[tuple[str, str]]  # each region's upper and lower row, from nose to tail

    @property
    def sequence(self) -> Sequence:
        """The minutiae in scan path order."""
        upper_row, lower_row = ("".join(row) for row in zip(*self.region_kinds))
        return Sequence((*upper_row, TURN_TOKEN, *lower_row[::-1]))


def sample_designs(seed: int, count: int, species: Species) -> Iterator[CoatDesign]:
    """Yield the designs of identities 0 to `count` - 1 for `seed`, each with a unique sequence.

    Identities 2n and 2n + 1 are the two flanks of one animal.
    """
    used_sequences: set[str] = set()
    for identity in range(count):
        style = _sample_style(species, create_rng(seed, "style", identity // 2))
        rng = create_rng(seed, "sequence", identity)
        for _ in range(MAX_SEQUENCE_ATTEMPTS):
            design = CoatDesign(identity, style, _sample_region_kinds(species, style.density, rng))
            if (sequence_text := "".join(design.sequence.tokens)) not in used_sequences:
                break
        else:
            raise TigersynthError(
                f'species "{species.name}" has too few sequences for {count} individuals. '
                "Lower --individuals, or reduce the regions' spacing"
            )
        used_sequences.add(sequence_text)
        yield design


def _sample_style(species: Species, rng: np.random.Generator) -> StripeStyle:
    ranges = (getattr(species.stripes, field.name) for field in dataclasses.fields(StripeStyle))
    return StripeStyle(*(rng.uniform(low, high) for low, high in ranges))


def _sample_region_kinds(
    species: Species, density: float, rng: np.random.Generator
) -> list[tuple[str, str]]:
    region_kinds = []
    for region in species.regions:
        cumulative_weights = np.cumsum([region.odds[kind] for kind in MINUTIA_KINDS])
        rows = []
        for spacing in region.spacing:
            mean_count = (region.span[1] - region.span[0]) * density / spacing
            stripe_count = max(round(mean_count + rng.uniform(-1, 1)), 1)
            kind_indices = cumulative_weights.searchsorted(
                cumulative_weights[-1] * rng.random(stripe_count), side="right"
            )
            rows.append("".join(MINUTIA_KINDS[index] for index in kind_indices))
        region_kinds.append((rows[0], rows[1]))
    return region_kinds
