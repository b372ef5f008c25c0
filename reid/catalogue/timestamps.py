"""Dates, times and time zones as cameras record them and as people type them in a table."""

import contextlib
import re
import unicodedata
import zoneinfo
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import Literal, NamedTuple, get_args

from dateutil import parser

from synth.common.errors import TigersynthError
from synth.io.csv_files import CsvRow

type DateOrder = Literal["dmy", "mdy", "ymd"]

DATE_ORDERS: tuple[DateOrder, ...] = get_args(DateOrder.__value__)
YEAR_RANGE = range(1900, 2200)
MAX_UTC_OFFSET = timedelta(hours=14)
EXIF_TIME_PATTERN = re.compile(r"(\d{4}):(\d\d):(\d\d) (\d\d):(\d\d):(\d\d)")
NUMERIC_DATE_PATTERN = re.compile(
    r"(?<![\d:.])(?:(\d{4}):(\d\d):(\d\d)|(\d{1,4})[./-] ?(\d\d?)[./-] ?(\d{1,4}))(?![\d:])"
)
UNAMBIGUOUS_DATE_PATTERN = re.compile(  # a month's name, or YYYYMMDD
    r"jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|^(?:19|20)\d{6}", re.IGNORECASE
)
DOTTED_TIME_PATTERN = re.compile(r"^([ T,]+\d\d?)\.(\d\d)(?:\.(\d\d))?\b")
# dateutil follows POSIX, in which UTC+5 is west of Greenwich. People mean east.
UTC_PREFIX_PATTERN = re.compile(r"(?:UTC|GMT) ?(?=[+-])", re.IGNORECASE)
UTC_OFFSET_PATTERN = re.compile(r"([+-]?)(\d\d?)(?::?([0-5]\d)(?::00)?|(\.\d+))?")
# These differ in every field from year to hour, so a text that omits one parses differently.
PARSER_DEFAULTS = (datetime(2001, 1, 1, 0), datetime(2003, 3, 3, 3))


class TimeCell(NamedTuple):
    """The text of a date or time in a table, with its location for error messages."""

    row: CsvRow
    column: str
    text: str


class ParsedTime(NamedTuple):
    """A date, with or without a time of day."""

    value: datetime  # aware if the text has a UTC offset; midnight if it has no time of day
    has_time_of_day: bool


def parse_recorded_time(text: str) -> datetime | None:
    """Return the wall-clock time in a metadata tag's `text`; None if it is invalid or partial."""
    if exif_match := EXIF_TIME_PATTERN.fullmatch(text):
        with contextlib.suppress(ValueError):
            return datetime.fromisoformat("{}-{}-{} {}:{}:{}".format(*exif_match.groups()))
    candidates = set(_parse_in_each_order(text).values())
    if len(candidates) == 1 and (time := candidates.pop()).has_time_of_day:
        return time.value.replace(tzinfo=None)
    return None


def parse_capture_times(rows: list[CsvRow]) -> list[datetime | None]:
    """Return the capture time of each of `rows`, or None where it is empty.

    The time is the `datetime` cell, or else the `date` and `time` cells. It is aware if it has a
    UTC offset, and must then be converted to the catalogue's zone before it is stored.

    Raises:
        TigersynthError: If a time is invalid or incomplete, or its date is ambiguous.
    """
    cells = [
        TimeCell(row, "time", row["datetime"] or f"{row['date']} {row['time']}".strip())
        for row in rows
    ]
    times = parse_time_cells(cells, require_time_of_day=True)
    return [time.value if time else None for time in times]


def parse_time_cells(
    cells: Sequence[TimeCell],
    date_order: DateOrder | None = None,
    require_time_of_day: bool = False,
    remedy: str = "",
) -> list[ParsedTime | None]:
    """Parse the `cells` of one table, whose dates all have the same order of fields.

    Args:
        cells: The texts. An empty one gives None.
        date_order: The order of a date that allows several. By default, the other cells must
            determine it.
        require_time_of_day: Whether to reject a date without a time.
        remedy: Appended to the advice in the error for an ambiguous date.

    Raises:
        TigersynthError: If a text is invalid or ambiguous.
    """
    candidates = {text: _parse_in_each_order(text) for text in {cell.text for cell in cells}}
    orders = set(DATE_ORDERS)
    for row, column, text in filter(lambda cell: cell.text, cells):
        times = candidates[text].values()
        if not times or (require_time_of_day and not all(t.has_time_of_day for t in times)):
            expected = "a date with a time" if require_time_of_day else "a date"
            raise row.create_error(f'{column} "{text}" is not {expected}, such as 2026-03-31 18:05')
        orders &= candidates[text].keys()
    if date_order:
        orders = {date_order}

    def select_time(cell: TimeCell) -> ParsedTime:
        by_order = candidates[cell.text]
        if date_order and date_order not in by_order:
            raise cell.row.create_error(
                f'{cell.column} "{cell.text}" is not a date in the order {date_order}'
            )
        times = {by_order[order] for order in orders & by_order.keys()} or set(by_order.values())
        if len(times) > 1:
            dates = " or ".join(sorted(str(time.value.date()) for time in times))
            raise cell.row.create_error(
                f'{cell.column} "{cell.text}" is ambiguous: it could be {dates}. '
                f"Write the year first, with four digits{remedy}"
            )
        return times.pop()

    return [select_time(cell) if cell.text else None for cell in cells]


def parse_time_zone(text: str) -> tzinfo:
    """Return the zone that `text` names: an IANA name, or an offset such as +05:30 or UTC+7."""
    name = UTC_PREFIX_PATTERN.sub("", text.strip().replace("−", "-"))
    if name.upper() in ("Z", "UTC", "GMT"):
        return UTC
    if offset_match := UTC_OFFSET_PATTERN.fullmatch(name):
        sign, hours, minutes, fraction = offset_match.groups("")
        offset = timedelta(hours=float(hours + fraction), minutes=int(minutes or 0))
        # Every zone is a multiple of 15 minutes, which rejects 5.30 as a spelling of 5:30.
        if offset <= MAX_UTC_OFFSET and not offset % timedelta(minutes=15):
            return timezone(-offset if sign == "-" else offset)
    with contextlib.suppress(zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        return zoneinfo.ZoneInfo(name)
    raise TigersynthError(
        f'"{text}" is not a time zone. Write a name such as Asia/Kolkata, or an offset such as '
        "+05:30"
    )


def infer_time_zone(times: Iterable[datetime]) -> tzinfo | None:
    """Return the first UTC offset of `times` other than zero, else UTC; None if all are naive."""
    offsets = [offset for time in times if (offset := time.utcoffset()) is not None]
    return timezone(next(filter(None, offsets), timedelta())) if offsets else None


def to_local_time(time: datetime, zone: tzinfo | None) -> datetime:
    """Return `time` as a naive time in `zone`. A naive `time` is taken to be local already."""
    return (time.astimezone(zone) if time.tzinfo and zone else time).replace(tzinfo=None)


def _parse_in_each_order(text: str) -> dict[DateOrder, ParsedTime]:
    """Return the value of `text` under each order of date fields that makes it valid."""
    text = UTC_PREFIX_PATTERN.sub("", unicodedata.normalize("NFKC", text).strip())
    texts = dict.fromkeys(DATE_ORDERS, text)
    if date_match := NUMERIC_DATE_PATTERN.search(text):
        fields = [field for field in date_match.groups() if field]
        prefix, suffix = text[: date_match.start()], text[date_match.end() :]
        suffix = DOTTED_TIME_PATTERN.sub(lambda m: ":".join(filter(None, m.groups())), suffix)
        dates = {order: _format_iso_date(fields, order) for order in DATE_ORDERS}
        texts = {order: f"{prefix}{date}{suffix}" for order, date in dates.items() if date}
    elif not UNAMBIGUOUS_DATE_PATTERN.search(text):
        return {}  # dateutil would guess the order of digits such as 260314
    times = {iso_text: _parse_unambiguous(iso_text) for iso_text in set(texts.values())}
    return {order: time for order, iso_text in texts.items() if (time := times[iso_text])}


def _format_iso_date(fields: list[str], order: DateOrder) -> str | None:
    """Return the date whose three `fields` are in `order` as YYYY-MM-DD, or None if invalid."""
    if len(fields[0]) == 4:  # no convention writes the day between the year and the month
        order = "ymd"
    year, month, day = (fields[order.index(letter)] for letter in "ymd")
    if len(year) in (2, 4) and len(day) <= 2:
        with contextlib.suppress(ValueError):
            full_year = int(year) + (2000 if len(year) == 2 else 0)
            return datetime(full_year, int(month), int(day)).date().isoformat()
    return None


def _parse_unambiguous(text: str) -> ParsedTime | None:
    def get_zone(name: str | None, offset_seconds: int | None) -> tzinfo | None:
        # An abbreviation such as IST names several zones, so the time is taken to be local.
        return None if offset_seconds is None else timezone(timedelta(seconds=offset_seconds))

    try:
        time, other_time = (
            parser.parse(text, default=default, tzinfos=get_zone) for default in PARSER_DEFAULTS
        )
    except ValueError, OverflowError:
        return None
    if time.date() != other_time.date() or time.year not in YEAR_RANGE:
        return None
    return ParsedTime(time.replace(microsecond=0), has_time_of_day=time == other_time)
