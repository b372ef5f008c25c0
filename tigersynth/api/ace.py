"""Parsing and formatting ACE sequences."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from synth.ace.sequence import Sequence


def parse(text: str) -> Sequence:
    """Parse an ACE sequence.

    Args:
        text: ACE code such as "4r, c, 2r, b", prose, or a mixture of both.

    Returns:
        The sequence, with its `tokens` and `facing`.
    """
    from synth.ace.text import parse_sequence

    return parse_sequence(text)


def to_code(sequence: Sequence) -> str:
    """Format an ACE sequence as code.

    Args:
        sequence: A result of `parse`.

    Returns:
        The compact code, which `parse` accepts.
    """
    from synth.ace.text import format_code

    return format_code(sequence)


def to_prose(sequence: Sequence) -> str:
    """Format an ACE sequence as English prose.

    Args:
        sequence: A result of `parse`.

    Returns:
        The prose, which `parse` accepts.
    """
    from synth.ace.text import format_prose

    return format_prose(sequence)
