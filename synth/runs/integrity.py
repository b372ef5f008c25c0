"""Finding the files of a run that were deleted or truncated after they were marked as finished."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from synth.common.errors import TigersynthError
from synth.io.trailers import is_complete_file
from synth.runs.directory import RunDirectory, format_view_path
from synth.runs.plan import Batch, Plan

logger = logging.getLogger(__name__)

COAT_SUFFIXES = (".png", ".json")


@dataclass
class Damage:
    """Missing or truncated files, and the done markers that wrongly say that they are finished.

    Attributes:
        paths: The damaged files.
        stale_markers: Label files and bakes. Once they are removed, a render writes them again.
    """

    paths: list[Path] = field(default_factory=list)
    stale_markers: set[Path] = field(default_factory=set)

    def describe(self) -> str:
        """Return a clause that names the first damaged file, and counts the others."""
        other_count = len(self.paths) - 1
        others = f" (and {other_count:,} more)" if other_count else ""
        return f"{self.paths[0]} is missing or truncated{others}"


def find_damaged_coat_files(run: RunDirectory, identities: Iterable[int]) -> list[Path]:
    """Return each stripe map and coat record of `identities` that is missing or truncated."""
    paths = (
        run.get_coat_path(identity, suffix) for identity in identities for suffix in COAT_SUFFIXES
    )
    return [path for path in paths if not is_complete_file(path)]


def find_render_damage(
    run: RunDirectory, batches: Iterable[Batch], scenes: Iterable[int], is_finished: bool
) -> Damage:
    """Check the images, masks and label files of `batches`, and the bakes of `scenes`.

    A missing bake is not damage, because only some labels need the bakes of a finished run. A
    missing label file is damage only if the render `is_finished`.
    """
    damage = Damage()
    for bake_path in map(run.get_bake_path, scenes):
        if bake_path.exists() and not is_complete_file(bake_path):
            damage.paths.append(bake_path)
            damage.stale_markers.add(bake_path)
    for batch in batches:
        labels_path = run.root / batch.labels_path
        if not is_finished and not labels_path.exists():
            continue
        paths = (labels_path, *_iter_image_paths(run, batch))
        if damaged_paths := [path for path in paths if not is_complete_file(path)]:
            damage.paths += damaged_paths
            damage.stale_markers.add(labels_path)
    return damage


def find_damage(run: RunDirectory) -> Damage:
    """Check every coat of the generated `run`, and everything that its render has finished."""
    damage = Damage()
    if run.read_phase("render"):
        plan = Plan.from_run(run)
        scenes, is_finished = range(plan.scene_count), run.is_finished("render")
        damage = find_render_damage(run, plan.iter_batches(), scenes, is_finished)
    damage.paths += find_damaged_coat_files(run, range(run.generate_settings.individuals))
    return damage


def check_undamaged(run: RunDirectory) -> None:
    """Raise TigersynthError, with the command that repairs it, if `run` has a damaged file."""
    if (damage := find_damage(run)).paths:
        raise TigersynthError(describe_repair(run, damage))


def describe_repair(run: RunDirectory, damage: Damage) -> str:
    """Return a message that names `damage`, and the command that repairs it in `run`."""
    command = "render" if run.read_phase("render") else "generate -o"
    return f"{damage.describe()}. To repair the run: tigersynth {command} {run.root}"


def remove_stale_markers(run: RunDirectory, damage: Damage) -> None:
    """Mark the work that `damage` affects as unfinished, and with it the render of `run`."""
    if not damage.stale_markers:
        return
    logger.warning("%s. It will be rendered again", damage.describe())
    for path in (run.metadata_path, *damage.stale_markers):
        path.unlink(missing_ok=True)


def _iter_image_paths(run: RunDirectory, batch: Batch) -> Iterator[Path]:
    for identity, view in batch.images:
        yield run.root / format_view_path("images", identity, view, ".jpg")
        yield run.root / format_view_path("masks", identity, view, ".png")
