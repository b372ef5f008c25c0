"""Caption augmentation that simulates annotator errors: a wrong anchor and missed minutiae."""

import numpy as np

from reid.data.samples import Sample
from synth.ace.sequence import Sequence, get_anchor_shifts
from synth.ace.text import format_prose, parse_sequence
from synth.common.arrays import Array
from synth.common.errors import TigersynthError


def perturb_sequence(
    sequence: Sequence, anchor_count: int, removal_probability: float, rng: np.random.Generator
) -> tuple[Sequence, Array]:
    """Move the anchor of `sequence` and drop minutiae at random.

    Args:
        sequence: The true sequence.
        anchor_count: The new anchor is one of this many minutiae nearest the true anchor.
        removal_probability: The probability of dropping each minutia. If all would be dropped,
            none is.
        rng: The source of both draws.

    Returns:
        The new sequence, and the (n,) index of each of its minutiae among those of `sequence`.
    """
    shift = int(rng.choice(get_anchor_shifts(anchor_count)))
    source_indices = np.roll(np.arange(len(sequence.minutia_indices)), -shift)
    is_dropped = rng.random(len(source_indices)) < removal_probability
    is_dropped &= not is_dropped.all()
    perturbed = sequence.anchored(shift).drop_minutiae(np.flatnonzero(is_dropped))
    return perturbed, source_indices[~is_dropped]


def sample_training_caption(
    sample: Sample, anchor_count: int, removal_probability: float, rng: np.random.Generator
) -> str:
    """Return a random caption of `sample`, augmented as by `perturb_sequence`.

    With `anchor_count` 1 and `removal_probability` 0 the caption is not parsed, so it may be any
    text.
    """
    caption = sample.captions[rng.integers(len(sample.captions))]
    if anchor_count == 1 and not removal_probability:
        return caption
    sequence, _ = perturb_sequence(parse_sequence(caption), anchor_count, removal_probability, rng)
    return format_prose(sequence)


def shift_caption_anchor(caption: str, anchor_count: int, rng: np.random.Generator) -> str:
    """Return `caption` started at a wrong anchor among the `anchor_count` nearest minutiae.

    If `anchor_count` is 1, return `caption` unchanged.
    """
    shifts = [shift for shift in get_anchor_shifts(anchor_count) if shift]
    if not shifts:
        return caption
    return format_prose(parse_sequence(caption).anchored(int(rng.choice(shifts))))


def check_ace_captions(samples: list[Sample], remedy: str) -> None:
    """Raise an error that ends with `remedy` if a caption of `samples` is not valid ACE."""
    for sample in samples:
        if sample.is_synthetic:  # generated captions are valid by construction
            continue
        for caption in sample.captions:
            try:
                parse_sequence(caption)
            except TigersynthError as error:
                raise TigersynthError(f"the caption of {sample.path}: {error}. {remedy}") from error
