"""Checks a decision of the application or the API, and passes it to `reid.catalogue.decisions`."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from pydantic import Field

from reid.catalogue import decisions
from reid.catalogue.database import AgeClass, Catalogue, Sex, Sighting
from reid.catalogue.decisions import EDIT_KIND, Outcome
from reid.review.reports import DecideReport
from synth.common.errors import TigersynthError
from synth.common.schema import StrictModel

type Decision = Literal[
    "accept", "new", "not a tiger", "unidentifiable", "skip", "split", "withdraw", "left", "right"
]

MAX_ROW_ID = 2**63 - 1
VERSION_SIZE_BYTES = 8
DECISIONS_BY_PARAMETER = {
    "individual": ("accept", "new"),
    "same_as": ("accept",),
    "images": ("split", "left", "right"),
}


class StaleRequestError(TigersynthError):
    """The catalogue is no longer in the state that the user saw."""


class SightingReference(StrictModel):
    """A sighting and, if the request depends on its state, the `compute_version` of that state."""

    sighting_id: int = Field(ge=0, le=MAX_ROW_ID)
    version: str | None = None


class DecisionRequest(StrictModel):
    """One decision. `tigersynth.decide` describes the fields."""

    decision: Decision
    sightings: list[SightingReference] = Field(min_length=1)
    individual: str | None = None
    same_as: SightingReference | None = None
    images: list[int] | None = None
    skipped: tuple[SightingReference, ...] = ()  # a grid's unticked tiles, in the same undo step
    force: bool = False


class AttributeRequest(StrictModel):
    """New attributes of the individual `name`. None keeps an attribute, and "" clears it."""

    name: str
    sex: Sex | Literal[""] | None = None
    age_class: AgeClass | Literal[""] | None = None
    notes: str | None = None


def compute_version(sighting: Sighting) -> str:
    """Return a hash of the images of `sighting` and of the decision on them."""
    state = (sorted(sighting.image_ids), sighting.state, sighting.individual)
    return hashlib.blake2b(repr(state).encode(), digest_size=VERSION_SIZE_BYTES).hexdigest()


def apply_decision(catalogue: Catalogue, request: DecisionRequest) -> Outcome:
    """Apply `request` as one transaction and one undo step.

    Raises:
        StaleRequestError: If a sighting has changed since its version was computed.
        ConflictError: If the sightings cannot show that individual.
        TigersynthError: If a parameter does not suit the decision.
    """
    for parameter, allowed_decisions in DECISIONS_BY_PARAMETER.items():
        if getattr(request, parameter) is not None and request.decision not in allowed_decisions:
            raise TigersynthError(
                f"{parameter} applies only to the decisions {', '.join(allowed_decisions)}, "
                f"got {request.decision!r}"
            )
    # The edit holds the write lock, so no process can write between the checks and the changes.
    with catalogue.open_edit(EDIT_KIND, request.decision) as edit_id:
        sightings = _get_sightings(catalogue, request.sightings)
        skipped_sightings = _get_sightings(catalogue, request.skipped)
        outcome = _dispatch_decision(catalogue, request, sightings)
        for sighting in skipped_sightings:
            decisions.skip_sighting(catalogue, sighting.sighting_id)
        summary = _summarise_decision(request.decision, sightings, outcome)
        catalogue.finish_edit(edit_id, summary)
    return replace(outcome, summary=summary)


def apply_attributes(catalogue: Catalogue, request: AttributeRequest) -> Outcome:
    """Set the attributes that `request` gives, and keep the others."""
    with catalogue.open_transaction():
        current = catalogue.get_individual(decisions.resolve_name(catalogue, request.name))
        return decisions.set_attributes(
            catalogue,
            current.name,
            sex=current.sex if request.sex is None else request.sex or None,
            age_class=current.age_class if request.age_class is None else request.age_class or None,
            notes=current.notes if request.notes is None else request.notes,
        )


def toggle_decision(catalogue: Catalogue, edit_id: int, is_undo: bool) -> Outcome:
    """Undo or redo `edit_id`, which must be the next decision in that direction."""
    get_next_edit = catalogue.get_next_undo if is_undo else catalogue.get_next_redo
    with catalogue.open_transaction():
        edit = get_next_edit(EDIT_KIND)
        if not edit or edit.edit_id != edit_id:
            raise StaleRequestError("another window or command has made a later edit. Try again")
        (decisions.undo_edit if is_undo else decisions.redo_edit)(catalogue, EDIT_KIND)
    return Outcome(edit_id, f"{'undid' if is_undo else 'redid'} ({edit.summary})", 0)


def describe_outcome(outcome: Outcome) -> DecideReport:
    """Return the API's form of `outcome`."""
    return DecideReport(
        done=outcome.summary, individual=outcome.individual, photos=outcome.image_count
    )


def _get_sightings(catalogue: Catalogue, references: Sequence[SightingReference]) -> list[Sighting]:
    sightings = {}
    for reference in references:
        sighting = catalogue.get_sighting(reference.sighting_id)
        if reference.version not in (None, compute_version(sighting)):
            raise StaleRequestError(
                f"{_name_sightings([sighting])} has changed since it was displayed. Check it again"
            )
        sightings[sighting.sighting_id] = sighting
    return list(sightings.values())


def _dispatch_decision(
    catalogue: Catalogue, request: DecisionRequest, sightings: list[Sighting]
) -> Outcome:
    image_ids = [image_id for sighting in sightings for image_id in sighting.image_ids]
    if foreign_ids := set(request.images or ()) - set(image_ids):
        raise TigersynthError(f"images must be among {image_ids}, got {sorted(foreign_ids)}")
    match request.decision:
        case "accept":
            return _accept_sightings(catalogue, request, image_ids)
        case "new":
            return decisions.create_individual(
                catalogue, image_ids, request.individual, force=request.force
            )
        case "not a tiger" | "unidentifiable":
            return decisions.reject_images(catalogue, image_ids, request.decision)
        case "withdraw":
            return decisions.withdraw_images(catalogue, image_ids)
        case "left" | "right":
            selected_ids = image_ids if request.images is None else request.images
            return decisions.assign_side(catalogue, selected_ids, request.decision)
        case "split":
            if len(sightings) > 1:
                raise TigersynthError(f"split takes one sighting, got {len(sightings)}")
            if not set() < set(request.images or ()) < set(image_ids):
                raise TigersynthError("select some of the sighting's images to split, but not all")
            return decisions.split_sighting(
                catalogue, sightings[0].sighting_id, request.images or ()
            )
        case "skip":
            outcomes = [decisions.skip_sighting(catalogue, item.sighting_id) for item in sightings]
            return replace(outcomes[0], image_count=len(image_ids))


def _accept_sightings(
    catalogue: Catalogue, request: DecisionRequest, image_ids: list[int]
) -> Outcome:
    """Confirm `image_ids` as `request.individual`, or as the animal of `request.same_as`."""
    name = request.individual
    if (name is None) == (request.same_as is None):
        raise TigersynthError("accept requires either individual or same_as")
    if request.same_as:
        (other,) = _get_sightings(catalogue, [request.same_as])
        if other.image_ids[0] in image_ids:
            raise TigersynthError(f"same_as must be another sighting, got {other.sighting_id}")
        if other.state == "pending":
            all_ids = [*image_ids, *other.image_ids]
            return decisions.create_individual(catalogue, all_ids, force=request.force)
        name = other.individual
        if name is None:
            raise TigersynthError(
                f"same_as is sighting {other.sighting_id}, which is {other.state}"
            )
    assert name is not None
    # Only a confirmed name is accepted: that of a proposed animal changes as decisions are made.
    name = decisions.resolve_name(catalogue, name)
    return decisions.confirm_images(catalogue, image_ids, name, force=request.force)


def _summarise_decision(decision: Decision, sightings: list[Sighting], outcome: Outcome) -> str:
    subject = _name_sightings(sightings)
    match decision:
        case "accept":
            return f'confirmed {subject} as "{outcome.individual}"'
        case "new":
            return f'confirmed {subject} as the new animal "{outcome.individual}"'
        case "not a tiger" | "unidentifiable":
            return f"marked {subject} as {decision}"
        case "skip":
            return f"skipped {subject}"
        case "withdraw":
            return f"withdrew the decision on {subject}"
        case _:
            return outcome.summary


def _name_sightings(sightings: list[Sighting]) -> str:
    if len(sightings) > 1:
        return f"{len(sightings)} sightings"
    (sighting,) = sightings
    time = sighting.start.isoformat(" ", "minutes") if sighting.start else None
    return " ".join(filter(None, (sighting.station, time))) or f"sighting {sighting.sighting_id}"
