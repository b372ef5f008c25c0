"""Minutia detection as a density over a grid of cells: the targets, the head and the loss."""

import numpy as np
import torch
from torch import Tensor, nn

from reid.data.samples import MINUTIA_CLASS_COLUMN, MINUTIA_U_COLUMN, MINUTIA_XY_COLUMNS
from reid.data.synthetic import MINUTIA_CLASS_COUNT
from reid.settings import TrainingSettings
from synth.common.arrays import Array
from synth.compositing.framing import apply_affine

CELL_SIZE_PIXELS = 8
TARGET_SIGMA_CELLS = (0.5, 0.8)  # (x, y) of the Gaussian around each minutia
CLASS_LOSS_WEIGHTS = (0.4, 1.0, 1.0, 1.0) * 2  # ridges are frequent and carry little information
INITIAL_LOG_DENSITIES = (-4.5, -6.0, -7.0, -6.0) * 2
U_ERROR_SCALE_METRES = 0.15  # the chart error that adds 1 to the loss


def compute_density_targets(
    minutiae: Array, affine: Array, settings: TrainingSettings
) -> dict[str, Array]:
    """Return the targets of `compute_density_loss` for one image, by batch key.

    Args:
        minutiae: (n, 4) with the columns of `RenderLabels.minutiae`.
        affine: (2, 3) map from image pixels to input pixels.
        settings: Supplies the input size.

    Returns:
        "density": (MINUTIA_CLASS_COUNT, rows, columns), in which each minutia sums to 1.
        "cell_u": (rows, columns) density-weighted mean of the minutiae's chart u, in metres.
    """
    points = np.c_[apply_affine(affine, minutiae[:, MINUTIA_XY_COLUMNS]), minutiae[:, 2:]]
    grid_shape = (settings.height // CELL_SIZE_PIXELS, settings.width // CELL_SIZE_PIXELS)
    density, cell_u = splat_minutiae(torch.from_numpy(points).float()[None], grid_shape)
    return {"density": density[0].numpy(), "cell_u": cell_u[0].numpy()}


def build_density_head(in_channels: int) -> nn.Conv2d:
    """Return a 1×1 convolution that predicts the log density of each minutia class."""
    head = nn.Conv2d(in_channels, MINUTIA_CLASS_COUNT, 1)
    assert head.bias is not None
    with torch.no_grad():
        head.weight *= 0.3
        head.bias.copy_(torch.tensor(INITIAL_LOG_DENSITIES))
    return head


def compute_density_loss(
    log_density: Tensor, chart_u: Tensor, target_density: Tensor, target_u: Tensor
) -> Tensor:
    """Return the Poisson deviance plus the L1 error in chart u, per target minutia.

    Args:
        log_density: (batch, MINUTIA_CLASS_COUNT, rows, columns) prediction.
        chart_u: (batch, rows, columns) prediction, in metres.
        target_density: The collated "density" of `compute_density_targets`.
        target_u: The collated "cell_u" of `compute_density_targets`.
    """
    class_weights = torch.tensor(CLASS_LOSS_WEIGHTS, device=log_density.device)[:, None, None]
    poisson_loss = (
        log_density.exp()
        - target_density * (log_density + 1)
        + target_density.xlogy(target_density)
    )
    u_loss = (target_density.sum(1) * (chart_u - target_u).abs()).sum() / U_ERROR_SCALE_METRES
    return (2 * (class_weights * poisson_loss).sum() + u_loss) / target_density.sum().clamp(min=1)


def splat_minutiae(minutiae: Tensor, grid_shape: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """Return the targets of `compute_density_loss`.

    Args:
        minutiae: (batch, n, 4) input pixel x and y, class, and chart u. Class -1 is padding.
        grid_shape: The rows and columns of cells.

    Returns:
        The (batch, MINUTIA_CLASS_COUNT, rows, columns) density, in which each minutia sums to 1,
        and the (batch, rows, columns) density-weighted mean of the minutiae's u, in metres.
    """
    cell_points = (minutiae[..., MINUTIA_XY_COLUMNS] + 0.5) / CELL_SIZE_PIXELS - 0.5
    profiles = []
    for size, centres, sigma in zip(grid_shape[::-1], cell_points.unbind(-1), TARGET_SIGMA_CELLS):
        offsets = (torch.arange(size, device=minutiae.device) - centres[..., None]) / sigma
        # The cut-off avoids denormal floats, which are slow on a CPU.
        profiles.append((-0.5 * offsets.square()).exp() * (offsets.abs() < 5) / sigma)
    gaussians = profiles[1][..., None] * profiles[0][..., None, :] / (2 * torch.pi)
    class_indices = torch.arange(MINUTIA_CLASS_COUNT, device=minutiae.device)
    one_hot = (minutiae[..., MINUTIA_CLASS_COLUMN, None] == class_indices).float()
    density = torch.einsum("bnc,bnyx->bcyx", one_hot, gaussians)
    weighted_u = torch.einsum(
        "bn,bnyx->byx", one_hot.sum(2) * minutiae[..., MINUTIA_U_COLUMN], gaussians
    )
    return density, weighted_u / density.sum(1).clamp(min=1e-12)
