import collections
import itertools
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from synth.body.pose import ARCHETYPES
from synth.common.errors import TigersynthError
from synth.config.settings import RENDER_PRESETS, GenerateSettings, LightingWeights, RenderSettings
from synth.runs.background_splits import assign_backgrounds, check_background_count
from synth.runs.plan import SPLITS, Plan
from synth.runs.shards import Shard
from synth.scenes.camera import CAMERA_COUNT


def create_plan(individual_count, scene_count, view_count=12, has_paired_flanks=True, **settings):
    return Plan(
        GenerateSettings(individuals=individual_count),
        RenderSettings(scenes=scene_count, views=view_count, **settings),
        has_paired_flanks,
    )


def list_split_images(plan, split):
    """Return (scene, image) for each image of `split`."""
    batches = (batch for batch in plan.iter_batches() if batch.split == split)
    return [(batch.scene, image) for batch in batches for image in batch.images]


@given(
    st.integers(1, 300),
    st.integers(3, 200),
    st.integers(1, 13),
    st.booleans(),
    st.sampled_from([1, 6]),
)
def test_each_image_is_planned_once_and_splits_share_no_animal_scene_or_pose(
    individual_count, scene_count, view_count, has_paired_flanks, cameras_per_pose
):
    plan = create_plan(
        individual_count,
        scene_count,
        view_count,
        has_paired_flanks,
        cameras_per_pose=cameras_per_pose,
    )
    assert sum(map(len, plan.scenes_by_split.values())) == scene_count
    batches = plan.list_batches()
    images = sorted(image for batch in batches for image in batch.images)
    assert images == list(itertools.product(range(individual_count), range(view_count)))
    assert len({batch.labels_path for batch in batches}) == len(batches)
    splits_by_item = collections.defaultdict(set)
    for batch in batches:
        splits_by_item["scene", batch.scene].add(batch.split)
        splits_by_item["setup", plan.get_setup_index(batch.scene)].add(batch.split)
        for image in batch.images:
            splits_by_item["animal", plan.get_animal(image.identity)].add(batch.split)
    assert {len(splits) for splits in splits_by_item.values()} == {1}
    assert splits_by_item["animal", 0] == {"train"}


@pytest.mark.parametrize(
    ("preset", "expected_pose_counts"), [("default", [192, 24, 24]), ("paper", [28, 6, 6])]
)
def test_published_dataset_has_240_scenes_and_every_archetype_in_each_split(
    preset, expected_pose_counts
):
    plan = Plan(GenerateSettings(individuals=2000), RenderSettings(**RENDER_PRESETS[preset]), True)
    assert plan.scene_count == 240
    assert [len(plan.identities_by_split[split]) for split in SPLITS] == [1600, 200, 200]
    for scenes, expected_count in zip(plan.scenes_by_split.values(), expected_pose_counts):
        setups = {(plan.get_setup_index(scene), plan.get_archetype(scene)) for scene in scenes}
        assert len(setups) == expected_count
        assert {archetype for _, archetype in setups} >= set(ARCHETYPES)


@pytest.mark.parametrize("individual_count", [6, 20, 101, 200, 450, 650, 1100])
def test_default_plan_has_every_archetype_camera_and_light_in_each_split(individual_count):
    plan = create_plan(individual_count, None)
    for split in SPLITS:
        images = list_split_images(plan, split)
        assert {plan.get_archetype(scene) for scene, _ in images} >= set(ARCHETYPES)
        assert {plan.get_light_kind(image) for _, image in images} >= {
            *LightingWeights.model_fields
        }
        # A flank is mirrored as necessary, so a camera is a bearing and a side.
        assert len({(scene % 3, image.identity % 2) for scene, image in images}) == CAMERA_COUNT
        assert len({(scene, image.identity) for scene, image in images}) == len(images)


def test_six_scenes_have_six_poses_of_different_archetypes():
    plan = create_plan(24, 6)
    assert len(set(map(plan.get_setup_index, range(6)))) == 6
    assert set(map(plan.get_archetype, range(6))) == set(ARCHETYPES)


def test_split_without_identities_gets_no_scenes():
    settings = GenerateSettings(individuals=20, validation_share=0)
    scenes_by_split = Plan(settings, RenderSettings(), True).scenes_by_split
    assert [len(scenes_by_split[split]) for split in SPLITS] == [12, 0, 12]


def test_light_with_no_weight_is_never_reserved():
    plan = create_plan(20, None, trap=RENDER_PRESETS["paper"]["trap"])
    kinds = {plan.get_light_kind(image) for _, image in list_split_images(plan, "test")}
    assert kinds == {"sun", None}


@pytest.mark.parametrize("file_count", [0, 3, 8, 200])
def test_backgrounds_are_partitioned_between_the_splits(file_count):
    names = [f"{index}.jpg" for index in range(file_count)]
    indices_by_split = assign_backgrounds(create_plan(20, None), names)
    assert all(indices_by_split.values())
    assert sorted(itertools.chain(*indices_by_split.values())) == list(range(file_count or 96))


def test_frames_of_one_station_stay_in_one_split():
    names = [f"2026/S{station}/DCIM/{frame}.jpg" for station in range(5) for frame in range(7)]
    indices_by_split = assign_backgrounds(create_plan(20, None), names)
    stations = [{index // 7 for index in indices} for indices in indices_by_split.values()]
    assert list(map(len, stations)) == [3, 1, 1]


def test_too_few_backgrounds_are_rejected_unless_they_are_shared():
    names = ["a.jpg", "b.jpg"]
    with pytest.raises(TigersynthError, match=r"3 splits, got 2\..*--share-backgrounds"):
        check_background_count(create_plan(20, None), names)
    plan = create_plan(20, None, share_backgrounds=True)
    check_background_count(plan, names)
    assert assign_backgrounds(plan, names) == dict.fromkeys(SPLITS, range(2))


def test_each_identity_has_a_distinct_set_of_scenes():
    scenes_by_identity = collections.defaultdict(set)
    for batch in create_plan(2000, 240).list_batches():
        for image in batch.images:
            scenes_by_identity[image.identity].add(batch.scene)
    assert len({frozenset(scenes) for scenes in scenes_by_identity.values()}) == 2000


@given(st.integers(1, 300), st.integers(3, 60), st.integers(1, 150), st.booleans())
def test_shards_partition_the_bakes_and_the_batches(
    individual_count, scene_count, shard_count, exact
):
    plan = create_plan(individual_count, scene_count, view_count=2, exact=exact)
    shards = [Shard(index, shard_count) for index in range(shard_count)]
    batches = plan.list_batches()
    baked_scenes = [scene for shard in shards for scene in shard.list_scenes(plan)]
    assert baked_scenes == sorted({batch.scene for batch in batches})
    paths_by_shard = [[batch.labels_path for batch in shard.list_batches(plan)] for shard in shards]
    assert paths_by_shard == [shard.list_label_paths(plan) for shard in shards]
    assert sorted(itertools.chain(*paths_by_shard)) == [batch.labels_path for batch in batches]
    if shard_count <= scene_count:  # no shard needs another shard's bake
        for shard in shards:
            required_scenes = {batch.scene for batch in shard.list_batches(plan)}
            assert required_scenes == set(shard.list_scenes(plan))


def test_shard_memory_does_not_grow_with_the_run():
    peak_bytes = []
    for individual_count in (2000, 1_000_000):
        tracemalloc.start()
        scene_count = create_plan(individual_count, None).scene_count
        shard = Shard(7, scene_count // CAMERA_COUNT)
        assert len(shard.list_batches(create_plan(individual_count, scene_count))) == CAMERA_COUNT
        peak_bytes.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peak_bytes[1] < 1.5 * peak_bytes[0]
