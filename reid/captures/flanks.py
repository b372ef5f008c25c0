"""The rule for unlinked flanks.

A left flank and a right flank that were never linked may be one animal. Individuals that share a
known side are certainly distinct, so counting only those cannot count an animal twice.
"""

from reid.captures.history import Capture, count_individuals
from reid.captures.settings import SelectionSettings
from synth.ace.sequence import Side

SIDES: tuple[Side, Side] = ("left", "right")


def select_counted_side(captures: list[Capture], settings: SelectionSettings) -> Side | None:
    """Return the side that every counted individual must have, or None if the rule needs none.

    The rule "auto" selects the side that keeps more individuals, and then more captures.
    """

    def count_kept(side: Side) -> tuple[int, int]:
        kept = [capture for capture in captures if not find_flank_problem(capture, side, settings)]
        return count_individuals(kept), len(kept)

    if settings.flanks == "auto":
        return max(SIDES, key=count_kept)
    return next((side for side in SIDES if side == settings.flanks), None)


def find_flank_problem(
    capture: Capture, counted_side: Side | None, settings: SelectionSettings
) -> str | None:
    """Return why the flank rule excludes `capture`, or None if it is counted."""
    if settings.flanks == "all":
        return None
    if capture.known_flanks == "unknown":
        return "no known flank"
    if capture.known_flanks not in ("both", counted_side):
        return f"unlinked {capture.known_flanks} flank"
    if settings.strict_flanks and capture.visible_flanks not in ("both", counted_side):
        return f"{counted_side} flank not visible"
    return None
