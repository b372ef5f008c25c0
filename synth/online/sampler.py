"""A training batch: pairs of crops that show one new coat, and frames made of their animals."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from synth.config.species import Species
from synth.online import effects
from synth.online.coats import CoatSampler
from synth.online.frames import Frames, Sprites, compose_frames
from synth.online.geometry import GBuffers, GeometrySampler
from synth.online.library import build_source_library
from synth.online.random_fields import BatchRng, Shape, build_grid, sample_texture
from synth.online.shading import Animals, shade_animals

NEGATIVE_PAIR_INTERVAL = 8  # one pair in this many is another species, or has no animal
SECOND_ANIMAL_PROBABILITIES = {"behind": 0.13, "in front": 0.05}
BACKLIT_PROBABILITY = 0.12  # the animal is far darker than its background
MAX_MINUTIA_OFFSET_METRES = 0.015  # from the nearest visible sample; beyond it, it is hidden


@dataclass(frozen=True)
class Subjects:
    """n left flanks with no surroundings. Subjects 2i and 2i + 1 have the same coat."""

    gbuffers: GBuffers
    animals: Animals
    is_tiger: Tensor  # (n,)
    minutiae: Tensor  # (n, m, 4) as in SourceLibrary
    has_minutiae: Tensor  # (n,)


@dataclass(frozen=True)
class Crops:
    """n crops with dense labels. Crops 2i and 2i + 1 show the same flank."""

    images: Tensor  # (n, 1, h, w) from 0 to 1
    coat: Tensor  # (n, 1, h, w) the visible part of the animal that the crop is of
    stripes: Tensor  # (n, 1, h, w)
    skin_coordinates: Tensor  # (n, 2, h, w) metres of skin chart; v is negative on the far flank
    side_signs: Tensor  # (n,) -1 for a left flank and 1 for a right one
    is_tiger: Tensor  # (n,)
    minutiae: Tensor  # (n, m, 4) pixel x and y, class or -1 if it does not show, and u
    has_minutiae: Tensor  # (n,) whether `minutiae` is known

    def __getitem__(self, indices: Tensor) -> Self:
        """Return the crops at `indices`."""
        return type(self)(*(getattr(self, field.name)[indices] for field in fields(self)))

    def concatenate(self, other: Self) -> Self:
        """Return these crops, followed by those of `other`."""
        names = (field.name for field in fields(self))
        return type(self)(*(torch.cat([getattr(self, n), getattr(other, n)]) for n in names))


class OnlineSampler:
    """Synthesises batches on one device. A batch depends on its generator alone."""

    def __init__(self, species: Species, seed: int, part_count: int, device: torch.device) -> None:
        """Build a source library of `part_count` parts for `species`, and copy it to `device`."""
        library = build_source_library(species, seed, part_count)
        self._geometry = GeometrySampler(library, device)
        self._coats = CoatSampler(library, species.chart, device)
        self._chart_size, self._device = species.chart.size, device
        self.textures = torch.as_tensor(library.textures, device=device)

    @torch.no_grad()
    def sample_subjects(self, pair_count: int, shape: Shape, rng: np.random.Generator) -> Subjects:
        """Return 2 * `pair_count` shaded animals of `shape`, whose sides are multiples of 8."""
        pair_rng = BatchRng.from_numpy(rng, pair_count, self._device)
        coats = self._coats.sample_coats(pair_rng)
        # A random phase gives a small batch its share of negatives too.
        phase = int(rng.integers(NEGATIVE_PAIR_INTERVAL))
        is_tiger = torch.arange(pair_count, device=self._device) % NEGATIVE_PAIR_INTERVAL != phase
        if negative_count := len(range(phase, pair_count, NEGATIVE_PAIR_INTERVAL)):
            markings = self._coats.sample_other_species(pair_rng.with_count(negative_count))
            coats.stripe_masks[phase::NEGATIVE_PAIR_INTERVAL] = markings
        stripe_masks, minutiae, has_minutiae, is_tiger = (
            values.repeat_interleave(2, 0)
            for values in (coats.stripe_masks, coats.minutiae, coats.has_minutiae, is_tiger)
        )
        gbuffers = self._geometry.sample_gbuffers(2 * pair_count, shape, rng)
        crop_rng = pair_rng.with_count(2 * pair_count)
        animals = shade_animals(gbuffers, stripe_masks, self._chart_size, crop_rng)
        return Subjects(gbuffers, animals, is_tiger, minutiae, has_minutiae & is_tiger)

    @torch.no_grad()
    def compose_crops(self, subjects: Subjects, rng: np.random.Generator) -> Crops:
        """Return a crop of each of `subjects`. Half of the pairs are mirrored to right flanks."""
        crop_rng = BatchRng.from_numpy(rng, len(subjects.is_tiger), self._device)
        is_right = crop_rng.sample_flags(0.5)[::2].repeat_interleave(2, 0) > 0
        animals, image_mask = subjects.animals, subjects.gbuffers.image_mask
        images, coat = self._add_surroundings(subjects, crop_rng)
        images, coat = effects.pad_images(images, image_mask), coat * image_mask
        images, coat, stripes, skin = (
            torch.where(is_right, maps.flip(3), maps)
            for maps in (images, coat, animals.stripes, animals.skin_coordinates)
        )
        return Crops(
            images=images,
            coat=coat,
            stripes=stripes,
            skin_coordinates=skin,
            side_signs=2.0 * is_right.flatten() - 1,
            is_tiger=subjects.is_tiger,
            minutiae=locate_minutiae(subjects.minutiae, skin, coat),
            has_minutiae=subjects.has_minutiae,
        )

    @torch.no_grad()
    def compose_frames(
        self, subjects: Subjects, count: int, shape: Shape, rng: np.random.Generator
    ) -> Frames:
        """Return `count` frames of `shape` that hold some of `subjects`, preferably whole ones."""
        gbuffers = subjects.gbuffers
        order = gbuffers.is_whole.float().argsort(descending=True, stable=True)
        indices = order[: 3 * len(order) // 4]  # a fixed count avoids waiting for the device
        body = subjects.animals.alpha * (gbuffers.tail < 0.5)
        layers = torch.cat([subjects.animals.layers, body], 1)
        sprites = Sprites(layers[indices], gbuffers.aspect[indices], subjects.is_tiger[indices])
        frame_rng = BatchRng.from_numpy(rng, count, self._device)
        return compose_frames(sprites, self.textures, shape, frame_rng)

    def _add_surroundings(self, subjects: Subjects, rng: BatchRng) -> tuple[Tensor, Tensor]:
        """Return the images, and the visible coat of their own animals."""
        animals, is_tiger = subjects.animals, subjects.is_tiger.view(-1, 1, 1, 1)
        is_present = is_tiger | (rng.sample_flags(0.5) > 0)
        shape = (animals.alpha.shape[2], animals.alpha.shape[3])
        x, y = build_grid(shape, rng.device)
        backgrounds = effects.sample_backgrounds(self.textures, shape, (0.6, 3.5), rng)
        backlight = rng.sample_flags(BACKLIT_PROBABILITY) * rng.sample_uniform(0.4, 1.6)
        alpha, gain = animals.alpha * is_present, rng.sample_log_uniform(0.6, 1.5) / backlight.exp()
        shadow_x = x + rng.sample_normal(0.5) * (y - 0.8)
        shadow_y = 0.85 + (y - 0.85) * rng.sample_uniform(1.5, 6)
        shadow = sample_texture(functional.avg_pool2d(alpha, 8), shadow_x, shadow_y, "zeros")
        images = backgrounds * (1 - shadow * rng.sample_uniform(0, 0.8))

        direction, scale = rng.sample_uniform(0, 2 * torch.pi), rng.sample_log_uniform(0.8, 1.5)
        distance = rng.sample_uniform(0.75, 1.6)
        other_x = scale * (x + distance * direction.cos()) * (2 * rng.sample_flags(0.5) - 1)
        other_y = scale * (y + distance * direction.sin())
        other = sample_texture(animals.layers.roll(3, 0), other_x, other_y, "zeros")
        other = other * is_tiger  # a crop with any tiger in it is no negative
        behind, in_front = (
            other * rng.sample_flags(probability)
            for probability in SECOND_ANIMAL_PROBABILITIES.values()
        )
        images = images * (1 - behind[:, 1:]) + gain * behind[:, :1]
        images = images.lerp(gain * animals.levels, alpha)
        images = images * (1 - in_front[:, 1:]) + gain * in_front[:, :1]
        images, hidden = effects.add_occluders(images, backgrounds.roll(1, 0), rng)
        images = effects.apply_camera(effects.add_shadows(images, rng), rng)
        return images, alpha * (1 - in_front[:, 1:]) * (1 - hidden)


def locate_minutiae(minutiae: Tensor, skin_coordinates: Tensor, coat: Tensor) -> Tensor:
    """Replace the u and v of (n, m, 4) `minutiae` by pixels, and the class of hidden ones by -1."""
    stride = 2
    skin = skin_coordinates[..., ::stride, ::stride].masked_fill(
        coat[..., ::stride, ::stride] < 0.5, -9
    )
    u, v = skin.flatten(2)[:, :, None].unbind(1)
    squared_distances = (u - minutiae[..., :1]).square_() + (v - minutiae[..., 1:2]).square_()
    nearest, indices = squared_distances.min(2)
    max_offset = max(MAX_MINUTIA_OFFSET_METRES, 2.2 * stride / coat.shape[3])
    classes = minutiae[..., 2].masked_fill(nearest > max_offset**2, -1)
    x, y = stride * (indices % skin.shape[3]), stride * (indices // skin.shape[3])
    return torch.stack([x, y, classes, minutiae[..., 3]], -1)
