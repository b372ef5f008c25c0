"""The user's input files for a phase, and the paths and hashes that run.json records for them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from synth.common.errors import TigersynthError
from synth.compositing.backgrounds import read_background
from synth.io.discovery import hash_files, list_files
from synth.io.image_checks import find_unreadable_images
from synth.io.images import list_images
from synth.runs.records import InputRecord, PhaseRecord
from synth.scenes.sky import HDRI_SUFFIXES

IMAGE_SET_INPUTS = ("templates", "coats", "backgrounds")
DIRECTORY_INPUTS = (*IMAGE_SET_INPUTS, "hdri")  # any other input is one file


@dataclass(frozen=True)
class InputFiles:
    """The inputs of one phase, keyed by option name, such as "backgrounds" or "mesh".

    Attributes:
        paths: The absolute path of each input.
        excluded_images: For each image set, the relative paths of the images that were unreadable
            when the phase started. They stay excluded for the whole run.
        unreadable_images: The reason for each unreadable image that this command found.
    """

    paths: dict[str, Path]
    excluded_images: dict[str, list[str]]
    unreadable_images: dict[Path, str] = field(default_factory=dict)

    @classmethod
    def from_phase(cls, phase_record: PhaseRecord | None) -> Self:
        """Return the inputs in `phase_record`, or no inputs if it is None."""
        records = phase_record["inputs"] if phase_record else {}
        return cls(
            {name: Path(record["path"]) for name, record in records.items()},
            {name: record.get("left_out", []) for name, record in records.items()},
        )

    @classmethod
    def resolve(
        cls, requested_paths: Mapping[str, Path | None], phase_record: PhaseRecord | None
    ) -> Self:
        """Return the inputs in `phase_record`, overridden by `requested_paths` that are not None.

        Every image of an image set that is not yet recorded is decoded, to find unreadable ones.
        """
        stored = cls.from_phase(phase_record)
        overrides = {
            name: path.absolute() for name, path in requested_paths.items() if path is not None
        }
        inputs = replace(stored, paths=stored.paths | overrides)
        for name, path in inputs.paths.items():
            if name not in DIRECTORY_INPUTS and not path.is_file():
                raise TigersynthError(f"--{name}: no such file: {path}")
            if name in IMAGE_SET_INPUTS and name not in stored.paths:
                image_paths = list_images(path, warn_unsupported=True)
                if name == "backgrounds":
                    unreadable = find_unreadable_images(image_paths, read_background)
                else:
                    unreadable = find_unreadable_images(image_paths)
                inputs.excluded_images[name] = [
                    image_path.relative_to(path).as_posix() for image_path in unreadable
                ]
                inputs.unreadable_images.update(unreadable)
        return inputs

    def list_image_set(self, name: str) -> dict[str, Path]:
        """Return the usable images of the input `name` by relative path; none if it is absent."""
        if name not in self.paths:
            return {}
        directory, excluded = self.paths[name], set(self.excluded_images.get(name, ()))
        images = {path.relative_to(directory).as_posix(): path for path in list_images(directory)}
        return {relative: path for relative, path in images.items() if relative not in excluded}

    def list_paths(self, name: str) -> list[Path]:
        """Return the path of each usable file of the input `name`; none if it is absent."""
        if name not in self.paths:
            return []
        if name in IMAGE_SET_INPUTS:
            return list(self.list_image_set(name).values())
        return list_files(self.paths[name], HDRI_SUFFIXES) if name == "hdri" else [self.paths[name]]

    def build_record(self) -> dict[str, InputRecord]:
        """Hash the files of each input, and return the `inputs` entry for run.json."""
        records = {}
        for name, path in self.paths.items():
            records[name] = InputRecord(path=str(path), hash=hash_files(self.list_paths(name)))
            if excluded := self.excluded_images.get(name):
                records[name]["left_out"] = excluded
        return records
