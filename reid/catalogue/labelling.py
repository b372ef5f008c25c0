"""Applying the labels and the decision of an input to the enrolled image that it refers to."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

from reid.catalogue import decisions
from reid.catalogue.conflicts import ConflictError
from reid.catalogue.database import Box, Catalogue, ImageChanges, ImageRecord
from reid.catalogue.index import load_features
from reid.catalogue.inputs import ImageInput, format_path
from reid.catalogue.reports import ImageProblem
from reid.catalogue.sides import find_side_conflict


def create_problem(source: ImageInput, reason: str, box: Box | None = None) -> ImageProblem:
    """Return the report entry of `source`, or of the animal in its `box`, with `reason`."""
    box = box or source.box
    return ImageProblem(photo=format_path(source.path), reason=reason, box=box and list(box))


@dataclass
class Labeller:
    """Applies inputs within the edit `edit_id`, whose `continue_edit` block the caller holds."""

    catalogue: Catalogue
    model_version: str
    edit_id: int
    force: bool  # whether to overrule impossible journeys
    enrolled_count: int = 0
    updated_count: int = 0
    duplicate_count: int = 0
    conflicts: list[ImageProblem] = field(default_factory=list)
    new_inputs: dict[int, ImageInput] = field(default_factory=dict)  # by image ID; to be named
    _attribute_inputs: dict[int, ImageInput] = field(default_factory=dict)

    def add_conflict(self, source: ImageInput, reason: str, box: Box | None = None) -> None:
        """Report that `source`, or the animal in its `box`, conflicts for `reason`."""
        self.conflicts.append(create_problem(source, reason, box))

    def apply_labels(self, image: ImageRecord, source: ImageInput, is_inserted: bool) -> None:
        """Apply the labels of `source` to `image`, and restore `image` if it is removed.

        Only a decision replaces an earlier one; without one, a different name is a conflict.
        A side that contradicts the model is applied, and also reported as a conflict.
        """
        catalogue = self.catalogue
        if image.is_removed:
            if source.is_negative:
                return
            changes = ImageChanges(is_removed=False, individual=None, rejection=None, proposal=None)
            catalogue.update_image(self.edit_id, image.image_id, changes)
            image, is_inserted = catalogue.get_image(image.image_id), True
        is_contradicted = image.state != "pending" and source.identity not in (
            None,
            image.individual,
        )
        if is_contradicted and not source.decision:
            reason = (
                f'it is enrolled as "{image.individual or image.state}", not "{source.identity}"'
            )
            self.add_conflict(source, reason, image.box)
            return

        self._update_file(image, source)
        if source.side:
            _, predicted_features = load_features(catalogue, self.model_version, image)
            if side_conflict := find_side_conflict(predicted_features, source.side):
                self.add_conflict(source, side_conflict, image.box)
            decisions.assign_side(catalogue, [image.image_id], source.side)
        try:
            self._apply_decision(image, source)
        except ConflictError as error:
            self.add_conflict(source, str(error), image.box)
        if source.sex or source.age_class or source.notes:
            self._attribute_inputs[image.image_id] = source

        if is_inserted:
            self.enrolled_count += 1
        elif image.image_id in self.new_inputs or catalogue.get_image(image.image_id) != image:
            self.updated_count += 1
        else:
            self.duplicate_count += 1

    def apply_attributes(self) -> None:
        """Give each individual the sex, the last age class and the notes in its images' inputs."""
        with self.catalogue.continue_edit(self.edit_id):
            sources_by_name = defaultdict(list)
            for image in self.catalogue.get_images(self._attribute_inputs):
                source = self._attribute_inputs[image.image_id]
                if image.individual:
                    sources_by_name[image.individual].append(source)
                else:
                    self.add_conflict(source, "its sex, age and notes need an identity", image.box)
            for name, sources in sources_by_name.items():
                self._update_individual(name, sources)

    def _apply_decision(self, image: ImageRecord, source: ImageInput) -> None:
        catalogue, image_ids, name = self.catalogue, [image.image_id], source.identity
        if name and name != image.individual:
            if catalogue.has_individual(name):
                decisions.confirm_images(catalogue, image_ids, name, force=self.force)
            else:
                decisions.create_individual(catalogue, image_ids, name, force=self.force)
        elif source.decision == "new" and not name:
            # A table that is enrolled twice must not create its new individuals twice.
            is_applied = image.is_declared_new and image.individual != source.proposed_identity
            if not (image.individual and is_applied):
                self.new_inputs[image.image_id] = source
        elif source.decision == "no":
            decisions.withdraw_images(catalogue, image_ids)
        elif source.decision == "not a tiger" or source.decision == "unidentifiable":
            decisions.reject_images(catalogue, image_ids, source.decision)

    def _update_file(self, image: ImageRecord, source: ImageInput) -> None:
        if not (source.station or source.camera or source.capture_time):
            return
        file = self.catalogue.get_file(image.file_id)
        updated_file = replace(
            file,
            station=source.station or file.station,
            camera=source.camera or file.camera,
            capture_time=source.capture_time or file.capture_time,
        )
        if file.mtime_ns is None:
            self.catalogue.update_file(self.edit_id, updated_file)
        elif updated_file != file:
            reason = "it keeps the station, camera and time that survey gave it"
            self.add_conflict(source, reason, image.box)

    def _update_individual(self, name: str, sources: list[ImageInput]) -> None:
        individual = self.catalogue.get_individual(name)
        sexes = {source.sex for source in sources if source.sex}
        if len(sexes) > 1:
            self.add_conflict(
                sources[0], f'"{name}" is both female and male, so its sex is not set'
            )
        age_classes = [source.age_class for source in sources if source.age_class]
        notes = [individual.notes, *(source.notes for source in sources)]
        lines = dict.fromkeys(line for text in notes if text for line in text.splitlines())
        text = "\n".join(lines)
        if len(text) > decisions.MAX_NOTES_LENGTH:
            reason = f'the notes of "{name}" are cut to {decisions.MAX_NOTES_LENGTH} characters'
            self.add_conflict(sources[-1], reason)
        decisions.set_attributes(
            self.catalogue,
            name,
            sex=sexes.pop() if len(sexes) == 1 else individual.sex,
            age_class=age_classes[-1] if age_classes else individual.age_class,
            notes=text[: decisions.MAX_NOTES_LENGTH],
        )
