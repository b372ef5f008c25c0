"""Docstrings and docs/api.md cover the parameters and results of every public function."""

import annotationlib
import ast
import importlib
import inspect
import re
from pathlib import Path

import pytest

import tigersynth
from tigersynth.api.synthesis import RenderOptions

FUNCTION_NAMES = [name for name in tigersynth.__all__ if name != "TigersynthError"]
FUNCTIONS_WITHOUT_REPORTS = ("parse", "to_code", "to_prose")


@pytest.fixture(scope="module")
def sections(repository_root):
    """The text under each heading of docs/api.md, by title."""
    text = (repository_root / "docs/api.md").read_text("utf-8")
    return dict(re.findall(r"^#+ `?(.+?)`?\n(.*?)(?=^#+ |\Z)", text, re.MULTILINE | re.DOTALL))


def parse_parameter_table(section):
    """Return the (parameter, default) cells of the table in `section`, without backticks."""
    return re.findall(r"^\| `([*\w]+)` \| `?(.*?)`? ?\| .+ \|$", section, re.MULTILINE)


def describe_parameter(parameter):
    """Return the (parameter, default) cells that the reference must have for `parameter`."""
    if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
        return str(parameter).partition(":")[0], ""
    if parameter.default is parameter.empty:
        return parameter.name, "required"
    return parameter.name, repr(parameter.default).replace("'", '"')


def import_result_type(function):
    """Return the result type of `function`, which its module imports only for type checkers."""
    type_name = annotationlib.get_annotations(function)["return"]
    syntax_tree = ast.parse(Path(inspect.getfile(function)).read_text("utf-8"))
    (module_name,) = (
        node.module
        for node in ast.walk(syntax_tree)
        if isinstance(node, ast.ImportFrom) and type_name in (alias.name for alias in node.names)
    )
    return getattr(importlib.import_module(module_name), type_name)


@pytest.mark.parametrize("name", FUNCTION_NAMES)
def test_docstring_documents_each_parameter_and_the_result(name):
    function = getattr(tigersynth, name)
    docstring = inspect.getdoc(function)
    documented_names = re.findall(r"^    \**(\w+): ", docstring, re.MULTILINE)
    assert documented_names == list(inspect.signature(function).parameters)
    assert "\nReturns:\n" in docstring


@pytest.mark.parametrize("name", FUNCTION_NAMES)
def test_reference_lists_each_parameter_with_its_default(name, sections):
    parameters = inspect.signature(getattr(tigersynth, name)).parameters.values()
    assert parse_parameter_table(sections[name]) == list(map(describe_parameter, parameters))


@pytest.mark.parametrize("name", sorted(set(FUNCTION_NAMES) - set(FUNCTIONS_WITHOUT_REPORTS)))
def test_reference_lists_each_result_key(name, sections):
    result_type = import_result_type(getattr(tigersynth, name))
    expected_keys = result_type.__required_keys__ | result_type.__optional_keys__
    result_text = sections[name].partition("**Result.**")[2]
    assert expected_keys - set(re.findall(r"`(\w+)`", result_text)) == set()


def test_reference_and_docstring_list_each_render_setting(sections):
    expected_names = list(RenderOptions.__annotations__)
    table = parse_parameter_table(sections["Render settings"])
    assert [name for name, _ in table] == expected_names
    docstring = inspect.getdoc(tigersynth.render)
    assert re.findall(r"^        (\w+): ", docstring, re.MULTILINE) == expected_names


def test_render_rejects_an_unknown_keyword(tmp_path):
    with pytest.raises(TypeError, match="unexpected keyword argument 'view'"):
        tigersynth.render(tmp_path, view=2)
