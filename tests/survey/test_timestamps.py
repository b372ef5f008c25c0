"""Dates and zones in tables, and the camera and time that a file records."""

import random
import struct
from datetime import datetime, timedelta
from pathlib import Path

import pytest
from PIL import ExifTags, Image

from reid.catalogue.camera_metadata import read_capture_metadata
from reid.catalogue.timestamps import (
    infer_time_zone,
    parse_capture_times,
    parse_time_zone,
    to_local_time,
)
from synth.common.errors import TigersynthError
from synth.io.csv_files import CsvRow

TIME = datetime(2026, 3, 14, 18, 5)
WORD_TIME, BYTE_TIME = (0, 5, 18, 3, 14, 2026), (0, 5, 18, 14, 3, 2026)


def parse_column(*texts):
    times = parse_capture_times([CsvRow(Path("a.csv"), 2, {"datetime": text}) for text in texts])
    zone = infer_time_zone(filter(None, times))
    return [time and to_local_time(time, zone) for time in times]


def save_jpeg(path, tags, exif_tags):
    exif = Image.Exif()
    exif.update({ExifTags.Base[name]: value for name, value in tags.items()})
    exif.get_ifd(ExifTags.IFD.Exif).update({ExifTags.Base[k]: v for k, v in exif_tags.items()})
    Image.new("L", (16, 16)).save(path, exif=exif)
    return path


@pytest.mark.parametrize(
    "text",
    [
        "2026:03:14 18:05:00",
        "2026/3/14 6:05 PM",
        "14.03.2026 18.05",
        "3/14/26 18:05",
        "14-Mar-26 18:05",
        "March 14, 2026 18:05",
        "Sat 14 Mar 2026 18:05:00 IST",
        "20260314T180500",
        "18:05 14/03/2026",
        "2026-03-14T18:05:00.250+05:30",
    ],
)
def test_unambiguous_spelling_is_read(text):
    assert parse_column(text) == [TIME]


@pytest.mark.parametrize("text", ["26-03-14 18:05", "14/03/26 18:05", "04/03/2026 18:05"])
def test_ambiguous_date_is_refused(text):
    with pytest.raises(TigersynthError, match=r"row 2: .* is ambiguous: it could be 20"):
        parse_column(text)


def test_one_instant_in_several_zones_gives_one_local_time():
    texts = ("2026-03-14T12:35:00Z", "2026-03-14 18:05+05:30", "2026-03-14 19:35 UTC+7", "")
    assert parse_column(*texts) == [TIME, TIME, TIME, None]


def test_column_in_any_format_is_read_exactly_or_refused_as_ambiguous():
    rng, read_count = random.Random(0), 0
    formats = ("%d/%m/%Y", "%m/%d/%Y", "%y-%m-%d", "%d.%m.%y", "%m/%d/%y", "%Y.%m.%d", "%d %b %Y")
    for date_format in formats * 20:
        times = [TIME + timedelta(minutes=rng.randrange(10**6)) for _ in range(rng.randint(1, 3))]
        try:
            assert parse_column(*(f"{time:{date_format} %H:%M}" for time in times)) == times
            read_count += 1
        except TigersynthError as error:
            assert "ambiguous" in str(error)
    assert read_count > 60


@pytest.mark.parametrize("text", ["Asia/Kolkata", "+05:30", "UTC+5:30", "+0530", "5.5"])
def test_time_zone_spellings_are_read(text):
    assert parse_time_zone(text).utcoffset(TIME) == timedelta(hours=5.5)


@pytest.mark.parametrize("text", ["IST", "5.30", "+25:00", "", "Asia"])
def test_invalid_time_zone_is_refused(text):
    with pytest.raises(TigersynthError, match="is not a time zone"):
        parse_time_zone(text)


@pytest.mark.parametrize(
    ("family", "prefix", "time_field", "serial_field"),
    [
        ("HyperFire", b"\x01\xf1", (0x16, struct.pack("<6H", *WORD_TIME)), (0x2A, "utf-16-le")),
        ("HyperFire", b"\x01\xf1", (0x16, struct.pack(">6H", *WORD_TIME)), (0x2A, "utf-16-le")),
        ("UltraFire", b"RECONYXUF", (0x3B, struct.pack("<5BH", *BYTE_TIME)), (0x4B, "ascii")),
        ("HyperFire 4K", b"RECONYXHF4K", (0x2F, struct.pack("<5BH", *BYTE_TIME)), (0x84, "ascii")),
    ],
)
def test_reconyx_note_gives_the_time_and_serial(tmp_path, family, prefix, time_field, serial_field):
    note = bytearray(200)
    serial_offset, encoding = serial_field
    for offset, data in ((0, prefix), time_field, (serial_offset, "H500EE061".encode(encoding))):
        note[offset : offset + len(data)] = data
    path = save_jpeg(tmp_path / "a.jpg", {}, {"MakerNote": bytes(note)})
    assert read_capture_metadata(path) == (f"Reconyx {family} H500EE061", TIME)


def test_real_reconyx_files_give_their_time_and_serial(shared_directory):
    assert read_capture_metadata(shared_directory / "traps/field/cut_short.jpg") == (
        "Reconyx HyperFire P800BD05003063",
        datetime(2010, 11, 6, 4, 4),
    )
    assert read_capture_metadata(shared_directory / "traps/field/night_infrared.JPG") == (
        "RECONYX HYPERFIRE 2 COVERT H2RXEM06043616",
        datetime(2021, 4, 11, 20, 43, 9),
    )


@pytest.mark.parametrize(
    ("tags", "exif_tags", "expected_time"),
    [
        ({"DateTime": "2026:05:01 10:00:00"}, {"DateTimeOriginal": "2026:03:14 18:05:00"}, TIME),
        ({"DateTime": "2026:03:14 18:05:00", "Make": "Ltl"}, {}, TIME),
        ({"DateTime": "2026:03:14 18:05:00", "Software": "GIMP"}, {}, None),
        ({}, {"DateTimeOriginal": "0000:00:00 00:00:00"}, None),
        ({}, {"MakerNote": b"\x01\xf1\x03"}, None),
        ({}, {}, None),
    ],
)
def test_only_a_time_that_the_camera_recorded_is_used(tmp_path, tags, exif_tags, expected_time):
    path = save_jpeg(tmp_path / "a.jpg", tags, exif_tags)
    assert read_capture_metadata(path).capture_time == expected_time
