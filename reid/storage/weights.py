"""Weights and checkpoints: safetensors files with a JSON header and a checksum."""

import json
import zlib
from pathlib import Path
from typing import NotRequired, TypedDict

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from reid.models.backbones import BackboneDescriptions
from synth.common.errors import TigersynthError
from synth.io.atomic import write_bytes

HEADER_KEY = "notes"  # in the safetensors metadata
CHECKSUM_KEY = "crc32"  # in the header

type LogRow = dict[str, float]  # "step", each loss by name, and any validation metrics


class TensorHeader(TypedDict):
    """The JSON stored with the tensors. Only a checkpoint has the optional keys."""

    step: NotRequired[int]  # number of completed steps
    log: NotRequired[list[LogRow]]
    scaler: NotRequired[dict[str, float]]  # GradScaler state; empty unless training in fp16
    backbones: BackboneDescriptions


def write_tensors(path: Path, tensors: dict[str, Tensor], header: TensorHeader) -> None:
    """Atomically write `tensors`, `header` and a checksum of both to `path`."""
    cpu_tensors = {key: tensor.detach().cpu().contiguous() for key, tensor in tensors.items()}
    header_json = json.dumps({**header, CHECKSUM_KEY: _compute_checksum(cpu_tensors, header)})
    write_bytes(path, safetensors.torch.save(cpu_tensors, {HEADER_KEY: header_json}))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], TensorHeader]:
    """Return the CPU tensors and the header of `path`, or raise if the file is damaged."""
    try:
        with safe_open(path, "pt") as file:
            tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
            header = json.loads(file.metadata()[HEADER_KEY])
        if CHECKSUM_KEY in header:  # optional in format 1
            stored_checksum = header.pop(CHECKSUM_KEY)
            if stored_checksum != _compute_checksum(tensors, header):
                raise ValueError(f"the contents do not match the checksum {stored_checksum}")
    except (SafetensorError, ValueError, KeyError, TypeError) as error:
        raise TigersynthError(f"{path} is damaged. Delete it and train again") from error
    return tensors, header


def _compute_checksum(tensors: dict[str, Tensor], header: TensorHeader) -> int:
    checksum = zlib.crc32(json.dumps([header, sorted(tensors)]).encode())
    for key in sorted(tensors):
        checksum = zlib.crc32(tensors[key].reshape(-1).view(torch.uint8).numpy().data, checksum)
    return checksum
