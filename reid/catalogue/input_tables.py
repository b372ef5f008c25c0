"""Tables of images: the user's own, and results tables with decisions."""

import logging
import math
import re
from dataclasses import replace
from pathlib import Path

from reid.catalogue.boxes import validate_box
from reid.catalogue.database import AgeClass, Box, Sex
from reid.catalogue.inputs import HASH_PREFIX, Decision, ImageInput
from reid.catalogue.names import is_placeholder, validate_name, validate_new_name
from reid.catalogue.timestamps import parse_capture_times
from reid.data.sources import COLUMN_SYNONYMS, SIDE_SYNONYMS
from synth.common.errors import TigersynthError
from synth.common.schema import normalise_keyword
from synth.io.csv_files import CsvRow, read_csv

logger = logging.getLogger(__name__)

INPUT_COLUMN_SYNONYMS = {
    "path": ("query", *COLUMN_SYNONYMS["path"]),
    "identity": ("individual", "individualid", "tiger", "tigerid", "individualname", "tigername"),
    # Either of these two may be the identity, or else a row number or a file's name.
    "id": (),
    "name": (),
    "orientation": COLUMN_SYNONYMS["orientation"],
    "station": ("stationid", "site", "location", "locationid", "trap", "trapid", "trapstation"),
    "camera": COLUMN_SYNONYMS["camera"],
    "datetime": ("datetimeoriginal", "timestamp", "taken", "capturetime"),
    "date": (),
    "time": (),
    "sex": ("gender",),
    "age": ("ageclass", "lifestage"),
    "notes": ("note", "comments", "comment", "remarks"),
    "box": (),
    "seconds": (),
    "verdict": (),
    "decision": (),
    "content": (),
}
# The columns of a results table that only inform its reader.
RESULT_ONLY_COLUMNS = ("score", "second", "second_score", "seen_side", "reason", "probability")
DECISION_BY_KEYWORD: dict[str, Decision] = {
    **dict.fromkeys(("yes", "y", "ok", "true"), "yes"),
    **dict.fromkeys(("no", "n", "false"), "no"),
    **dict.fromkeys(("not a tiger", "not tiger", "no tiger"), "not a tiger"),
    **dict.fromkeys(("skip", "maybe", "later"), "undecided"),
    **dict.fromkeys(("new", "new tiger", "new individual", "new animal"), "new"),
    "unidentifiable": "unidentifiable",
}
NEW_NAME_PATTERN = re.compile(r"new\s*[:：](.*)", re.IGNORECASE | re.DOTALL)
SEX_SYNONYMS: dict[str, Sex] = {"female": "female", "f": "female", "male": "male", "m": "male"}
AGE_CLASS_SYNONYMS: dict[str, AgeClass] = {
    "cub": "cub",
    "juvenile": "cub",
    "subadult": "subadult",
    "sub-adult": "subadult",
    "sub adult": "subadult",
    "adult": "adult",
}


def read_table_inputs(path: Path, use_identities: bool) -> list[ImageInput]:
    """Return an input for each row of the table at `path`, and log the columns that it ignores.

    If `use_identities` is set and it is a results table, only its rows with a decision are read,
    because its identities are predictions.
    """
    rows = read_csv(path, INPUT_COLUMN_SYNONYMS, ["path"])
    columns = {column for row in rows for column in row.cells}
    use_decisions = use_identities and not columns.isdisjoint(("verdict", "decision"))
    identity_column = _select_identity_column(rows, columns) if use_identities else None
    ignored_columns = [
        *sorted(columns & {"id", "name"} - {identity_column} if use_identities else ()),
        *dict.fromkeys(name for row in rows for name in row.other_cells),
    ]
    if "verdict" in columns:
        ignored_columns = [name for name in ignored_columns if name not in RESULT_ONLY_COLUMNS]
    if ignored_columns:
        logger.warning("%s: ignored columns: %s", path, ", ".join(map(repr, ignored_columns)))
    if use_decisions:
        rows = [row for row in rows if row["decision"]]
        if not rows:
            raise TigersynthError(f"{path} has no decisions. Fill in its decision column")
    rows = [_clear_placeholders(row) for row in rows]

    inputs = []
    for row, capture_time in zip(rows, parse_capture_times(rows)):
        # An enrolled image is found by its hash, so its file need not exist any more.
        has_hash = use_decisions and row["content"]
        age_class = AGE_CLASS_SYNONYMS.get(normalise_keyword(row["age"]))
        age_note = f"age {row['age']}" if row["age"] and not age_class else ""
        source = ImageInput(
            path=path.parent / row["path"] if has_hash else row.resolve_image_path("path"),
            identity=_parse_name(row, row[identity_column]) if identity_column else None,
            station=row["station"] or None,
            camera=row["camera"] or None,
            capture_time=capture_time,
            side=row.parse_choice("orientation", SIDE_SYNONYMS),
            box=_parse_box(row),
            frame_seconds=_parse_seconds(row),
            sex=row.parse_choice("sex", SEX_SYNONYMS),
            age_class=age_class,
            notes="\n".join(filter(None, (age_note, row["notes"]))) or None,
            location=f"{path}, row {row.line_number}",
        )
        inputs.append(_apply_decision(source, row) if use_decisions else source)
    return inputs


def _select_identity_column(rows: list[CsvRow], columns: set[str]) -> str | None:
    """Return the column that names the individuals; raise TigersynthError if that is unclear."""
    if "identity" in columns:
        return "identity"
    ids = [row["id"] for row in rows if row["id"]]
    # Numbers that never repeat may be row numbers, which would make each image a tiger.
    may_be_row_numbers = len(set(ids)) == len(ids) and all(text.isdecimal() for text in ids)
    has_names = any(row["name"] for row in rows) and not all(map(_is_name_of_file, rows))
    if has_names and may_be_row_numbers:
        return "name"
    if ids and (has_names or may_be_row_numbers):
        problem = (
            'either of the columns "id" and "name" could name the tigers'
            if has_names
            else 'the column "id" could hold row numbers or the names of tigers'
        )
        raise TigersynthError(
            f'{rows[0].csv_path}: {problem}. Rename the column of names "identity", '
            "or give --unnamed"
        )
    return "id" if ids else None


def _is_name_of_file(row: CsvRow) -> bool:
    path = Path(row["path"].replace("\\", "/"))
    has_name_as_stem = row["name"] == path.stem and any(map(str.isdecimal, path.stem))
    return row["name"] == path.name or has_name_as_stem


def _clear_placeholders(row: CsvRow) -> CsvRow:
    """Return `row` with an empty cell for each placeholder such as "NA"."""
    cells = {
        column: "" if column not in ("path", "decision") and is_placeholder(cell) else cell
        for column, cell in row.cells.items()
    }
    if normalise_keyword(row["sex"]) == "u":
        cells["sex"] = ""
    return replace(row, cells=cells)


def _apply_decision(source: ImageInput, row: CsvRow) -> ImageInput:
    source = replace(
        source,
        proposed_identity=source.identity,
        content_hash=row["content"].removeprefix(HASH_PREFIX) or None,
    )
    text = row["decision"]
    decision = DECISION_BY_KEYWORD.get(normalise_keyword(text))
    if decision == "yes":
        if not source.identity:
            raise row.create_error(
                f'decision "{text}" accepts the identity, but that cell is empty. '
                "Write a name or new as the decision"
            )
        return replace(source, decision=decision)
    if decision or is_placeholder(text):
        return replace(source, identity=None, decision=decision or "undecided")
    if new_name_match := NEW_NAME_PATTERN.fullmatch(text):
        try:
            return replace(source, identity=validate_new_name(new_name_match[1]), decision="new")
        except TigersynthError as error:
            raise row.create_error(f"decision: {error}") from error
    return replace(source, identity=_parse_name(row, text), decision="named")


def _parse_name(row: CsvRow, text: str) -> str | None:
    try:
        return validate_name(text) if text else None
    except TigersynthError as error:
        raise row.create_error(str(error)) from error


def _parse_box(row: CsvRow) -> Box | None:
    if not row["box"]:
        return None
    try:
        return validate_box([float(text) for text in row["box"].split()])
    except ValueError as error:
        raise row.create_error(
            f'box must be x, y, width and height from 0 to 1, got "{row["box"]}"'
        ) from error


def _parse_seconds(row: CsvRow) -> float | None:
    if not row["seconds"]:
        return None
    try:
        seconds = float(row["seconds"].replace(",", "."))
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise row.create_error(f'seconds must be a time in a video, got "{row["seconds"]}"')
    return seconds
