"""The reports that the API assembles itself. Import this module only for type checking."""

from collections.abc import Mapping
from typing import NotRequired, TypedDict

from reid.dense.thresholds import ThresholdsRecord
from reid.evaluation.evaluate import EvaluationReport
from reid.evaluation.search import SearchMatch
from reid.training.sweeps import SweepReport
from synth.io.image_checks import UnreadableReport


class TrainReport(UnreadableReport):
    """The result of `train_reid` and `train_retrieval`."""

    model: str
    steps: int
    validation: Mapping[str, object] | None  # None if the data has no validation individuals


class EvaluateReport(EvaluationReport, UnreadableReport):
    """The result of `evaluate`."""

    model: str


class CalibrateReport(ThresholdsRecord, UnreadableReport):
    """The result of `calibrate`."""


class SearchReport(UnreadableReport):
    """The result of `search`."""

    matches: list[SearchMatch]


class SweepResultsReport(SweepReport, UnreadableReport):
    """The result of `sweep`."""


class FetchReport(TypedDict):
    """The result of `fetch`."""

    weights: str  # the output directory
    models: list[str]


class DemoReport(TypedDict):
    """The result of `demo`. With `survey`, it has `run` and the keys from `cards` on."""

    run: str
    sheet: NotRequired[str]
    model: NotRequired[str]
    test: NotRequired[EvaluateReport]
    cards: NotRequired[str]
    deployments: NotRequired[str]
    truth: NotRequired[str]
    frames: NotRequired[int]
    commands: NotRequired[list[str]]
