"""The settings of `generate` and `render`, with their defaults, limits and presets.

Field names are keys of `--config` files and of run.json.
"""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, model_validator

from synth.common.schema import CASE_INSENSITIVE, Fraction, PositiveRange, StrictModel
from synth.config.layering import Presets

Seed = Annotated[int, Field(ge=0, lt=2**63)]
SampleCount = Annotated[int, Field(ge=1, le=4096)]


class AugmentationSettings(StrictModel):
    """The random warps that the template library applies. Distances are in template pixels."""

    jitter: Annotated[float, Field(ge=0, le=30)] = 4  # of the homography's control points
    drag: Annotated[float, Field(ge=0, le=30)] = 7  # the local warp's maximum offset per axis
    drag_radius: Annotated[float, Field(ge=1, le=200)] = 50
    drag_strength: Annotated[float, Field(gt=0)] = 200
    shift: Annotated[float, Field(ge=0, le=30)] = 15  # the maximum translation
    scale: PositiveRange = (0.8, 1.2)
    rotation: Annotated[float, Field(ge=0, le=30)] = 3  # maximum degrees in either direction


class GenerateSettings(StrictModel):
    """The `[generate]` section."""

    individuals: Annotated[int, Field(ge=1, le=1_000_000)]
    seed: Seed = 0
    pixels_per_metre: Annotated[int, Field(ge=192, le=1024)] = 256  # of the stripe maps
    validation_share: Annotated[float, Field(ge=0, le=0.45)] = 0.1  # the fraction in this split
    test_share: Annotated[float, Field(ge=0, le=0.45)] = 0.1
    augmentation: AugmentationSettings = AugmentationSettings()


class LightingWeights(StrictModel):
    """The relative sampling weight of each lighting condition."""

    sun: NonNegativeFloat = 28
    overcast: NonNegativeFloat = 30
    dappled: NonNegativeFloat = 16
    dusk: NonNegativeFloat = 10
    flash: NonNegativeFloat = 6
    infrared: NonNegativeFloat = 10

    @model_validator(mode="after")
    def _check_weights(self) -> Self:
        if not any(weight for _, weight in self):
            raise ValueError("at least one kind needs a weight above 0")
        return self


class TrapSettings(StrictModel):
    """The simulated camera trap. Each `Fraction` is the fraction of all images that it affects."""

    lighting: LightingWeights = LightingWeights()
    occluded: Fraction = 0.25
    cut_by_frame: Fraction = 0.12
    shadow: bool = True
    tilt: Annotated[float, Field(ge=0, le=30)] = 4  # maximum degrees in either direction
    harmonise: bool = True
    sensor: bool = True  # exposure, white balance, defocus, sharpening, sensor noise and JPEG
    downscale: Annotated[float, Field(ge=0.25, le=1)] = 0.7
    noise: Annotated[float, Field(ge=0, le=1)] = 0.07  # the noise level of `noisy` images
    noisy: Fraction = 0.2
    motion_radius: Annotated[int, Field(ge=1, le=30)] = 3  # blur of `moving` images, in pixels
    moving: Fraction = 0.1


class RenderSettings(StrictModel):
    """The `[render]` section."""

    views: Annotated[int, Field(ge=1, le=1000)] = 12  # images per individual
    scenes: Annotated[int, Field(ge=3, le=1_000_000)] | None = None
    pictures_per_scene: Annotated[int, Field(ge=1)] = 100  # sets the count if `scenes` is None
    cameras_per_pose: Literal[1, 6] = 1  # consecutive scenes that share a body, pose and sun
    share_backgrounds: bool = False  # whether every split samples from all backgrounds
    size: Annotated[int, Field(ge=64, le=2048)] = 440  # the animal's traced length in pixels
    framing: Annotated[Literal["crop", "frame"], CASE_INSENSITIVE] = "crop"
    backend: Annotated[Literal["blender", "houdini"], CASE_INSENSITIVE] = "blender"
    exact: bool = False  # path-trace every image instead of shading it from a bake
    exact_samples: SampleCount = 128
    subpixels: Annotated[int, Field(ge=1, le=12)] = 6  # per axis; a bake traces one path in each
    hairs: Annotated[int, Field(ge=1000, le=2_000_000)] = 200_000
    groom: Annotated[Literal["fur", "paper_fur"], CASE_INSENSITIVE] = "fur"
    trap: TrapSettings = TrapSettings()


GENERATE_PRESETS: Presets = {
    "default": {},
    "paper": {"augmentation": {"rotation": 15}},
}
RENDER_PRESETS: Presets = {
    "default": {},
    "diverse": {"pictures_per_scene": 12, "subpixels": 3},
    "draft": {"size": 320, "subpixels": 3, "hairs": 60_000},
    "paper": {
        "exact": True,
        "cameras_per_pose": 6,
        "subpixels": 5,  # with `exact`, bakes provide only the labels
        "groom": "paper_fur",
        "trap": {
            "lighting": {"overcast": 0, "dappled": 0, "dusk": 0, "flash": 0, "infrared": 0},
            "occluded": 0,
            "cut_by_frame": 0,
            "shadow": False,
            "tilt": 0,
            "sensor": False,
        },
    },
}
