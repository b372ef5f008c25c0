"""A person's decisions. Nothing else confirms an identity: `enroll` and `review` both call these.

Each function is one durable transaction and one undo step, or part of the enclosing
`Catalogue.open_edit` block. One that raises changes nothing.
"""

import difflib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import get_args

from reid.catalogue.conflicts import ConflictError, find_frame_conflict, find_travel_conflict
from reid.catalogue.database import (
    AgeClass,
    Catalogue,
    Edit,
    ImageChanges,
    ImageRecord,
    Individual,
    Rejection,
    Sex,
)
from reid.catalogue.names import (
    check_case_collisions,
    generate_unused_names,
    validate_name,
    validate_new_name,
)
from synth.ace.sequence import Side
from synth.common.errors import TigersynthError, check_choice

EDIT_KIND = "decision"
NEW_NAME_PREFIX = "tiger"
WITHDRAWN_PREFIX = "single"
MAX_NOTES_LENGTH = 10_000


@dataclass(frozen=True)
class Outcome:
    """What a decision did."""

    edit_id: int
    summary: str
    image_count: int
    individual: str | None = None  # the name that the images now have


# Decisions on images


def confirm_images(
    catalogue: Catalogue, image_ids: Iterable[int], name: str, *, force: bool = False
) -> Outcome:
    """Confirm `image_ids` as the individual `name`. A proposed group becomes a new individual.

    Raises:
        ConflictError: If the images and the individual cannot be one tiger. `force` overrules an
            impossible journey, but not two tigers of one frame.
    """
    with catalogue.open_transaction():
        images = _get_live_images(catalogue, image_ids)
        name = validate_name(name)
        if not catalogue.has_individual(name) and catalogue.list_proposed_images(name):
            return _create_individual(catalogue, images, None, {name}, force)
        name = resolve_name(catalogue, name)
        summary = f'confirmed {_format_image_count(images)} as "{name}"'
        return _assign_images(catalogue, summary, images, name, force)


def create_individual(
    catalogue: Catalogue, image_ids: Iterable[int], name: str | None = None, *, force: bool = False
) -> Outcome:
    """Confirm `image_ids` as a new individual `name`, or "tiger-N" if that is None.

    The other images of their proposed groups are then proposed as that individual.

    Raises:
        ConflictError: If the images cannot show one tiger.
    """
    with catalogue.open_transaction():
        images = _get_live_images(catalogue, image_ids)
        proposals = {image.proposal for image in images if image.proposal}
        group_names = {name for name in proposals if not catalogue.has_individual(name)}
        return _create_individual(catalogue, images, name, group_names, force)


def reject_images(catalogue: Catalogue, image_ids: Iterable[int], state: Rejection) -> Outcome:
    """Mark `image_ids` as "not a tiger" or as "unidentifiable"."""
    check_choice("state", state, get_args(Rejection.__value__))
    with catalogue.open_transaction():
        images = _get_live_images(catalogue, image_ids)
        summary = f"marked {_format_image_count(images)} as {state}"
        changes = ImageChanges(individual=None, rejection=state, proposal=None)
        return _label_images(catalogue, summary, images, changes)


def withdraw_images(catalogue: Catalogue, image_ids: Iterable[int]) -> Outcome:
    """Discard the decision or proposal of `image_ids`, which become a new pending group."""
    with catalogue.open_transaction():
        images = _get_live_images(catalogue, image_ids)
        group_name = f"{WITHDRAWN_PREFIX}-{images[0].image_id}"
        changes = ImageChanges(individual=None, rejection=None, proposal=group_name)
        return _label_images(catalogue, f"withdrew {_format_image_count(images)}", images, changes)


def assign_side(catalogue: Catalogue, image_ids: Iterable[int], side: Side | None) -> Outcome:
    """Overrule the predicted side of `image_ids`; None restores the prediction."""
    check_choice("side", side, ("left", "right", None))
    with catalogue.open_transaction():
        images = _get_live_images(catalogue, image_ids)
        summary = f"set the flank of {_format_image_count(images)} to {side or 'the prediction'}"
        with catalogue.open_edit(EDIT_KIND, summary) as edit_id:
            for image in images:
                changes = ImageChanges(assigned_side=side)
                if catalogue.update_image(edit_id, image.image_id, changes) and image.sighting_id:
                    catalogue.update_sighting(edit_id, image.sighting_id, is_compared=False)
    return Outcome(edit_id, summary, len(images))


# Decisions on sightings


def skip_sighting(catalogue: Catalogue, sighting_id: int) -> Outcome:
    """Move `sighting_id` to the end of the review queue."""
    summary = "skipped a sighting"
    with catalogue.open_edit(EDIT_KIND, summary) as edit_id:
        sighting = catalogue.get_sighting(sighting_id)
        catalogue.update_sighting(edit_id, sighting_id, is_skipped=True)
    return Outcome(edit_id, summary, len(sighting.image_ids))


def split_sighting(catalogue: Catalogue, sighting_id: int, image_ids: Iterable[int]) -> Outcome:
    """Move `image_ids`, some of the images of `sighting_id`, to a new pending sighting."""
    with catalogue.open_transaction():
        images = _get_live_images(catalogue, image_ids)
        selected_ids = {image.image_id for image in images}
        sighting_image_ids = catalogue.get_sighting(sighting_id).image_ids
        if not selected_ids < set(sighting_image_ids):
            raise TigersynthError(
                f"a split needs some but not all of the images {list(sighting_image_ids)} of "
                f"sighting {sighting_id}, got {sorted(selected_ids)}"
            )
        summary = f"split {_format_image_count(images)} from a sighting"
        with catalogue.open_edit(EDIT_KIND, summary) as edit_id:
            withdraw_images(catalogue, selected_ids)
    return Outcome(edit_id, summary, len(images))


# Decisions on individuals


def rename_individual(catalogue: Catalogue, old_name: str, new_name: str) -> Outcome:
    """Rename the individual `old_name` to `new_name`, which must not be in use."""
    with catalogue.open_transaction():
        old_name = resolve_name(catalogue, old_name)
        new_name = validate_new_name(new_name)
        names = catalogue.get_individual_names()
        if new_name in names:
            raise TigersynthError(
                f'"{new_name}" is already in the catalogue. If they are one animal, merge them'
            )
        check_case_collisions(names - {old_name} | {new_name})
        summary = f'renamed "{old_name}" to "{new_name}"'
        return _move_individual(catalogue, summary, old_name, new_name)


def merge_individuals(
    catalogue: Catalogue, source_name: str, target_name: str, *, force: bool = False
) -> Outcome:
    """Assign the images of the individual `source_name` to the individual `target_name`.

    Raises:
        ConflictError: If they cannot be one tiger. `force` overrules all but a shared frame.
    """
    with catalogue.open_transaction():
        source, target = _get_individual_pair(catalogue, source_name, target_name)
        _check_merge(catalogue, source, target, force)
        summary = f'merged "{source.name}" into "{target.name}"'
        return _move_individual(catalogue, summary, source.name, target.name)


def link_individuals(
    catalogue: Catalogue, first_name: str, second_name: str, *, force: bool = False
) -> Outcome:
    """Merge `second_name` into `first_name`, provided that they have no side in common."""
    with catalogue.open_transaction():
        first, second = _get_individual_pair(catalogue, first_name, second_name)
        for side, counts in (
            ("left", (first.left_count, second.left_count)),
            ("right", (first.right_count, second.right_count)),
        ):
            if all(counts):
                raise ConflictError(
                    f'"{first.name}" and "{second.name}" each have a {side} flank. '
                    "If they are one animal, merge them"
                )
        _check_merge(catalogue, second, first, force)
        summary = f'linked "{second.name}" to "{first.name}"'
        return _move_individual(catalogue, summary, second.name, first.name)


def remove_individual(catalogue: Catalogue, name: str) -> Outcome:
    """Mark the images of the individual `name` as removed. They stay in the file for undo."""
    with catalogue.open_transaction():
        name = resolve_name(catalogue, name)
        summary = f'removed "{name}"'
        images = catalogue.list_individual_images(name)
        with catalogue.open_edit(EDIT_KIND, summary) as edit_id:
            for image in images:
                catalogue.update_image(edit_id, image.image_id, ImageChanges(is_removed=True))
            _release_name(catalogue, edit_id, name, None)
    return Outcome(edit_id, summary, len(images))


def mark_distinct(catalogue: Catalogue, first_name: str, second_name: str) -> Outcome:
    """Record that two individuals differ, so that they are no longer a suspected duplicate."""
    with catalogue.open_transaction():
        first, second = _get_individual_pair(catalogue, first_name, second_name)
        summary = f'marked "{first.name}" and "{second.name}" as different animals'
        with catalogue.open_edit(EDIT_KIND, summary) as edit_id:
            catalogue.insert_distinct_pair(edit_id, first.name, second.name)
    return Outcome(edit_id, summary, 0)


def set_attributes(
    catalogue: Catalogue,
    name: str,
    *,
    sex: Sex | None,
    age_class: AgeClass | None,
    notes: str | None,
) -> Outcome:
    """Set all three attributes of the individual `name`; None clears one."""
    check_choice("sex", sex, (*get_args(Sex.__value__), None))
    check_choice("age_class", age_class, (*get_args(AgeClass.__value__), None))
    if notes and len(notes) > MAX_NOTES_LENGTH:
        raise TigersynthError(f"notes may have {MAX_NOTES_LENGTH} characters, got {len(notes)}")
    with catalogue.open_transaction():
        name = resolve_name(catalogue, name)
        summary = f'edited the attributes of "{name}"'
        with catalogue.open_edit(EDIT_KIND, summary) as edit_id:
            catalogue.write_attributes(edit_id, name, sex, age_class, notes or None)
    return Outcome(edit_id, summary, 0, name)


def resolve_name(catalogue: Catalogue, name: str) -> str:
    """Return `name` normalised; raise TigersynthError if no individual has it."""
    name = validate_name(name)
    if catalogue.has_individual(name):
        return name
    names_by_key = {known.casefold(): known for known in catalogue.get_individual_names()}
    close_keys = difflib.get_close_matches(name.casefold(), names_by_key, n=1)
    hint = f' Did you mean "{names_by_key[close_keys[0]]}"?' if close_keys else ""
    raise TigersynthError(f'{catalogue.path} has no individual "{name}".{hint}')


# The history


def undo_edit(catalogue: Catalogue, kind: str | None = None) -> Edit:
    """Revert the latest command or decision of `kind`, or of any kind, as a whole."""
    with catalogue.open_transaction():
        if not (edit := catalogue.get_next_undo(kind)):
            raise TigersynthError(f"{catalogue.path} has nothing to undo")
        return catalogue.toggle_edit(edit.edit_id)


def redo_edit(catalogue: Catalogue, kind: str | None = None) -> Edit:
    """Restore the edit of `kind`, or of any kind, that was undone last."""
    with catalogue.open_transaction():
        if not (edit := catalogue.get_next_redo(kind)):
            raise TigersynthError(f"{catalogue.path} has nothing to redo")
        return catalogue.toggle_edit(edit.edit_id)


def _get_live_images(catalogue: Catalogue, image_ids: Iterable[int]) -> list[ImageRecord]:
    image_ids = sorted(set(image_ids))
    if not image_ids:
        raise TigersynthError("image_ids is empty. Select at least one image")
    images = [image for image in catalogue.get_images(image_ids) if not image.is_removed]
    if missing_ids := set(image_ids) - {image.image_id for image in images}:
        raise TigersynthError(f"{catalogue.path} has no image {min(missing_ids)}")
    return images


def _get_individual_pair(
    catalogue: Catalogue, first_name: str, second_name: str
) -> tuple[Individual, Individual]:
    first, second = (
        catalogue.get_individual(resolve_name(catalogue, name))
        for name in (first_name, second_name)
    )
    if first.name == second.name:
        raise TigersynthError(f'"{first.name}" cannot be merged or compared with itself')
    return first, second


def _check_conflicts(
    catalogue: Catalogue,
    subject: str,
    first: Sequence[ImageRecord],
    second: Sequence[ImageRecord],
    force: bool,
) -> None:
    """Raise ConflictError if `first` and `second`, which `subject` names, are not one tiger."""
    if reason := find_frame_conflict(first, second):
        raise ConflictError(f"{subject} cannot be one tiger: {reason}")
    if not force and (reason := find_travel_conflict(first, second, catalogue.list_deployments())):
        raise ConflictError(
            f"{subject} cannot be one tiger: {reason}. If a clock is wrong, force the decision",
            can_force=True,
        )


def _check_merge(catalogue: Catalogue, source: Individual, target: Individual, force: bool) -> None:
    subject = f'"{source.name}" and "{target.name}"'
    source_images = catalogue.list_individual_images(source.name)
    target_images = catalogue.list_individual_images(target.name)
    _check_conflicts(catalogue, subject, source_images, target_images, force)
    if not force and source.sex and target.sex and source.sex != target.sex:
        raise ConflictError(
            f"{subject} cannot be one tiger: one is {source.sex} and the other {target.sex}. "
            "Correct the sex, or force the decision",
            can_force=True,
        )


def _create_individual(
    catalogue: Catalogue,
    images: list[ImageRecord],
    name: str | None,
    group_names: set[str],
    force: bool,
) -> Outcome:
    is_declared_new = name is None
    if name is None:
        name = next(generate_unused_names(catalogue, NEW_NAME_PREFIX))
    else:
        name = validate_new_name(name)
        if catalogue.has_individual(name):
            raise TigersynthError(f'"{name}" is already in the catalogue. Give another name')
        check_case_collisions([*catalogue.list_similar_names(name), name])
    summary = f'confirmed {_format_image_count(images)} as the new individual "{name}"'
    with catalogue.open_edit(EDIT_KIND, summary) as edit_id:
        # An earlier individual of this name may have left its attributes.
        catalogue.write_attributes(edit_id, name, None, None, None)
        outcome = _assign_images(catalogue, summary, images, name, force, is_declared_new)
        for group_name in group_names:
            _move_proposals(catalogue, edit_id, group_name, name)
    return outcome


def _assign_images(
    catalogue: Catalogue,
    summary: str,
    images: list[ImageRecord],
    name: str,
    force: bool,
    is_declared_new: bool = False,
) -> Outcome:
    added_images = [image for image in images if image.individual != name]
    _check_conflicts(catalogue, "these images", added_images, added_images, force)
    confirmed_images = catalogue.list_nearby_images(name, added_images)
    _check_conflicts(catalogue, f'this animal and "{name}"', added_images, confirmed_images, force)
    changes = ImageChanges(
        individual=name, rejection=None, proposal=None, is_declared_new=is_declared_new
    )
    return _label_images(catalogue, summary, images, changes)


def _label_images(
    catalogue: Catalogue, summary: str, images: list[ImageRecord], changes: ImageChanges
) -> Outcome:
    """Apply `changes` to `images`, first splitting each sighting that they are only part of."""
    image_ids_by_sighting: dict[int, list[int]] = defaultdict(list)
    for image in images:
        if image.sighting_id:
            image_ids_by_sighting[image.sighting_id].append(image.image_id)
    with catalogue.open_edit(EDIT_KIND, summary) as edit_id:
        for sighting_id, image_ids in image_ids_by_sighting.items():
            sighting = catalogue.get_sighting(sighting_id)
            if len(image_ids) < len(sighting.image_ids):
                catalogue.split_sighting(edit_id, sighting, image_ids)
            else:
                catalogue.update_sighting(edit_id, sighting_id, is_pinned=True, is_skipped=False)
        for image in images:
            catalogue.update_image(edit_id, image.image_id, changes)
    return Outcome(edit_id, summary, len(images), changes["individual"])


def _move_individual(catalogue: Catalogue, summary: str, old_name: str, new_name: str) -> Outcome:
    """Give the images and attributes of `old_name` to `new_name`, whose own attributes prevail."""
    names = [name for name in (new_name, old_name) if catalogue.has_individual(name)]
    individuals = [catalogue.get_individual(name) for name in names]
    images = catalogue.list_individual_images(old_name)
    with catalogue.open_edit(EDIT_KIND, summary) as edit_id:
        for image in images:
            catalogue.update_image(edit_id, image.image_id, ImageChanges(individual=new_name))
        catalogue.write_attributes(
            edit_id,
            new_name,
            individuals[0].sex or individuals[-1].sex,
            individuals[0].age_class or individuals[-1].age_class,
            "\n".join(dict.fromkeys(item.notes for item in individuals if item.notes)) or None,
        )
        _release_name(catalogue, edit_id, old_name, new_name)
    return Outcome(edit_id, summary, len(images), new_name)


def _release_name(catalogue: Catalogue, edit_id: int, old_name: str, new_name: str | None) -> None:
    """Replace the remaining references to `old_name` with `new_name`, or delete them."""
    _move_proposals(catalogue, edit_id, old_name, new_name)
    catalogue.reassign_distinct_pairs(edit_id, old_name, new_name)


def _move_proposals(
    catalogue: Catalogue, edit_id: int, old_name: str, new_name: str | None
) -> None:
    for image in catalogue.list_proposed_images(old_name):
        catalogue.update_image(edit_id, image.image_id, ImageChanges(proposal=new_name))


def _format_image_count(images: Sequence[ImageRecord]) -> str:
    return "1 image" if len(images) == 1 else f"{len(images)} images"
