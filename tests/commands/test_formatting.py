"""Reports as terminal text."""

import pytest
from click.testing import CliRunner

import tigersynth
from tigersynth.cli import cli
from tigersynth.commands.formatting import format_report


def test_table_has_a_heading_and_no_control_characters():
    report = {"skipped": [{"photo": "a\x1b[2J.jpg", "reason": "empty"}], "conflicts": []}
    assert format_report(report) == ["skipped:", "  photo      reason", "  a [2J.jpg  empty"]


@pytest.mark.parametrize("name", ["[bold]Raja[/bold]", "[/unopened]", ":tiger:", "a\\[b]"])
def test_table_cells_are_not_interpreted_as_markup(name, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    lines = format_report({"individuals": [{"identity": name}]})
    assert lines == ["individuals:", "  identity", f"  {name}"]


def test_columns_align_after_double_width_characters():
    rows = [{"name": "東北虎", "left": 1}, {"name": "Raja", "left": 2}]
    assert format_report({"rows": rows})[2:] == ["  東北虎  1", "  Raja    2"]


@pytest.mark.parametrize("terminal_type", ["xterm", "dumb"])
def test_piped_table_has_one_complete_line_per_row(monkeypatch, terminal_type):
    path = "long directory name/" * 200 + "image.jpg"
    report = {"skipped": [{"photo": path, "reason": "no tiger"}] * 50}
    monkeypatch.setattr(tigersynth, "status", lambda run: report)
    environment = {"COLUMNS": "40", "LINES": "5", "TERM": terminal_type, "FORCE_COLOR": "1"}
    result = CliRunner().invoke(cli, ["status"], env=environment)
    assert result.stdout.splitlines()[2:] == [f"  {path}  no tiger"] * 50


@pytest.mark.parametrize(("max_width", "expected_width"), [(60, 60), (5, 18)])
def test_narrow_table_wraps_without_losing_text(max_width, expected_width):
    lines = format_report({"rows": [{"a": "x" * 200, "b": "y" * 90}]}, max_width)
    assert max(map(len, lines)) == expected_width
    assert ("".join(lines).count("x"), "".join(lines).count("y")) == (200, 90)


def test_metrics_show_their_intervals_and_nested_reports_are_indented():
    report = {"ok": True, "test": {"top1": 50.0, "intervals": {"top1": [40.0, 60.0]}}}
    assert format_report(report) == ["test:", "  top1: 50.0  (95%: 40.0 to 60.0)"]


def test_single_new_result_lists_candidates_but_no_identity():
    matches = [{"identity": "Raja", "score": 1.5}]
    result = {"query": "a.jpg", "verdict": "new", "side": "left", "reason": None}
    assert format_report({"results": [result | {"matches": matches}]}) == [
        "query  verdict  side  identity  score  reason",
        "a.jpg  new      left",
        "",
        "identity  score",
        "Raja      1.5",
        "",
    ]
