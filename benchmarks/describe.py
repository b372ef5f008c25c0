"""Measure the F1 score of `describe` on the landmarks b, c and e, in unseen broadside renders.

    python benchmarks/describe.py RUN [--model shipped] [--split test]

Each decoded sequence is aligned with its image's caption at the minimum edit distance. A landmark
is correct if it aligns with one of the same type, and is ignored if it aligns with `?`.
"""

import argparse
import functools
import json
import operator
from dataclasses import astuple, dataclass
from pathlib import Path

from reid.catalogue.extractor import FeatureExtractor
from reid.data.synthetic import read_run_dataset
from reid.dense.ace_decoding import decode_sequence, detect_minutiae
from reid.settings import BUNDLED_MODEL
from synth.ace.sequence import HIDDEN_TOKEN, TURN_TOKEN
from synth.ace.text import parse_sequence
from synth.runs.directory import RunDirectory

MAX_IMAGE_COUNT = 400
BROADSIDE_CAMERAS = ("0", "3")
LANDMARK_TOKENS = ("b", "c", "e")
HIDDEN_INSERTION_COST = 0.4  # of a predicted token where the caption has `?`


@dataclass(frozen=True)
class AlignmentCounts:
    """The edit cost of an alignment, and its landmark counts."""

    cost: float = 0
    true_positives: int = 0
    false_positives: int = 0
    false_negatives: int = 0

    def __add__(self, other: AlignmentCounts) -> AlignmentCounts:
        """Return the field-wise sum."""
        return AlignmentCounts(*map(operator.add, astuple(self), astuple(other), strict=True))


def count_landmarks(expected: tuple[str, ...], predicted: tuple[str, ...]) -> AlignmentCounts:
    """Return the counts of the minimum-cost alignment of `predicted` with `expected` tokens."""

    @functools.cache
    def align_suffixes(i: int, j: int) -> AlignmentCounts:
        expected_token = expected[i] if i < len(expected) else None
        predicted_token = predicted[j] if j < len(predicted) else None
        tokens = (expected_token, predicted_token)
        expects_landmark, predicts_landmark = (token in LANDMARK_TOKENS for token in tokens)
        is_hidden, differs = expected_token == HIDDEN_TOKEN, expected_token != predicted_token
        alignments = []
        if all(tokens) and HIDDEN_TOKEN not in tokens and not (differs and TURN_TOKEN in tokens):
            substitution = AlignmentCounts(
                cost=differs,
                true_positives=expects_landmark and not differs,
                false_positives=predicts_landmark and differs,
                false_negatives=expects_landmark and differs,
            )
            alignments.append(substitution + align_suffixes(i + 1, j + 1))
        if expected_token:
            deletion = AlignmentCounts(cost=not is_hidden, false_negatives=expects_landmark)
            alignments.append(deletion + align_suffixes(i + 1, j))
        if predicted_token:
            insertion = AlignmentCounts(
                cost=HIDDEN_INSERTION_COST if is_hidden else predicted_token != HIDDEN_TOKEN,
                false_positives=predicts_landmark and not is_hidden,
            )
            alignments.append(insertion + align_suffixes(i, j + 1))
        return min(alignments, key=operator.attrgetter("cost"), default=AlignmentCounts())

    return align_suffixes(0, 0)


def main() -> None:
    """Parse the command line and print the precision, recall and F1 score as JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--model", default=BUNDLED_MODEL)
    parser.add_argument("--split", default="test")
    arguments = parser.parse_args()
    extractor, run = FeatureExtractor(arguments.model), RunDirectory(arguments.run)
    broadside_paths = {
        run.root / row["path"] for row in run.read_metadata() if row["camera"] in BROADSIDE_CAMERAS
    }
    samples = read_run_dataset(run).get_split(arguments.split)
    samples = [sample for sample in samples if sample.path in broadside_paths][:MAX_IMAGE_COUNT]
    trained_coats = set(extractor.model_directory.read_metadata()["seen"]["coats"])
    if any(sample.individual in trained_coats for sample in samples):
        parser.error(f"--model {arguments.model} trained on coats of {run.root}; use another run")

    counts = AlignmentCounts()
    for sample, prediction in zip(samples, extractor.model.predict_samples(samples)):
        predicted = decode_sequence(prediction, detect_minutiae(prediction))
        counts += count_landmarks(parse_sequence(sample.captions[0]).tokens, predicted.tokens)
    predicted_count = counts.true_positives + counts.false_positives
    expected_count = counts.true_positives + counts.false_negatives
    metrics = {
        "precision": counts.true_positives / predicted_count,
        "recall": counts.true_positives / expected_count,
        "F1": 2 * counts.true_positives / (predicted_count + expected_count),
    }
    percentages = {name: round(100 * value, 1) for name, value in metrics.items()}
    print(json.dumps({"pictures": len(samples)} | percentages))


if __name__ == "__main__":
    main()
