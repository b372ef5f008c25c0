"""Sampling frames from a user's video, with FFmpeg's libraries."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from synth.common.arrays import Array
from synth.common.errors import TigersynthError
from synth.io.images import MAX_PIXEL_COUNT, VIDEO_SUFFIXES, scale_down

if TYPE_CHECKING:
    import av

SAMPLE_INTERVAL_SECONDS = 1.0
MAX_SAMPLE_COUNT = 20  # a longer video is sampled at a longer interval
MAX_DURATION_SECONDS = 600
# FFmpeg chooses a demuxer by content, and playlist demuxers would open other files or URLs.
ALLOWED_DEMUXERS = "avi,mov,matroska,mpegts,mpeg,asf,flv"


class VideoFrame(NamedTuple):
    """One sampled frame."""

    seconds: float  # from the start of the video
    image: Array  # (height, width, 3) uint8 RGB, upright


class Video(NamedTuple):
    """The sampled frames of a video: at least one, in order."""

    frames: list[VideoFrame]
    duration_seconds: float


def is_video(path: Path) -> bool:
    """Return whether the suffix of `path` is that of a supported video container."""
    return path.suffix.lower() in VIDEO_SUFFIXES


def read_video_tags(path: Path) -> dict[str, str]:
    """Return the metadata of the video at `path` by FFmpeg's lower-case tag names, or raise."""
    with _open_video(path) as (container, stream):
        tags = stream.metadata | container.metadata
    return {key.lower(): text.encode(errors="replace").decode() for key, text in tags.items()}


def read_video(path: Path, max_side: int) -> Video:
    """Sample the video at `path`, scaling frames down to at most `max_side` pixels a side.

    Raises:
        TigersynthError: The file is corrupt or longer than `MAX_DURATION_SECONDS`.
    """
    with _open_video(path) as (container, stream):
        stated_seconds = (container.duration or 0) / 1e6
        _check_duration(stated_seconds)
        if stream.cctx.width * stream.cctx.height > MAX_PIXEL_COUNT:
            raise ValueError(f"a frame has more than {MAX_PIXEL_COUNT:,} pixels. Scale it down")
        interval = max(SAMPLE_INTERVAL_SECONDS, stated_seconds / MAX_SAMPLE_COUNT)
        frame_seconds = 1 / float(stream.guessed_rate or 30)
        frames: list[VideoFrame] = []
        seconds = 0.0
        for seconds, frame in _decode_frames(container, stream, frame_seconds, interval):
            _check_duration(seconds)
            if seconds + frame_seconds / 2 < len(frames) * interval:
                continue
            if len(frames) == MAX_SAMPLE_COUNT:
                if stated_seconds:
                    break
                # The header has no duration, as when a camera loses power while it records.
                frames, interval = frames[::2], 2 * interval
            image = scale_down(frame.to_ndarray(format="rgb24"), max_side)
            image = np.ascontiguousarray(np.rot90(image, round(frame.rotation / 90)))
            frames.append(VideoFrame(round(seconds, 3), image))
        if not frames:
            raise ValueError("it has no frames")
    return Video(frames, stated_seconds or seconds + frame_seconds)


def _check_duration(seconds: float) -> None:
    if seconds > MAX_DURATION_SECONDS:
        raise ValueError(f"it is longer than {MAX_DURATION_SECONDS} seconds. Split it")


def _decode_frames(
    container: av.container.InputContainer,
    stream: av.VideoStream,
    frame_seconds: float,
    interval_seconds: float,
) -> Iterator[tuple[float, av.VideoFrame]]:
    """Yield frames with their time from the first, omitting any that no sample depends on."""
    is_intra_only = stream.cctx.codec.intra_only  # as Motion JPEG is
    start_seconds, previous_interval_index = None, -1
    for packet_index, packet in enumerate(container.demux(stream)):
        nominal_seconds = packet_index * frame_seconds
        if is_intra_only and packet.size:
            interval_index = int((nominal_seconds + frame_seconds / 2) / interval_seconds)
            if interval_index == previous_interval_index:
                continue
            previous_interval_index = interval_index
        for frame in packet.decode():
            seconds = nominal_seconds if frame.time is None or is_intra_only else frame.time
            start_seconds = seconds if start_seconds is None else start_seconds
            yield seconds - start_seconds, frame


@contextlib.contextmanager
def _open_video(path: Path) -> Iterator[tuple[av.container.InputContainer, av.VideoStream]]:
    """Open `path` and its main video stream, converting errors in the block to TigersynthError."""
    import av  # loading FFmpeg takes 0.1 s, which commands without videos should not spend

    options = {"format_whitelist": ALLOWED_DEMUXERS}
    try:
        with (
            path.open("rb") as file,
            av.open(file, "r", container_options=options) as container,
        ):
            if not container.streams.video or not container.streams.video[0].cctx:
                raise ValueError("it has no video stream in a supported codec")
            yield container, container.streams.video[0]
    except av.FFmpegError as error:
        raise TigersynthError(
            f"cannot read the video {path}: it is corrupt, or is not a video ({error.strerror})"
        ) from error
    except (OSError, ValueError) as error:
        raise TigersynthError(f"cannot read the video {path}: {error}") from error
