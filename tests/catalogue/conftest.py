"""A small catalogue of rendered tigers, none of which the bundled model was trained on."""

import csv
import shutil
from datetime import datetime, timedelta

import numpy as np
import pytest
from PIL import Image

import tigersynth
from reid.catalogue.database import (
    Deployment,
    MediaFile,
    NewEvent,
    NewImage,
    StoredFeatures,
    open_catalogue,
)
from reid.dense.model import DenseModel
from synth.compositing.backgrounds import generate_background
from synth.runs.directory import RunDirectory

# The rendered identities of each enrolled name. An even identity is a left flank.
IDENTITIES_BY_NAME = {"Raja": (0, 1), "007": (2,), "Rani": (5,), "=1+1 <b>": (6,)}


@pytest.fixture(scope="session")
def get_views(rendered_run):
    """Return a function that lists an identity's images, those with the most stripes first."""
    rows = sorted(
        RunDirectory(rendered_run).read_metadata(),
        key=lambda row: row["ace"].count("?") - len(row["ace"]) / 9,
    )

    def get_views(identity):
        return [rendered_run / row["path"] for row in rows if row["identity"] == str(identity)]

    return get_views


@pytest.fixture(scope="session")
def enrolled_directory(get_views, tmp_path_factory):
    """A subdirectory for each name, with views 1 and 2 of its flanks. View 0 is for queries."""
    root = tmp_path_factory.mktemp("enrolled") / "known tigers"
    for name, identities in IDENTITIES_BY_NAME.items():
        (root / name).mkdir(parents=True)
        for identity in identities:
            for path in get_views(identity)[1:3]:
                shutil.copy(path, root / name / f"{identity}-{path.name}")
    return root


@pytest.fixture(scope="session")
def catalogue(enrolled_directory):
    """The path of the catalogue of `enrolled_directory`, which tests must not change."""
    path = enrolled_directory.parent / "tigers.db"
    assert tigersynth.enroll(path, enrolled_directory)["enrolled"] == 10
    return path


@pytest.fixture
def catalogue_copy(catalogue, tmp_path):
    """A copy of `catalogue` whose name has characters that are special in SQL and in URIs."""
    return shutil.copy(catalogue, tmp_path / "my 'tigers' é?.db")


@pytest.fixture
def trap_frame(get_views, tmp_path):
    """A full frame with "007" small at its lower right. "empty.jpg" beside it has no animal."""
    frame = Image.fromarray(generate_background(1, 0).image).resize((2400, 1600))
    frame.save(tmp_path / "empty.jpg")
    image_path = get_views(2)[0]
    mask = Image.open(str(image_path).replace("images", "masks").replace(".jpg", ".png"))
    size = (700, 700 * mask.height // mask.width)
    frame.paste(Image.open(image_path).resize(size), (1500, 900), mask.resize(size))
    frame.save(tmp_path / "frame.jpg")
    return tmp_path / "frame.jpg"


@pytest.fixture(scope="session")
def get_side_counts():
    """Return a function that maps a catalogue's individuals to their (left, right) image counts."""

    def get_side_counts(path):
        individuals = tigersynth.individuals(path)["individuals"]
        return {row["identity"]: (row["left"], row["right"]) for row in individuals}

    return get_side_counts


@pytest.fixture(scope="session")
def get_verdicts():
    """Return a function that runs `identify` and lists each verdict with its best identity."""

    def get_verdicts(*arguments, **options):
        return [
            (result["verdict"], result["matches"][0]["identity"] if result["matches"] else None)
            for result in tigersynth.identify(*arguments, **options)["results"]
        ]

    return get_verdicts


@pytest.fixture(scope="session")
def read_csv_rows():
    """Return a function that reads a CSV file as one dictionary for each row."""
    return lambda path: list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


@pytest.fixture
def write_decisions(read_csv_rows):
    def write_decisions(path, decisions):
        """Fill in the decision column, and save with a BOM and semicolons, as Excel may."""
        rows = [row | {"decision": text} for row, text in zip(read_csv_rows(path), decisions)]
        with path.open("w", encoding="utf-8-sig", newline="") as file:
            csv.writer(file, delimiter=";").writerows([rows[0], *(row.values() for row in rows)])

    return write_decisions


@pytest.fixture
def two_tiger_frame(get_views, tmp_path, monkeypatch):
    """A frame with "007" on the left and "Rani" on the right.

    A model with no detector finds at most one tiger, so it is given each half of this frame.
    """
    left, right = (Image.open(get_views(identity)[0]) for identity in (2, 5))
    frame = Image.new("RGB", (2 * left.width + 40, left.height), "grey")
    frame.paste(left)
    frame.paste(right, (left.width + 40, 0))
    frame.save(path := tmp_path / "two tigers.png")
    boxes = [np.array([(x, 0), (x + left.width, left.height)]) - 0.5 for x in (0, left.width + 40)]
    find_animals = DenseModel.find_animals

    def find_both_tigers(model, images):
        return [
            model.predict_images([image, image], boxes)
            if image.shape[::-1] == frame.size and not model.detector
            else find_animals(model, [image])[0]
            for image in images
        ]

    monkeypatch.setattr(DenseModel, "find_animals", find_both_tigers)
    return path


@pytest.fixture
def survey(tmp_path):
    """An open catalogue of constructed records, with stations 3 km apart.

    | sighting | images | event | station | minute | note                               |
    | 1        | 1, 2   | 1     | S1      | 0      | a left and a right flank           |
    | 2        | 3      | 1     | S1      | 0      | in the frame of image 1            |
    | 3        | 4, 5   | 2     | S2      | 1      | too soon after event 1             |
    | 4        | 6, 7   | 3     | S2      | 600    | proposed as group-1, as sighting 1 |
    """
    events = [("S1", 0, [(0, 1), (0,)]), ("S2", 1, [(0, 1)]), ("S2", 600, [(0, 1)])]
    with open_catalogue(tmp_path / "survey.db", create=True) as catalogue:
        edit_id = catalogue.begin_edit("survey", "surveyed")
        with catalogue.open_transaction():
            catalogue.activate_model("version", "name")
            deployments = [
                Deployment(station=f"S{n}", easting=3000 * n, northing=0) for n in (1, 2)
            ]
            catalogue.replace_deployments(edit_id, deployments)
            for station, minute, frame_groups in events:
                time = datetime(2026, 3, 1) + timedelta(minutes=minute)
                files = [
                    MediaFile(
                        path=name,
                        status="tiger",
                        file_hash=name,
                        station=station,
                        capture_time=time,
                    )
                    for name in (f"{minute}-left.jpg", f"{minute}-right.jpg")
                ]
                file_ids = [catalogue.insert_file(edit_id, file) for file in files]
                image_groups = [[] for _ in frame_groups]
                for image_ids, frame_indices in zip(image_groups, frame_groups):
                    for index in frame_indices:
                        image = NewImage(
                            file_id=file_ids[index], box=(0, 0, 1, 1), crop_jpeg=b"crop"
                        )
                        image_ids.append(catalogue.insert_image(edit_id, image))
                        features = StoredFeatures(("left", "right")[index], "4r", b"blob")
                        catalogue.write_features("version", image_ids[-1], features)
                event = NewEvent(
                    station=station,
                    start=time,
                    end=time,
                    file_ids=file_ids,
                    image_groups=image_groups,
                )
                catalogue.write_events([event])
            for sighting_id, proposal in enumerate(("group-1", "group-2", "group-3", "group-1"), 1):
                catalogue.write_proposal(sighting_id, proposal, "new", 5, 0.1, [])
        catalogue.finish_edit(edit_id)
        yield catalogue
