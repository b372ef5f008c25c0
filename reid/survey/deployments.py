"""Reading a deployments table: ours, camtrapR's station table or Camtrap DP's deployments.csv."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta, tzinfo
from pathlib import Path
from typing import NamedTuple

from reid.catalogue.database import Deployment, Outage
from reid.catalogue.timestamps import (
    DateOrder,
    ParsedTime,
    TimeCell,
    infer_time_zone,
    parse_time_cells,
    parse_time_zone,
    to_local_time,
)
from reid.survey.deployments_values import UtmZone, parse_clock_offset, parse_coordinates
from reid.survey.layout_names import NameKey, NameRegistry, get_name_key
from synth.common.errors import TigersynthError
from synth.io.csv_files import CsvRow, read_csv

logger = logging.getLogger(__name__)

MAX_OUTAGE_COUNT = 50  # pairs of columns
MISSING_VALUES = ("na", "n/a", "nan", "null", "#n/a", "-")
ID_COLUMNS = ("locationid", "deploymentid")  # of Camtrap DP, whose locationName is optional
OUTAGE_SEPARATORS = (" to ", "..", " - ", "–", "/")
ONE_SECOND = timedelta(seconds=1)
ONE_DAY = timedelta(days=1)
OFFSET_UNIT_BY_COLUMN = {"clockoffset": "s", "clockoffsetminutes": "m", "clockoffsethours": "h"}
OUTAGE_COLUMNS = [
    (f"outage{number}_start", f"outage{number}_end")
    for number in ("", *range(1, MAX_OUTAGE_COUNT + 1))
]
# A date column, and the column that may hold its time of day.
DATE_COLUMNS = {
    "start": "starttime",
    "end": "endtime",
    "camera_time": "",
    "true_time": "",
    **dict.fromkeys(itertools.chain(*OUTAGE_COLUMNS), ""),
}
# fmt: off
COLUMN_SYNONYMS: dict[str, Sequence[str]] = {
    "station": (
        "stationid", "stationname", "locationname", "locationid", "site", "siteid", "sitename",
        "location", "placename", "trap", "trapid", "deploymentid",
    ),
    "locationid": (),
    "deploymentid": (),
    "camera": ("cameraid", "cameraname", "cam"),
    "season": ("session", "seasonid", "sessionid"),
    "latitude": ("lat", "decimallatitude", "latitudedd", "latdd"),
    "longitude": ("lon", "long", "lng", "decimallongitude", "longitudedd", "longdd", "londd"),
    "easting": ("utmx", "utmeasting", "utme", "eastingm", "x"),
    "northing": ("utmy", "utmnorthing", "utmn", "northingm", "y"),
    "utmzone": ("epsg", "crs"),
    "start": ("deploymentstart", "setupdate", "startdate", "setup", "dateset", "deployed"),
    "end": ("deploymentend", "retrievaldate", "enddate", "retrieval", "dateretrieved", "retrieved"),
    "starttime": ("setuptime",),
    "endtime": ("retrievaltime",),
    "timezone": ("utcoffset", "tz"),
    "clockoffset": ("clockoffsetseconds", "clockoffsets", "offsetseconds", "clockcorrection"),
    "clockoffsetminutes": ("clockoffsetmin", "offsetminutes"),
    "clockoffsethours": ("clockoffseth", "offsethours"),
    "camera_time": ("cameratime",),
    "true_time": ("truetime", "actualtime"),
    "outages": ("outage",),
    **{
        column: tuple(
            prefix + suffix
            for prefix in (stem, stem.replace("outage", "problem"))
            for suffix in suffixes
        )
        for start, end in OUTAGE_COLUMNS
        for stem in [start.removesuffix("_start")]
        for column, suffixes in ((start, ("from", "start")), (end, ("to", "end")))
    },
}
# fmt: on


@dataclass(frozen=True)
class TableOptions:
    """What a table may leave unstated."""

    time_zone: tzinfo | None = None  # of the cameras' clocks
    utm_zone: UtmZone | None = None
    date_order: DateOrder | None = None


class DeploymentTable(NamedTuple):
    """The rows of one table."""

    deployments: list[Deployment]
    aliases: dict[NameKey, Deployment]  # by Camtrap DP's IDs, which may name directories


def read_deployments(path: Path, options: TableOptions) -> DeploymentTable:
    """Read the CSV or .xlsx table at `path`. See docs/survey-inputs.md for its columns.

    Raises:
        TigersynthError: If a cell is invalid or ambiguous, or two rows contradict each other.
    """
    if not path.is_file():
        raise TigersynthError(f"no such deployments table: {path}")
    rows = list(map(_prepare_row, read_csv(path, COLUMN_SYNONYMS, ["station", "start", "end"])))
    if ignored_columns := dict.fromkeys(name for row in rows for name in row.other_cells):
        logger.warning("%s: ignored columns: %s", path, ", ".join(map(repr, ignored_columns)))
    times = _parse_times(rows, options.date_order)
    stated_times = [time.value for row_times in times for time in row_times.values()]
    table_zone = infer_time_zone(stated_times)
    has_zone = options.time_zone or any(row["timezone"] for row in rows)
    if table_zone and not table_zone.utcoffset(None) and not has_zone:
        logger.warning(
            "%s has times in UTC, so the cameras' clocks are taken to be in UTC. If they showed "
            "local time, give --time-zone",
            path,
        )

    registry = NameRegistry()
    deployments, aliases = [], {}
    for row, row_times in zip(rows, times):
        zone = _parse_zone(row) or options.time_zone
        zone = zone or (table_zone and _get_row_zone(row_times["start"].value, table_zone))
        deployment = _parse_deployment(row, row_times, zone, options.utm_zone, registry)
        deployments.append(deployment)
        if row["locationid"]:
            aliases[get_name_key(row["locationid"])] = replace(deployment, camera=None)
        if row["deploymentid"]:
            aliases[get_name_key(row["deploymentid"])] = deployment
    return DeploymentTable(_resolve_overlaps(rows, deployments), aliases)


def get_period(deployment: Deployment) -> tuple[datetime, datetime]:
    """Return the first and the last second of `deployment`; an unset one is unbounded."""
    return deployment.start or datetime.min, deployment.end or datetime.max


def _prepare_row(row: CsvRow) -> CsvRow:
    """Return `row` without placeholders such as NA, and with each listed outage in two cells."""
    cells = {
        column: " ".join(text.split())
        for column, text in row.cells.items()
        if text.casefold() not in MISSING_VALUES
    }
    cells["station"] = next(filter(None, map(cells.get, ("station", *ID_COLUMNS))), "")
    for column in ("station", "start", "end"):
        if not cells.get(column):
            remedy = "For a running camera, write the date of its last check"
            raise row.create_error(
                f"{column} is empty. {remedy if column == 'end' else 'Fill it in'}"
            )
    free_columns = (pair for pair in OUTAGE_COLUMNS if not any(map(cells.get, pair)))
    for text in filter(str.strip, cells.get("outages", "").replace("|", ";").split(";")):
        bounds = next((text.split(mark) for mark in OUTAGE_SEPARATORS if text.count(mark) == 1), [])
        if not bounds or not (columns := next(free_columns, None)):
            raise row.create_error(
                f'outages "{cells["outages"]}" is not a list of at most {MAX_OUTAGE_COUNT} '
                'periods, such as "2026-01-20 to 2026-01-25; 2026-02-03 to 2026-02-04"'
            )
        cells |= zip(columns, map(str.strip, bounds))
    return replace(row, cells=cells)


def _parse_times(rows: list[CsvRow], date_order: DateOrder | None) -> list[dict[str, ParsedTime]]:
    """Return the values of the non-empty `DATE_COLUMNS` of each of `rows`."""

    def list_cells(row: CsvRow) -> Iterator[TimeCell]:
        for column, time_column in DATE_COLUMNS.items():
            if date := row[column]:
                if row[time_column]:  # a spreadsheet stores a date as its midnight
                    date = date.removesuffix("00:00:00").rstrip("T")
                yield TimeCell(row, column, f"{date} {row[time_column]}".strip())

    row_cells = [list(list_cells(row)) for row in rows]
    all_cells = list(itertools.chain(*row_cells))
    times = iter(parse_time_cells(all_cells, date_order, remedy=", or give --date-order"))
    return [{cell.column: time for cell in cells if (time := next(times))} for cells in row_cells]


def _parse_zone(row: CsvRow) -> tzinfo | None:
    try:
        return parse_time_zone(row["timezone"]) if row["timezone"] else None
    except TigersynthError as error:
        raise row.create_error(f"time_zone {error}") from error


def _get_row_zone(start: datetime, table_zone: tzinfo) -> tzinfo:
    return start.tzinfo if start.tzinfo and start.utcoffset() else table_zone


def _parse_deployment(
    row: CsvRow,
    times: dict[str, ParsedTime],
    zone: tzinfo | None,
    utm_zone: UtmZone | None,
    registry: NameRegistry,
) -> Deployment:
    def parse_period(start_column: str, end_column: str, default_end: datetime) -> Outage:
        start, end = to_local_time(times[start_column].value, zone), default_end
        if end_time := times.get(end_column):
            end = to_local_time(end_time.value, zone)
            # A date includes its whole day, and a spreadsheet stores a date as its midnight.
            if end_time.value.tzinfo is None and end.time() == datetime.min.time():
                end += ONE_DAY - ONE_SECOND
        if end < start:
            raise row.create_error(
                f'{end_column} "{row[end_column] or row["end"]}" is before {start_column} '
                f'"{row[start_column]}". Correct one of them'
            )
        return Outage(start, end)

    start, end = parse_period("start", "end", datetime.max)
    outages = []
    for start_column, end_column in OUTAGE_COLUMNS:
        if start_column in times:
            outage = parse_period(start_column, end_column, end)
            if outage.end < start or outage.start > end:
                raise row.create_error(
                    f'the outage from "{row[start_column]}" is outside the deployment, from '
                    f'"{row["start"]}" to "{row["end"]}". Correct the dates'
                )
            outages.append(Outage(max(outage.start, start), min(outage.end, end)))
        elif end_column in times:
            raise row.create_error(f'{end_column} is "{row[end_column]}". Fill in {start_column}')

    station, camera = registry.register(row["station"], row["camera"] or None)
    coordinates = parse_coordinates(row, utm_zone)
    utc_offset = zone.utcoffset(start) if zone else None
    return Deployment(
        station=station,
        camera=camera,
        latitude=coordinates.latitude,
        longitude=coordinates.longitude,
        easting=coordinates.easting,
        northing=coordinates.northing,
        crs=coordinates.crs,
        start=start,
        end=end,
        outages=tuple(sorted(outages)),
        clock_offset_seconds=_parse_clock_correction(row, times, zone),
        utc_offset_minutes=None if utc_offset is None else utc_offset // timedelta(minutes=1),
        season=row["season"] or None,
    )


def _parse_clock_correction(
    row: CsvRow, times: dict[str, ParsedTime], zone: tzinfo | None
) -> float:
    """Return the seconds to add to the camera's clock, from whichever columns state them."""
    offsets = {
        parse_clock_offset(row, column, unit)
        for column, unit in OFFSET_UNIT_BY_COLUMN.items()
        if row[column]
    }
    if readings := [times[column] for column in ("camera_time", "true_time") if column in times]:
        if len(readings) != 2 or not all(reading.has_time_of_day for reading in readings):
            raise row.create_error(
                f'camera_time "{row["camera_time"]}" and true_time "{row["true_time"]}" must each '
                "be a date with a time, or both be empty"
            )
        camera_time, true_time = (to_local_time(reading.value, zone) for reading in readings)
        offsets.add((true_time - camera_time).total_seconds())
    if len(offsets := offsets - {0}) > 1:
        raise row.create_error(
            f"the clock offset is given as both {min(offsets):.0f} s and {max(offsets):.0f} s. "
            "Keep one"
        )
    return offsets.pop() if offsets else 0


def _resolve_overlaps(rows: list[CsvRow], deployments: list[Deployment]) -> list[Deployment]:
    """Return `deployments` without repeats, ending each where its camera's next one starts.

    Raises:
        TigersynthError: If two rows of one named camera share more than the day of a card change.
    """
    row_by_deployment = dict(zip(deployments, rows))
    by_camera = defaultdict[tuple[str, str | None], list[Deployment]](list)
    for deployment in sorted(row_by_deployment, key=get_period):
        by_camera[deployment.station, deployment.camera].append(deployment)
    trimmed = {}
    for camera_deployments in by_camera.values():
        for earlier, later in itertools.pairwise(camera_deployments):
            (earlier_start, earlier_end), (later_start, _) = get_period(earlier), get_period(later)
            if later_start > earlier_end:
                continue
            if earlier_end - later_start < ONE_DAY and earlier_start < later_start:
                trimmed[earlier] = replace(earlier, end=later_start - ONE_SECOND)
            elif later.camera:
                raise row_by_deployment[later].create_error(
                    f"camera {later.camera} of station {later.station} is deployed from "
                    f"{later_start}, but row {row_by_deployment[earlier].line_number} has it "
                    f"until {earlier_end}. Correct the dates or the names"
                )
    return [trimmed.get(deployment, deployment) for deployment in row_by_deployment]
