"""Whole camera-trap frames with up to three animals, and the box that each pixel belongs to."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from synth.online import effects
from synth.online.geometry import fill_boxes
from synth.online.random_fields import BatchRng, Shape, build_grid, sample_texture

ANIMAL_PROBABILITIES = (0.25, 0.3, 0.65)  # of each layer, from the back to the front
WIDTH_RANGE_PIXELS = (36, 320)
DECOY_PROBABILITY = 0.15  # an outline filled with background texture, like a rock or a bush
MIPMAP_FACTORS = (1, 2, 4, 8)
MIN_VISIBLE_FRACTION = 0.2  # a frame that holds less of a body is not marked there


@dataclass(frozen=True)
class Sprites:
    """Cut-out animals to put in frames."""

    layers: Tensor  # (m, 3, h, w) premultiplied grey, alpha, and the alpha without the tail
    aspect: Tensor  # (m,) true width over height
    is_tiger: Tensor  # (m,)


@dataclass(frozen=True)
class Frames:
    """n frames with their detection labels."""

    images: Tensor  # (n, 1, h, w) from 0 to 1
    tiger_masks: Tensor  # (n, layers, h, w) the visible body of each layer's tiger
    boxes: Tensor  # (n, layers, 4) left, top, right and bottom of those bodies, in pixels


def compose_frames(sprites: Sprites, textures: Tensor, shape: Shape, rng: BatchRng) -> Frames:
    """Return `rng.count` frames of `shape`, from `sprites` and uint8 background `textures`."""
    x, y = build_grid(shape, rng.device)
    backgrounds = effects.sample_backgrounds(textures, shape, (0.55, 2), rng)
    margins = rng.sample_flags(0.2, 2, 2) * rng.sample_uniform(0, 0.6, 2, 2)
    outward = torch.arange(-1, 2, 2, device=rng.device)[:, None]
    image_masks = fill_boxes(outward * (1 - margins), shape)
    group_x, group_y = rng.sample_uniform(-0.9, 0.9), rng.sample_uniform(-0.8, 0.8)
    group_width = rng.sample_log_uniform(*WIDTH_RANGE_PIXELS)
    images, masks, boxes = backgrounds, list[Tensor](), []
    for probability in ANIMAL_PROBABILITIES:
        indices = rng.sample_indices(len(sprites.layers))
        width = group_width * rng.sample_log_uniform(0.7, 1.3)
        height = width / sprites.aspect[indices].view(-1, 1, 1, 1).clamp(min=1.0)
        # The front animal is at the group's centre, and the others are about a body away.
        spread = 0 if len(masks) == len(ANIMAL_PROBABILITIES) - 1 else 1
        direction = rng.sample_uniform(0, 2 * torch.pi)
        distance = spread * rng.sample_log_uniform(0.7, 4)
        source_x = (x - group_x) * shape[1] / width + distance * direction.cos()
        source_y = (y - group_y) * shape[0] / height + distance * direction.sin()
        source_x = source_x * (2 * rng.sample_flags(0.5) - 1)
        layer = _sample_mipmaps(sprites.layers[indices], source_x, source_y, width)
        levels, alpha, body = (layer * image_masks * rng.sample_flags(probability)).split(1, 1)
        is_decoy = rng.sample_flags(DECOY_PROBABILITY)
        levels = levels.lerp(alpha * backgrounds.roll(2 + len(masks), 0), is_decoy)
        images = images * (1 - alpha) + levels * rng.sample_log_uniform(0.6, 1.7)
        whole_area = sprites.layers[indices, 2:].mean((2, 3), keepdim=True) * width * height
        is_marked = body.sum((2, 3), keepdim=True) > MIN_VISIBLE_FRACTION * whole_area
        body = body * is_marked * (1 - is_decoy) * sprites.is_tiger[indices].view(-1, 1, 1, 1)
        masks = [*(mask * (1 - alpha) for mask in masks), body]
        boxes.append(compute_mask_boxes(body[:, 0] > 0.5))
    images, hidden = effects.add_occluders(images, backgrounds.roll(1, 0), rng)
    images = effects.apply_camera(effects.add_shadows(images, rng), rng, max_blur_pixels=1.2)
    tiger_masks = torch.cat(masks, 1) * (1 - hidden)
    return Frames(effects.pad_images(images, image_masks), tiger_masks, torch.stack(boxes, 1))


def compute_mask_boxes(masks: Tensor) -> Tensor:
    """Return the (n, 4) left, top, right and bottom edges of (n, h, w) boolean `masks`."""
    extents = [masks.any(axis).float() for axis in (1, 2)]
    low = [extent.argmax(1) for extent in extents]
    high = [extent.shape[1] - extent.flip(1).argmax(1) for extent in extents]
    return torch.stack(low + high, 1).float()


def _sample_mipmaps(layers: Tensor, x: Tensor, y: Tensor, width: Tensor) -> Tensor:
    """Read `layers`, shown `width` pixels wide, from the two mipmaps nearest that size."""
    level = (layers.shape[3] / width).log2().clamp(0, len(MIPMAP_FACTORS) - 1)
    return sum(
        sample_texture(functional.avg_pool2d(layers, factor), x, y, "zeros")
        * (1 - (level - index).abs()).clamp(min=0)
        for index, factor in enumerate(MIPMAP_FACTORS)
    )  # type: ignore[return-value]
