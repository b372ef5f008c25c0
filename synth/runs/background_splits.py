"""The backgrounds that each split of a run may use."""

import posixpath
from collections.abc import Sequence

from synth.common.errors import TigersynthError
from synth.common.rng import create_rng
from synth.compositing.backgrounds import BACKGROUNDS_PER_SCENE, PROCEDURAL_BACKGROUND_COUNT
from synth.runs.plan import SPLITS, Plan


def check_background_count(plan: Plan, names: Sequence[str]) -> None:
    """Raise TigersynthError if the user's backgrounds `names` are too few for disjoint splits."""
    split_count = len(plan.populated_splits)
    if 0 < len(names) < split_count and not plan.render_settings.share_backgrounds:
        raise TigersynthError(
            f"--backgrounds must hold a readable image for each of the {split_count} splits, "
            f"got {len(names)}. Add images, or pass --share-backgrounds"
        )


def assign_backgrounds(plan: Plan, names: Sequence[str]) -> dict[str, Sequence[int]]:
    """Return the indices of the backgrounds of each split.

    Splits are disjoint unless `share_backgrounds` is set, or `names` fails
    `check_background_count`, which only a preview allows.

    Args:
        plan: The run's plan.
        names: The relative POSIX paths of the user's backgrounds; none for procedural ones.
    """
    split_count = len(plan.populated_splits)
    background_count = len(names) or PROCEDURAL_BACKGROUND_COUNT
    if plan.render_settings.share_backgrounds or background_count < split_count:
        return dict.fromkeys(SPLITS, range(background_count))
    if not names:
        return {**plan.divide_items(background_count, BACKGROUNDS_PER_SCENE)}
    groups = _group_by_subdirectory(names)
    if len(groups) < split_count:
        groups = [[index] for index in range(background_count)]
    order = create_rng(plan.generate_settings.seed, "background splits").permutation(len(groups))
    return {
        split: [index for group_index in order[positions] for index in groups[group_index]]
        for split, positions in plan.divide_items(len(groups), 1).items()
    }


def _group_by_subdirectory(names: Sequence[str]) -> list[list[int]]:
    """Group the indices of `names` by the first path component in which they differ.

    A subdirectory usually holds the frames of one station, which all show the same view.
    """
    common_prefix = posixpath.commonpath(names)
    groups: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        component = name.removeprefix(common_prefix).lstrip("/").partition("/")[0]
        groups.setdefault(component, []).append(index)
    return list(groups.values())
