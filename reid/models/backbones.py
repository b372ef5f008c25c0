"""Pretrained networks, loaded from the Hub or a directory, or rebuilt from a stored description.

timm, transformers and huggingface_hub are imported on first use, because that takes seconds.
"""

import contextlib
import json
import logging
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypedDict, cast

import safetensors.torch
from pydantic import Field, PositiveFloat

from reid.device import CPU_FP32
from synth.common.errors import TigersynthError
from synth.common.schema import PartialModel, validate_model
from synth.io.atomic import create_partial_path, remove_partial_files
from synth.io.json_files import read_json

logger = logging.getLogger(__name__)

TIMM_FILE_NAMES = ("config.json", "model.safetensors")
MAX_CAUSE_LENGTH = 160  # characters of a library's error that our message quotes


class ChannelStatistics(NamedTuple):
    """The RGB mean and standard deviation that a network expects, for values from 0 to 1."""

    mean: tuple[float, float, float]
    std: tuple[float, float, float]


IMAGENET_STATISTICS = ChannelStatistics((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


class ConvnetConfig(PartialModel):
    """The values of a timm checkpoint's config.json that rebuild its network and its input."""

    architecture: str
    num_classes: Annotated[int, Field(ge=0)] | None = None  # None is the architecture's default
    mean: tuple[float, float, float] = IMAGENET_STATISTICS.mean
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = IMAGENET_STATISTICS.std


class ConvnetDescription(TypedDict, total=False):
    """A stored `ConvnetConfig`, without its default values."""

    architecture: str
    num_classes: int
    mean: list[float]
    std: list[float]


class TransformerDescription(TypedDict):
    """What rebuilds a `transformers` model and its tokenizer offline."""

    config: dict[str, Any]  # the model's config.json
    words: str  # the serialised tokenizer


# By backbone name. A string is the architecture of a `ConvnetConfig` that has only default values.
type BackboneDescriptions = dict[str, str | ConvnetDescription | TransformerDescription]


class BackboneFactory:
    """Creates backbones, and records a description from which each can be rebuilt offline."""

    def __init__(
        self,
        descriptions: BackboneDescriptions | None = None,
        weights_directory: Path | None = None,
    ) -> None:
        """Set where backbones come from.

        Args:
            descriptions: From a stored model. These backbones are rebuilt with random weights,
                which the caller replaces.
            weights_directory: The output of `fetch_backbone`. If given, the Hub is never contacted.
        """
        self.descriptions = dict(descriptions or {})
        self._stored_names = set(self.descriptions)
        self._weights_directory = weights_directory

    def create_convnet(self, name: str, pretrained: bool) -> tuple[Any, ChannelStatistics]:
        """Return the timm network `name`, and the input statistics that its weights expect.

        Without `pretrained`, the weights are random and the statistics are ImageNet's.
        """
        if name in self._stored_names or not pretrained:
            description = self.descriptions.setdefault(name, Path(name).name.split(".")[0])
            values = {"architecture": description} if isinstance(description, str) else description
            config = validate_model(ConvnetConfig, values, f"the stored backbone {name}")
            network = _build_convnet(name, config)
        else:
            with _translate_load_errors(name):
                config_path, weights_path = _locate_timm_files(self._resolve_source(name))
                config = _read_convnet_config(config_path)
                network = _build_convnet(name, config)
                network.load_state_dict(safetensors.torch.load_file(weights_path))
            self.descriptions[name] = _describe_convnet(config)
        return network, ChannelStatistics(config.mean, config.std)

    def create_transformer(self, name: str) -> tuple[Any, Any]:
        """Return the fp32 transformer `name`, and a tokenizer that neither truncates nor pads."""
        from tokenizers import Tokenizer
        from transformers import AutoConfig, AutoModel

        if name in self._stored_names:
            description = cast(TransformerDescription, self.descriptions[name])
            network = AutoModel.from_config(AutoConfig.for_model(**description["config"]))
        else:
            with _translate_load_errors(name):
                network, pretrained_tokenizer = _load_transformer(self._resolve_source(name))
            description = self.descriptions[name] = TransformerDescription(
                config=json.loads(network.config.to_json_string(use_diff=False)),
                words=pretrained_tokenizer.backend_tokenizer.to_str(),
            )
        tokenizer = Tokenizer.from_str(description["words"])
        tokenizer.no_truncation()
        tokenizer.no_padding()
        return network.float(), tokenizer

    def _resolve_source(self, name: str) -> str:
        """Return the directory or Hub name to load the backbone `name` from."""
        if self._weights_directory is None or Path(name).is_dir():
            return name
        if not (self._weights_directory / name).is_dir():
            raise TigersynthError(
                f"--weights {self._weights_directory} lacks {name}. Run: tigersynth fetch {name}"
            )
        return str(self._weights_directory / name)


def fetch_backbone(name: str, output_directory: Path) -> None:
    """Atomically copy the Hub model `name` to `output_directory / name`, unless it is there."""
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise TigersynthError(f'"{name}" is not a name on the Hub, such as timm/resnet18.a1_in1k')
    target_directory = output_directory / name
    if target_directory.is_dir():
        return
    partial_directory = create_partial_path(target_directory)
    partial_directory.mkdir(parents=True)
    try:
        with _translate_load_errors(name), CPU_FP32.fork_rng():
            if name.startswith("timm/"):
                for path in _locate_timm_files(name):
                    shutil.copyfile(path, partial_directory / path.name)
            else:
                for component in _load_transformer(name):
                    component.save_pretrained(partial_directory)
            if not target_directory.is_dir():  # a concurrent command may have finished first
                partial_directory.rename(target_directory)
    finally:
        shutil.rmtree(partial_directory, ignore_errors=True)
    remove_partial_files(target_directory)


def _read_convnet_config(config_path: Path) -> ConvnetConfig:
    """Read a timm config.json. Older ones have the keys of "pretrained_cfg" at the top level."""
    values = read_json(config_path)
    if isinstance(values, dict):
        if model_args := values.get("model_args"):
            logger.warning("%s: model_args %s are not applied", config_path, model_args)
        if isinstance(values.get("pretrained_cfg"), dict):
            values = values["pretrained_cfg"] | values
    return validate_model(ConvnetConfig, values, config_path)


def _build_convnet(name: str, config: ConvnetConfig) -> Any:
    """Return the network of `config` with random weights. `name` appears in errors."""
    import timm

    if not timm.is_model(config.architecture):
        raise TigersynthError(
            f'backbone "{name}": timm has no architecture "{config.architecture}"'
        )
    return timm.create_model(config.architecture, num_classes=config.num_classes)


def _describe_convnet(config: ConvnetConfig) -> str | ConvnetDescription:
    """Return the shortest description of `config`. Releases up to 0.2.0 read only a string."""
    import timm

    description = config.model_dump(mode="json", exclude_defaults=True)
    default_config = timm.models.get_pretrained_cfg(config.architecture)
    if default_config and config.num_classes == default_config.num_classes:
        del description["num_classes"]
    return cast(ConvnetDescription, description) if len(description) > 1 else config.architecture


def _locate_timm_files(source: str) -> list[Path]:
    """Return local paths of `TIMM_FILE_NAMES`, downloading them unless `source` is a directory."""
    from huggingface_hub import hf_hub_download

    if Path(source).is_dir():
        return [Path(source) / file_name for file_name in TIMM_FILE_NAMES]
    return [Path(hf_hub_download(source, file_name)) for file_name in TIMM_FILE_NAMES]


def _load_transformer(source: str) -> tuple[Any, Any]:
    """Return the pretrained network and tokenizer at `source`, without running its code."""
    from transformers import AutoModel, AutoTokenizer

    network, loading_info = AutoModel.from_pretrained(
        source, use_safetensors=True, output_loading_info=True, trust_remote_code=False
    )
    if missing_keys := [key for key in loading_info["missing_keys"] if "pooler" not in key]:
        raise ValueError(f"its weights lack {min(missing_keys)}")
    return network, AutoTokenizer.from_pretrained(source, trust_remote_code=False)


@contextlib.contextmanager
def _translate_load_errors(name: str) -> Iterator[None]:
    """Convert a library's failure to load the backbone `name` into a `TigersynthError`."""
    try:
        yield
    except (OSError, ValueError, KeyError, RuntimeError, safetensors.SafetensorError) as error:
        cause = str(error).strip().partition("\n")[0][:MAX_CAUSE_LENGTH].rstrip(".")
        raise TigersynthError(
            f"cannot load the backbone {name} ({cause}). If this machine is offline, run "
            f'"tigersynth fetch {name}" on another, and pass its output directory as --weights'
        ) from error
