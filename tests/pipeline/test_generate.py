import json

import numpy as np
import pytest
from PIL import Image, ImageDraw

import tigersynth
from synth.common.errors import TigersynthError
from synth.io.assets import get_asset_path


def test_coats_do_not_depend_on_the_worker_count_or_run_size(generated_run, tmp_path, read_files):
    tigersynth.generate(tmp_path / "run", individuals=30, seed=3, workers=1)
    larger_run_coats = read_files(tmp_path / "run", "coats/*/*")
    assert read_files(generated_run, "coats/*/*").items() < larger_run_coats.items()


def test_generate_rejects_a_directory_with_unrelated_files(tmp_path):
    (tmp_path / "thesis.txt").write_text("unrelated")
    with pytest.raises(TigersynthError, match="holds files and is not a run"):
        tigersynth.generate(tmp_path, individuals=2)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.txt"]


def test_user_maps_are_rendered_without_captions(tmp_path, tiny_config):
    map_directory, run = tmp_path / "maps", tmp_path / "run"
    map_directory.mkdir()
    base_colours = {"dark.png": "black", "rosettes.JPG": "white", "._hidden.png": "red"}
    for file_name, base_colour in base_colours.items():
        image = Image.new("RGB", (600, 250), base_colour)
        ImageDraw.Draw(image).ellipse((200, 30, 240, 70), outline="black", width=6)
        image.save(map_directory / file_name)
    assert tigersynth.generate(run, coats=map_directory)["individuals"] == 2
    tigersynth.render(run, config=tiny_config, views=8, workers=1)
    brightness = []
    for image_id in range(16):
        labels = tigersynth.labels(run, image_id)
        assert (labels["ace"], labels["caption"], labels["animal"]) == ("", "", labels["identity"])
        brightness.append(labels["image"][labels["mask"]].mean())
    dark_brightness, light_brightness = np.reshape(brightness, (2, 8)).mean(1)
    assert dark_brightness < 0.75 * light_brightness
    with pytest.raises(TigersynthError, match="no captions"):
        tigersynth.train_retrieval(run, output=tmp_path / "model")


def test_region_names_and_minutia_weights_come_from_the_species_file(tmp_path):
    species_text = (
        get_asset_path("species/tiger.toml")
        .read_text()
        .replace('"rump"', '"haunch"')
        .replace("r = 58, b = 22, c = 7, e = 13", "r = 0, b = 0, c = 1, e = 0")
    )
    (tmp_path / "custom.toml").write_text(species_text)
    tigersynth.generate(tmp_path / "run", individuals=1, species=tmp_path / "custom.toml")
    minutiae = json.loads((tmp_path / "run/coats/000/000000.json").read_text())["minutiae"]
    haunch_types = {minutia["type"] for minutia in minutiae if minutia["region"] == "haunch"}
    assert haunch_types == {"convergence"}
