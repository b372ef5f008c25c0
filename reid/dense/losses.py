"""The losses of the flank network."""

import torch
from torch import Tensor
from torch.nn import functional

from reid.dense.flank_network import FINE_PIXELS_PER_CELL, FINE_STRIDE_PIXELS, FlankMaps
from reid.models.minutia_density import (
    CELL_SIZE_PIXELS,
    U_ERROR_SCALE_METRES,
    compute_density_loss,
    splat_minutiae,
)
from synth.online.sampler import Crops

TEMPERATURE = 0.07
ANCHOR_COUNT = 96  # points of the skin chart at which every crop is compared
NEGATIVES_PER_ANCHOR = 2  # nearest cells, in each crop of another coat
MAX_ANCHOR_DISTANCE_METRES = 0.06
POSITIVE_RADIUS_METRES = 0.04
NEGATIVE_RADIUS_METRES = 0.09  # a nearer cell is too similar to count as a negative
PAIR_TEMPERATURE = 0.025
PAIR_CELL_FRACTION = 0.3  # of the cells of a crop
OFF_COAT_METRES = 99.0
EXCLUDED_LOGIT = -100.0


def compute_map_losses(maps: FlankMaps, crops: Crops) -> dict[str, Tensor]:
    """Return the named losses of every map but the descriptors and their matchability."""
    cross_entropy = functional.binary_cross_entropy_with_logits
    coat, stripes = (
        functional.avg_pool2d(mask, FINE_STRIDE_PIXELS)[:, 0]
        for mask in (crops.coat, crops.stripes)
    )
    is_coat, skin = _pool_to_cells(crops)
    stripe_errors = cross_entropy(maps.stripe_logits, stripes, reduction="none")
    skin_errors = (maps.skin_coordinates - skin.abs()).abs().sum(1) / U_ERROR_SCALE_METRES
    side_errors = functional.softplus(-maps.side_logits * crops.side_signs[:, None, None])
    density, target_u = splat_minutiae(crops.minutiae, maps.side_logits.shape[1:])
    is_known = crops.has_minutiae[:, None, None, None]
    return {
        "coat": 4 * cross_entropy(maps.coat_logits, coat),
        "stripe": 6 * _average(stripe_errors, coat),
        "skin": 0.7 * _average(skin_errors, is_coat),
        "side": 0.5 * _average(side_errors, is_coat),
        "tiger": cross_entropy(maps.tiger_logits, crops.is_tiger.float()),
        "minutiae": 0.3
        * compute_density_loss(
            maps.log_density.masked_fill(~is_known, -30),
            maps.skin_coordinates[:, 0],
            density * is_known,
            target_u,
        ),
    }


def compute_descriptor_losses(
    descriptor_maps: Tensor, matchability_logits: Tensor, crops: Crops
) -> dict[str, Tensor]:
    """Return InfoNCE, in which a cell must find its point of skin in the other crop of its pair.

    Every crop is compared at the same points of the skin chart, so the negatives include that very
    point on every other coat. Position on the body then gains a descriptor nothing.

    Args:
        descriptor_maps: (n, d, rows, columns) unit vectors.
        matchability_logits: (n, rows, columns) predictions that a cell finds its match.
        crops: The labels.
    """
    is_coat, skin = _pool_to_cells(crops)
    is_usable = (is_coat & (skin[:, 1] > 0) & crops.is_tiger[:, None, None]).flatten(1)
    descriptors, skin = descriptor_maps.flatten(2).mT, skin.flatten(2).mT
    skin = skin.masked_fill(~is_usable[..., None], OFF_COAT_METRES)
    stripe_density = functional.avg_pool2d(crops.stripes, CELL_SIZE_PIXELS).flatten(1)
    weights = (is_usable * (0.15 + stripe_density)).flatten() + 1e-9
    points = skin.flatten(0, 1)[torch.multinomial(weights, ANCHOR_COUNT, replacement=True)]
    distances, cells = _measure_distances(points[None], skin).topk(
        NEGATIVES_PER_ANCHOR, largest=False
    )
    crop_indices = torch.arange(len(skin), device=skin.device)
    partners, anchor_cells = crop_indices ^ 1, (crop_indices[:, None], cells[..., 0])
    anchors = descriptors[anchor_cells] / TEMPERATURE
    is_anchor = (distances[..., 0] < MAX_ANCHOR_DISTANCE_METRES) & is_usable[anchor_cells]

    partner_distances = _measure_distances(skin[anchor_cells], skin[partners])
    is_positive = partner_distances < POSITIVE_RADIUS_METRES
    is_negative = partner_distances > NEGATIVE_RADIUS_METRES
    partner_logits = anchors @ descriptors[partners].mT
    positive = partner_logits.masked_fill(~is_positive, EXCLUDED_LOGIT).logsumexp(2)
    own_negative = partner_logits.masked_fill(~is_negative, EXCLUDED_LOGIT).logsumexp(2)

    # First crops are compared with second crops, and the reverse: (2, pairs, anchors, pairs).
    keys = descriptors[crop_indices[:, None, None], cells][partners]
    by_view = (values.unflatten(0, (-1, 2)).transpose(0, 1) for values in (anchors, keys))
    queries, keys = (values.reshape(2, -1, values.shape[-1]) for values in by_view)
    pair_count = len(skin) // 2
    cross_logits = (queries @ keys.mT).view(2, pair_count, ANCHOR_COUNT, pair_count, -1)
    is_same_coat = torch.eye(pair_count, dtype=torch.bool, device=skin.device)[:, None]
    # A logit is at most 1 / TEMPERATURE, so its exponential cannot overflow.
    cross_negative = cross_logits.exp().sum(4).masked_fill(is_same_coat, 1e-9).sum(3).log()
    negative = own_negative.logaddexp(cross_negative.transpose(0, 1).flatten(0, 1))

    errors = functional.softplus(negative - positive)
    is_covisible = is_anchor & is_positive.any(2)
    matchability_logits = matchability_logits.flatten(1)
    matchability_errors = functional.binary_cross_entropy_with_logits(
        matchability_logits[anchor_cells],
        (is_covisible * (-errors).exp().sqrt()).detach(),
        reduction="none",
    )
    unusable_errors = functional.softplus(matchability_logits)
    return {
        "descriptor": _average(errors, is_covisible),
        "matchability": _average(matchability_errors, is_anchor)
        + 0.2 * _average(unusable_errors, ~is_usable & crops.is_tiger[:, None]),
    }


def compute_pair_loss(maps: FlankMaps, class_indices: Tensor, side_signs: Tensor) -> Tensor:
    """Return the loss of photographs, of which only the individual and perhaps the side is known.

    A crop must be more similar to the crops of its own flank than to those of other individuals.
    Similarity is the mean, over its most matchable cells, of the best cosine in the other crop.

    Args:
        maps: The network's output for n crops.
        class_indices: (n,) the individual of each crop. One individual may hold both flanks.
        side_signs: (n,) -1 for a left flank, and 1 for a right one.
    """
    coverage = functional.avg_pool2d(maps.coat_logits.sigmoid(), FINE_PIXELS_PER_CELL)
    weights = (coverage * maps.matchability_logits.sigmoid()).flatten(1).detach()
    cells = weights.topk(round(PAIR_CELL_FRACTION * weights.shape[1])).indices
    descriptors = maps.descriptors.flatten(2).mT.take_along_dim(cells[..., None], 1)
    cosines = torch.einsum("aqd,bkd->abqk", descriptors[:, ::4], descriptors)
    logits = cosines.amax(3).mean(2) / PAIR_TEMPERATURE
    is_same = class_indices[:, None] == class_indices
    is_self = torch.eye(len(logits), dtype=torch.bool, device=logits.device)
    negative = logits.masked_fill(is_same, EXCLUDED_LOGIT).logsumexp(1, keepdim=True)
    is_positive = is_same & ~is_self & (side_signs[:, None] == side_signs)
    return _average(functional.softplus(negative - logits), is_positive)


def _pool_to_cells(crops: Crops) -> tuple[Tensor, Tensor]:
    """Return whether each cell is on the coat, and the skin coordinates at its centre."""
    centres = slice(CELL_SIZE_PIXELS // 2, None, CELL_SIZE_PIXELS)
    coverage = functional.avg_pool2d(crops.coat, CELL_SIZE_PIXELS)
    is_coat = coverage.minimum(crops.coat[..., centres, centres])[:, 0] > 0.5
    return is_coat, crops.skin_coordinates[..., centres, centres]


def _measure_distances(first: Tensor, second: Tensor) -> Tensor:
    """Return (n, a, b) distances between (n, a, 2) and (n, b, 2) points, in full precision."""
    return torch.hypot(*(first[:, :, None, axis] - second[:, None, :, axis] for axis in range(2)))


def _average(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / weights.sum().clamp(min=1)
