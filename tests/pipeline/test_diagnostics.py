import importlib.metadata

import pytest

import tigersynth
from synth.common.errors import TigersynthError
from synth.renderers import blender, registry


@pytest.fixture
def started_backends(monkeypatch):
    """Simulate a machine without Blender, and record each attempt to start or install one."""
    backends = []

    def create_renderer(backend, options):
        backends.append(backend)
        raise TigersynthError("simulated installation failure")

    monkeypatch.setattr(blender, "is_blender_installed", lambda: False)
    monkeypatch.setattr(registry, "create_renderer", create_renderer)
    return backends


def get_check(report, name):
    (check,) = (check for check in report["checks"] if check["check"] == name)
    return check


def test_doctor_passes_without_blender_and_does_not_install_it(started_backends):
    report = tigersynth.doctor()
    check = get_check(report, "Blender")
    assert report["ok"]
    assert (check["ok"], check["required"]) == (False, False)
    assert "doctor --backend blender" in check["found"]
    assert started_backends == []


def test_doctor_requires_blender_if_it_is_the_named_backend(started_backends):
    report = tigersynth.doctor(backend="blender")
    assert not report["ok"]
    assert get_check(report, "Blender")["found"] == "simulated installation failure"
    assert set(started_backends) == {"blender"}


@pytest.mark.usefixtures("started_backends")
def test_doctor_reports_a_missing_requirement_of_the_installed_package(monkeypatch):
    get_version = importlib.metadata.version

    def get_version_without_usd(name):
        if name == "usd-core":
            raise importlib.metadata.PackageNotFoundError(name)
        return get_version(name)

    monkeypatch.setattr(importlib.metadata, "version", get_version_without_usd)
    failed_checks = [check for check in tigersynth.doctor()["checks"] if not check["ok"]]
    assert any("usd-core" in check["found"] for check in failed_checks)


@pytest.mark.usefixtures("started_backends")
def test_doctor_applies_version_specifiers_and_markers(monkeypatch):
    requirements = ["numpy>=1", 'absent-extra; extra == "dev"', 'absent-port; os_name == "java"']
    monkeypatch.setattr(importlib.metadata, "requires", lambda name: requirements)
    report = tigersynth.doctor()
    assert report["ok"]
    assert "no build of absent-port for" in get_check(report, "optional packages")["found"]

    requirements += ["scipy>=999", "absent-package>=2"]
    report = tigersynth.doctor()
    assert not report["ok"]
    assert get_check(report, "packages")["found"].endswith(
        'absent-package is not installed. Run: pip install "scipy>=999" "absent-package>=2"'
    )


def test_doctor_rejects_an_unknown_backend():
    with pytest.raises(TigersynthError, match='--backend must be blender or houdini, got "maya"'):
        tigersynth.doctor(backend="maya")
