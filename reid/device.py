"""Selection of the PyTorch device and precision, and scoped use of PyTorch's random state."""

import contextlib
import os
import sys
from dataclasses import dataclass
from typing import override

import torch

from synth.common.errors import TigersynthError

DTYPE_BY_PRECISION = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
BF16_CPU_CAPABILITIES = ("avx512_bf16", "amx_bf16", "bf16")


@dataclass(frozen=True)
class DeviceConfig:
    """A device, and the dtype that autocast uses on it."""

    device: torch.device
    dtype: torch.dtype

    def autocast(self) -> contextlib.AbstractContextManager[object]:
        """Return a mixed-precision context, which does nothing if `dtype` is float32."""
        if self.dtype == torch.float32:
            return contextlib.nullcontext()
        return torch.autocast(self.device.type, self.dtype)

    def fork_rng(self) -> contextlib.AbstractContextManager[object]:
        """Return a context that restores the CPU's and this device's random state on exit."""
        if self.device.type == "cpu":
            return torch.random.fork_rng([])
        return torch.random.fork_rng([self.device], device_type=self.device.type)

    def seed_rng(self, seed: int) -> None:
        """Seed the generators that `fork_rng` restores; `torch.manual_seed` seeds every GPU."""
        torch.default_generator.manual_seed(seed)
        if self.device.type != "cpu":
            torch.get_device_module(self.device).manual_seed(seed)

    @override
    def __str__(self) -> str:
        precision = next(name for name, dtype in DTYPE_BY_PRECISION.items() if dtype == self.dtype)
        return f"{self.device.type} {precision}"


CPU_FP32 = DeviceConfig(torch.device("cpu"), torch.float32)


def select_device(use_gpu: bool, precision: str = "auto") -> DeviceConfig:
    """Select the CPU or, if `use_gpu`, this process's CUDA or Apple GPU.

    `precision` is "fp32", "bf16", "fp16", or "auto" for the fastest that the device supports.
    """
    if not use_gpu:
        device, auto_precision = torch.device("cpu"), "bf16" if has_fast_cpu_bf16() else "fp32"
    elif torch.cuda.is_available():
        device = _select_cuda_device()
        has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
        auto_precision = "bf16" if has_bf16 else "fp16"
    elif torch.backends.mps.is_available():
        device, auto_precision = torch.device("mps"), "fp16"
    else:
        raise TigersynthError(
            "PyTorch finds no usable CUDA or Apple GPU. Check the driver, or omit --gpu"
        )
    dtype = DTYPE_BY_PRECISION[auto_precision if precision == "auto" else precision]
    return DeviceConfig(device, dtype)


def has_fast_cpu_bf16() -> bool:
    """Return whether the CPU runs bf16 in hardware. Emulated bf16 is slower than fp32."""
    # Apple CPUs report bf16 instructions, but that does not imply fast bf16 kernels in PyTorch.
    if sys.platform == "darwin":
        return False
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in BF16_CPU_CAPABILITIES)


def _select_cuda_device() -> torch.device:
    """Return the GPU that torchrun assigned to this process, or else the caller's current GPU."""
    if "LOCAL_RANK" in os.environ:
        local_rank, gpu_count = int(os.environ["LOCAL_RANK"]), torch.cuda.device_count()
        if local_rank >= gpu_count:
            raise TigersynthError(
                f"the process with LOCAL_RANK={local_rank} has no GPU of its own. "
                f"Set torchrun's --nproc-per-node to at most {gpu_count}"
            )
        torch.cuda.set_device(local_rank)
    return torch.device("cuda", torch.cuda.current_device())
