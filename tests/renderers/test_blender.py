"""The Blender process: its isolation, its device and the scenes that it saves."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

import tigersynth
from blender_scenes.devices import select_gpu
from synth.common.errors import TigersynthError
from synth.renderers import server
from synth.renderers.base import RendererOptions
from synth.renderers.blender import BlenderRenderer
from synth.scenes.geometry import build_geometry


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has CPU affinity masks")
def test_single_threaded_blender_may_use_any_core_and_never_pins_the_caller(monkeypatch):
    expected_cores, set_affinity, pinned_threads = os.sched_getaffinity(0), os.sched_setaffinity, []

    def record_call(*arguments):
        pinned_threads.append(threading.current_thread())
        set_affinity(*arguments)

    monkeypatch.setattr(os, "sched_setaffinity", record_call)
    with BlenderRenderer(RendererOptions(thread_count=1)) as blender:
        assert os.sched_getaffinity(blender.process.pid) == expected_cores
    assert pinned_threads and threading.current_thread() not in pinned_threads
    assert os.sched_getaffinity(0) == expected_cores


@pytest.mark.parametrize("program_name", ["python3", "blender"])
def test_child_ignores_pythonpath_and_uses_no_deprecated_api(
    program_name, renderer_python, write_script, monkeypatch
):
    # This wrapper drops the options, including -I, and runs the last argument as Blender would.
    python = shlex.quote(str(renderer_python))
    body = f'for script; do :; done; exec {python} -W error::DeprecationWarning "$script"'
    monkeypatch.setenv("TIGERSYNTH_BLENDER", str(write_script(program_name, body)))
    monkeypatch.setenv("PYTHONPATH", sysconfig.get_path("platlib"))
    with BlenderRenderer(RendererOptions()) as blender:
        assert int(blender.info.version.split(".")[0]) >= 5


def test_child_imports_only_its_handler_package_from_the_parents_site_packages(
    renderer_python, tmp_path, monkeypatch
):
    site_packages = tmp_path / "site-packages"
    (site_packages / "synth/renderers").mkdir(parents=True)
    (site_packages / "blender_scenes").mkdir()
    (site_packages / "blender_scenes/__init__.py").touch()
    (site_packages / "blender_scenes/handlers.py").write_text("import parent_extension")
    (site_packages / "parent_extension.py").touch()
    script_path = shutil.copy(server.__file__, site_packages / "synth/renderers")
    monkeypatch.setattr(server, "__file__", script_path)
    monkeypatch.setenv("TIGERSYNTH_BLENDER", str(renderer_python))
    with pytest.raises(TigersynthError, match="No module named 'parent_extension'"):
        BlenderRenderer(RendererOptions())


@pytest.mark.parametrize(
    ("program", "expected_message"),
    [
        ("/absent/python3", 'TIGERSYNTH_BLENDER is "/absent/python3", but there is no such'),
        ("/absent/blender", 'TIGERSYNTH_BLENDER is "/absent/blender", but there is no such'),
        (sys.executable, "cannot import bpy. Install bpy for that Python, or unset"),
    ],
    ids=["missing-python", "missing-blender", "python-without-bpy"],
)
def test_unusable_configured_program_is_named_in_the_error(program, expected_message, monkeypatch):
    monkeypatch.setenv("TIGERSYNTH_BLENDER", program)
    with pytest.raises(TigersynthError, match=expected_message):
        BlenderRenderer(RendererOptions())


def test_each_worker_gets_its_own_gpu_of_the_preferred_available_type():
    gpus = [
        SimpleNamespace(name=f"GPU {index}", id=index, type="HIP", use=True) for index in (0, 1)
    ]
    cpu = SimpleNamespace(name="CPU", id="cpu", type="CPU", use=True)
    preferences = SimpleNamespace(
        get_devices_for_type=lambda device_type: [*gpus, cpu] if device_type == "HIP" else [cpu]
    )
    for worker_index in range(2):
        info = select_gpu(preferences, {"OPTIX", "CUDA", "HIP"}, worker_index)
        assert info == {"device": f"GPU {worker_index} (HIP)", "gpu_names": ["GPU 0", "GPU 1"]}
        assert [device for device in (*gpus, cpu) if device.use] == [gpus[worker_index]]
    assert preferences.compute_device_type == "HIP"


def test_saved_scene_opens_posed_and_its_fur_follows_the_armature(
    render_resources, renderer_python, tmp_path
):
    blend_path, report_path = tmp_path / "tiger.blend", tmp_path / "report.json"
    tigersynth.preview(
        render_resources.run.root, output=tmp_path / "preview.jpg", blend=blend_path, scene=1
    )
    script_path = Path(__file__).with_name("inspect_blend.py")
    subprocess.run([renderer_python, "-I", script_path, blend_path, report_path], check=True)
    report = json.loads(report_path.read_text())
    expected = build_geometry(
        render_resources.body, render_resources.fur, render_resources.sample_setup(1)
    )
    assert abs(report["skin_vertices"] - expected.vertices[::50]).max() < 0.015
    assert abs(report["hair_roots"] - expected.strands[::100, 0]).max() < 0.015
    assert min(report["max_displacements"]) > 0.15
    assert report["images_are_packed"]
