"""Finding every tiger in an image: the detector proposes boxes, and the flank network checks them.

The detector is cheap and tuned for recall, so an empty frame costs one pass of a small network.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch
from torch import Tensor

from reid.data.preprocessing import get_image_box
from reid.dense.crops import compute_close_up_window
from reid.dense.detector import compute_box_iou
from reid.dense.features import FlankMetrics
from reid.dense.prediction import DensePrediction
from synth.common.arrays import Array

# From a (height, width) uint8 image to the (cells,) scores and (cells, 4) boxes of its votes.
type DetectorFunction = Callable[[Array], tuple[Tensor, Tensor]]
# From images, and a (2, 2) window of each, to their predictions.
type WindowFunction = Callable[[list[Array], list[Array]], list[DensePrediction]]

# The longer side to which an image is scaled, and the range of box sizes to trust at that scale.
SCALES_PIXELS = ((544, (0, 220)), (256, (72, np.inf)))
MAX_SINGLE_SCALE_PIXELS, SINGLE_SCALE_PIXELS = 384, ((256, (0, np.inf)),)
INPUT_MULTIPLE_PIXELS = 32
MIN_VOTE_SCORE = 0.12
MIN_PROPOSAL_SCORE = 0.46  # from it, the flank network checks a proposal
STRONG_PROPOSAL_SCORE = 0.68  # from it, a frame has a doubtful tiger whatever that network finds
# A proposal is a tiger if its score plus this multiple of the coat confidence reaches the minimum.
COAT_CONFIDENCE_WEIGHT, MIN_EVIDENCE = 2, 2.18
# An image up to this size may be a close-up of part of a coat, so all of it is a last proposal.
MAX_CUT_OUT_SIDE_PIXELS, CUT_OUT_SCORE = 768, 0.6
SAME_BOX_IOU = 0.45
MAX_PROPOSAL_COUNT = 8  # per image
MIN_WINDOW_IOU = 0.72  # with the window that the flank network outlines, or it is read again
MIN_DOUBTFUL_PROBABILITY = 0.2  # below it, a proposal is not an animal worth a person's time
MAX_SHARED_COAT_FRACTION = 0.5  # more of a coat than this in another's outline is the same animal


@dataclass(frozen=True)
class Proposal:
    """A box that may hold a tiger's body."""

    box: Array  # (2, 2) corners in image pixels
    score: float


def propose_boxes(run_detector: DetectorFunction, image: Array) -> list[Proposal]:
    """Return the proposals for a (height, width) uint8 `image`, the most confident first."""
    # A small image is not enlarged: a tiger too small for it shows no stripes to confirm.
    scales = SCALES_PIXELS if max(image.shape) > MAX_SINGLE_SCALE_PIXELS else SINGLE_SCALE_PIXELS
    scale_votes = [_collect_votes(run_detector, image, *scale) for scale in scales]
    scores, boxes = (torch.cat(tensors) for tensors in zip(*scale_votes))
    proposals: list[Proposal] = []
    while (
        len(scores) and scores.max() >= MIN_PROPOSAL_SCORE and len(proposals) < MAX_PROPOSAL_COUNT
    ):
        best = scores.argmax()
        agrees = compute_box_iou(boxes[best], boxes) > SAME_BOX_IOU
        agrees[best] = True
        weights = scores[agrees, None] ** 3
        box = (boxes[agrees] * weights).sum(0) / weights.sum()
        corners = box.view(2, 2).numpy().clip(0, image.shape[::-1]) - 0.5
        if np.ptp(corners, axis=0).min() >= 2:
            proposals.append(Proposal(corners, float(scores[best])))
        scores, boxes = scores[~agrees], boxes[~agrees]
    return proposals


def find_tigers(
    run_detector: DetectorFunction,
    read_boxes: WindowFunction,
    predict_windows: WindowFunction,
    images: list[Array],
) -> list[list[DensePrediction]]:
    """Return a prediction for each tiger, certain or doubtful, in each image; the largest first.

    Args:
        run_detector: Proposes boxes.
        read_boxes: Finds the animal in or around a box of each image.
        predict_windows: Reads exactly the given window of each image.
        images: (height, width) uint8 images.
    """
    pending = [propose_boxes(run_detector, image) for image in images]
    unread_cut_outs = {
        index for index, image in enumerate(images) if max(image.shape) <= MAX_CUT_OUT_SIDE_PIXELS
    }
    tigers: list[list[DensePrediction]] = [[] for _ in images]
    unconfirmed: dict[int, Proposal] = {}
    # Each round reads one proposal of every image, so that a found tiger can rule out the rest.
    while True:
        for index in [i for i in unread_cut_outs if not pending[i] and not tigers[i]]:
            unread_cut_outs.remove(index)
            pending[index] = [Proposal(get_image_box(images[index]), CUT_OUT_SCORE)]
        if not (indices := [index for index, proposals in enumerate(pending) if proposals]):
            break
        proposals = [pending[index].pop(0) for index in indices]
        predictions = read_boxes([images[index] for index in indices], [p.box for p in proposals])
        for index, proposal, prediction in zip(indices, proposals, predictions):
            if _is_confirmed(proposal, prediction):
                tigers[index] = _remove_duplicates([*tigers[index], prediction])
                pending[index] = [p for p in pending[index] if not _is_part_of(p.box, prediction)]
            elif proposal.score >= STRONG_PROPOSAL_SCORE:
                unconfirmed.setdefault(index, proposal)
    # A frame with a strong proposal is never called empty, even if no stripes can be seen in it.
    indices = [index for index in unconfirmed if not tigers[index]]
    windows = [compute_close_up_window(unconfirmed[index].box) for index in indices]
    for index, prediction in zip(indices, predict_windows([images[i] for i in indices], windows)):
        tigers[index] = [replace(prediction, tiger_probability=MIN_DOUBTFUL_PROBABILITY)]
    return tigers


def predict_boxes(
    predict_windows: WindowFunction, images: list[Array], boxes: list[Array]
) -> list[DensePrediction]:
    """Read the animal in one (2, 2) box of each image, again if it fits the box poorly."""
    predictions = predict_windows(images, list(map(compute_close_up_window, boxes)))
    refined_windows = {}
    for index, prediction in enumerate(predictions):
        window = compute_close_up_window(prediction.body_box)
        first, second = (torch.from_numpy(box).flatten() for box in (window, prediction.window))
        is_candidate = prediction.has_animal and prediction.tiger_probability > 0.02
        if is_candidate and compute_box_iou(first, second) < MIN_WINDOW_IOU:
            refined_windows[index] = window
    refined = predict_windows([images[i] for i in refined_windows], [*refined_windows.values()])
    for index, prediction in zip(refined_windows, refined):
        predictions[index] = prediction if prediction.has_animal else predictions[index]
    return predictions


def _collect_votes(
    run_detector: DetectorFunction, image: Array, longer_side: int, size_range: tuple[float, float]
) -> tuple[Tensor, Tensor]:
    """Return the scores and the boxes, in the pixels of `image`, of the votes at one scale."""
    size = np.array(image.shape[::-1])
    scaled_size = np.maximum((size * longer_side / size.max()).round().astype(int), 1)
    interpolation = cv2.INTER_AREA if longer_side < size.max() else cv2.INTER_LINEAR
    scaled = cv2.resize(image, scaled_size, interpolation=interpolation)
    right, bottom = -scaled_size % INPUT_MULTIPLE_PIXELS
    padded = np.pad(scaled, ((0, bottom), (0, right)), constant_values=scaled.mean())
    scores, boxes = run_detector(padded)
    box_sizes = (boxes[:, 2:] - boxes[:, :2]).amax(1)
    is_vote = (scores > MIN_VOTE_SCORE) & (box_sizes >= size_range[0]) & (box_sizes < size_range[1])
    return scores[is_vote], boxes[is_vote] * torch.from_numpy(np.tile(size / scaled_size, 2))


def _is_confirmed(proposal: Proposal, prediction: DensePrediction) -> bool:
    """Return whether the detector and the flank network together find a tiger."""
    if not prediction.has_animal or prediction.tiger_probability < MIN_DOUBTFUL_PROBABILITY:
        return False
    coat_confidence = FlankMetrics.from_prediction(prediction).coat_confidence
    return proposal.score + COAT_CONFIDENCE_WEIGHT * coat_confidence >= MIN_EVIDENCE


def _remove_duplicates(predictions: list[DensePrediction]) -> list[DensePrediction]:
    """Return `predictions`, largest first, without those that lie on a larger one's coat."""
    distinct: list[DensePrediction] = []
    for prediction in sorted(predictions, key=lambda p: -p.tiger_probability * p.coat_area):
        points = prediction.coat_points
        if all(other.measure_coat(points) <= MAX_SHARED_COAT_FRACTION for other in distinct):
            distinct.append(prediction)
    return distinct


def _is_part_of(box: Array, prediction: DensePrediction) -> bool:
    """Return whether `box` is no larger than a found tiger, and its middle lies on that coat."""
    offsets = np.stack(np.meshgrid(*[np.linspace(0.25, 0.75, 5)] * 2), -1).reshape(-1, 2)
    size = np.ptp(box, axis=0)
    is_smaller = size.prod() < 1.2 * np.ptp(prediction.body_box, axis=0).prod()
    return is_smaller and prediction.measure_coat(box[0] + offsets * size) > 0.6
