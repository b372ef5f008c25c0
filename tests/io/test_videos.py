"""Sampling the frames of videos, and reading their times."""

from datetime import datetime

import av
import numpy as np
import pytest

from reid.catalogue.camera_metadata import read_capture_metadata
from synth.common.errors import TigersynthError
from synth.io.videos import MAX_DURATION_SECONDS, MAX_SAMPLE_COUNT, read_video

TIME = datetime(2026, 3, 14, 18, 5)
LEVELS_PER_SECOND = 4


def write_video(path, codec, seconds, frame_rate=5, **tags):
    """Write a video whose grey level is LEVELS_PER_SECOND times the time."""
    with av.open(path, "w") as container:
        container.metadata.update(tags)
        stream = container.add_stream(codec, frame_rate, width=64, height=48)
        stream.cctx.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        for index in range(seconds * frame_rate):
            level = round(LEVELS_PER_SECOND * index / frame_rate) % 256
            frame = av.VideoFrame.from_ndarray(np.full((48, 64, 3), level, np.uint8), "rgb24")
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize(
    ("file_name", "codec"),
    [
        ("a.AVI", "mjpeg"),
        ("a.mp4", "h264"),
        ("a.mts", "h264"),
        ("a.mkv", "mpeg4"),
        ("a.mov", "mjpeg"),
    ],
)
def test_video_is_sampled_once_a_second(tmp_path, file_name, codec):
    video = read_video(write_video(tmp_path / file_name, codec, seconds=4), max_side=32)
    assert [frame.seconds for frame in video.frames] == [0, 1, 2, 3]
    assert video.duration_seconds == pytest.approx(4, abs=0.5)
    for seconds, image in video.frames:
        assert image.shape == (24, 32, 3)
        assert image.mean() == pytest.approx(LEVELS_PER_SECOND * seconds, abs=2)


@pytest.mark.parametrize("codec", ["mjpeg", "mpeg4"])
def test_long_video_is_sampled_over_its_whole_length(tmp_path, codec):
    frames = read_video(write_video(tmp_path / "a.avi", codec, 60, frame_rate=2), 64).frames
    assert (len(frames), frames[-1].seconds) == (MAX_SAMPLE_COUNT, 57)


def test_video_over_the_duration_limit_is_refused(tmp_path):
    path = write_video(tmp_path / "a.avi", "mjpeg", MAX_DURATION_SECONDS + 2, frame_rate=1)
    with pytest.raises(TigersynthError, match=f"longer than {MAX_DURATION_SECONDS} seconds"):
        read_video(path, 64)


@pytest.mark.parametrize("data", [b"", b"RIFF\0\0\0\0AVI ", b"ffconcat version 1.0\nfile b.avi\n"])
def test_corrupt_video_or_playlist_is_refused(tmp_path, data):
    write_video(tmp_path / "b.avi", "mjpeg", 1)
    (tmp_path / "a.avi").write_bytes(data)
    with pytest.raises(TigersynthError, match="cannot read the video"):
        read_video(tmp_path / "a.avi", 64)


@pytest.mark.parametrize(
    ("file_name", "tags", "expected_time"),
    [
        ("a.mp4", {"creation_time": "2026-03-14T18:05:00Z"}, TIME),
        ("a.avi", {"date": "2026-03-14 18:05:00"}, TIME),
        ("VID_20260314_180500.mp4", {}, TIME),
        ("S01__CamA__2026-03-14__18-05-00(1).avi", {}, TIME),
        ("a.avi", {"date": "2026-03-14"}, None),
        ("IMG_0001.mp4", {}, None),
    ],
)
def test_video_time_is_from_its_tags_or_name(tmp_path, file_name, tags, expected_time):
    path = write_video(tmp_path / file_name, "mpeg4", 1, **tags)
    assert read_capture_metadata(path).capture_time == expected_time
