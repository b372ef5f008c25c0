import collections
import json
import logging
from importlib.metadata import version

import numpy as np
from PIL import Image

import tigersynth
from synth.body.pose import ARCHETYPES
from synth.runs.data_card import build_data_card, warn_of_gaps
from synth.runs.directory import RunDirectory


def read_card(directory):
    return json.loads((directory / "datacard.json").read_text())


def test_card_has_the_version_seed_settings_and_counts_of_the_run(rendered_run):
    card, rows = read_card(rendered_run), RunDirectory(rendered_run).read_metadata()
    assert (card["version"], card["seed"]) == (version("tigersynth"), 3)
    assert card["render"]["settings"]["hairs"] == 80_000
    assert {entry["licence"] for entry in card["licences"]} == {"MIT", "CC0-1.0"}
    assert card["shared"] == {"poses": 0, "backgrounds": 0}
    assert {row["pose"] for row in rows} == set(ARCHETYPES)
    for split, counts in card["splits"].items():
        split_rows = [row for row in rows if row["split"] == split]
        assert counts["images"] == len(split_rows)
        assert counts["poses"] == len({row["scene"] for row in split_rows})
        assert all(counts["by_light"].values())
        for column in ("pose", "camera", "light"):
            expected_counts = collections.Counter(row[column] for row in split_rows)
            assert collections.Counter(counts[f"by_{column}"]) == expected_counts
    assert "| images | 120 | 12 | 12 |" in (rendered_run / "DATACARD.md").read_text()


def test_each_scene_has_its_own_pose_body_and_sun(render_resources):
    first, second = map(render_resources.sample_setup, (0, 1))
    assert not np.allclose(first.pose.joint_angles, second.pose.joint_angles)
    assert not np.allclose(first.body_scale, second.body_scale)
    assert not np.allclose(first.sun_direction, second.sun_direction)


def test_split_that_lacks_an_archetype_causes_a_warning(rendered_run, caplog):
    with caplog.at_level(logging.WARNING):
        warn_of_gaps(read_card(rendered_run))
    assert "train, val, test" in caplog.text


def test_generated_run_has_a_card_without_counts(generated_run):
    card = read_card(generated_run)
    assert card["generate"]["settings"]["individuals"] == 24
    assert "splits" not in card
    assert "There are 24 coats" in (generated_run / "DATACARD.md").read_text()


def test_export_has_the_card_of_its_run(reference_run, tmp_path, read_files):
    tigersynth.export(reference_run, format="wildlife", output=tmp_path)
    patterns = ("datacard.json", "DATACARD.md")
    assert read_files(tmp_path, *patterns) == read_files(reference_run, *patterns)


def test_card_names_neither_the_path_nor_a_licence_of_a_users_input(tmp_path):
    map_directory = tmp_path / "secret reserve"
    map_directory.mkdir()
    Image.new("L", (60, 25)).save(map_directory / "coat.png")
    tigersynth.generate(tmp_path / "run", coats=map_directory, workers=1)
    card = build_data_card(RunDirectory(tmp_path / "run"))
    assert card["licences"][0] == {
        "component": "coats",
        "source": "the files of --coats",
        "licence": "unspecified",
    }
    assert "secret" not in json.dumps(card) + (tmp_path / "run/DATACARD.md").read_text()
