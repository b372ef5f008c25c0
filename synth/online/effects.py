"""What surroundings and cameras do to (n, 1, h, w) grey images, in which white is 1."""

import functools

import torch
from torch import Tensor
from torch.nn import functional

from synth.online.random_fields import BatchRng, Shape, apply_ramp, build_grid, sample_texture

JPEG_BLOCK_PIXELS = 8
MIDDLE_GREY = 0.44  # the mean level that automatic exposure aims for


def sample_backgrounds(
    textures: Tensor, shape: Shape, zoom_range: tuple[float, float], rng: BatchRng
) -> Tensor:
    """Return backgrounds cut from (m, H, W) uint8 `textures`, magnified within `zoom_range`."""
    x, y = build_grid(shape, rng.device)
    x, y = x * shape[1] / textures.shape[2], y * shape[0] / textures.shape[1]
    layers = []
    for _ in range(2):
        angle, scale = rng.sample_normal(0.15), 1 / rng.sample_log_uniform(*zoom_range)
        cosine, sine = scale * angle.cos(), scale * angle.sin()
        source_x = (x * cosine + y * sine) * rng.sample_log_uniform(0.7, 1.4)
        source_y = y * cosine - x * sine + rng.sample_uniform(-0.5, 0.5)
        selected = textures[rng.sample_indices(len(textures))][:, None] / 255
        layer = sample_texture(selected, source_x + rng.sample_uniform(-2, 2), source_y)
        layers.append(layer * rng.sample_log_uniform(0.5, 1.6))
    boundary = rng.sample_noise(shape, 60, 140) + rng.sample_normal(2) * y
    return layers[0].lerp(layers[1], apply_ramp(boundary - rng.sample_uniform(-1, 2), 0.1))


def add_occluders(images: Tensor, foregrounds: Tensor, rng: BatchRng) -> tuple[Tensor, Tensor]:
    """Put rocks, posts, grass and fences, textured by `foregrounds`, in front of some `images`.

    Returns:
        The images, and the mask of the solid occluders. Grass and wire are too thin to hide a
        coat, and are not in it.
    """
    shape = (images.shape[2], images.shape[3])
    x, y = build_grid(shape, rng.device)
    solid = rng.sample_noise(shape, 60, 50) + 0.8 * y - rng.sample_uniform(0.7, 2)
    solid = apply_ramp(solid, rng.sample_log_uniform(0.03, 0.3)) * rng.sample_flags(0.25)
    post_distance = (x + rng.sample_normal(0.15) * y - rng.sample_uniform(-0.8, 0.8)).abs()
    post = apply_ramp(rng.sample_log_uniform(0.02, 0.13) - post_distance, 0.015)
    solid = solid.maximum(post * rng.sample_flags(0.08))
    grass = rng.sample_oriented_noise(shape, 36, 1.6) + y * rng.sample_uniform(0, 1.4)
    grass = apply_ramp(grass - rng.sample_uniform(1.2, 2.4), 0.4) * rng.sample_flags(0.25)
    images = images.lerp(foregrounds, solid.maximum(grass))
    fence_levels = rng.sample_uniform(0, 1) ** 2 * (0.7 + 0.5 * foregrounds)
    return images.lerp(fence_levels, sample_fence_masks(shape, rng) * rng.sample_flags(0.17)), solid


def sample_fence_masks(shape: Shape, rng: BatchRng) -> Tensor:
    """Return the opacity of railings, or of wire netting, in or out of focus."""
    x, y = build_grid(shape, rng.device)
    angle = rng.sample_normal(0.1) + torch.pi / 4 * rng.sample_flags(0.4)
    period = rng.sample_log_uniform(9, 220)
    half_width = 0.3 + (0.09 * period).clamp(max=9) * rng.sample_uniform(0.3, 1) ** 2
    softness = rng.sample_log_uniform(1, 4)
    sag = rng.sample_noise(shape, 40, 40) * rng.sample_uniform(0, 0.04) * period
    masks = []
    for direction in (angle, angle + torch.pi / 2):
        position = (x * direction.cos() * shape[1] + y * direction.sin() * shape[0]) / 2 + sag
        distance = ((position + rng.sample_uniform(0, 220)) % period - period / 2).abs()
        masks.append(apply_ramp(half_width - distance, softness) * rng.sample_flags(0.8))
    return masks[0].maximum(masks[1])


def add_shadows(images: Tensor, rng: BatchRng) -> Tensor:
    """Return `images` under uneven light, some with the hard shadows of trunks and leaves."""
    shape = (images.shape[2], images.shape[3])
    field = rng.sample_oriented_noise(shape, 60, 22, 0.9).lerp(
        rng.sample_oriented_noise(shape, 20, 8, 0.9), rng.sample_uniform(0, 1) ** 2
    )
    shadow = apply_ramp(field - rng.sample_uniform(-1, 0.8), rng.sample_log_uniform(0.1, 1.2))
    exponent = (0.5 - shadow) * rng.sample_uniform(0.2, 1.4) * rng.sample_flags(0.27)
    return (
        images * (exponent + rng.sample_noise(shape, 110, 110) * rng.sample_uniform(0, 0.3)).exp()
    )


def apply_camera(images: Tensor, rng: BatchRng, max_blur_pixels: float = 3.0) -> Tensor:
    """Apply exposure, tone curve, haze, noise, blur, sharpening, JPEG and 8-bit quantisation."""
    shape = (images.shape[2], images.shape[3])
    exposure = rng.sample_normal(0.27) - rng.sample_flags(0.12) * rng.sample_uniform(0.5, 1.5)
    exposure -= 0.7 * (images.mean((2, 3), keepdim=True).clamp(min=1e-3) / MIDDLE_GREY).log()
    images = (images * exposure.exp()).clamp(1e-3, 1) ** rng.sample_normal(0.24).exp()
    images = images.lerp(rng.sample_uniform(0.2, 0.9), 0.65 * rng.sample_uniform(0, 1) ** 5)
    contrast = images.std((2, 3), keepdim=True)
    noise_deviation = 0.4 * contrast * rng.sample_uniform(0, 1) ** 3
    images = images + rng.sample_normal(1, 1, *shape) * noise_deviation

    x_frequency = torch.fft.rfftfreq(shape[1], device=rng.device)
    y_frequency = torch.fft.fftfreq(shape[0], device=rng.device)[:, None]
    squared_frequency = x_frequency.square() * rng.sample_uniform(0.6, 1.6) + y_frequency.square()
    sigma = 0.45 + max_blur_pixels * rng.sample_uniform(0, 1) ** 3.5
    blur = (-2 * torch.pi**2 * sigma.square() * squared_frequency).clamp(min=-30).exp()
    motion = x_frequency * rng.sample_normal(5) + y_frequency * rng.sample_normal(2.5)
    halo = 1 - (-rng.sample_log_uniform(30, 300) * squared_frequency).clamp(min=-30).exp()
    sharpening = 1 + 1.6 * rng.sample_uniform(0, 1) ** 3 * halo
    response = blur * (motion * rng.sample_flags(0.22)).sinc() * sharpening
    images = torch.fft.irfft2(torch.fft.rfft2(images) * response, shape)

    rows, columns, coarseness = _build_jpeg_tables(shape, rng.device)
    step = (0.002 + 0.5 * contrast * rng.sample_uniform(0, 1) ** 3) * coarseness
    images = rows.T @ ((rows @ images @ columns.T / step).round() * step) @ columns
    return (255 * images.clamp(0, 1)).round() / 255


def pad_images(images: Tensor, image_masks: Tensor) -> Tensor:
    """Fill each image with its mean where its mask is 0, as inference pads a crop."""
    area = image_masks.sum((2, 3), keepdim=True).clamp(min=1)
    return ((images * image_masks).sum((2, 3), keepdim=True) / area).lerp(images, image_masks)


@functools.lru_cache(8)
def _build_jpeg_tables(shape: Shape, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """Return the blockwise DCT of rows and of columns, and each coefficient's relative step."""
    index = torch.arange(JPEG_BLOCK_PIXELS, dtype=torch.float32, device=device)
    dct = functional.normalize(
        ((index + 0.5) * index[:, None] * torch.pi / len(index)).cos(), dim=1
    )
    row_count, column_count = (size // JPEG_BLOCK_PIXELS for size in shape)
    coarseness = (1 + 0.3 * (index + index[:, None])).repeat(row_count, column_count)
    return torch.block_diag(*[dct] * row_count), torch.block_diag(*[dct] * column_count), coarseness
