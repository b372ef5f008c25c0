import stat

import pytest

from synth.common.errors import TigersynthError
from synth.io.cache import create_cache_directory


def test_cache_directories_are_private_and_under_xdg_cache_home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    directory = create_cache_directory("renderers", "blender")
    assert directory == tmp_path / "cache/tigersynth/renderers/blender"
    assert create_cache_directory() == directory.parents[1]
    for path in (directory, *directory.parents[:2]):
        assert stat.S_IMODE(path.stat().st_mode) == 0o700


def test_unusable_cache_location_raises_an_error_with_the_remedy(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    with pytest.raises(TigersynthError, match=r"file/tigersynth: .* Set XDG_CACHE_HOME"):
        create_cache_directory()
