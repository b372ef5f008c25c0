"""A tolerant reader for hand-edited CSV and .xlsx tables, and writers that keep text as text."""

import csv
import io
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from synth.common.errors import TigersynthError
from synth.common.schema import normalise_keyword
from synth.io.spreadsheets import WORKBOOK_SUFFIXES, encode_workbook, is_workbook, read_sheets

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *WORKBOOK_SUFFIXES)
DELIMITERS = ",;\t|"
TEXT_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # what Excel writes; UTF-16 needs a byte order mark
MAX_HEADER_SEARCH_ROWS = 50
FORMULA_PREFIX = re.compile(r"'*[=+\-@\t\r]")  # a spreadsheet evaluates cells that start like this

type NumberedRows = Iterator[tuple[int, list[str]]]  # the line number and the cells of each row


@dataclass(frozen=True)
class CsvRow:
    """One data row, with its location for error messages."""

    csv_path: Path
    line_number: int
    cells: dict[str, str]  # by canonical column name
    other_cells: dict[str, str] = field(default_factory=dict)  # of unknown columns, by their header

    def __getitem__(self, column: str) -> str:
        """Return the cell in `column`, or "" if the row has none."""
        return self.cells.get(column, "")

    def create_error(self, problem: str) -> TigersynthError:
        """Return an error whose message is this row's location followed by `problem`."""
        return TigersynthError(f"{self.csv_path}, row {self.line_number}: {problem}")

    def parse_choice[Value](self, column: str, choices: Mapping[str, Value]) -> Value | None:
        """Return the value in `choices` for the cell in `column`, ignoring case. None if empty."""
        keyword = normalise_keyword(self[column])
        if keyword and keyword not in choices:
            raise self.create_error(
                f'{column} is "{self[column]}", not one of {", ".join(choices)}'
            )
        return choices.get(keyword)

    def resolve_image_path(self, column: str) -> Path:
        """Return the existing file that the cell in `column` names, relative to the CSV file."""
        path = self.csv_path.parent / self[column].replace("\\", "/")
        if not path.is_file():
            raise self.create_error(
                f'{column} "{self[column]}" does not exist (paths are relative to the CSV file)'
            )
        return path


def read_csv(
    path: Path, column_aliases: Mapping[str, Sequence[str]], required_columns: Sequence[str]
) -> list[CsvRow]:
    """Read a table, detecting its delimiter or sheet, and its header row.

    Args:
        path: A text file in one of TEXT_ENCODINGS, or an .xlsx workbook.
        column_aliases: The other accepted names of each column, in order of preference. Header
            cells are compared in lower case, without spaces and punctuation.
        required_columns: The columns that a row must name to count as the header.

    Returns:
        The rows below the header, except empty rows and repeats of the header. At least one.
    """
    tables = []
    for sheet_name, delimiter, rows in _list_parses(path):
        for _, header in itertools.islice(rows, MAX_HEADER_SEARCH_ROWS):
            column_indices = _find_column_indices(path, header, column_aliases)
            if all(column in column_indices for column in required_columns):
                data_rows = _read_data_rows(path, rows, header, column_indices, delimiter)
                tables.append((sheet_name, data_rows))
                break
        if tables and delimiter:
            break
    if not tables:
        names = " and ".join(required_columns)
        raise TigersynthError(f"{path} has no header row that names {names}")
    tables = [table for table in tables if table[1]]
    if not tables:
        raise TigersynthError(f"{path} has no rows below its header")
    if len(tables) > 1:
        raise TigersynthError(
            f'{path} has a table on each of the sheets "{tables[0][0]}" and "{tables[1][0]}". '
            "Keep one, or join them"
        )
    return tables[0][1]


def read_headerless_csv(
    path: Path, columns: Sequence[str], last_column_pattern: re.Pattern[str]
) -> list[CsvRow]:
    """Read a CSV file whose columns are identified by position.

    Args:
        path: A file that `read_csv` accepts.
        columns: The column names, in order.
        last_column_pattern: Matches the last column of the first data row.

    Returns:
        The non-empty rows from the first data row on. At least one.
    """

    def is_preamble(row: CsvRow) -> bool:
        return not last_column_pattern.fullmatch(row[columns[-1]])

    for _, _, numbered_rows in _list_parses(path):
        rows = (
            CsvRow(path, line_number, dict(zip(columns, cells)))
            for line_number, cells in numbered_rows
            if any(cells)
        )
        if data_rows := list(itertools.dropwhile(is_preamble, rows)):
            return data_rows
    raise TigersynthError(f"{path} has no rows of {' and '.join(columns)}")


def encode_csv(rows: Iterable[Iterable[object]], with_bom: bool = True) -> bytes:
    """Encode `rows` as UTF-8 CSV. Formula-like text gets a leading ' that `read_csv` removes.

    Args:
        rows: The cells of each row. None is an empty cell.
        with_bom: Whether to start with a byte order mark, without which Excel assumes a legacy
            code page. Omit it from a file that only programs read.
    """
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(map(_escape_formula, row) for row in rows)
    return buffer.getvalue().encode("utf-8-sig" if with_bom else "utf-8")


def encode_table(path: Path, rows: Iterable[Iterable[object]]) -> bytes:
    """Encode `rows` for a person to edit: as a workbook if `path` ends in .xlsx, or else as CSV."""
    return encode_workbook(rows) if path.suffix.lower() == ".xlsx" else encode_csv(rows)


def _escape_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and FORMULA_PREFIX.match(cell) else cell


def _unescape_formula(cell: str) -> str:
    return cell.removeprefix("'") if FORMULA_PREFIX.match(cell) else cell


def _decode_text(path: Path) -> str:
    import charset_normalizer  # few commands read a table, and every command imports this module

    # No threshold, so that the order of TEXT_ENCODINGS decides and unusual names do not.
    data = path.read_bytes()
    matches = charset_normalizer.from_bytes(
        data, threshold=math.inf, cp_isolation=TEXT_ENCODINGS, preemptive_behaviour=False
    )
    if not matches:
        raise TigersynthError(
            f'{path} is not UTF-8, UTF-16 or Windows-1252 text. Save it as "CSV UTF-8" or .xlsx'
        )
    return str(min(matches, key=lambda match: TEXT_ENCODINGS.index(match.encoding)))


def _list_parses(path: Path) -> Iterator[tuple[str, str, NumberedRows]]:
    """Return a sheet name, a delimiter and the rows, for each sheet or each possible delimiter.

    A text file has an empty sheet name, and a workbook has an empty delimiter.
    """
    if is_workbook(path):
        return ((name, "", enumerate(rows, start=1)) for name, rows in read_sheets(path).items())
    text = _decode_text(path)

    def parse_rows(delimiter: str) -> NumberedRows:
        reader = csv.reader(
            io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True
        )
        try:
            for cells in reader:
                yield reader.line_num, [cell.strip("\0").strip() for cell in cells]
        except csv.Error as error:
            raise TigersynthError(f"{path} is not a CSV file: {error}") from error

    return (("", delimiter, parse_rows(delimiter)) for delimiter in DELIMITERS)


def _find_column_indices(
    path: Path, header: list[str], column_aliases: Mapping[str, Sequence[str]]
) -> dict[str, int]:
    header_names = [re.sub(r"[\W_]", "", cell).casefold() for cell in header]
    column_indices = {}
    for column, aliases in column_aliases.items():
        if name := next((alias for alias in (column, *aliases) if alias in header_names), None):
            if header_names.count(name) > 1:
                raise TigersynthError(f'{path} has two columns named "{name}". Rename one')
            column_indices[column] = header_names.index(name)
    return column_indices


def _read_data_rows(
    path: Path,
    numbered_rows: NumberedRows,
    header: list[str],
    column_indices: dict[str, int],
    delimiter: str,
) -> list[CsvRow]:
    rows = []
    for line_number, cells in numbered_rows:
        if not any(cells) or cells == header:
            continue
        cells_by_column = {
            column: _unescape_formula(cells[index])
            for column, index in column_indices.items()
            if index < len(cells)
        }
        other_cells = {
            name: _unescape_formula(cell)
            for index, (name, cell) in enumerate(zip(header, cells))
            if name and index not in column_indices.values()
        }
        row = CsvRow(path, line_number, cells_by_column, other_cells)
        if delimiter and any(cells[len(header) :]):
            raise row.create_error(
                f"more cells than the header. Quote text that contains {delimiter!r}"
            )
        rows.append(row)
    return rows
