import os
from pathlib import Path

from PIL import ExifTags, Image

import tigersynth


def test_enrolled_images_give_valid_independent_records(demo_survey, tmp_path, read_table):
    survey_directory, exif = demo_survey.truth_path.parent, Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = "2026:03:04 21:15:09"
    frames = (frame for frame in demo_survey.frames if frame.animal)
    for stem, frame in zip("abcde", frames):
        image = Image.open(survey_directory / frame.path)
        image.save(tmp_path / f"{stem}.jpg", exif=b"" if stem == "e" else exif)
    os.utime(tmp_path / "e.jpg", (10**9, 10**9))  # must not become a capture time
    (tmp_path / "ids.csv").write_text(
        "File,Tiger,Station,Flank,Date,Time\n"
        "a.jpg,A,S1,{0},,\n"
        "b.jpg,A,S1,{0},,\n"
        "c.jpg,B,,{0},,\n"
        "d.jpg,C,S3,{1},25/12/2025,6:30 PM\n"
        "e.jpg,D,S4,{1},,".format(*_get_first_sides(demo_survey))
    )
    catalogue_path = tmp_path / "tigers.db"
    assert tigersynth.enroll(catalogue_path, tmp_path / "ids.csv")["enrolled"] == 5
    first_side, second_side = _get_first_sides(demo_survey)
    for side, expected_left_out in ((first_side, ["C"]), (second_side, ["A"])):
        report = tigersynth.records(catalogue_path, output=tmp_path / f"{side}.csv", flanks=side)
        assert (report["records"], report["left_out"]) == (1, expected_left_out)
        assert (report["without_station"], report["without_time"]) == (1, 1)

    tigersynth.link(catalogue_path, "A", "C")
    tigersynth.records(catalogue_path, output=tmp_path / "linked.csv")
    rows = read_table(tmp_path / "linked.csv")
    assert [(row["Station"], row["Individual"], row["DateTimeOriginal"]) for row in rows] == [
        ("S1", "A", "2026-03-04 21:15:09"),
        ("S3", "A", "2025-12-25 18:30:00"),
    ]
    assert Path(rows[0]["Directory"], rows[0]["FileName"]) == tmp_path / "a.jpg"
    assert (rows[0]["Flank"], rows[0]["KnownFlanks"], rows[0]["n_images"]) == (
        first_side,
        "both",
        "2",
    )


def _get_first_sides(demo_survey):
    """Return the flank of the first burst with a tiger, and that of the facing camera."""
    return list(dict.fromkeys(frame.flank for frame in demo_survey.frames if frame.animal))
