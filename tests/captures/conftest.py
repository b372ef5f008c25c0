"""Catalogues of constructed records, built with no model."""

import contextlib
import csv
import io
import itertools
from datetime import datetime, timedelta

import pytest
from PIL import ExifTags, Image

from reid.captures import export
from reid.catalogue import decisions
from reid.catalogue.database import (
    Deployment,
    MediaFile,
    NewEvent,
    NewImage,
    Outage,
    open_catalogue,
)
from synth.io.discovery import hash_bytes

FRAME_SIZE, CROP_SIZE = (64, 48), (24, 16)


def encode_jpeg(size, comment=""):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSLatitude] = (22.0, 18.0, 44.0)
    buffer = io.BytesIO()
    Image.new("RGB", size).save(buffer, "JPEG", exif=exif if comment else b"", comment=comment)
    return buffer.getvalue()


def parse_inclusive_end(text):
    time = datetime.fromisoformat(text)
    return time if ":" in text else time + timedelta(days=1, seconds=-1)


class CatalogueBuilder:
    """Adds deployments and sightings to an open catalogue."""

    def __init__(self, catalogue, edit_id, cards_directory):
        self.catalogue, self._edit_id, self._cards_directory = catalogue, edit_id, cards_directory
        self._file_numbers = itertools.count(1)

    def add_deployment(self, station, start="2026-01-10", end="2026-01-19", outages=(), **fields):
        defaults = {"latitude": 22.31234, "longitude": 80.61234, "season": start[:4]}
        deployment = Deployment(
            station=station,
            start=datetime.fromisoformat(start),
            end=parse_inclusive_end(end),
            outages=tuple(
                Outage(datetime.fromisoformat(first), parse_inclusive_end(last))
                for first, last in outages
            ),
            **defaults | fields,
        )
        deployments = [*self.catalogue.list_deployments(), deployment]
        self.catalogue.replace_deployments(self._edit_id, deployments)

    def add_file(self, station, time, camera="CamA", file_name=None, **fields):
        file_name = file_name or f"IMG_{next(self._file_numbers):04}.JPG"
        path = self._cards_directory / str(station) / camera / file_name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data := encode_jpeg(FRAME_SIZE, str(path)))
        file = MediaFile(
            path=str(path),
            status="tiger",
            file_hash=hash_bytes(data),
            station=station,
            camera=camera,
            capture_time=time,
            **fields,
        )
        return self.catalogue.insert_file(self._edit_id, file)

    def add_event(self, names, station, time, sides=("left", "right"), is_enrolled=False, **fields):
        """Add a frame for each of `sides`, with a tiger for each of `names`; None is pending."""
        start = time and datetime.fromisoformat(time)
        names = names if isinstance(names, list) else [names]
        file_ids = [
            self.add_file(
                station,
                start and start + timedelta(seconds=index),
                "CamB" if side == "right" else "CamA",
                **fields,
            )
            for index, side in enumerate(sides)
        ]
        groups = [[self._add_image(file_id) for file_id in file_ids] for _ in names]
        if not is_enrolled:
            event = NewEvent(
                station=station, start=start, end=start, file_ids=file_ids, image_groups=groups
            )
            self.catalogue.write_events([event])
        for name, image_ids in zip(names, groups):
            for image_id, side in zip(image_ids, sides):
                changes = {"individual": name, "assigned_side": side}
                self.catalogue.update_image(self._edit_id, image_id, changes)
        return groups

    def set_attributes(self, name, sex=None, age_class=None):
        decisions.set_attributes(self.catalogue, name, sex=sex, age_class=age_class, notes=None)

    def _add_image(self, file_id):
        image = NewImage(
            file_id=file_id, box=(-0.1, 0.5, 0.6, 0.7), crop_jpeg=encode_jpeg(CROP_SIZE)
        )
        return self.catalogue.insert_image(self._edit_id, image)


@pytest.fixture
def catalogue_path(tmp_path):
    return tmp_path / "tigers.db"


@pytest.fixture
def build_catalogue(catalogue_path, tmp_path):
    """A context manager that yields a `CatalogueBuilder` for `catalogue_path`."""

    @contextlib.contextmanager
    def build_catalogue():
        with (
            open_catalogue(catalogue_path, create=True) as catalogue,
            catalogue.open_edit("survey", "constructed") as edit_id,
        ):
            yield CatalogueBuilder(catalogue, edit_id, tmp_path / "cards")

    return build_catalogue


@pytest.fixture
def survey_catalogue(build_catalogue, catalogue_path):
    """Two seasons with paired cameras, outages, a cub, an unlinked flank and a pending event."""
    with build_catalogue() as builder:
        for camera, outage in (("CamA", ("12", "14")), ("CamB", ("14", "15"))):
            outages = [tuple(f"2026-01-{day}" for day in outage)]
            builder.add_deployment("S01", camera=camera, outages=outages, utc_offset_minutes=330)
        builder.add_deployment("S02", "2026-01-11 12:00", latitude=22.33234, utc_offset_minutes=330)
        builder.add_deployment("S01", "2027-01-01", "2027-01-04", utc_offset_minutes=330)
        builder.add_event("Raja", "S01", "2026-01-10 01:00")
        builder.add_event("Raja", "S01", "2026-01-10 01:20")  # dependent
        builder.add_event("Raja", "S01", "2026-01-10 23:00")  # independent, in the same occasion
        builder.add_event(["Rani", "Cub"], "S02", "2026-01-13 06:00", ["left"])
        builder.add_event("Raja", "s02", "2026-01-19 23:59", ["right"], is_enrolled=True)
        builder.add_event("Stranger", "S01", "2026-01-17 04:00", ["right"])
        builder.add_event(None, "S01", "2026-01-18 04:00")
        builder.set_attributes("Rani", "female", "adult")
        builder.set_attributes("Cub", age_class="cub")
    return catalogue_path


@pytest.fixture
def without_plots(monkeypatch):
    """Skip the plots, which take most of an export's time."""
    monkeypatch.setattr(export, "write_plots", lambda *_: None)


@pytest.fixture(scope="session")
def read_table():
    """A function that reads a UTF-8 CSV file without a BOM as one dictionary for each row."""
    return lambda path: list(csv.DictReader(io.StringIO(path.read_text("utf-8"))))
