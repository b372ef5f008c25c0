"""Reviewing a survey's events, in a browser or from Python."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from tigersynth.api import PathLike

if TYPE_CHECKING:
    from reid.review.reports import DecideReport, PendingReport, ReviewReport


def review(catalogue: PathLike, *, port: int = 0, open_browser: bool = True) -> ReviewReport:
    """Serve the review application on this computer, until a KeyboardInterrupt.

    The application's address is logged at the level INFO.

    Args:
        catalogue: The catalogue file.
        port: The port on the loopback interface; 0 selects a free one.
        open_browser: Open the application in the default browser.

    Returns:
        The numbers of sightings that are `decided` and still `pending`.
    """
    from reid.review.server import serve_review

    return serve_review(Path(catalogue), port, open_browser)


def pending(catalogue: PathLike, *, limit: int | None = None) -> PendingReport:
    """List what awaits review, the most informative sighting first.

    Args:
        catalogue: The catalogue file.
        limit: The greatest number of sightings to list; None lists all.

    Returns:
        The number of `pending` sightings; those `sightings`, with their images and candidates; the
        `groups` of firm matches; and the suspected `duplicates`.
    """
    from reid.review.pending import list_pending
    from reid.review.session import ReviewSession

    with ReviewSession(Path(catalogue)).open_queue() as (database, queue):
        return list_pending(database, queue, limit)


def decide(
    catalogue: PathLike,
    sightings: int | Iterable[int],
    decision: str,
    *,
    individual: str | None = None,
    same_as: int | None = None,
    images: Iterable[int] | None = None,
    force: bool = False,
) -> DecideReport:
    """Save one decision on one or more sightings, as one undo step.

    Args:
        catalogue: The catalogue file.
        sightings: The `sighting` numbers that `pending` lists. Several are taken as one animal.
        decision: "accept", "new", "not a tiger", "unidentifiable", "skip", "split", "withdraw", or
            "left" or "right" to correct a flank.
        individual: For "accept", a confirmed individual. For "new", its name; None gives "tiger-N".
        same_as: For "accept", instead of `individual`, a sighting of the same animal. If that one
            is pending, both become a new individual.
        images: For "split", the `image` numbers that show another tiger. For "left" and "right",
            the images to correct; None corrects all.
        force: Overrule a journey that is impossible by the cameras' clocks.

    Returns:
        `done`, a summary of the edit; the confirmed `individual`; and the number of `photos`.
    """
    from reid.catalogue.database import open_catalogue
    from reid.review.decisions import DecisionRequest, apply_decision, describe_outcome
    from synth.common.schema import validate_model

    if isinstance(sightings, str) or not isinstance(sightings, Iterable):
        sightings = [sightings]
    values = {
        "decision": decision,
        "sightings": [{"sighting_id": sighting_id} for sighting_id in sightings],
        "individual": individual,
        "same_as": None if same_as is None else {"sighting_id": same_as},
        "images": images,
        "force": force,
    }
    request = validate_model(DecisionRequest, values, "decide")
    with open_catalogue(Path(catalogue)) as database:
        return describe_outcome(apply_decision(database, request))


def annotate(
    catalogue: PathLike,
    name: str,
    *,
    sex: str | None = None,
    age_class: str | None = None,
    notes: str | None = None,
) -> DecideReport:
    """Set an individual's sex, age class or notes. None keeps a value, and "" clears it.

    Args:
        catalogue: The catalogue file.
        name: The individual's name.
        sex: "female" or "male".
        age_class: "cub", "subadult" or "adult".
        notes: Any text.

    Returns:
        `done`, a summary of the edit, and the `individual`.
    """
    from reid.catalogue.database import open_catalogue
    from reid.review.decisions import AttributeRequest, apply_attributes, describe_outcome
    from synth.common.schema import validate_model

    values = {"name": name, "sex": sex, "age_class": age_class, "notes": notes}
    request = validate_model(AttributeRequest, values, "annotate")
    with open_catalogue(Path(catalogue)) as database:
        return describe_outcome(apply_attributes(database, request))


def distinguish(catalogue: PathLike, first: str, second: str) -> DecideReport:
    """Record that two individuals are different animals, and so not a suspected duplicate.

    Args:
        catalogue: The catalogue file.
        first: One individual's name.
        second: The other's name.

    Returns:
        `done`, a summary of the edit.
    """
    from reid.catalogue.database import open_catalogue
    from reid.catalogue.decisions import mark_distinct
    from reid.review.decisions import describe_outcome

    with open_catalogue(Path(catalogue)) as database:
        return describe_outcome(mark_distinct(database, first, second))
