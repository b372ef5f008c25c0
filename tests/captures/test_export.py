import json
import math

import pytest
from click.testing import CliRunner
from PIL import Image

import tigersynth
from reid.captures.plots import compute_accumulation_curve
from reid.captures.selection import select_captures
from reid.captures.settings import SelectionSettings
from reid.catalogue.database import open_catalogue
from tigersynth.cli import cli


def test_command_reports_omissions_and_draws_plots(survey_catalogue, tmp_path, caplog):
    tigersynth.rename(survey_catalogue, "Rani", "रानी $\\frac$")
    arguments = ["captures", survey_catalogue, "--format", "secr", "-o", tmp_path / "out", "--json"]
    result = CliRunner().invoke(cli, [*map(str, arguments), "--season", "2026"])
    report = json.loads(result.stdout)
    assert (report["captures"], report["animals"], report["events_awaiting_review"]) == (5, 3, 1)
    assert report["seasons"][0]["animals_at_several_stations"] == 1
    (exclusion,) = report["exclusions"]
    assert (exclusion["reason"], exclusion["individuals"]) == ("unlinked right flank", ["Stranger"])
    assert exclusion["example"] in (tmp_path / "out/excluded.csv").read_text("utf-8")
    assert "captures lack: 1" in caplog.text and "--exclude-cubs" in caplog.text
    for name in ("capture-matrix-2026.png", "accumulation.png"):
        assert name in report["files"]
        assert Image.open(tmp_path / "out" / name).convert("L").getextrema() == (0, 255)
    assert json.loads((tmp_path / "out/settings.json").read_text())["season"] == "2026"


def test_accumulation_curve_counts_first_captures_against_trap_days(survey_catalogue):
    with open_catalogue(survey_catalogue) as catalogue:
        history = select_captures(catalogue, SelectionSettings())
    efforts, counts = zip(*compute_accumulation_curve(history.seasons[0], history.captures))
    assert efforts == pytest.approx([0, 1 / 24, 5, 5, 17.5])
    assert counts == (0, 1, 2, 3, 3)


def test_counting_all_flanks_warns_of_the_lower_bound(survey_catalogue, tmp_path, caplog):
    assert (
        tigersynth.records(survey_catalogue, output=tmp_path / "a.csv", flanks="all")["animals"]
        == 4
    )
    assert "as few as 3 animals" in caplog.text


def test_repeat_replaces_only_unchanged_files_of_the_same_format(
    survey_catalogue, tmp_path, without_plots, read_files
):
    output = tmp_path / "out"
    tigersynth.captures(survey_catalogue, format="secr", output=output)
    (output / "analysis.R").write_text("fit")
    tigersynth.captures(survey_catalogue, format="secr", output=output, season="2026")
    assert not list(output.glob("*2027*")) and (output / "analysis.R").read_text() == "fit"

    (output / "read_secr.R").write_text("edited")
    expected_files = read_files(output, "**/*")
    for format_name, message in (("secr", r"read_secr\.R differs"), ("camtrapr", 'format "secr"')):
        with pytest.raises(tigersynth.TigersynthError, match=message):
            tigersynth.captures(survey_catalogue, format=format_name, output=output)
    assert read_files(output, "**/*") == expected_files


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "mark"}, 'format must be one of secr, .*, got "mark"'),
        ({"flanks": "top"}, 'flanks must be one of auto, .*, got "top"'),
        ({"flanks": "all", "strict_flanks": True}, "strict_flanks requires"),
        ({"occasion_days": 0}, "occasion_days must be an integer from 1 to 366, got 0"),
        ({"independence_minutes": math.nan}, "independence_minutes must be from 0"),
        ({"output": "cards"}, "holds files and is not an export"),
        ({"output": "tigers.db/out"}, "cannot write to"),
        ({}, 'format "secr" needs .* --deployments FILE'),
        (
            {"flanks": "right"},
            r"no capture .*\(unlinked left flank\): 1; events awaiting review: 1",
        ),
    ],
)
def test_refusal_names_the_cause_and_writes_nothing(
    build_catalogue, catalogue_path, tmp_path, monkeypatch, options, message
):
    with build_catalogue() as builder:
        builder.add_event("Raja", "S01", "2026-01-10 05:00", ["left"])
        builder.add_event(None, "S01", "2026-01-11 05:00", ["left"])
    monkeypatch.chdir(tmp_path)
    expected_paths = set(tmp_path.rglob("*"))
    with pytest.raises(tigersynth.TigersynthError, match=message):
        tigersynth.captures(catalogue_path, **{"format": "secr", "output": "out"} | options)
    assert set(tmp_path.rglob("*")) == expected_paths


@pytest.mark.parametrize(
    ("position", "message"),
    [((None, None), '"S02" has no latitude'), ((22.3, 8.06), "too far from UTM zone")],
)
def test_missing_or_distant_coordinates_are_refused(
    build_catalogue, catalogue_path, tmp_path, position, message
):
    with build_catalogue() as builder:
        builder.add_deployment("S01")
        builder.add_deployment("S02", latitude=position[0], longitude=position[1])
        builder.add_event("Raja", "S01", "2026-01-10 05:00")
    with pytest.raises(tigersynth.TigersynthError, match=message):
        tigersynth.captures(catalogue_path, format="secr", output=tmp_path / "out")
