"""The split of each identity and the scene of each image, computed from the settings alone."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, override

import numpy as np

from synth.body.pose import ARCHETYPES
from synth.common.arrays import Array
from synth.common.rng import create_rng
from synth.config.settings import GenerateSettings, RenderSettings
from synth.runs.directory import RunDirectory
from synth.scenes.camera import CAMERA_COUNT

SPLITS = ("train", "val", "test")
# With this many scenes in its split, no flank appears twice in one scene at the default `views`.
MAX_RESERVED_SCENE_COUNT = 12
SHUFFLE_ROUND_COUNT = 24
FORMAT_1_MIN_SCENE_COUNT = 2 * CAMERA_COUNT
FORMAT_1_MIN_SCENE_COUNT_FOR_DISJOINT_POSES = 10 * CAMERA_COUNT
# Images per label file. An interrupted worker loses at most one batch.
SHADED_BATCH_SIZE = 100
EXACT_BATCH_SIZE = 4


class ImageKey(NamedTuple):
    """The identity and view index that identify one image of a run."""

    identity: int
    view: int


@dataclass(frozen=True)
class Batch:
    """Images of one scene. Their label file is written last, and marks them as finished."""

    scene: int
    index: int  # among the batches of `scene`
    split: str
    images: list[ImageKey]

    @property
    def labels_path(self) -> str:
        """The path of the label file, relative to the run directory."""
        return format_labels_path(self.scene, self.index)


@dataclass(frozen=True)
class _ScenePosition:
    """The split of a scene, the scene's index within it, and the size of that split."""

    split: str
    scene_index: int
    scene_count: int
    image_count: int


def is_left_flank(identity: int) -> bool:
    """Return whether `identity` is a left flank."""
    return identity % 2 == 0


def format_labels_path(scene: int, batch_index: int) -> str:
    """Return the path of a batch's label file, relative to the run directory."""
    return f"labels/{scene:06}-{batch_index:03}.json"


def create_plan(run: RunDirectory, render_settings: RenderSettings) -> Plan:
    """Return the plan of the generated `run`. A render that started in format 1 keeps its plan."""
    plan_class = Format1Plan if run.has_format_1_render() else Plan
    return plan_class(run.generate_settings, render_settings, run.has_paired_flanks)


@dataclass(frozen=True)
class Plan:
    """The assignment of a run's images to splits, scenes and batches.

    Splits share no animal, scene or setup. Given enough scenes and images, each split has every
    pose archetype, camera and kind of light.
    """

    generate_settings: GenerateSettings
    render_settings: RenderSettings  # if `scenes` is None, the plan has the default count
    has_paired_flanks: bool  # whether identities 2n and 2n + 1 are one animal

    @staticmethod
    def from_run(run: RunDirectory) -> Plan:
        """Return the plan of `run`, whose render phase must have started."""
        return create_plan(run, run.render_settings)

    @cached_property
    def identities_by_split(self) -> dict[str, range]:
        """The identities of each split. Coats are independent, so ranges form a random split."""
        identity_count = self.generate_settings.individuals
        flanks_per_animal = 2 if self.has_paired_flanks else 1
        animal_count = self.get_animal(identity_count - 1) + 1
        boundaries = self._compute_share_boundaries(animal_count)
        return _build_split_ranges(
            [min(flanks_per_animal * boundary, identity_count) for boundary in boundaries]
        )

    @cached_property
    def populated_splits(self) -> list[str]:
        """The splits that have at least one identity."""
        return [split for split in SPLITS if self.identities_by_split[split]]

    @cached_property
    def scenes_by_split(self) -> dict[str, range]:
        """The scenes of each split.

        Each populated split has at least `_reserved_setup_count` setups, or as many whole sets of
        archetypes as `scene_count` allows.
        """
        split_count, group_size = len(self.populated_splits), self.render_settings.cameras_per_pose
        if self.scene_count < split_count * group_size:
            group_size = 1
        group_count = self.scene_count // group_size
        archetype_set_count = group_count // (split_count * len(ARCHETYPES))
        min_group_count = min(self._reserved_setup_count, archetype_set_count * len(ARCHETYPES))
        groups = self.divide_items(group_count, min_group_count or 1)
        boundaries = [group_size * groups[split].start for split in SPLITS]
        # The last populated split also takes the scenes of an incomplete group.
        stop = group_size * group_count
        return _build_split_ranges(
            [self.scene_count if start == stop else start for start in (*boundaries, stop)]
        )

    @cached_property
    def scene_count(self) -> int:
        """The number of scenes, including any that have no images."""
        settings = self.render_settings
        rig_count = math.ceil(self.image_count / (settings.pictures_per_scene * CAMERA_COUNT))
        return settings.scenes or max(rig_count * CAMERA_COUNT, self._min_default_scene_count)

    @property
    def image_count(self) -> int:
        """The number of images in the run."""
        return self.generate_settings.individuals * self.render_settings.views

    @property
    def _batch_size(self) -> int:
        return EXACT_BATCH_SIZE if self.render_settings.exact else SHADED_BATCH_SIZE

    @property
    def _reserved_setup_count(self) -> int:
        """The setups that a split needs: one for each archetype, and a scene for each view."""
        settings = self.render_settings
        scene_count = min(settings.views, MAX_RESERVED_SCENE_COUNT)
        return max(len(ARCHETYPES), math.ceil(scene_count / settings.cameras_per_pose))

    @property
    def _min_default_scene_count(self) -> int:
        setup_count = len(ARCHETYPES) * math.ceil(self._reserved_setup_count / len(ARCHETYPES))
        return len(self.populated_splits) * setup_count * self.render_settings.cameras_per_pose

    def divide_items(self, item_count: int, min_count: int) -> dict[str, range]:
        """Divide `range(item_count)` between the splits in proportion to their shares.

        Each populated split gets at least `min_count` items, which `item_count` must allow. Any
        other split gets none.
        """
        settings, counts = self.generate_settings, dict.fromkeys(SPLITS, 0)
        spare_count = item_count - min_count * len(self.populated_splits)
        for split, share in (("test", settings.test_share), ("val", settings.validation_share)):
            if split in self.populated_splits:
                extra_count = min(max(round(share * item_count) - min_count, 0), spare_count)
                counts[split] = min_count + extra_count
                spare_count -= extra_count
        counts["train"] = min_count + spare_count
        return _build_split_ranges([0, *itertools.accumulate(counts.values())])

    def get_scene_split(self, scene: int) -> str:
        """Return the split that `scene` belongs to."""
        return next(split for split, scenes in self.scenes_by_split.items() if scene in scenes)

    def get_setup_index(self, scene: int) -> int:
        """Return the index of the setup of `scene`, which is the first scene with that setup."""
        first_scene = self.scenes_by_split[self.get_scene_split(scene)].start
        return max(scene - scene % self.render_settings.cameras_per_pose, first_scene)

    def get_archetype(self, scene: int) -> str | None:
        """Return the pose archetype that `scene` must have, or None if its setup samples one.

        The first setups of each split have one archetype each, in a random order. Splits that are
        too small for all of them continue one order, so that the run has as many as possible.
        """
        split, group_size = self.get_scene_split(scene), self.render_settings.cameras_per_pose
        scenes, reserved_scene_count = self.scenes_by_split[split], group_size * len(ARCHETYPES)
        if scene - scenes.start >= reserved_scene_count:
            return None
        stream_key = split if len(scenes) >= reserved_scene_count else "run"
        rng = create_rng(self.generate_settings.seed, "archetypes", stream_key)
        return ARCHETYPES[rng.permutation(len(ARCHETYPES))[scene // group_size % len(ARCHETYPES)]]

    def get_light_kind(self, image: ImageKey) -> str | None:
        """Return the kind of light that `image` must have, or None if it samples one.

        Evenly spaced images of each split have one each of the kinds with a positive weight.
        """
        kinds = [kind for kind, weight in self.render_settings.trap.lighting if weight]
        view_count = self.render_settings.views
        identities = next(ids for ids in self.identities_by_split.values() if image.identity in ids)
        image_index = (image.identity - identities.start) * view_count + image.view
        kind_index, offset = divmod(image_index, len(identities) * view_count // len(kinds) or 1)
        return kinds[kind_index] if not offset and kind_index < len(kinds) else None

    def get_animal(self, identity: int) -> int:
        """Return the index of the animal that `identity` is a flank of."""
        return identity // 2 if self.has_paired_flanks else identity

    def get_opposite_flank(self, identity: int) -> int:
        """Return the identity of the animal's other flank, or `identity` if the run has none."""
        opposite = identity ^ 1
        is_in_run = self.has_paired_flanks and opposite < self.generate_settings.individuals
        return opposite if is_in_run else identity

    def list_batches(self) -> list[Batch]:
        """Return every batch of the run, in scene order."""
        return list(self.iter_batches())

    def iter_batches(self) -> Iterator[Batch]:
        """Yield every batch of the run, in scene order."""
        for scene in range(self.scene_count):
            yield from self.list_scene_batches(scene)

    def list_scene_batches(self, scene: int) -> list[Batch]:
        """Return the batches of `scene`; none if its split has too few images to reach it."""
        position = self._locate_scene(scene)
        identities, view_count = (
            self.identities_by_split[position.split],
            self.render_settings.views,
        )
        images = (
            ImageKey(identities[image_index // view_count], image_index % view_count)
            for image_index in self._assign_images(position).tolist()
        )
        batches = itertools.batched(images, self._batch_size, strict=False)
        return [
            Batch(scene, batch_index, position.split, list(batch_images))
            for batch_index, batch_images in enumerate(batches)
        ]

    def get_batch_sizes(self, scene: int) -> dict[str, int]:
        """Return the image count of each batch of `scene`, by the path of its label file."""
        position = self._locate_scene(scene)
        image_count = len(range(position.scene_index, position.image_count, position.scene_count))
        return {
            format_labels_path(scene, batch_index): min(self._batch_size, image_count - offset)
            for batch_index, offset in enumerate(range(0, image_count, self._batch_size))
        }

    def list_label_paths(self, scene: int) -> list[str]:
        """Return the relative path of the label file of each batch of `scene`."""
        return list(self.get_batch_sizes(scene))

    def iter_label_paths(self) -> Iterator[str]:
        """Yield the relative path of every label file of the run, in scene order."""
        for scene in range(self.scene_count):
            yield from self.list_label_paths(scene)

    def _locate_scene(self, scene: int) -> _ScenePosition:
        split = self.get_scene_split(scene)
        scenes = self.scenes_by_split[split]
        image_count = len(self.identities_by_split[split]) * self.render_settings.views
        return _ScenePosition(split, scene - scenes.start, len(scenes), image_count)

    def _assign_images(self, position: _ScenePosition) -> Array:
        """Return the (n,) indices, within its split, of the images of the scene at `position`.

        The split's images form consecutive blocks of `scene_count`, and each scene takes one image
        from each block. Every full group of blocks has its own random permutation. The swap-or-not
        shuffle (Hoang, Morris and Rogaway, 2012) evaluates a permutation at one index, so the cost
        does not depend on the number of scenes.
        """
        rng = create_rng(self.generate_settings.seed, "deal", position.split)
        block_size = position.scene_count
        blocks_per_group = self._count_blocks_per_group(block_size)
        full_group_count = position.image_count // (block_size * blocks_per_group)
        offsets = np.full(full_group_count, position.scene_index, np.uint64)
        for _ in range(SHUFFLE_ROUND_COUNT):
            pivots, keys = rng.integers(2**62, size=(2, full_group_count), dtype=np.uint64)
            partners = (pivots + np.uint64(block_size) - offsets) % np.uint64(block_size)
            # A multiply-shift hash gives both members of a pair the same random bit.
            is_swapped = (np.maximum(offsets, partners) + pivots) * (4 * keys + 1) >> 63
            offsets = np.where(is_swapped, partners, offsets)
        group_offsets = np.append(offsets.astype(int), position.scene_index)
        block_offsets = group_offsets.repeat(blocks_per_group)
        image_indices = block_size * np.arange(len(block_offsets)) + block_offsets
        return image_indices[image_indices < position.image_count]

    def _count_blocks_per_group(self, block_size: int) -> int:
        """Return the fewest blocks that hold whole identities.

        An identity's images then share one permutation, so they use as many scenes as possible.
        """
        return math.lcm(block_size, self.render_settings.views) // block_size

    def _compute_share_boundaries(self, item_count: int) -> list[int]:
        """Return the four boundaries that divide `item_count` items between the splits.

        A split with a positive fraction gets at least one item, provided that "train" keeps one.
        """
        settings = self.generate_settings
        test_count, validation_count = (
            max(round(fraction * item_count), fraction > 0)
            for fraction in (settings.test_share, settings.validation_share)
        )
        test_count = min(test_count, item_count - 1)
        validation_count = min(validation_count, item_count - 1 - test_count)
        return [0, item_count - test_count - validation_count, item_count - test_count, item_count]


class Format1Plan(Plan):
    """The plan of a render that started in format 1, in which six scenes share each setup.

    Below 60 scenes, splits may share a setup. No archetype or light is reserved.
    """

    @cached_property
    @override
    def scenes_by_split(self) -> dict[str, range]:
        has_disjoint_poses = self.scene_count >= FORMAT_1_MIN_SCENE_COUNT_FOR_DISJOINT_POSES
        group_size = CAMERA_COUNT if has_disjoint_poses else 1
        first_groups = self._compute_share_boundaries(self.scene_count // group_size)[:-1]
        first_scenes = [group_size * group for group in first_groups]
        return _build_split_ranges([*first_scenes, self.scene_count])

    @property
    @override
    def _min_default_scene_count(self) -> int:
        return FORMAT_1_MIN_SCENE_COUNT

    @override
    def get_setup_index(self, scene: int) -> int:
        return scene // CAMERA_COUNT

    @override
    def get_archetype(self, scene: int) -> None:
        return None

    @override
    def get_light_kind(self, image: ImageKey) -> None:
        return None

    @override
    def _count_blocks_per_group(self, block_size: int) -> int:
        return 1


def _build_split_ranges(boundaries: list[int]) -> dict[str, range]:
    return dict(zip(SPLITS, itertools.starmap(range, itertools.pairwise(boundaries))))
