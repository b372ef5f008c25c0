"""Excel workbooks, read as rows of text and written with no formulas."""

import io
import warnings
import zipfile
from collections.abc import Iterable
from datetime import date, datetime, time, timedelta
from pathlib import Path

from synth.common.errors import TigersynthError

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")  # the last two only get a clear refusal
TEXT_FORMAT = "@"  # keeps Excel from converting a typed name such as 007 or 3-14


def is_workbook(path: Path) -> bool:
    """Return whether `path` is a workbook, by its suffix or its contents."""
    return path.suffix.lower() in WORKBOOK_SUFFIXES or zipfile.is_zipfile(path)


def read_sheets(path: Path) -> dict[str, list[list[str]]]:
    """Return the rows of each visible sheet of the .xlsx workbook at `path`, by the sheet's name.

    A date or a time is formatted as in ISO 8601, and a formula is replaced by its saved value.
    """
    import openpyxl  # takes 0.1 s, and most tables are CSV files

    data = path.read_bytes()
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # about styles
            workbook = openpyxl.load_workbook(io.BytesIO(data), data_only=True)
    # openpyxl raises whatever its ZIP and XML parsers do.
    except Exception as error:
        raise TigersynthError(
            f'{path} is not an .xlsx workbook ({error}). Save it as .xlsx or "CSV UTF-8"'
        ) from error
    return {
        sheet.title: [
            [_format_cell(cell.value, cell.number_format) for cell in row]
            for row in sheet.iter_rows()
        ]
        for sheet in workbook.worksheets
        if sheet.sheet_state == "visible"
    }


def encode_workbook(rows: Iterable[Iterable[object]]) -> bytes:
    """Return an .xlsx workbook of `rows`. A cell that is not a number is formatted as text."""
    import openpyxl
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    workbook = openpyxl.Workbook()
    sheet = workbook.worksheets[0]
    for row_number, row in enumerate(rows, start=1):
        for column_number, value in enumerate(row, start=1):
            if isinstance(value, int | float):
                sheet.cell(row_number, column_number, value)
                continue
            text = None if value is None else ILLEGAL_CHARACTERS_RE.sub("?", str(value))
            cell = sheet.cell(row_number, column_number, text)
            cell.number_format = TEXT_FORMAT
            if text:
                cell.data_type = "s"  # openpyxl takes text that starts with "=" for a formula
    sheet.freeze_panes = "A2"
    buffer = io.BytesIO()
    workbook.save(buffer)
    return buffer.getvalue()


def _format_cell(value: object, number_format: str) -> str:
    match value:
        case None:
            return ""
        case datetime():
            # Excel stores a fraction of a day, so a time can be a millisecond short.
            value = (value + timedelta(milliseconds=500)).replace(microsecond=0)
            is_date = value.time() == time() and "h" not in number_format.lower()
            return str(value.date() if is_date else value)
        case date() | time():
            return value.isoformat()
        case timedelta():
            minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
            return f"{'-' if value.days < 0 else ''}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
        case int() | float() if not isinstance(value, bool) and value % 1 == 0:
            has_zero_padding = set(number_format) == {"0"}  # 7 shown as 007
            return f"{int(value):0{len(number_format) if has_zero_padding else 1}}"
    return str(value).strip()
