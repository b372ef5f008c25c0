"""Synthetic tigers with exactly labelled coats, and re-identification. See docs/api.md."""

from synth.common.errors import TigersynthError
from tigersynth.api.ace import parse, to_code, to_prose
from tigersynth.api.captures import captures, records
from tigersynth.api.catalogue import (
    describe,
    enroll,
    identify,
    individuals,
    link,
    merge,
    proposals,
    redo,
    remove,
    rename,
    undo,
)
from tigersynth.api.diagnostics import demo, doctor
from tigersynth.api.review import annotate, decide, distinguish, pending, review
from tigersynth.api.survey import survey
from tigersynth.api.synthesis import (
    export,
    farm,
    generate,
    labels,
    preview,
    render,
    status,
    train_harmoniser,
)
from tigersynth.api.training import (
    calibrate,
    evaluate,
    fetch,
    search,
    sweep,
    train_reid,
    train_retrieval,
)

__all__ = [
    "TigersynthError",
    "annotate",
    "calibrate",
    "captures",
    "decide",
    "demo",
    "describe",
    "distinguish",
    "doctor",
    "enroll",
    "evaluate",
    "export",
    "farm",
    "fetch",
    "generate",
    "identify",
    "individuals",
    "labels",
    "link",
    "merge",
    "parse",
    "pending",
    "preview",
    "proposals",
    "records",
    "redo",
    "remove",
    "rename",
    "render",
    "review",
    "search",
    "status",
    "survey",
    "sweep",
    "to_code",
    "to_prose",
    "train_harmoniser",
    "train_reid",
    "train_retrieval",
    "undo",
]
