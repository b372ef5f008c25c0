"""What the wheel contains, and the import allow-lists that import-linter cannot express."""

import ast
import importlib.metadata
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

APPLICATION_PACKAGES = {"synth", "reid", "tigersynth"}
# What the interpreter of each renderer provides beyond the standard library.
RENDERER_MODULES = {
    "blender_scenes": {"bpy", "mathutils", "numpy"},
    "houdini_hda": {"hou", "numpy"},
}
TRANSITIVE_MODULES = {"tokenizers"}  # pinned by transformers


def find_external_imports(package_directory):
    """Return the top-level modules that a package imports, except itself and the stdlib."""
    module_names = set()
    for path in package_directory.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                module_names.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                module_names.add(node.module)
    top_level_names = {name.partition(".")[0] for name in module_names}
    return top_level_names - sys.stdlib_module_names - {package_directory.name}


@pytest.mark.parametrize("package", RENDERER_MODULES)
def test_renderer_package_imports_only_what_its_interpreter_provides(repository_root, package):
    assert find_external_imports(repository_root / package) <= RENDERER_MODULES[package]


@pytest.mark.parametrize("package", sorted(APPLICATION_PACKAGES))
def test_package_imports_only_declared_dependencies(repository_root, package):
    project = tomllib.loads((repository_root / "pyproject.toml").read_text("utf-8"))["project"]
    declared = {canonicalize_name(Requirement(line).name) for line in project["dependencies"]}
    provided_modules = {"pxr"} | {  # usd-core is declared, but not installed on every platform
        module
        for module, distributions in importlib.metadata.packages_distributions().items()
        if declared.intersection(map(canonicalize_name, distributions))
    }
    allowed = provided_modules | APPLICATION_PACKAGES | TRANSITIVE_MODULES
    assert find_external_imports(repository_root / package) - allowed == set()


def test_every_top_level_package_is_in_wheel(repository_root):
    configuration = tomllib.loads((repository_root / "pyproject.toml").read_text("utf-8"))
    packaged_directories = set(configuration["tool"]["setuptools"]["package-dir"].values())
    packages = {path.parent.name for path in repository_root.glob("*/__init__.py")}
    assert APPLICATION_PACKAGES | RENDERER_MODULES.keys() <= packages <= packaged_directories
