"""The data card of a run or an export: its origin, its licences, and what each split contains.

A card holds no path, host or date, so it can be published, and equal runs have equal cards.
"""

import json
import logging
from collections import Counter
from pathlib import Path
from typing import NotRequired, TypedDict

import jinja2

from synth.body.pose import ARCHETYPES
from synth.config.layering import SettingsLayer
from synth.io.assets import get_asset_path
from synth.io.atomic import write_bytes
from synth.io.json_files import read_json, write_json
from synth.runs.directory import RunDirectory
from synth.runs.plan import Plan
from synth.runs.records import LabelRecord, Phase, read_label_records
from synth.scenes.camera import CAMERA_COUNT

logger = logging.getLogger(__name__)

JSON_FILE_NAME, MARKDOWN_FILE_NAME = "datacard.json", "DATACARD.md"
USER_LICENCE = "unspecified"
# For each phase, its components: the description, the inputs that replace the bundled one, and the
# SPDX identifier of the bundled one's licence.
COMPONENTS: dict[Phase, tuple[tuple[str, tuple[str, ...], str], ...]] = {
    "generate": (("coats", ("coats", "templates"), "MIT"), ("species", ("species",), "MIT")),
    "render": (
        ("body", ("mesh",), "MIT"),
        ("backgrounds", ("backgrounds",), "MIT"),
        ("environment maps", ("hdri",), "CC0-1.0"),
        ("harmoniser", ("harmoniser",), "MIT"),
    ),
}
BUNDLED_SOURCES = {"environment maps": "Greg Zaal, for Poly Haven"}


class Licence(TypedDict):
    """The source and licence of one component of the data."""

    component: str
    source: str
    licence: str  # an SPDX identifier, or USER_LICENCE for a user's input


class PhaseSummary(TypedDict):
    """The settings, inputs and package versions of one phase."""

    settings: SettingsLayer
    inputs: dict[str, str]  # the hash of each input
    tools: list[dict[str, str]]  # each set of package versions that did part of it, latest last


class SplitCounts(TypedDict):
    """The size of one split, and its number of images with each pose, camera and light."""

    images: int
    identities: int
    animals: int
    scenes: int
    poses: int
    backgrounds: int
    by_pose: dict[str, int]
    by_camera: dict[str, int]
    by_light: dict[str, int]


class DataCard(TypedDict):
    """The contents of datacard.json."""

    format: int  # of the run
    version: str  # of the latest tigersynth that worked on the run
    seed: int
    species: str
    licences: list[Licence]
    generate: PhaseSummary
    render: NotRequired[PhaseSummary]
    renderer: NotRequired[list[str]]  # each version that traced part of the run, latest last
    splits: NotRequired[dict[str, SplitCounts]]  # once the render is finished
    shared: NotRequired[dict[str, int]]  # the poses and backgrounds that are in several splits


class ImageCounter:
    """Counts the label records of a run, in memory that does not grow with their number."""

    def __init__(self, plan: Plan) -> None:
        """Start with no images in any split of `plan`."""
        self._plan = plan
        self._counts = {
            split: {
                key: Counter[str]() for key in ("pose", "camera", "light", "scene", "background")
            }
            for split in plan.populated_splits
        }

    def add_image(self, record: LabelRecord) -> None:
        """Count the image of `record`."""
        labels = dict(record)
        for key, counts in self._counts[record["split"]].items():
            counts[str(labels[key])] += 1

    def summarise_split(self, split: str) -> SplitCounts:
        """Return the counts of `split`, including a 0 for each expected value that it lacks."""
        counts, identities = self._counts[split], self._plan.identities_by_split[split]
        lights = [kind for kind, weight in self._plan.render_settings.trap.lighting if weight]
        return {
            "images": counts["scene"].total(),
            "identities": len(identities),
            "animals": len(set(map(self._plan.get_animal, identities))),
            "scenes": len(counts["scene"]),
            "poses": len(self._list_setups(split)),
            "backgrounds": len(counts["background"]),
            "by_pose": dict.fromkeys(ARCHETYPES, 0) | counts["pose"],
            "by_camera": dict.fromkeys(map(str, range(CAMERA_COUNT)), 0) | counts["camera"],
            "by_light": dict.fromkeys(lights, 0) | counts["light"],
        }

    def count_shared_items(self) -> dict[str, int]:
        """Return the numbers of "poses" and of "backgrounds" that occur in more than one split."""
        setups = Counter(setup for split in self._counts for setup in self._list_setups(split))
        backgrounds = Counter(
            name for counts in self._counts.values() for name in counts["background"]
        )
        return {
            "poses": sum(split_count > 1 for split_count in setups.values()),
            "backgrounds": sum(split_count > 1 for split_count in backgrounds.values()),
        }

    def _list_setups(self, split: str) -> set[int]:
        return {self._plan.get_setup_index(int(scene)) for scene in self._counts[split]["scene"]}


def build_data_card(run: RunDirectory, counter: ImageCounter | None = None) -> DataCard:
    """Return the card of the generated `run`.

    Its counts are those of `counter`. If that is None, they are read from the label files of a
    finished render, and omitted for any other.
    """
    record = run.read_record()
    card: DataCard = {
        "format": record["format"],
        "version": record.get("render", record["generate"])["tools"]["tigersynth"],
        "seed": run.generate_settings.seed,
        "species": run.species.name,
        "licences": list_licences(run),
        "generate": _summarise_phase(run, "generate"),
    }
    if "render" not in record:
        return card
    card["render"] = _summarise_phase(run, "render")
    if run.renderer_path.exists():
        renderer = read_json(run.renderer_path)
        card["renderer"] = [entry["version"] for entry in (*renderer.get("earlier", ()), renderer)]
    plan = Plan.from_run(run)
    if counter is None and run.is_finished("render"):
        counter = ImageCounter(plan)
        for labels_path in plan.iter_label_paths():
            for label_record in read_label_records(run.root / labels_path):
                counter.add_image(label_record)
    if counter is not None:
        card["splits"] = {split: counter.summarise_split(split) for split in plan.populated_splits}
        card["shared"] = counter.count_shared_items()
    return card


def list_licences(run: RunDirectory) -> list[Licence]:
    """Return the source and licence of each component of `run`."""
    licences = []
    for phase, components in COMPONENTS.items():
        phase_record = run.read_phase(phase)
        input_names = phase_record["inputs"] if phase_record else {}
        for component, replacing_inputs, licence in components:
            source = BUNDLED_SOURCES.get(component, "tigersynth")
            if options := [f"--{name}" for name in replacing_inputs if name in input_names]:
                source, licence = f"the files of {options[0]}", USER_LICENCE
            licences.append(Licence(component=component, source=source, licence=licence))
    return licences


def has_data_card(directory: Path) -> bool:
    """Return whether both files of a card exist in `directory`, and neither is empty."""
    paths = (directory / name for name in (JSON_FILE_NAME, MARKDOWN_FILE_NAME))
    return all(path.is_file() and path.stat().st_size for path in paths)


def write_data_card(directory: Path, card: DataCard) -> None:
    """Write `card` in `directory`, as JSON and as Markdown."""
    template = jinja2.Template(
        get_asset_path("datacard.md").read_text("utf-8"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    markdown = template.render(card=card, format_json=json.dumps)
    write_json(directory / JSON_FILE_NAME, card, indent=2)
    write_bytes(directory / MARKDOWN_FILE_NAME, markdown.encode())


def warn_of_gaps(card: DataCard) -> None:
    """Log a warning if a split of `card` lacks a pose archetype, a camera or a kind of light."""
    incomplete_splits = [
        split
        for split, counts in card["splits"].items()
        if not all(all(counts[key].values()) for key in ("by_pose", "by_camera", "by_light"))
    ]
    if incomplete_splits:
        logger.warning(
            "Not every pose archetype, camera and light is in the splits %s; %s has the counts. "
            "That needs more --scenes, more images or more varied --backgrounds",
            ", ".join(incomplete_splits),
            MARKDOWN_FILE_NAME,
        )


def _summarise_phase(run: RunDirectory, phase: Phase) -> PhaseSummary:
    record = run.read_record()[phase]
    settings = run.generate_settings if phase == "generate" else run.render_settings
    return {
        "settings": settings.model_dump(mode="json"),
        "inputs": {name: entry["hash"] for name, entry in record["inputs"].items()},
        "tools": [*record.get("earlier_tools", ()), record["tools"]],
    }
