"""The record and station tables of the R package camtrapR, with a script that reads them."""

import itertools
import logging
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from reid.captures.coordinates import StationPositions, has_coordinates, project_stations
from reid.captures.effort import SECOND, Season, Station
from reid.captures.history import Capture, CaptureHistory
from reid.captures.reports import FormatReport
from reid.captures.request import ExportRequest
from reid.captures.settings import SPECIES_NAME
from synth.common.errors import TigersynthError
from synth.io.atomic import write_bytes
from synth.io.csv_files import encode_csv
from synth.io.spreadsheets import encode_workbook

logger = logging.getLogger(__name__)

MAX_PROBLEM_COUNT = 9  # `cameraOperation` ignores a column whose number has two digits
STATION_COLUMNS = ("Station", "Season", "session", "utm_x", "utm_y", "Setup_date", "Retrieval_date")
OUTPUTS_BY_DETECTOR = {"proximity": "binary", "count": "count"}
SCRIPT_TEMPLATE = """\
# Run source("read_camtrapr.R") in this directory. Coordinates are in metres: {system}.
library(camtrapR)

records <- read.csv("records.csv", colClasses = "character", na.strings = "", encoding = "UTF-8")
stations <- read.csv(
  "stations.csv",
  colClasses = c(Station = "character", Season = "character"), na.strings = "", encoding = "UTF-8"
)

# One capthist object for each season that has records.
captures <- lapply(split(records, records$Season), function(season_records) {{
  season_stations <- stations[stations$Season == season_records$Season[1], ]
  season_stations <- season_stations[, colSums(!is.na(season_stations)) > 0]
  operation <- cameraOperation(
    CTtable = season_stations, setupCol = "Setup_date", retrievalCol = "Retrieval_date",
    hasProblems = "Problem1_from" %in% names(season_stations),
    dateFormat = "%Y-%m-%d %H:%M:%S", occasionStartTime = {start_hour}
  )
  # The times are local. "UTC" keeps R from applying daylight saving time to them.
  spatialDetectionHistory(
    recordTableIndividual = season_records, species = "{species}", camOp = operation,
    CTtable = season_stations, output = "{output}", Xcol = "utm_x", Ycol = "utm_y",
    individualCol = "Individual", occasionLength = {occasion_days}, day1 = "survey",
    timeZone = "UTC"
  )
}})
"""


class RecordRow(NamedTuple):
    """A row of the record table. The field names are the column names."""

    Station: str
    Species: str
    Individual: str
    DateTimeOriginal: datetime
    Camera: str | None  # of the first image, as are `FileName` and `Directory`
    Flank: str
    FileName: str
    Directory: str
    Season: str
    KnownFlanks: str
    Sex: str | None
    AgeClass: str | None
    n_images: int


def encode_record_table(history: CaptureHistory, as_workbook: bool = False) -> bytes:
    """Return the record table, with a row for each capture, by station and time.

    The CSV form has no byte order mark, which R would read as part of the first column's name.
    """
    captures = sorted(history.captures, key=lambda capture: (capture.station, capture.start))
    rows = [RecordRow._fields, *map(_create_record_row, captures)]
    return encode_workbook(rows) if as_workbook else encode_csv(rows, with_bom=False)


def write_camtrapr(request: ExportRequest) -> FormatReport:
    """Write records.csv, stations.csv and read_camtrapr.R."""
    request.check_has_deployments()
    history, settings = request.history, request.settings
    positions = None
    if any(has_coordinates(station) for season in history.seasons for station in season.stations):
        positions = project_stations(history.seasons)
    else:
        logger.warning("no station has coordinates, which camtrapR's spatialDetectionHistory needs")
    script = SCRIPT_TEMPLATE.format(
        system=positions.system if positions else "none are known",
        start_hour=settings.occasion_start_hour,
        species=SPECIES_NAME,
        output=OUTPUTS_BY_DETECTOR[settings.detector],
        occasion_days=settings.occasion_days,
    )
    write_bytes(request.directory / "records.csv", encode_record_table(history))
    write_bytes(request.directory / "stations.csv", _encode_stations(history.seasons, positions))
    write_bytes(request.directory / "read_camtrapr.R", script.encode())
    return FormatReport(coordinates=f"metres, {positions.system}" if positions else None)


def _create_record_row(capture: Capture) -> RecordRow:
    first_image = capture.images[0]
    return RecordRow(
        Station=capture.station,
        Species=SPECIES_NAME,
        Individual=capture.individual.name,
        DateTimeOriginal=capture.start,
        Camera=first_image.camera,
        Flank=capture.visible_flanks,
        FileName=Path(first_image.path).name,
        Directory=str(Path(first_image.path).parent),
        Season=capture.season.name,
        KnownFlanks=capture.known_flanks,
        Sex=capture.individual.sex,
        AgeClass=capture.individual.age_class,
        n_images=len(capture.images),
    )


def _encode_stations(seasons: list[Season], positions: StationPositions | None) -> bytes:
    """Return the station table, with one row for all cameras of a station in a season."""
    rows = []
    for session, season in enumerate(seasons, start=1):
        for station in season.stations:
            metres = positions.metres[season, station.name] if positions else ()
            x, y = [round(value, 1) for value in metres] or (None, None)
            intervals = station.operating_intervals
            dates = (intervals[0].start, intervals[-1].last_second)
            problems = _list_problem_times(season, station)
            rows.append((station.name, season.name, session, x, y, *dates, *problems))
    problem_count = (max(map(len, rows)) - len(STATION_COLUMNS)) // 2
    header = STATION_COLUMNS + tuple(
        f"Problem{index + 1}_{bound}" for index in range(problem_count) for bound in ("from", "to")
    )
    padded_rows = [row + (None,) * (len(header) - len(row)) for row in rows]
    return encode_csv([header, *padded_rows], with_bom=False)


def _list_problem_times(season: Season, station: Station) -> list[datetime]:
    """Return the first and last second of each gap in the operation of `station`."""
    gaps = list(itertools.pairwise(station.operating_intervals))
    if len(gaps) > MAX_PROBLEM_COUNT:
        raise TigersynthError(
            f'season "{season.name}": station "{station.name}" has {len(gaps)} gaps in its '
            f"operation, and camtrapR reads at most {MAX_PROBLEM_COUNT}. Use --format secr"
        )
    return [time for earlier, later in gaps for time in (earlier.stop, later.start - SECOND)]
