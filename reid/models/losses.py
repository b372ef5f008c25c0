"""Scalar losses that several methods share."""

import torch
from torch import Tensor
from torch.nn import functional


def compute_info_nce_loss(
    image_embeddings: Tensor, text_embeddings: Tensor, class_indices: Tensor, logit_scale: Tensor
) -> Tensor:
    """Return the symmetric InfoNCE loss of paired (batch, dimensions) embeddings.

    All pairs with equal (batch,) `class_indices` are positives. `logit_scale` is the inverse
    temperature.
    """
    logits = logit_scale * image_embeddings @ text_embeddings.T
    is_positive = (class_indices[:, None] == class_indices).float()
    targets = is_positive / is_positive.sum(1, keepdim=True)
    return (
        functional.cross_entropy(logits, targets) + functional.cross_entropy(logits.T, targets)
    ) / 2


def compute_triplet_loss(
    embeddings: Tensor, class_indices: Tensor, margin: float, hardness: float = 0
) -> Tensor:
    """Return the batch-hard triplet loss.

    Args:
        embeddings: (batch, dimensions) points, compared by Euclidean distance.
        class_indices: (batch,) individual of each point.
        margin: The required gap between the farthest positive and the nearest negative.
        hardness: Positive distances are scaled by 1 + `hardness`, negative ones by 1 - `hardness`.
    """
    distances = (embeddings[:, None] - embeddings).square().sum(-1).clamp(1e-12).sqrt()
    is_positive = class_indices[:, None] == class_indices
    positive_distances = distances.masked_fill(~is_positive, 0).amax(1) * (1 + hardness)
    negative_distances = distances.masked_fill(is_positive, torch.inf).amin(1) * (1 - hardness)
    return (positive_distances - negative_distances + margin).relu().mean()


def compute_side_loss(logits: Tensor, side_signs: Tensor) -> Tensor:
    """Return the logistic loss of (batch,) `logits` for the right flank.

    `side_signs` is -1 for left, 1 for right, and 0 for unknown, which contributes no loss.
    """
    return (functional.softplus(-logits * side_signs) * side_signs.abs()).mean()
