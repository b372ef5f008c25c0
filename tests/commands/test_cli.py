"""Command registration, import cost, and the validation of settings."""

import json
import shlex
import subprocess
import sys

import click
import pytest

import tigersynth
from tigersynth.cli import cli


def list_imported_modules(statement):
    script = f"import sys; {statement}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_importing_the_cli_loads_no_large_library():
    imported_modules = list_imported_modules("import tigersynth.cli")
    assert not imported_modules & {"numpy", "torch", "pydantic", "rich"}


def test_catalogue_edits_and_text_search_do_not_import_torch():
    statement = "from reid.catalogue import decisions, identify, records, results"
    assert "torch" not in list_imported_modules(statement)


@pytest.mark.parametrize("name", cli.commands)
def test_command_has_a_valid_example_help_for_each_option_and_an_api_function(name):
    command = cli.commands[name]
    example = shlex.split(command.epilog.splitlines()[-1])
    assert example[:2] == ["tigersynth", name]
    command.make_context(name, example[2:])
    assert all(option.help for option in command.params if isinstance(option, click.Option))
    assert "Args:" not in command.help
    assert name.replace("-", "_") in tigersynth.__all__


def test_default_paths_chain_commands_and_stdout_is_only_json(start_cli, tmp_path, tiny_config):
    def run_command(*arguments):
        stdout_text, stderr_text = start_cli(*arguments, "--json", cwd=tmp_path).communicate()
        assert stdout_text, stderr_text
        return json.loads(stdout_text)

    assert run_command("generate", "--individuals", 7) == {"run": "run", "individuals": 7}
    assert run_command("render", "--config", tiny_config)["pictures"] == 14
    assert run_command("train-retrieval", "--steps", 2)["steps"] == 2
    assert {"mAP", "top1", "top5"} < set(run_command("evaluate"))
    matches = run_command("search", "four ridges, c")["matches"]
    assert [match["identity"] for match in matches] == ["6"]


@pytest.mark.parametrize(
    ("command_line", "config_text", "expected_message"),
    [
        ("generate", "", "--individuals"),
        ("generate --individuals 0", "", "individuals: Input should be greater than or equal to 1"),
        ("generate --individuals many", "", "'many' is not a valid integer"),
        ("generate --individuals 2 --preset best", "", "Choose from default, paper"),
        ("generate --individuals 2 --workers 0", "", "workers must be"),
        ("generate --individuals 2 --templates missing", "", "no such directory"),
        ("generate --config c.toml", "[generate]\nindividual = 2", 'did you mean "individuals"'),
        ("generate --config c.toml", "individuals = 2", "is not a section"),
        ("generate --config c.toml", "[generate", "c.toml is not UTF-8 TOML"),
        ("generate --individuals 2 --species c.toml", 'name = "cat"', "chart: Field required"),
        ("generate --individuals 2 --config c.toml", "", "c.toml holds no settings"),
        ("render", "", "run is not a run"),
        ("preview", "", "run is not a run"),
        ("sweep anchors --values 1,two", "", '"1,two" is not a list of numbers'),
    ],
)
def test_invalid_settings_print_one_error_line_and_write_nothing(
    start_cli, read_error_line, tmp_path, command_line, config_text, expected_message
):
    (tmp_path / "c.toml").write_text(config_text)
    assert expected_message in read_error_line(start_cli(*command_line.split(), cwd=tmp_path))
    assert [path.name for path in tmp_path.iterdir()] == ["c.toml"]


@pytest.mark.parametrize(
    ("setting", "expected_message"),
    [
        ("size = 100000", "size"),
        ("scenes = 2", "scenes"),
        ("trap.noisy = nan", "trap.noisy"),
        (
            "trap.lighting = {sun=0, overcast=0, dappled=0, dusk=0, flash=0, infrared=0}",
            "a weight above 0",
        ),
    ],
)
def test_invalid_render_settings_are_not_recorded(
    generated_run_copy, tmp_path, setting, expected_message
):
    config_path = tmp_path / "config.toml"
    config_path.write_text(f"[render]\n{setting}")
    with pytest.raises(tigersynth.TigersynthError, match=expected_message):
        tigersynth.render(generated_run_copy, config=config_path)
    assert '"render"' not in (generated_run_copy / "run.json").read_text()
