"""Shading of any coat in a baked scene, by texture lookups and a fitted scattering model."""

from dataclasses import dataclass

import numpy as np

from synth.baking.bake import LIGHT_NAMES, MILLIMETRES_PER_METRE, Bake
from synth.common.arrays import Array, blur_sparse
from synth.config.species import SkinChart
from synth.scenes.appearance import compute_tone_weights

SCATTERING_SIGMAS_PIXELS = (0.8, 2.5)  # the two scales at which light spreads between hairs


@dataclass(frozen=True)
class ScatteringParameters:
    """A model of light scattering in fur, which `benchmarks/fit_shading.py` fits to path traces.

    The stripe coverage that light meets is a weighted mean of the coverage at the hair roots and
    five other estimates: its two blurs, the coverage of the skin, that of the hair tips, and a
    term for partly covered pixels. The first two fields are the weights of those five.
    """

    first_bounce_weights: tuple[float, ...]
    later_bounce_weights: tuple[float, ...]
    interreflection: tuple[float, ...]  # from the rest of the body: constant, slope in concavity
    specular: tuple[float, ...]  # the specular term's gain: constant, slope in albedo


FITTED_SCATTERING = (
    ScatteringParameters(  # daylight
        first_bounce_weights=(0.27, -0.02, 0.02, 0.01, 0.19),
        later_bounce_weights=(0.11, 1.07, 0.05, -1.33, 0),
        interreflection=(0.1, 1.4),
        specular=(1.14, -1.26),
    ),
    ScatteringParameters(  # flash
        first_bounce_weights=(0.24, -0.03, 0.01, -0.15, 0.1),
        later_bounce_weights=(0.27, 0.43, 0.63, -0.18, 0.98),
        interreflection=(0.21, 1.19),
        specular=(1.34, -1.89),
    ),
)


def stack_flanks(left_map: Array, right_map: Array) -> Array:
    """Join two (height, width) uint8 stripe maps at the spine.

    Return a (2 * height, width) uint8 stripe mask, which is 255 on a stripe. The right flank is
    flipped vertically and lies above the left.
    """
    return 255 - np.vstack([right_map[::-1], left_map])


class Shader:
    """Shades coats in the scene of one bake."""

    def __init__(self, bake: Bake, skin_chart: SkinChart, map_shape: tuple[int, int]) -> None:
        """Precompute the lookups of `bake` for stripe maps of `map_shape` (one flank's)."""
        self.bake, self.scattering = bake, FITTED_SCATTERING
        map_height, map_width = map_shape
        chart_mm = np.concatenate([bake.root_chart_mm, bake.skin_chart_mm[:, None]], 1)
        u, v = chart_mm * np.float32(map_width / skin_chart.size[0] / MILLIMETRES_PER_METRE)
        rows = (v + map_height).clip(0, 2 * map_height - 1).astype(np.intp)
        # (subpixels + 1, n): the texel of each subpixel's hair root, then that of the skin.
        self._texel_indices = rows * map_width + u.clip(0, map_width - 1).astype(np.intp)
        self._alpha = bake.alpha.ravel()[bake.pixel_indices].astype(np.float32) / 255
        self._blurred_alphas = {
            sigma: self._blur_pixels(self._alpha, sigma) for sigma in SCATTERING_SIGMAS_PIXELS
        }
        tone_weights, markings = compute_tone_weights(bake.tone), bake.markings.astype(np.float32)
        unmarked = 1 - markings[3]
        # (7, n): the weights of the three base colours and of the stripe, then the markings' RGB.
        self._colour_weights = np.vstack(
            [tone_weights * unmarked, unmarked, markings[:3] * markings[3]]
        )
        self._light_coefficients = dict(
            zip(LIGHT_NAMES, np.ascontiguousarray(bake.light_coefficients, np.float32))
        )
        self._sky_tint = np.ascontiguousarray(bake.sky_tint, np.float32)
        # Where the second bounce dominates, most light has come from the rest of the body.
        linear, quadratic = self._light_coefficients["sky"][1:]
        self._concavity = self._blur_pixels(
            (quadratic / (abs(linear + quadratic) + 0.01)).clip(0, 1), 1.5
        )

    def shade_coat(
        self, stripe_mask: Array, colours: Array, light_strengths: dict[str, Array]
    ) -> Array:
        """Return the (3, n) linear RGB of the bake's covered pixels, not premultiplied.

        Args:
            stripe_mask: The (2 * height, width) uint8 result of `stack_flanks`.
            colours: (4, 3) linear albedos of the spine, the flank, the underside and the stripes.
            light_strengths: (3, 1) or (3, n) RGB strength of each enabled light, by name.
        """
        scattering = self.scattering["flash" in light_strengths]
        base_colours, stripe_colour = colours[:3].T, colours[3:].T
        base_albedo = np.float32(np.c_[base_colours, np.zeros(3), np.eye(3)]) @ self._colour_weights
        stripe_offset = np.float32(np.c_[-base_colours, stripe_colour]) @ self._colour_weights[:4]
        first_albedo, later_albedo = (
            base_albedo + coverage * stripe_offset
            for coverage in self._compute_stripe_coverage(stripe_mask, scattering)
        )
        body_weight = (
            scattering.interreflection[0] + scattering.interreflection[1] * self._concavity
        )
        later_albedo += body_weight * (first_albedo.mean(1, keepdims=True) - later_albedo)
        specular_gain = scattering.specular[0] + scattering.specular[1] * later_albedo

        rgb = np.zeros_like(first_albedo)
        for light, strength in light_strengths.items():
            specular, linear, quadratic = self._light_coefficients[light]
            radiance = quadratic * later_albedo
            radiance += linear
            radiance *= first_albedo
            radiance += specular * specular_gain
            radiance *= strength * self._sky_tint if light == "sky" else strength
            rgb += radiance
        return rgb

    def _compute_stripe_coverage(
        self, stripe_mask: Array, scattering: ScatteringParameters
    ) -> Array:
        """Return the (2, n) stripe coverage that light meets at its first and later bounces."""
        texels = stripe_mask.take(self._texel_indices)
        subpixel_count = len(texels) - 1
        tip_start = 2 * subpixel_count // 3  # subpixels are sorted from hair root to hair tip
        shaft_sum, tip_sum = (
            np.add.reduce(rows, 0, np.uint16) for rows in (texels[:tip_start], texels[tip_start:-1])
        )
        root_coverage = (shaft_sum + tip_sum) * np.float32(1 / 255 / subpixel_count)
        premultiplied = root_coverage * self._alpha
        estimates = [
            root_coverage,
            *(
                self._blur_pixels(premultiplied, sigma) / blurred_alpha
                for sigma, blurred_alpha in self._blurred_alphas.items()
            ),
            texels[-1] * np.float32(1 / 255),
            tip_sum * np.float32(1 / 255 / (subpixel_count - tip_start)),
            root_coverage * (2 - root_coverage),
        ]
        weight_rows = (scattering.first_bounce_weights, scattering.later_bounce_weights)
        weights = np.array([(1 - sum(row), *row) for row in weight_rows], np.float32)
        return (weights @ np.stack(estimates)).clip(0, 1)

    def _blur_pixels(self, values: Array, sigma: float) -> Array:
        return blur_sparse(values, self.bake.pixel_indices, self.bake.alpha.shape, sigma)
