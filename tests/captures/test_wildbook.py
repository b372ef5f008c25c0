import re

import openpyxl
import pytest
from PIL import Image

import tigersynth
from reid.captures import wildbook

pytestmark = pytest.mark.usefixtures("without_plots")


def read_encounters(batch_directory):
    sheet = openpyxl.load_workbook(batch_directory / "encounters.xlsx").active
    assert not any(cell.data_type == "f" for row in sheet for cell in row)
    header, *rows = sheet.values
    assert all(any(value is not None for value in column) for column in zip(*rows))
    return [dict(zip(header, row)) for row in rows]


def test_encounters_name_their_photographs_and_share_a_sighting(survey_catalogue, tmp_path):
    tigersynth.captures(survey_catalogue, format="wildbook", output=tmp_path / "out")
    rows = read_encounters(tmp_path / "out/batch-1")
    names = [row["MarkedIndividual.individualID"] for row in rows]
    assert names == ["Raja", "Raja", "Cub", "Rani", None, "Raja"]
    assert rows[4]["Encounter.alternateID"] == "Stranger"
    sighting_ids = [row["Encounter.sightingID"] for row in rows]
    assert sighting_ids[2] == sighting_ids[3] and len(set(sighting_ids)) == 5
    fields = "genus specificEpithet year month day hour minutes decimalLatitude keyword0 keyword1"
    assert [rows[1][f"Encounter.{field}"] for field in fields.split()] == [
        *("Panthera", "tigris", 2026, 1, 10, 23, 0, 22.3, "left flank", "right flank")
    ]

    photo_directory = tmp_path / "out/batch-1/photos"
    file_names = [name for row in rows for key, name in row.items() if "mediaAsset" in key and name]
    assert sorted(file_names) == sorted(path.name for path in photo_directory.iterdir())
    assert all(re.fullmatch(r"[a-z0-9]+\.jpg", name) for name in file_names)
    photos = [Image.open(photo_directory / row["Encounter.mediaAsset0"]) for row in rows]
    assert [photo.width for photo in photos] == [64, 64, 24, 24, 64, 64]  # two tigers: the crops
    assert not any(photo.getexif() for photo in photos)


def test_batches_need_no_deployments_and_never_hold_a_replaced_file(
    build_catalogue, catalogue_path, tmp_path, monkeypatch, caplog
):
    with build_catalogue() as builder:
        for day in (10, 11, 12):
            builder.add_event("=1+1", "S01", f"2026-01-{day} 05:00", ["left"], is_enrolled=True)
    Image.new("RGB", (99, 99)).save(tmp_path / "cards/S01/CamA/IMG_0003.JPG")
    monkeypatch.setattr(wildbook, "ENCOUNTERS_PER_BATCH", 2)
    report = tigersynth.captures(catalogue_path, format="wildbook", output=tmp_path / "out")
    (row,) = read_encounters(tmp_path / "out/batch-2")
    assert (row["MarkedIndividual.individualID"], report["coordinates"]) == ("=1+1", None)
    assert Image.open(tmp_path / "out/batch-2/photos" / row["Encounter.mediaAsset0"]).width == 24
    assert "moved or changed" in caplog.text

    monkeypatch.setattr(wildbook, "ENCOUNTERS_PER_BATCH", 3)
    tigersynth.captures(catalogue_path, format="wildbook", output=tmp_path / "out")
    assert not (tmp_path / "out/batch-2").exists()
