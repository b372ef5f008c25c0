"""Turning the card dumps of a camera-trap survey into events and proposed animals."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from tigersynth.api import PathLike, to_optional_path

if TYPE_CHECKING:
    from reid.survey.survey import SurveyReport


def survey(
    catalogue: PathLike,
    *directories: PathLike,
    deployments: PathLike | None = None,
    layout: str | None = None,
    gap: float | None = None,
    time_zone: str | None = None,
    utm_zone: str | None = None,
    date_order: Literal["dmy", "mdy", "ymd"] | None = None,
    file_times: bool = False,
    model: PathLike | None = None,
    workers: int | None = None,
    gpu: bool = False,
) -> SurveyReport:
    """Read card dumps, group their frames into events, and propose which animal each tiger is.

    Known files are skipped and decisions are kept, so repeat the call to resume or to add a card.

    Args:
        catalogue: The catalogue file. It is created if it does not exist.
        *directories: Card dumps. Without any, the other arguments apply to the stored files.
        deployments: The deployments table, as CSV or .xlsx. It is stored in the catalogue.
        layout: What each directory level names, such as "season/station/camera". None infers it.
        gap: The longest interval within an event, in seconds. None keeps the catalogue's, or 60.
        time_zone: The zone of the cameras' clocks, such as "Asia/Kolkata" or "+05:30".
        utm_zone: The zone of the table's eastings and northings, such as "44N".
        date_order: The order of day, month and year in a table whose dates are ambiguous.
        file_times: Give a file that records no time its modification time.
        model: A dense model directory, or "shipped". None selects the catalogue's model.
        workers: The number of workers that read files. None selects one for each core.
        gpu: Run the model on a GPU.

    Returns:
        The catalogue's `events`, each with `station`, `start`, `paths` and `tigers`, and each tiger
        with `individual`, `verdict` and `score`; its `animals`; and the counts of files.
    """
    from reid.survey.ingest import IngestOptions
    from reid.survey.survey import run_survey

    options = IngestOptions(
        deployments=to_optional_path(deployments),
        layout=layout,
        time_zone=time_zone,
        utm_zone=utm_zone,
        date_order=date_order,
        use_file_times=file_times,
        workers=workers,
        gpu=gpu,
    )
    paths = [Path(directory) for directory in directories]
    return run_survey(Path(catalogue), paths, options, gap, os.fspath(model) if model else None)
