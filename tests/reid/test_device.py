"""Selection of the precision."""

import pytest
import torch

from reid.device import select_device


@pytest.mark.parametrize(
    ("platform", "capabilities", "precision", "expected_config"),
    [
        ("linux", {"amx_bf16": True}, "auto", "cpu bf16"),
        ("linux", {"bf16": True}, "auto", "cpu bf16"),
        ("linux", {"avx512_bf16": False}, "auto", "cpu fp32"),
        ("darwin", {"bf16": True}, "auto", "cpu fp32"),
        ("darwin", {"bf16": True}, "bf16", "cpu bf16"),
    ],
)
def test_auto_precision_is_bf16_only_with_hardware_support_outside_macos(
    monkeypatch, platform, capabilities, precision, expected_config
):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    with monkeypatch.context() as patch:
        patch.setattr("sys.platform", platform)
        device_config = select_device(use_gpu=False, precision=precision)
    assert str(device_config) == expected_config
