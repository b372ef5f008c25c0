"""A small constructed survey, and a real server for it."""

import runpy

import pytest

from reid.catalogue.database import open_catalogue
from reid.review.server import start_server
from reid.review.session import ReviewSession

# Sightings 1 to 4 are one animal, and 5 to 7 another, which 7 matches weakly. 8 and 9 are unusable.
ANIMALS = (0, 0, 0, 0, 1, 1, 1, None, None)


@pytest.fixture(scope="session")
def create_flank(repository_root):
    return runpy.run_path(repository_root / "tests/review/flank.py")["create_flank"]


@pytest.fixture(scope="session")
def build_catalogue(repository_root, create_flank):
    """A function that calls `build_survey_catalogue` with a real crop and real features."""
    build = runpy.run_path(repository_root / "tests/survey/builder.py")["build_survey_catalogue"]
    crop_jpeg, feature_blob = create_flank()
    return lambda *arguments, **options: build(
        *arguments, crop_jpeg=crop_jpeg, feature_blob=feature_blob, **options
    )


@pytest.fixture(scope="session")
def catalogue_template(build_catalogue, tmp_path_factory):
    path = tmp_path_factory.mktemp("review") / "tigers.db"
    assert build_catalogue(path, ANIMALS, weak=[6]) == list(range(1, len(ANIMALS) + 1))
    return path


@pytest.fixture
def catalogue_path(catalogue_template, tmp_path):
    return catalogue_template.copy(tmp_path / "tigers.db")


@pytest.fixture
def read_decisions(catalogue_path):
    """A function that returns the individual, or else the state, of each decided sighting."""

    def read_decisions(path=catalogue_path):
        with open_catalogue(path) as catalogue:
            return {
                sighting.sighting_id: sighting.individual or sighting.state
                for sighting in catalogue.list_sightings()
                if sighting.state != "pending"
            }

    return read_decisions


@pytest.fixture
def guard(catalogue_path):
    """The access guard, with the URL, of a running server."""
    with start_server(ReviewSession(catalogue_path)) as guard:
        yield guard
