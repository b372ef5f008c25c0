"""Parameter groups, the optimiser and the learning rate schedule."""

import math

import torch
from torch import Tensor

from reid.models.base import ReidModel
from reid.settings import TrainingSettings

MOMENTUM = 0.9  # of SGD, and beta1 of AdamW
ADAMW_BETA2 = 0.98
STEP_DECAY_FACTOR = 0.1


def create_optimiser(model: ReidModel) -> torch.optim.Optimizer:
    """Return the optimiser that `model.settings` specifies.

    Each parameter group has a `peak_lr`, which the schedule scales at every step. A checkpoint
    stores optimiser state by parameter index, so the order of groups and parameters is fixed.
    """
    settings = model.settings
    parameters_by_group: dict[tuple[float, float], list[Tensor]] = {}
    for name, parameter in model.named_parameters():
        if not parameter.requires_grad:
            continue
        is_bias = name.endswith("bias")
        peak_lr = settings.learning_rate * (settings.backbone_rate if "backbone" in name else 1)
        peak_lr *= settings.bias_rate if is_bias else 1
        is_decay_exempt = parameter.ndim < 2 if settings.optimiser == "adamw" else is_bias
        weight_decay = settings.weight_decay if settings.decay_biases or not is_decay_exempt else 0
        parameters_by_group.setdefault((peak_lr, weight_decay), []).append(parameter)
    groups = [
        {"params": parameters, "peak_lr": peak_lr, "weight_decay": weight_decay}
        for (peak_lr, weight_decay), parameters in parameters_by_group.items()
    ]
    if settings.optimiser == "sgd":
        return torch.optim.SGD(groups, momentum=MOMENTUM)
    if settings.optimiser == "adam":
        return torch.optim.Adam(groups, fused=True)
    return torch.optim.AdamW(groups, betas=(MOMENTUM, ADAMW_BETA2), fused=True)


def compute_learning_rate_factor(settings: TrainingSettings, progress_fraction: float) -> float:
    """Return the multiplier of the peak learning rate after `progress_fraction` of the steps."""
    warm_up_progress = min(progress_fraction / settings.warm_up, 1) if settings.warm_up else 1
    warm_up_factor = settings.warm_from + (1 - settings.warm_from) * warm_up_progress
    if settings.drops is None:
        return warm_up_factor * (1 + math.cos(math.pi * progress_fraction)) / 2
    decay_count = sum(progress_fraction >= milestone for milestone in settings.drops)
    return warm_up_factor * STEP_DECAY_FACTOR**decay_count
