"""The generate phase: write a coat for each individual."""

import functools
import itertools
import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, NotRequired

import cv2

from synth.ace.sequence import MINUTIA_NAMES
from synth.coats.cutouts import read_cutout
from synth.coats.library import TemplateLibrary
from synth.coats.records import CoatRecord
from synth.coats.sampling import CoatDesign, sample_designs
from synth.coats.stripe_map import compute_map_shape, paint_coat
from synth.common.arrays import Array
from synth.common.errors import TigersynthError
from synth.common.parallel import WorkerPool, resolve_worker_count
from synth.common.progress import create_progress_bar
from synth.config.layering import SettingsLayer, resolve_settings
from synth.config.settings import GENERATE_PRESETS, GenerateSettings
from synth.config.species import load_species
from synth.io.assets import get_asset_path
from synth.io.atomic import write_bytes, write_in_background
from synth.io.image_checks import UnreadableReport, add_unreadable
from synth.io.images import read_image, write_image
from synth.io.json_files import write_json
from synth.io.output_checks import check_output_directory
from synth.runs.data_card import build_data_card, has_data_card, write_data_card
from synth.runs.directory import RunDirectory
from synth.runs.inputs import InputFiles
from synth.runs.integrity import Damage, find_damaged_coat_files

logger = logging.getLogger(__name__)

COATS_PER_TASK = 25


class GenerateReport(UnreadableReport):
    """The report of `generate`."""

    run: str
    individuals: int
    # With --templates: for each minutia type, "yours" if a cut-out supplies it, otherwise "ours".
    templates: NotRequired[dict[str, str]]


class UserMap(NamedTuple):
    """A stripe map from `--coats`, and the identity that it becomes."""

    identity: int
    path: Path


def generate_run(
    run: RunDirectory,
    overrides: SettingsLayer,
    input_paths: Mapping[str, Path | None],
    preset: str | None,
    config_path: Path | None,
    worker_count: int | None,
) -> GenerateReport:
    """Start or resume the generate phase of `run`.

    Args:
        run: A new, empty or previously started run directory.
        overrides: Settings that override the config file. A None value is ignored.
        input_paths: The "templates", "coats" and "species" inputs. None keeps the recorded path.
        preset: A key of `GENERATE_PRESETS`, or None for the recorded or default settings.
        config_path: A TOML file whose `[generate]` section overrides the preset, or None.
        worker_count: The number of processes, or None to choose it from the available cores.
    """
    worker_count = resolve_worker_count(worker_count)
    check_output_directory(run.record_path, "a run")
    phase_record = run.read_phase("generate")
    inputs = InputFiles.resolve(input_paths, phase_record)
    map_paths, cutout_paths = inputs.list_paths("coats"), inputs.list_paths("templates")
    if map_paths:
        if cutout_paths or overrides.get("individuals") not in (None, len(map_paths)):
            raise TigersynthError(
                f"--coats creates one individual for each of its {len(map_paths)} maps, "
                "so omit --individuals and --templates"
            )
        overrides = overrides | {"individuals": len(map_paths)}
    if not phase_record and not config_path and overrides.get("individuals") is None:
        raise TigersynthError("--individuals is required for a new run, as in --individuals 2000")
    settings = resolve_settings(
        GenerateSettings,
        "generate",
        GENERATE_PRESETS,
        preset,
        config_path,
        overrides,
        phase_record["settings"] if phase_record else None,
    )
    # Read every input before recording the settings, so that an invalid one can be corrected.
    species_path = inputs.paths.get("species", get_asset_path("species/tiger.toml"))
    load_species(species_path)
    cutout_types = {MINUTIA_NAMES[read_cutout(path).kind] for path in cutout_paths}
    run.record_settings("generate", settings.model_dump(mode="json"), inputs.build_record())
    if not run.species_path.exists() or not run.species_path.stat().st_size:
        write_bytes(run.species_path, species_path.read_bytes())

    _write_missing_coats(run, settings, map_paths, worker_count)
    run.remove_partial_files()
    if not run.read_phase("render") and not has_data_card(run.root):
        write_data_card(run.root, build_data_card(run))
    write_bytes(run.coats_done_path, b"")
    report: GenerateReport = {"run": str(run.root), "individuals": settings.individuals}
    if cutout_paths:
        report["templates"] = {
            name: "yours" if name in cutout_types else "ours" for name in MINUTIA_NAMES.values()
        }
    return add_unreadable(report, inputs.unreadable_images)


def repair_coats(run: RunDirectory, identities: Iterable[int], worker_count: int | None) -> None:
    """Resume the generate phase of `run` if a coat of `identities` is missing or truncated."""
    if damaged_paths := find_damaged_coat_files(run, identities):
        logger.warning("%s. It will be generated again", Damage(damaged_paths).describe())
        generate_run(run, {}, {}, None, None, worker_count)


def _write_missing_coats(
    run: RunDirectory, settings: GenerateSettings, map_paths: list[Path], worker_count: int
) -> None:
    """Import each missing or truncated coat from `map_paths` or, if there are none, paint it."""
    coat_count = settings.individuals
    missing_identities = {
        identity for identity in range(coat_count) if find_damaged_coat_files(run, [identity])
    }
    if not missing_identities:
        return
    sources: Sequence[UserMap | CoatDesign]
    if map_paths:
        method_name = "import_coats"
        sources = [
            UserMap(identity, map_paths[identity]) for identity in sorted(missing_identities)
        ]
    else:
        method_name = "paint_coats"
        designs = sample_designs(settings.seed, coat_count, run.species)
        sources = [design for design in designs if design.identity in missing_identities]
    tasks = list(itertools.batched(sources, COATS_PER_TASK, strict=False))
    with WorkerPool(functools.partial(CoatWorker, run.root), worker_count) as pool:
        finished_count = coat_count - len(missing_identities)
        progress_bar = create_progress_bar("coats", coat_count, finished_count, "coat")
        pool.run_tasks(method_name, tasks, progress_bar)


class CoatWorker:
    """The state of a pool process that writes coats.

    A coat's record is written after its stripe map, and marks the coat as finished.
    """

    def __init__(self, root: Path) -> None:
        """Load the settings and templates of the run at `root`."""
        self.run = RunDirectory(root)
        self.settings = self.run.generate_settings
        inputs = InputFiles.from_phase(self.run.read_phase("generate"))
        cutouts = [read_cutout(path) for path in inputs.list_paths("templates")]
        self.library = TemplateLibrary(self.settings.seed, self.settings.augmentation, cutouts)

    def paint_coats(self, designs: Sequence[CoatDesign]) -> int:
        """Paint and write the coat of each of `designs`, and return their number."""
        pixels_per_metre, seed = self.settings.pixels_per_metre, self.settings.seed
        with write_in_background() as submit:
            for design in designs:
                coat = paint_coat(design, self.run.species, self.library, pixels_per_metre, seed)
                submit(self._write_coat, design.identity, coat.stripe_map, coat.record)
        return len(designs)

    def import_coats(self, user_maps: Sequence[UserMap]) -> int:
        """Resize each of `user_maps` to the skin chart and write it. Return their number."""
        height, width = compute_map_shape(self.run.species.chart, self.settings.pixels_per_metre)
        with write_in_background() as submit:
            for identity, path in user_maps:
                grey_image = cv2.cvtColor(read_image(path), cv2.COLOR_RGB2GRAY)
                stripe_map = cv2.resize(grey_image, (width, height), interpolation=cv2.INTER_AREA)
                record = CoatRecord(ace="", minutiae=None, source=path.name)
                submit(self._write_coat, identity, stripe_map, record)
        return len(user_maps)

    def _write_coat(self, identity: int, stripe_map: Array, record: CoatRecord) -> None:
        write_image(self.run.get_coat_path(identity, ".png"), stripe_map)
        write_json(self.run.get_coat_path(identity, ".json"), record)
