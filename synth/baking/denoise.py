"""A joint bilateral filter for traced light, guided by depth, normals and brightness."""

import numpy as np

from synth.common.arrays import Array, blur_gaussian
from synth.scenes.gbuffer import GBuffer

SPATIAL_SIGMA_PIXELS = 2.4
# A difference of one scale in a guide reduces a neighbour's weight by a factor of e.
DEPTH_SCALE_METRES = 0.06
NORMAL_SCALE = 0.33
# These two apply at REFERENCE_SUBPIXELS. They are scaled with the noise level, so that the grain
# of the result does not depend on the subpixel count.
LOG_BRIGHTNESS_SCALE = 0.35
RESTORED_DETAIL_FRACTION = 0.2
REFERENCE_SUBPIXELS = 6


def denoise_light(radiance: Array, alpha: Array, gbuffer: GBuffer, subpixels: int) -> Array:
    """Filter `radiance`, and restore a fraction of the removed detail as fur grain.

    Args:
        radiance: (height, width, lights, albedos) radiance, premultiplied by `alpha`.
        alpha: (height, width) coverage from 0 to 1.
        gbuffer: The depth and normals of the bare skin.
        subpixels: The subpixels traced per pixel along each axis, which sets the noise level.

    Returns:
        (lights, albedos, n) radiance, not premultiplied, of the n pixels where `alpha` is above 0.
    """
    radius, light_count = round(1.8 * SPATIAL_SIGMA_PIXELS), radiance.shape[2]
    noise_level = REFERENCE_SUBPIXELS / subpixels
    brightness = (
        blur_gaussian(radiance[..., -1].copy(), 0.8).clip(0)
        / blur_gaussian(alpha, 0.8).clip(1e-6)[..., None]
    )
    # Alpha is filtered as an extra channel of each light, and normalises the result.
    alpha_channels = np.broadcast_to(alpha[..., None, None], (*alpha.shape, light_count, 1))
    images = (
        np.dstack([gbuffer.depth / DEPTH_SCALE_METRES, gbuffer.normals / NORMAL_SCALE]),
        np.log(brightness + 0.08) / (LOG_BRIGHTNESS_SCALE * noise_level),
        np.concatenate([radiance, alpha_channels], 3).reshape(*alpha.shape, -1),
    )
    padding = ((0, 0), (radius, radius), (radius, radius))
    planes = [
        np.pad(np.moveaxis(image, 2, 0), padding).reshape(image.shape[2], -1) for image in images
    ]
    centre_indices, row_stride = np.flatnonzero(np.pad(alpha, radius)), alpha.shape[1] + 2 * radius
    surface, log_brightness, values = (plane.take(centre_indices, 1) for plane in planes)

    weighted_sum = np.zeros(
        (light_count, len(values) // light_count, len(centre_indices)), np.float32
    )
    for dy, dx in (np.argwhere(np.ones((2 * radius + 1,) * 2)) - radius).tolist():
        if (squared_offset := dx * dx + dy * dy) > radius * (radius + 1):
            continue
        neighbour_surface, neighbour_log_brightness, neighbour_values = (
            plane.take(centre_indices + dy * row_stride + dx, 1) for plane in planes
        )
        surface_distance = ((neighbour_surface - surface) ** 2).sum(0)
        guide_distance = surface_distance + (neighbour_log_brightness - log_brightness) ** 2
        weights = np.exp(
            -guide_distance.clip(0, 30) - squared_offset / (2 * SPATIAL_SIGMA_PIXELS**2)
        )
        weighted_sum += weights[:, None] * neighbour_values.reshape(weighted_sum.shape)

    filtered = weighted_sum[:, :-1] / weighted_sum[:, -1:]
    values = values.reshape(weighted_sum.shape)
    detail = values[:, :-1] - filtered * values[:, -1:]
    return filtered + RESTORED_DETAIL_FRACTION / noise_level * detail
