"""The run directory: the path of each file, and run.json, which fixes each phase's settings."""

import csv
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import cast

from packaging.version import Version
from pydantic import Field

from synth.common.arrays import Array
from synth.common.errors import TigersynthError
from synth.common.schema import PartialModel, validate_model
from synth.config.layering import SettingsLayer, describe_differences
from synth.config.settings import GenerateSettings, RenderSettings
from synth.config.species import Species, load_species
from synth.io.atomic import find_partial_files
from synth.io.images import read_generated_image
from synth.io.json_files import read_versioned_json, write_json, write_json_once
from synth.runs.records import InputRecord, MetadataRow, Phase, PhaseRecord, RunRecord, SceneRecord

FORMAT_VERSION = 2
# Format 1 did not store these render settings. Its renders behave as if they had these values.
FORMAT_1_RENDER_SETTINGS: SettingsLayer = {"cameras_per_pose": 6, "share_backgrounds": True}
RECORDED_PACKAGES = ("tigersynth", "numpy", "scipy", "opencv-python-headless", "pillow")
METADATA_COLUMNS = tuple(MetadataRow.__annotations__)


class _InputSchema(PartialModel):
    path: str
    hash: str


class _PackageVersionsSchema(PartialModel):
    tigersynth: str


class _PhaseSchema(PartialModel):
    settings: SettingsLayer
    inputs: dict[str, _InputSchema]
    tools: _PackageVersionsSchema
    earlier_tools: list[dict[str, str]] = Field(default_factory=list)


class _RenderPhaseSchema(_PhaseSchema):
    scene_key: str
    stretch: dict[str, float]


class _RunSchema(PartialModel):
    generate: _PhaseSchema
    render: _RenderPhaseSchema | None = None


@dataclass(frozen=True)
class RunDirectory:
    """The files of the run at `root`, which need not exist yet."""

    root: Path

    @property
    def record_path(self) -> Path:
        """The path of run.json."""
        return self.root / "run.json"

    @property
    def species_path(self) -> Path:
        """The path of the run's copy of its species file."""
        return self.root / "species.toml"

    @property
    def metadata_path(self) -> Path:
        """The path of metadata.csv, whose existence marks the render phase as finished."""
        return self.root / "metadata.csv"

    @property
    def coats_done_path(self) -> Path:
        """The path of the empty file that marks the generate phase as finished."""
        return self.root / "coats" / "done"

    @property
    def body_path(self) -> Path:
        """The path of the archive that holds the mesh, skin chart and rig."""
        return self.root / "body.npz"

    @property
    def renderer_path(self) -> Path:
        """The path of the record of the renderer versions that traced the run."""
        return self.root / "renderer.json"

    @property
    def tasks_directory(self) -> Path:
        """The directory of the heartbeat files of running and failed tasks."""
        return self.root / ".tasks"

    @property
    def farm_directory(self) -> Path:
        """The directory of job scripts, submission records and task logs."""
        return self.root / "farm"

    def get_coat_path(self, identity: int, suffix: str) -> Path:
        """Return the path of the stripe map (`suffix` ".png") or record (".json") of `identity`."""
        return self.root / "coats" / f"{_format_identity_path(identity)}{suffix}"

    def get_bake_path(self, scene: int) -> Path:
        """Return the path of the bake of `scene`. The render phase must have started."""
        return self.root / "bakes" / f"{self._scene_key}-{scene:06}.npz"

    @cached_property
    def generate_settings(self) -> GenerateSettings:
        """The recorded settings of the generate phase."""
        values = self.read_record()["generate"]["settings"]
        return validate_model(GenerateSettings, values, self.record_path)

    @cached_property
    def render_settings(self) -> RenderSettings:
        """The recorded settings of the render phase, which must have started."""
        values = self.get_implied_settings() | self.read_record()["render"]["settings"]
        return validate_model(RenderSettings, values, self.record_path)

    @cached_property
    def species(self) -> Species:
        """The species that the run was generated with."""
        return load_species(self.species_path)

    @cached_property
    def has_paired_flanks(self) -> bool:
        """Whether identities 2n and 2n + 1 are one animal. Each `--coats` map is its own animal."""
        return "coats" not in self.read_record()["generate"]["inputs"]

    @cached_property
    def _scene_key(self) -> str:
        return self.read_record()["render"]["scene_key"]

    def read_record(self) -> RunRecord:
        """Return the validated contents of run.json."""
        if not self.record_path.is_file():
            raise TigersynthError(
                f"{self.root} is not a run: it has no run.json. "
                "Create one with: tigersynth generate --individuals N"
            )
        record = read_versioned_json(self.record_path, FORMAT_VERSION)
        validate_model(_RunSchema, record, self.record_path)
        return record

    def has_format_1_render(self) -> bool:
        """Return whether the render phase started in format 1, whose plan it then keeps."""
        record = self.read_record()
        return record["format"] == 1 and "render" in record

    def get_implied_settings(self) -> SettingsLayer:
        """Return the render settings that this run's format fixes and does not store."""
        return FORMAT_1_RENDER_SETTINGS if self.has_format_1_render() else {}

    def read_phase(self, phase: Phase) -> PhaseRecord | None:
        """Return the record of `phase`, or None if it has not started."""
        return self.read_record().get(phase) if self.record_path.exists() else None

    def read_stripe_map(self, identity: int) -> Array:
        """Return the (height, width) uint8 stripe map of `identity`, in which stripes are dark."""
        return read_generated_image(self.get_coat_path(identity, ".png"), grey=True)

    def read_metadata(self) -> list[MetadataRow]:
        """Return the rows of metadata.csv in `image_id` order, without the header.

        Raises:
            TigersynthError: The render phase is unfinished, or the file was edited or truncated.
        """
        self.check_finished("render")
        with self.metadata_path.open(newline="", encoding="utf-8-sig", errors="replace") as file:
            all_rows = list(csv.DictReader(file, METADATA_COLUMNS))
        rows = all_rows[1:]
        image_count = self.generate_settings.individuals * self.render_settings.views
        has_header = all_rows[:1] == [{column: column for column in METADATA_COLUMNS}]
        has_complete_rows = all((row["labels"] or "").endswith(".json") for row in rows)
        if not has_header or len(rows) != image_count or not has_complete_rows:
            raise TigersynthError(
                f"{self.metadata_path} has been changed: expected its original header and "
                f"{image_count} complete rows. Move it, and run: tigersynth render {self.root}"
            )
        return cast(list[MetadataRow], rows)

    def record_settings(
        self,
        phase: Phase,
        settings: SettingsLayer,
        inputs: dict[str, InputRecord],
        scene_record: SceneRecord | None = None,
    ) -> None:
        """Record the start of `phase` in run.json, or check that a resumed phase is unchanged.

        If an unfinished phase resumes with other package versions, both sets are recorded.

        Args:
            phase: The phase that is starting or resuming.
            settings: Its validated settings, as JSON values.
            inputs: The path and hash of each input. Paths may change on resuming; hashes may not.
            scene_record: The additional keys of a render phase that has not started.

        Raises:
            TigersynthError: The phase started with other settings or inputs, or it is unfinished
                and a later release of tigersynth has worked on it.
        """
        requested: PhaseRecord = {
            **(scene_record or SceneRecord()),
            "settings": settings,
            "inputs": inputs,
            "tools": {package: version(package) for package in RECORDED_PACKAGES},
        }
        # If several commands start a phase concurrently, the first writer's settings apply.
        stored: PhaseRecord = self.read_phase(phase) or write_json_once(
            self.root / f".{phase}.json", requested
        )
        implied_settings = self.get_implied_settings() if phase == "render" else {}
        differences = describe_differences(
            implied_settings | _get_fixed_values(stored), _get_fixed_values(requested)
        )
        # A later release may finish a phase. An earlier release may not resume it afterwards.
        stored_release, release = stored["tools"]["tigersynth"], requested["tools"]["tigersynth"]
        if stored["tools"] != requested["tools"] and not self.is_finished(phase):
            if Version(release) < Version(stored_release):
                differences.append(f"tigersynth was {stored_release}, not {release}")
            if stored["tools"] not in stored.setdefault("earlier_tools", []):
                stored["earlier_tools"].append(stored["tools"])
            stored["tools"] = requested["tools"]
        if differences:
            raise TigersynthError(
                f"{self.root}: {phase} has already started, and {differences[0]}. "
                "Keep the recorded value, or use another run directory"
            )
        stored["inputs"] = inputs  # the files may have moved
        record: RunRecord = (
            self.read_record() if self.record_path.exists() else {"format": FORMAT_VERSION}
        )
        if record.get(phase) != stored:
            if phase not in record:  # format 1 differs only in the plan of a started render
                record["format"] = FORMAT_VERSION
            if "seed" in settings:
                record["seed"] = settings["seed"]
            record[phase] = stored
            write_json(self.record_path, record, indent=2)

    def is_finished(self, phase: Phase) -> bool:
        """Return whether `phase` has written its done marker. See also `find_damage`."""
        if phase == "generate":
            return self.coats_done_path.is_file()
        try:
            return self.metadata_path.stat().st_size > 0
        except OSError:
            return False

    def check_finished(self, phase: Phase) -> None:
        """Raise TigersynthError, with the command to run, unless `phase` is finished."""
        if phase not in self.read_record() or not self.is_finished(phase):
            arguments = f"-o {self.root}" if phase == "generate" else self.root
            raise TigersynthError(
                f"{self.root} is unfinished. First run: tigersynth {phase} {arguments}"
            )

    def remove_partial_files(self) -> None:
        """Remove each partial file of a killed writer whose target has since been written."""
        for partial_path, target_path in find_partial_files(self.root, "**/*").items():
            if target_path.exists():
                partial_path.unlink(missing_ok=True)


def format_view_path(directory_name: str, identity: int, view: int, suffix: str) -> str:
    """Return the POSIX path, relative to the run, of a view's file in "images" or "masks"."""
    return f"{directory_name}/{_format_identity_path(identity)}/{view:02}{suffix}"


def _format_identity_path(identity: int) -> str:
    return f"{identity // 1000:03}/{identity:06}"


def _get_fixed_values(record: PhaseRecord) -> SettingsLayer:
    """Return the settings and input hashes of `record`, which may not change on resuming."""
    hashes = {f"the hash of {name}": entry["hash"] for name, entry in record["inputs"].items()}
    return record["settings"] | hashes
