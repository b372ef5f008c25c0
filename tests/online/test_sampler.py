"""Online batches: their labels are true of their pixels, and they depend on the generator alone."""

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

from synth.online import effects, frames, sampler
from synth.online.poses import POSTURE_PROBABILITIES, sample_postures
from synth.online.sampler import OnlineSampler
from synth.scenes.raster import rasterise_triangles

CROP_SHAPE, FRAME_SHAPE = (160, 256), (128, 160)


def sample_batch(online_sampler, pair_count, crop_shape, frame_count, frame_shape, seed):
    rng = np.random.default_rng(seed)
    subjects = online_sampler.sample_subjects(pair_count, crop_shape, rng)
    crops = online_sampler.compose_crops(subjects, rng)
    return crops, online_sampler.compose_frames(subjects, frame_count, frame_shape, rng)


@pytest.fixture(scope="module")
def online_sampler(species):
    return OnlineSampler(species, 0, 1, torch.device("cpu"))


@pytest.fixture(scope="module")
def clean_batch(online_sampler):
    """A batch on a black background, with no occluders, second animals or camera effects."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(online_sampler, "textures", 0 * online_sampler.textures)
        patch.setattr(effects, "add_occluders", lambda images, *_: (images, 0 * images))
        for name in ("add_shadows", "apply_camera"):
            patch.setattr(effects, name, lambda images, *_, **__: images)
        patch.setattr(effects, "pad_images", torch.mul)
        patch.setattr(sampler, "SECOND_ANIMAL_PROBABILITIES", {"behind": 0, "in front": 0})
        patch.setattr(frames, "WIDTH_RANGE_PIXELS", (40, 120))
        return sample_batch(online_sampler, 9, CROP_SHAPE, 8, FRAME_SHAPE, 0)


def test_batch_depends_only_on_its_generator(online_sampler):
    def sample_images(seed):
        torch.rand(1)  # the global generator must not matter
        batch = sample_batch(online_sampler, 2, (48, 64), 1, (32, 32), seed)
        return torch.cat([part.images.flatten() for part in batch])

    images = sample_images(1)
    assert torch.equal(images, sample_images(1))
    assert not torch.equal(images, sample_images(2))
    assert 0 <= images.min() < images.max() <= 1


def test_coat_mask_and_stripes_are_true_of_pixels(clean_batch):
    crops, _ = clean_batch
    assert (crops.images[crops.coat == 0] == 0).all()
    for index in crops.is_tiger.nonzero()[:, 0]:
        image, stripes, is_coat = crops.images[index], crops.stripes[index], crops.coat[index] > 0.9
        assert (
            image[is_coat & (stripes > 0.6)].mean() < 0.8 * image[is_coat & (stripes < 0.1)].mean()
        )


def test_side_label_agrees_with_direction_of_body(clean_batch):
    crops, _ = clean_batch
    x = torch.arange(CROP_SHAPE[1]).expand(CROP_SHAPE)
    for skin, coat, side_sign in zip(crops.skin_coordinates, crops.coat, crops.side_signs):
        is_trunk = (coat[0] > 0.9) & (skin[0] > 0.7) & (skin[0] < 1.7) & (skin[1] > 0.1)
        if is_trunk.sum() > 1000:  # a left flank has its head, where u is least, on the left
            assert np.sign(np.corrcoef(x[is_trunk], skin[0][is_trunk])[0, 1]) == -side_sign


def test_only_crops_of_one_pair_show_same_stripes_at_same_skin_coordinates(clean_batch):
    crops = clean_batch[0][clean_batch[0].is_tiger]

    def correlate(first, second):
        masks = [
            (crops.coat[i, 0] > 0.9) & (crops.skin_coordinates[i, 1] > 0) for i in (first, second)
        ]
        points = [crops.skin_coordinates[i, :, mask].T for i, mask in zip((first, second), masks)]
        values = [crops.stripes[i, 0, mask] for i, mask in zip((first, second), masks)]
        distances, nearest = KDTree(points[1]).query(points[0])
        is_shared = distances < 0.006
        return np.corrcoef(values[0][is_shared], values[1][nearest[is_shared]])[0, 1]

    first_indices = range(0, len(crops.images) - 2, 2)
    assert np.median([correlate(index, index + 1) for index in first_indices]) > 0.6
    assert np.nanmedian([correlate(index, index + 2) for index in first_indices]) < 0.25


def test_labelled_ridges_lie_on_stripes(clean_batch):
    crops = clean_batch[0][clean_batch[0].has_minutiae]
    nearby_stripes = torch.nn.functional.max_pool2d(crops.stripes[:, 0], 3, 1, 1)
    crop_indices, rows = (crops.minutiae[..., 2] % 4 == 0).nonzero().T
    x, y = crops.minutiae[crop_indices, rows, :2].long().T
    assert len(rows) > 20
    assert (nearby_stripes[crop_indices, y, x] > 0.3).float().mean() > 0.9


def test_frame_boxes_enclose_visible_tigers(clean_batch):
    _, batch = clean_batch
    is_visible = batch.tiger_masks > 0.5
    assert (batch.images[is_visible.any(1, keepdim=True)] > 0).all()
    has_tiger = is_visible.any((2, 3))
    visible_boxes = frames.compute_mask_boxes(is_visible[has_tiger])
    assert len(visible_boxes) >= 4
    assert (visible_boxes[:, :2] >= batch.boxes[has_tiger][:, :2]).all()
    assert (visible_boxes[:, 2:] <= batch.boxes[has_tiger][:, 2:]).all()


def test_every_posture_is_sampled():
    assert set(sample_postures(500, np.random.default_rng(0))) == set(POSTURE_PROBABILITIES)


def test_batched_torch_raster_equals_numpy_rasters():
    rng, shape = np.random.default_rng(0), (24, 32)
    corners, depths = rng.uniform(-5, 36, (3, 20, 3, 2)), rng.uniform(1, 9, (3, 20, 3))
    batched = rasterise_triangles(torch.from_numpy(corners), torch.from_numpy(depths), shape)
    rasters = [rasterise_triangles(*triangles, shape) for triangles in zip(corners, depths)]
    expected_pixels = [r.pixel_indices + i * np.prod(shape) for i, r in enumerate(rasters)]
    expected_faces = [r.face_indices + i * 20 for i, r in enumerate(rasters)]
    np.testing.assert_array_equal(batched.pixel_indices, np.concatenate(expected_pixels))
    np.testing.assert_array_equal(batched.face_indices, np.concatenate(expected_faces))
