"""Formatting a report as plain text for a terminal."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from reid.catalogue.reports import IdentifyResult
    from synth.pipeline.diagnostics import CheckResult

type Report = Mapping[str, Any]  # any of the API's report TypedDicts, or a record nested in one

INDENT = "  "
UNLIMITED_WIDTH = 1_000_000
MIN_COLUMN_WIDTH = 8  # including padding; rich drops the text of a column that has no room
OMITTED_KEYS = ("ok", "intervals")  # shown as the exit status, and beside each metric
DESCRIPTION_KEYS = ("ace", "prose", "reason", "picture")


def format_report(report: Report, max_width: int = UNLIMITED_WIDTH) -> list[str]:
    """Return the lines that show `report`. Values that are None or an empty list are omitted.

    Args:
        report: The result of an API function.
        max_width: The width, in terminal cells, at which tables wrap. Text is never truncated.
    """
    section_width = max_width - len(INDENT)
    lines, intervals = [], report.get("intervals", {})
    for key, value in report.items():
        if value is None or value == [] or key in OMITTED_KEYS:
            continue
        heading = f"{_format_key(key)}:"
        if key in intervals:
            lower_bound, upper_bound = intervals[key]
            lines.append(f"{heading} {value}  (95%: {lower_bound} to {upper_bound})")
        elif isinstance(value, dict):
            lines += _format_section(heading, format_report(value, section_width))
        elif key == "results":
            lines += _format_identify_results(value, max_width)
        elif key == "events" and isinstance(value, list):  # only `--json` lists their files
            lines.append(f"{heading} {len(value)}")
        elif key == "descriptions":
            lines += [line for description in value for line in _format_description(description)]
        elif key == "checks":
            lines += map(_format_check, value)
        elif key == "commands":
            lines += _format_section(heading, value)
        elif isinstance(value, str) and "\n" in value:
            lines += _format_section(heading, value.splitlines())
        elif isinstance(value, list) and isinstance(value[0], dict):
            lines += _format_section(heading, _format_table(value, section_width))
        else:
            lines.append(f"{heading} {_format_value(value)}")
    return lines


def _format_section(heading: str, lines: list[str]) -> list[str]:
    return [heading, *(INDENT + line for line in lines)]


def _format_identify_results(results: list[IdentifyResult], max_width: int) -> list[str]:
    """Return a table of the verdicts and, for a single query, a table of its candidates."""
    lines = _format_table([_summarise_result(result) for result in results], max_width)
    if len(results) == 1 and results[0]["matches"]:
        lines += ["", *_format_table(results[0]["matches"], max_width), ""]
    return lines


def _summarise_result(result: IdentifyResult) -> Report:
    best_match = result["matches"][0] if result["matches"] and result["verdict"] != "new" else None
    return {
        "query": result["query"],
        "verdict": result["verdict"],
        "side": result["side"],
        "identity": best_match["identity"] if best_match else None,
        "score": best_match["score"] if best_match else None,
        "reason": result["reason"],
    }


def _format_description(description: Report) -> list[str]:
    values = [_format_value(description[key]) for key in DESCRIPTION_KEYS if description.get(key)]
    return _format_section(_format_value(description["photo"]), values)


def _format_check(check: CheckResult) -> str:
    failure_label = "MISSING" if check["required"] else "optional"
    return f"{'ok' if check['ok'] else failure_label:9}{check['check']}: {check['found']}"


def _format_table(rows: Sequence[Report], max_width: int) -> list[str]:
    """Return a borderless table, with the keys of the first row as its headers."""
    # Imported here, so that `--help` and reports without tables do not load rich.
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    # Cells are `Text`, because rich would interpret markup and emoji codes in a `str`.
    table = Table(box=None, pad_edge=False)
    for key in rows[0]:
        table.add_column(Text(_format_key(key)), overflow="fold")
    for row in rows:
        table.add_row(*(Text(_format_value(value)) for value in row.values()))
    table_width = max(max_width, MIN_COLUMN_WIDTH * len(table.columns))
    # Without a height, rich ignores the width if TERM is "dumb".
    console = Console(width=table_width, height=len(rows) + 1, force_jupyter=False)
    return [
        "".join(segment.text for segment in segments).rstrip()
        for segments in console.render_lines(table, pad=False)
    ]


def _format_key(key: str) -> str:
    return key.replace("_", " ")


def _format_value(value: object) -> str:
    """Return `value` as one line, with a space in place of each non-printable character."""
    if value is None:
        return ""
    text = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
    # File names and individuals' names could otherwise inject terminal escape sequences.
    return "".join(character if character.isprintable() else " " for character in text)
