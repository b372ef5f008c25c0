"""Adding card dumps to a catalogue: known files, corrected tables, flags and interruptions."""

import os
import shutil
import sys
from datetime import datetime, timedelta

import av
import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image

from reid.catalogue.database import open_catalogue
from reid.catalogue.inputs import ImageInput
from reid.catalogue.reindex import open_extractor
from reid.survey import ingest
from reid.survey.ingest import IngestOptions, plan_ingest, run_ingest
from reid.survey.ingest_zones import localise_capture_times
from synth.common.errors import TigersynthError
from synth.io.images import read_image

TIME = datetime(2026, 2, 1, 18, 5)
RESET_TIME = datetime(2000, 1, 1, 0, 30)
HEADER = "station,camera,start,end,outages,clock_offset,camera_time,true_time"
ROW = "S01,CamA,2026-01-10,2026-03-10"


class EmptyFrameModel:
    """Finds no tiger, and counts the frames that it searches."""

    def __init__(self):
        self.frame_count = 0
        self.max_frame_count = None

    def find_animals(self, images):
        if self.frame_count == self.max_frame_count:
            raise KeyboardInterrupt
        self.frame_count += len(images)
        return [[] for _ in images]


class Survey:
    """A directory of card dumps and its catalogue."""

    def __init__(self, directory, catalogue):
        self.cards = directory / "cards"
        self.table_path = directory / "deployments.csv"
        self.catalogue = catalogue
        self.extractor = open_extractor(catalogue, None, False)
        self.model = EmptyFrameModel()
        self._rng = np.random.default_rng(0)

    def write_frame(self, name, time=TIME, image=None):
        (path := self.cards / name).parent.mkdir(parents=True, exist_ok=True)
        exif = Image.Exif()
        exif[ExifTags.Base.Make] = "Cuddeback"
        if time:
            exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = f"{time:%Y:%m:%d %T}"
        image = image or Image.fromarray(self._rng.integers(256, size=(24, 32, 3), dtype=np.uint8))
        if path.suffix == ".HEIC":
            pillow_heif.from_pillow(image).save(path, exif=exif.tobytes())
        else:
            image.save(path, exif=exif.tobytes())
        return path

    def ingest(self, *rows, directories=None, **options):
        if rows:
            self.table_path.write_text("\n".join([HEADER, *rows]))
            options["deployments"] = self.table_path
        if self.model:
            self.extractor.model = self.model
        directories = [self.cards] if directories is None else directories
        plan = plan_ingest(self.catalogue, directories, IngestOptions(**options))
        return run_ingest(
            self.catalogue, self.catalogue.begin_edit("survey", ""), self.extractor, plan
        )

    def list_values(self, *fields):
        return [
            tuple(getattr(file, name) for name in fields) for file in self.catalogue.list_files()
        ]


@pytest.fixture
def survey(tmp_path):
    with open_catalogue(tmp_path / "tigers.db", create=True) as catalogue:
        yield Survey(tmp_path, catalogue)


def get_counts(report):
    return report["new_files"], report["known_files"], report["duplicate_files"]


def write_video(path, images):
    with av.open(path, "w") as container:
        container.metadata["creation_time"] = f"{TIME.isoformat()}Z"
        height, width, _ = images[0].shape
        stream = container.add_stream("mjpeg", 1, width=width, height=height, pix_fmt="yuvj420p")
        stream.cctx.bit_rate = 20_000_000
        for image in images:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        container.mux(stream.encode())


def test_each_media_file_is_read_or_listed_as_unread(survey):
    for suffix in (".JPG", ".HEIC", ".avif"):
        path = survey.write_frame(f"S01/CamA/DCIM/100EK113/a{suffix}")
    write_video(path.with_suffix(".MOV"), [np.zeros((48, 64, 3), np.uint8)] * 3)
    path.with_name("truncated.jpg").write_bytes(path.with_suffix(".JPG").read_bytes()[:900])
    for name in ("b.orf", "c.jxl", "d.mts", "e.heif", "notes.txt"):
        path.with_name(name).write_bytes(b"x")
    path.with_name("link.jpg").symlink_to("absent.jpg")
    report = survey.ingest()
    assert survey.list_values("station", "camera", "capture_time") == [("S01", "CamA", TIME)] * 4
    unread_names = [file["path"].rpartition(os.sep)[2] for file in report["unread"]]
    assert unread_names == ["b.orf", "c.jxl", "d.mts", "e.heif", "link.jpg", "truncated.jpg"]
    assert (report["files"], report["layout"]) == (10, ["station/camera"])
    assert survey.model.frame_count == 6


def test_added_card_and_reused_file_name_are_the_only_files_searched(survey):
    survey.write_frame("S01/CamA/IMG_0001.JPG")
    survey.write_frame("S01/CamA/IMG_0002.JPG")
    survey.ingest()
    survey.write_frame("s01/CamB/IMG_0001.JPG")
    survey.write_frame("S01/CamA/IMG_0001.JPG", TIME + timedelta(days=9))
    assert get_counts(survey.ingest()) == (2, 1, 0)
    assert get_counts(survey.ingest()) == (0, 3, 0)
    assert survey.model.frame_count == 4
    assert set(survey.list_values("station")) == {("S01",)}


def test_moved_and_copied_files_are_not_searched_again(survey, caplog):
    survey.write_frame("S01/CamA/a.jpg")
    survey.ingest()
    (survey.cards / "S01").rename(survey.cards / "S02")
    assert get_counts(survey.ingest()) == (0, 1, 0)
    shutil.copytree(survey.cards / "S02", survey.cards / "S03")
    assert get_counts(survey.ingest()) == (0, 1, 1)
    assert survey.list_values("station", "path") == [("S02", str(survey.cards / "S02/CamA/a.jpg"))]
    assert survey.model.frame_count == 1
    assert "copies of files of station S02" in caplog.text


def test_retagged_file_is_known_but_equal_frames_at_other_times_are_distinct(survey):
    black_image = Image.new("RGB", (32, 24))
    times = [TIME + timedelta(seconds=index) for index in range(3)]
    survey.write_frame("S01/a.jpg", times[0], black_image)
    survey.write_frame("S01/b.jpg", times[1], black_image)
    assert get_counts(survey.ingest()) == (2, 0, 0)
    survey.write_frame("S01/b.jpg", times[2], black_image)
    assert get_counts(survey.ingest()) == (0, 2, 0)
    assert survey.list_values("capture_time") == [(times[0],), (times[2],)]


def test_interrupted_run_resumes_after_its_last_batch(survey, monkeypatch):
    monkeypatch.setattr(ingest, "SCAN_BATCH_FILE_COUNT", 2)
    for index in range(7):
        survey.write_frame(f"S01/{index}.jpg")
    survey.model.max_frame_count = 5
    with pytest.raises(KeyboardInterrupt):
        survey.ingest()
    survey.model.max_frame_count = None
    assert get_counts(survey.ingest()) == (3, 4, 0)
    assert len(survey.catalogue.list_files()) == 7


def test_reset_clock_is_flagged_and_one_offset_repairs_it_without_the_files(survey):
    survey.write_frame("S01/CamA/a.jpg")
    survey.write_frame("S01/CamA/b.jpg", RESET_TIME)
    assert [entry["problem"] for entry in survey.ingest()["flagged"]] == ["clock reset"]
    (entry,) = survey.ingest(ROW)["flagged"]
    assert (entry["problem"], entry["files"]) == ("outside its deployment", 1)
    assert entry["start"] == str(RESET_TIME)

    shutil.rmtree(survey.cards)
    report = survey.ingest(f"{ROW},,,2000-01-11 00:00,2026-03-10 12:00", directories=[])
    assert (report["flagged"], report["updated_files"]) == ([], 1)
    (deployment,) = survey.catalogue.list_deployments()
    assert survey.list_values("capture_time", "deployment_id") == [
        (TIME, deployment.deployment_id),
        (datetime(2026, 2, 28, 12, 30), deployment.deployment_id),
    ]
    assert survey.model.frame_count == 2


def test_each_problem_is_flagged(survey):
    survey.write_frame("S01/CamA/1.jpg")
    survey.write_frame("S01/CamA/2.jpg", TIME + timedelta(days=1))
    survey.write_frame("S01/CamA/3.jpg", None)
    survey.write_frame("S01/CamB/4.jpg")
    survey.write_frame("S01/unsorted/5.jpg")
    survey.write_frame("S09/CamA/6.jpg")
    survey.ingest(f"{ROW},2026-02-02 to 2026-02-03", f"{ROW.replace('CamA', 'CamB')},,-40")
    assert survey.list_values("capture_time", "problem") == [
        (TIME, None),
        (TIME + timedelta(days=1), "in an outage"),
        (None, "no time"),
        (TIME - timedelta(seconds=40), None),
        (TIME, "fits several deployments"),
        (TIME, "no deployment"),
    ]


def test_clock_with_the_wrong_year_is_flagged_by_its_season_directory(survey):
    survey.write_frame("2025/S01/CamA/a.jpg", TIME.replace(year=2025))
    survey.ingest(ROW.replace("2026", "2025"))
    survey.write_frame("2026/S01/CamA/a.jpg", TIME.replace(year=2025))
    survey.ingest(ROW)
    assert survey.list_values("problem") == [(None,), ("outside its deployment",)]
    survey.ingest(f"{ROW},,365d")
    assert survey.list_values("capture_time") == [(TIME.replace(year=2025),), (TIME,)]
    assert [row.season for row in survey.catalogue.list_deployments()] == ["2025", "2026"]


def test_modification_time_is_used_only_on_request(survey, caplog):
    os.utime(survey.write_frame("S01/a.jpg", None), (TIME.timestamp(),) * 2)
    survey.ingest()
    assert survey.list_values("capture_time") == [(None,)]
    survey.ingest(use_file_times=True)
    assert survey.list_values("capture_time", "problem") == [(TIME, None)]
    assert "dated by their modification time: 1" in caplog.text


def test_stated_layout_corrects_stored_files_and_is_remembered(survey):
    survey.write_frame("North/Ridge/a.jpg")
    with pytest.raises(TigersynthError, match="ambiguous"):
        survey.ingest()
    survey.ingest(layout="station/camera")
    assert survey.ingest(layout="*/station")["updated_files"] == 1
    survey.write_frame("North/Stream/a.jpg")
    survey.ingest()
    assert survey.list_values("station", "camera") == [("Ridge", None), ("Stream", None)]


def test_time_zone_is_added_to_stored_deployments_but_not_changed_without_the_table(survey):
    survey.ingest(ROW, directories=[])
    survey.ingest(time_zone="Asia/Kolkata", directories=[])
    assert [row.utc_offset_minutes for row in survey.catalogue.list_deployments()] == [330]
    with pytest.raises(TigersynthError, match="give --deployments as well"):
        survey.ingest(time_zone="+07:00", directories=[])


@pytest.mark.skipif(sys.platform != "linux", reason="other systems require valid Unicode names")
def test_directory_name_that_is_not_utf8_is_read_once(survey):
    survey.write_frame(os.fsdecode(b"Rivi\xe8re/a.jpg"))
    assert [get_counts(survey.ingest()) for _ in range(2)] == [(1, 0, 0), (0, 1, 0)]
    assert survey.list_values("station") == [("Rivi\\xe8re",)]


def test_one_instant_in_two_enrolled_tables_gives_one_time(survey):
    for text in ("2026-02-01T18:05+05:30", "2026-02-01T12:35Z", "2026-02-01T18:05"):
        inputs = [ImageInput(survey.cards, capture_time=datetime.fromisoformat(text))]
        (source,) = localise_capture_times(survey.catalogue, inputs, store_zone=True)
        assert source.capture_time == TIME


def test_table_of_other_stations_is_refused(survey):
    survey.write_frame("S07/CamA/a.jpg")
    with pytest.raises(TigersynthError, match=r"\(S07\) is in the deployments table \(S01\)"):
        survey.ingest(ROW)


def test_tigers_of_stills_and_videos_are_stored_alike_by_worker_processes(
    survey, demo_survey, tmp_path, monkeypatch
):
    monkeypatch.setattr(ingest, "SCAN_BATCH_FILE_COUNT", 1)
    row = max((row for row in demo_survey.frames if row.animal), key=lambda row: row.width)
    image = read_image(demo_survey.truth_path.parent / row.path)
    path = survey.write_frame("S01/a.jpg", image=Image.fromarray(image))
    write_video(path.with_suffix(".mov"), [np.zeros_like(image), image])
    with open_catalogue(tmp_path / "parallel.db", create=True) as catalogue:
        parallel_survey = Survey(tmp_path, catalogue)
        assert parallel_survey.ingest(workers=2)["tiger_files"] == 2
        assert parallel_survey.model.frame_count == 0
        parallel_images = catalogue.list_images()
    survey.model = None
    survey.ingest(workers=1)
    images = survey.catalogue.list_images()
    assert {image.frame_seconds for image in images} == {None, 1}
    np.testing.assert_allclose([i.box for i in parallel_images], [i.box for i in images], atol=0.01)
    x, _, width, _ = images[0].box
    assert row.x < x + width / 2 < row.x + row.width
