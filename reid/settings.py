"""Settings and presets of each training method.

Field names are keys of `--config` files and of model.json. A schedule position, such as `warm_up`,
is a fraction of the total step count.
"""

from typing import Annotated, Literal, Self, override

from pydantic import Field, model_validator

from synth.common.errors import TigersynthError
from synth.common.schema import CASE_INSENSITIVE, Fraction, StrictModel
from synth.config.layering import Presets, SettingsLayer
from synth.config.settings import Seed
from synth.config.species import SkinChart, load_species

type InputSizePixels = Annotated[int, Field(ge=32, le=1024, multiple_of=32)]
type CropSizePixels = Annotated[int, Field(ge=32, le=1024, multiple_of=16)]
type Coefficient = Annotated[float, Field(ge=0, le=1000)]
type GridCellCount = Annotated[int, Field(ge=1, le=16)]
type StepCount = Annotated[int, Field(ge=1, le=10**8)]
type Duration = Annotated[float, Field(gt=0, le=10**5)]
type LearningRate = Annotated[float, Field(gt=0, le=1)]
type AnchorCount = Annotated[int, Field(ge=1, le=100)]
type FractionBelowOne = Annotated[float, Field(ge=0, lt=1)]
type StrictFraction = Annotated[float, Field(gt=0, lt=1)]
type EncoderName = Annotated[Literal["layout", "pair", "clip"], CASE_INSENSITIVE]

BUNDLED_MODEL = "shipped"  # the `--model` value that selects the dense model in the package
RESNET_BACKBONE = "timm/resnet18.a1_in1k"
RESNET_STEM_LAYERS = ("conv1", "bn1", "layer1")
MOBILENET_BACKBONE = "timm/mobilenetv3_large_100.ra_in1k"
CLIP_BACKBONE = "openai/clip-vit-base-patch16"
DURATION_KEYS = ("minutes", "epochs", "steps")  # mutually exclusive


class TrainingSettings(StrictModel):
    """Settings common to all methods."""

    seed: Seed = 0
    minutes: Duration | None = None
    steps: StepCount | None = 1000
    epochs: Duration | None = None
    batch: Annotated[int, Field(ge=2, le=4096)] = 24  # images per step and process
    optimiser: Annotated[Literal["adamw", "adam", "sgd"], CASE_INSENSITIVE] = "adamw"
    learning_rate: LearningRate = 1e-3
    backbone_rate: Coefficient = 1  # multiplies `learning_rate` for backbone parameters
    bias_rate: Coefficient = 1  # multiplies `learning_rate` for biases
    weight_decay: Fraction = 0.03
    decay_biases: bool = False
    warm_up: Fraction = 0.04  # duration of the linear warm-up
    warm_from: Fraction = 0  # learning rate factor at the start of the warm-up
    drops: tuple[Fraction, ...] | None = None  # milestones of step decay; None is cosine decay
    precision: Annotated[Literal["auto", "fp32", "bf16", "fp16"], CASE_INSENSITIVE] = "auto"
    height: InputSizePixels = 128
    width: InputSizePixels = 224
    margin: Fraction = 0  # images are enlarged by this fraction, then cropped
    skew: Annotated[float, Field(ge=0, le=0.2)] = 0.04  # standard deviation of affine jitter
    tint: Annotated[float, Field(ge=0, le=0.5)] = 0  # standard deviation of colour jitter
    erasing: Fraction = 0  # probability of random erasing
    backbone: str = RESNET_BACKBONE  # a Hugging Face Hub name or a directory
    pretrained: bool = True
    fixed_layers: tuple[str, ...] = ()  # backbone modules that stay frozen
    validation_share: Annotated[float, Field(ge=0, le=0.5)] = 0.1
    real_share: StrictFraction | None = None  # fraction of a batch; None samples uniformly
    real_individuals: Annotated[float, Field(gt=0, le=1)] = 1  # fraction used for training
    synthetic_individuals: Annotated[int, Field(ge=0)] | None = None  # count; None uses all
    start: str | None = None  # the model that supplies the initial weights

    @property
    def dataset_batch(self) -> int:
        """The number of images per step that the loader reads from datasets."""
        return self.batch

    def list_backbones(self) -> list[str]:
        """Return the names of the pretrained models that these settings load."""
        return [self.backbone] if self.pretrained else []


class GroupedSettings(TrainingSettings):
    """Settings of methods whose batches hold several images per individual, for triplet mining."""

    per_individual: Annotated[int, Field(ge=2, le=64)] = 4  # images per individual in a batch
    triplet_margin: Coefficient = 0.3

    @model_validator(mode="after")
    def _check_batch_has_negatives(self) -> Self:
        if self.batch < 2 * self.per_individual:
            raise ValueError(
                f"a batch needs two individuals, but batch is {self.batch} and per_individual is "
                f"{self.per_individual}. Raise batch or lower per_individual"
            )
        return self


class CaptionedSettings(TrainingSettings):
    """Settings of methods that can encode captions."""

    encoder: EncoderName = "pair"
    text_backbone: str = "sentence-transformers/all-MiniLM-L6-v2"  # used by the "pair" encoder
    anchors: AnchorCount = 1  # k of the paper's anchor permutation
    removed: FractionBelowOne = 0  # probability that a minutia is dropped from a caption

    @property
    def reads_text(self) -> bool:
        """Whether the model takes captions as input."""
        return True

    @override
    def list_backbones(self) -> list[str]:
        if self.encoder == "layout":
            return []
        text_backbones = [self.text_backbone] if self.encoder == "pair" and self.reads_text else []
        return super().list_backbones() + text_backbones


class RetrievalSettings(CaptionedSettings):
    """Settings of text-to-image retrieval."""

    encoder: EncoderName = "layout"
    steps: StepCount | None = 3600
    anchors: AnchorCount = 6
    learning_rate: LearningRate = 4e-3
    height: InputSizePixels = 160
    width: InputSizePixels = 288
    channels: Annotated[int, Field(ge=4, le=256)] = 16  # of the first layer; the rest scale with it
    dense_weight: Coefficient = 6.0  # of the minutia position loss; 0 leaves the paper's loss alone
    head_start: Annotated[int, Field(ge=0)] = 200  # steps before InfoNCE starts; at most half


class TripletSettings(CaptionedSettings, GroupedSettings):
    """Settings of re-identification by triplet loss."""

    encoder: Annotated[Literal["pair", "clip"], CASE_INSENSITIVE] = "pair"
    inputs: Annotated[Literal["image", "text", "both"], CASE_INSENSITIVE] = "image"
    hardness: FractionBelowOne = 0.1

    @property
    @override
    def reads_text(self) -> bool:
        return self.inputs != "image"


class PgcflSettings(GroupedSettings):
    """Settings of pose-guided complementary feature learning."""

    branches: Annotated[int, Field(ge=0, le=4)] = 1  # complementary branches
    threshold: Fraction = 0.6  # normalised activation above which pixels are erased
    heading: bool = True  # whether to train the left/right classifiers
    features: Annotated[Literal["f11", "f21", "f32"], CASE_INSENSITIVE] = "f32"
    # The identity of a mirrored image; "none" disables mirroring.
    flip: Annotated[Literal["same", "new", "none"], CASE_INSENSITIVE] = "same"
    mirror_test: bool = True  # whether to append the mirrored image's embedding at test time
    d_block: bool = False  # whether to use ResNet-D shortcuts
    stages: Annotated[int, Field(ge=2, le=4)] = 4  # backbone stages to use
    grid: tuple[GridCellCount, GridCellCount] = (1, 1)  # pooled rows and columns of the last map
    dropout: FractionBelowOne = 0.5
    smoothing: Fraction = 0.1  # label smoothing
    frozen: Fraction = 0  # the backbones are frozen until this schedule position
    triplet_from: Fraction = 0.75  # the schedule position at which stage III starts
    keep_softmax: bool = True  # whether cross-entropy continues in stage III
    triplet_margin: Coefficient = 0.4

    @model_validator(mode="after")
    def _check_features_exist(self) -> Self:
        if self.features == "f21" and not self.branches:
            raise ValueError(
                'features = "f21" needs a complementary branch, but branches is 0. Raise branches '
                'or choose "f11" or "f32"'
            )
        return self


class DenseSettings(TrainingSettings):
    """Settings of the dense model. The defaults suit a CPU."""

    steps: StepCount | None = 3000
    batch: Annotated[int, Field(ge=4, le=1024, multiple_of=2)] = 16  # crops, in pairs
    frames: Annotated[int, Field(ge=0, le=1024)] = 6  # per step; 0 keeps the detector of `start`
    library_coats: Annotated[int, Field(ge=64, le=65_536, multiple_of=64)] = 1024
    dataset_share: StrictFraction = 0.25  # of the crops, if datasets are given; the rest are online
    real_share: StrictFraction | None = 0.5  # of those crops
    learning_rate: LearningRate = 2e-3
    backbone_rate: Coefficient = 0.4
    network: Annotated[Literal["full", "compact"], CASE_INSENSITIVE] = "full"
    detector: bool = True
    detector_only: bool = False  # keeps the flank network of `start` as it is
    detector_backbone: str = MOBILENET_BACKBONE
    height: CropSizePixels = 160
    width: CropSizePixels = 256
    channels: Annotated[int, Field(ge=8, le=512)] = 96  # of the decoder
    descriptor: Annotated[int, Field(ge=8, le=256)] = 64  # dimensions of a cell's descriptor
    descriptor_blocks: Annotated[int, Field(ge=0, le=8)] = 2  # each widens its receptive field
    chart: SkinChart = Field(default_factory=lambda: load_species().chart)

    @model_validator(mode="after")
    def _check_every_network_is_trained(self) -> Self:
        if self.detector_only and not (self.start and self.detector and self.frames):
            raise ValueError("detector_only needs --from, detector = true and frames above 0")
        if self.detector and not self.frames and not self.start:
            raise ValueError("frames is 0, which would leave the detector untrained")
        return self

    @property
    @override
    def dataset_batch(self) -> int:
        """The crops per step that come from datasets: at least two pairs."""
        return 2 * max(round(self.dataset_share * self.batch / 2), 2)

    @override
    def list_backbones(self) -> list[str]:
        has_detector = self.pretrained and self.detector
        return list(
            dict.fromkeys(super().list_backbones() + [self.detector_backbone] * has_detector)
        )


# A dense model that starts from another one takes these settings from it.
DENSE_ARCHITECTURE_KEYS = (
    "network", "backbone", "detector_backbone", "height", "width", "channels", "descriptor",
    "descriptor_blocks", "detector", "chart",
)  # fmt: skip

_CLIP_PAPER_VALUES: SettingsLayer = {
    "encoder": "clip", "backbone": CLIP_BACKBONE, "optimiser": "adam", "bias_rate": 2,
    "epochs": 50, "warm_up": 0.1, "batch": 16, "height": 256, "width": 256, "skew": 0,
}  # fmt: skip
_PAIR_ENCODER_VALUES: SettingsLayer = {
    "encoder": "pair",
    "learning_rate": 1e-3,
    "backbone_rate": 0.2,
    "fixed_layers": RESNET_STEM_LAYERS,
}
_SMALL_PGCFL_VALUES: SettingsLayer = {
    "fixed_layers": RESNET_STEM_LAYERS, "margin": 0.1, "tint": 0.15, "erasing": 0.5, "dropout": 0.2,
    "triplet_from": 0.3, "stages": 3, "grid": (2, 4), "flip": "none", "steps": 300,
}  # fmt: skip

PRESETS: dict[str, Presets] = {
    "retrieval": {
        "default": {},
        "draft": {"steps": 1200, "anchors": 1},
        "large": {"steps": 20_000, "batch": 64, "channels": 32},
        "pretrained": _PAIR_ENCODER_VALUES
        | {"anchors": 1, "steps": 1200}
        | {"dense_weight": 0, "batch": 16, "height": 128, "width": 224},
        "paper": _CLIP_PAPER_VALUES
        | {"learning_rate": 1e-5, "weight_decay": 4e-5, "warm_from": 0.1}
        | {"dense_weight": 0, "anchors": 6},
    },
    "triplet": {
        "default": _PAIR_ENCODER_VALUES | {"margin": 0.1, "tint": 0.15, "erasing": 0.5},
        "paper": _CLIP_PAPER_VALUES
        | {"learning_rate": 3e-4, "weight_decay": 5e-4, "decay_biases": True, "warm_from": 0.01},
    },
    "dense": {
        "default": {},
        "large": {
            "steps": 10_000, "batch": 128, "frames": 48, "library_coats": 4096,
            "height": 240, "width": 384,
        },
        "detector": {
            "start": BUNDLED_MODEL, "detector": True, "detector_only": True, "steps": 1800,
            "batch": 4, "frames": 12, "library_coats": 2048,
        },
        "finetune": {
            "start": BUNDLED_MODEL, "steps": 400, "learning_rate": 1e-4, "dataset_share": 0.75,
            "frames": 0, "library_coats": 256,
        },
    },
    "pgcfl": {
        "default": _SMALL_PGCFL_VALUES,
        "baseline": _SMALL_PGCFL_VALUES | {"branches": 0, "heading": False, "steps": 600},
        "paper": {
            "backbone": "timm/seresnet50.a1_in1k", "d_block": True, "height": 288, "width": 448,
            "margin": 0.125, "skew": 0, "erasing": 0.5, "optimiser": "sgd", "learning_rate": 0.01,
            "backbone_rate": 0.1, "weight_decay": 1e-4, "decay_biases": True, "batch": 10,
            "per_individual": 2, "keep_softmax": False,
            # 30 epochs of stage II, then 10 of stage III, whose length the paper does not specify.
            "epochs": 40, "frozen": 3 / 40, "warm_up": 3 / 40, "warm_from": 0.01,
            "drops": (20 / 40,), "triplet_from": 30 / 40,
        },
    },
}  # fmt: skip
SETTINGS_CLASSES: dict[str, type[TrainingSettings]] = {
    "retrieval": RetrievalSettings,
    "triplet": TripletSettings,
    "pgcfl": PgcflSettings,
    "dense": DenseSettings,
}


def list_preset_backbones(preset: str | None) -> list[str]:
    """Return the sorted names of the pretrained models that any method's `preset` can load.

    If `preset` is None, cover every preset except "paper", whose models are large.
    """
    preset_settings = [
        SETTINGS_CLASSES[method_name].model_validate(
            values | ({"inputs": "both"} if method_name == "triplet" else {})
        )
        for method_name, presets in PRESETS.items()
        for preset_name, values in presets.items()
        if (preset_name == preset.lower() if preset else preset_name != "paper")
    ]
    if not preset_settings:
        preset_names = sorted({name for presets in PRESETS.values() for name in presets})
        raise TigersynthError(
            f'no method has a preset "{preset}". Choose from {", ".join(preset_names)}'
        )
    return sorted({name for settings in preset_settings for name in settings.list_backbones()})
