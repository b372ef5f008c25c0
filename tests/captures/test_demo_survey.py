import shutil
from collections import defaultdict
from datetime import datetime

import numpy as np
import pytest
from PIL import Image

import tigersynth
from reid.catalogue import decisions
from reid.catalogue.camera_metadata import read_capture_metadata
from reid.catalogue.database import open_catalogue
from synth.pipeline.demo_survey import DemoSurveySettings, write_demo_survey
from synth.runs.directory import RunDirectory


def test_frames_agree_with_the_truth(demo_survey):
    directory, flanks_by_event = demo_survey.truth_path.parent, defaultdict(list)
    paths = [directory / frame.path for frame in demo_survey.frames]
    assert sorted(paths) == sorted(demo_survey.cards_directory.rglob("*.JPG"))
    for frame, path in list(zip(demo_survey.frames, paths))[::3]:
        clock_error = read_capture_metadata(path).capture_time - datetime.fromisoformat(frame.time)
        assert clock_error.total_seconds() == {"CamA": 0, "CamB": 40}[frame.camera]
        assert (np.ptp(np.asarray(Image.open(path).reduce(8)), axis=2).max() < 3) == frame.infrared
        flanks_by_event[frame.event].append(frame.flank)
    kinds = {" ".join(sorted(flanks)) for flanks in flanks_by_event.values()}
    assert {"", "left right"} < kinds <= {"", "left right", "left", "right"}
    first_season_animals = {frame.animal for frame in demo_survey.frames if frame.time < "2026"}
    assert first_season_animals == {"", "T1", "T2", "T3"}


def test_run_with_too_few_animals_is_refused(rendered_run, tmp_path):
    with pytest.raises(tigersynth.TigersynthError, match="animal_count is 13"):
        write_demo_survey(RunDirectory(rendered_run), tmp_path, DemoSurveySettings(animal_count=13))


def test_reviewed_survey_exports_its_true_capture_history(
    demo_survey, surveyed_catalogue, tmp_path, without_plots
):
    catalogue_path = shutil.copy(surveyed_catalogue, tmp_path / "tigers.db")
    directory = demo_survey.truth_path.parent
    truth = {str(directory / frame.path): frame for frame in demo_survey.frames}
    with open_catalogue(catalogue_path) as catalogue:
        for sighting in catalogue.list_sightings():
            name = truth[catalogue.get_image(sighting.image_ids[0]).path].animal
            if not name:
                decisions.reject_images(catalogue, sighting.image_ids, "not a tiger")
            elif catalogue.has_individual(name):
                decisions.confirm_images(catalogue, sighting.image_ids, name)
            else:
                decisions.create_individual(catalogue, sighting.image_ids, name)
    report = tigersynth.captures(catalogue_path, format="secr", output=tmp_path / "secr")
    assert (report["exclusions"], report["events_awaiting_review"]) == ([], 0)
    assert [season["trap_days"] for season in report["seasons"]] == [120, 120]
    lines = (tmp_path / "secr/captures-2026.txt").read_text().splitlines()[1:]
    assert {tuple(line.split()[1:4]) for line in lines} == {
        (frame.animal, str((time - datetime(2026, 1, 10)).days + 1), frame.station)
        for frame in demo_survey.frames
        if frame.animal and (time := datetime.fromisoformat(frame.time)).year == 2026
    }
