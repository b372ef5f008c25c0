"""The camera and the capture time that an image or a video records about itself."""

import contextlib
import re
import struct
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from PIL import ExifTags, Image

from reid.catalogue.timestamps import parse_recorded_time
from synth.common.errors import TigersynthError
from synth.io.images import DECODE_ERRORS, open_image
from synth.io.videos import is_video, read_video_tags

# In order of preference. Apple's tag is in local time, whereas its `creation_time` is in UTC.
VIDEO_TIME_TAGS = ("com.apple.quicktime.creationdate", "creation_time", "date")
# A container whose time field is zero reports its epoch.
UNSET_VIDEO_TIMES = (datetime(1904, 1, 1), datetime(1970, 1, 1))
# As in VID_20260331_180500.mp4, or camtrapR's S01__CamA__2026-03-31__18-05-00(1).AVI.
FILE_NAME_TIME_PATTERN = re.compile(
    r"(?<!\d)(20\d\d)-?(\d\d)-?(\d\d)[-_ T]{0,2}(\d\d)[-.]?(\d\d)[-.]?(\d\d)(?!\d)"
)


class CaptureMetadata(NamedTuple):
    """What a file records about its capture. A field is None if it is absent or invalid."""

    camera: str | None = None  # make, model and serial number
    capture_time: datetime | None = None  # as the camera's clock showed it


class ReconyxNoteFormat(NamedTuple):
    """The fields of one family's maker note, with byte offsets as in ExifTool's Reconyx.pm."""

    prefix: bytes
    family: str
    serial_offset: int
    serial_encoding: str
    time_offset: int | None = None
    time_struct: str = "<5BH"
    time_fields: tuple[str, ...] = ("second", "minute", "hour", "day", "month", "year")


RECONYX_SERIAL_LENGTH = 15
RECONYX_NOTE_FORMATS = (
    ReconyxNoteFormat(
        b"\x01\xf1",
        "HyperFire",
        0x2A,
        "utf-16-le",
        time_offset=0x16,
        time_struct="<6H",
        time_fields=("second", "minute", "hour", "month", "day", "year"),
    ),
    ReconyxNoteFormat(b"RECONYXUF\0", "UltraFire", 0x4B, "ascii", time_offset=0x3B),
    ReconyxNoteFormat(b"RECONYXHF4K\0", "HyperFire 4K", 0x84, "ascii", time_offset=0x2F),
    # These write standard EXIF times, and sources disagree on their notes' order of day and month.
    ReconyxNoteFormat(b"RECONYXH2\0", "HyperFire 2", 0x7E, "utf-16-le"),
    ReconyxNoteFormat(b"RECONYXMF\0", "MicroFire", 0x8C, "utf-16-le"),
)


class _ReconyxNote(NamedTuple):
    model: str = ""
    serial: str = ""
    capture_time: datetime | None = None


def read_capture_metadata(path: Path) -> CaptureMetadata:
    """Return the metadata of the image or video at `path`, never from its modification time."""
    with contextlib.suppress(TigersynthError):
        if is_video(path):
            return _read_video_metadata(path)
        with open_image(path) as file:
            return extract_image_metadata(file)
    return CaptureMetadata()


def extract_image_metadata(file: Image.Image) -> CaptureMetadata:
    """Return the metadata in the EXIF of the open `file`, preferring standard tags to a note."""
    tags = {}
    # An image with corrupt EXIF may still have valid pixels.
    with contextlib.suppress(*DECODE_ERRORS):
        tags = dict(exif := file.getexif())
        tags |= exif.get_ifd(ExifTags.IFD.Exif)

    def get_text(tag_name: str) -> str:
        return str(tags.get(ExifTags.Base[tag_name], "")).replace("\0", "").strip()

    note = _parse_reconyx_note(tags.get(ExifTags.Base.MakerNote))
    model = f"{get_text('Make')} {get_text('Model')}".strip() or note.model
    camera = f"{model} {get_text('BodySerialNumber') or note.serial}".strip()
    # An editor overwrites `DateTime`, but some cameras write no other time.
    is_edited = get_text("Software") and not model
    capture_time = (
        parse_recorded_time(get_text("DateTimeOriginal"))
        or note.capture_time
        or parse_recorded_time(get_text("DateTimeDigitized"))
        or (None if is_edited else parse_recorded_time(get_text("DateTime")))
    )
    return CaptureMetadata(camera or None, capture_time)


def _parse_reconyx_note(note: object) -> _ReconyxNote:
    if not isinstance(note, bytes):
        return _ReconyxNote()
    note_format = next((f for f in RECONYX_NOTE_FORMATS if note.startswith(f.prefix)), None)
    if not note_format:
        return _ReconyxNote()
    text = note[note_format.serial_offset :].decode(note_format.serial_encoding, "replace")
    serial = text[:RECONYX_SERIAL_LENGTH].partition("\0")[0].strip()
    capture_time = None
    # Some firmware writes the time big-endian. The wrong byte order gives an invalid time.
    for time_struct in (note_format.time_struct, note_format.time_struct.replace("<", ">")):
        if note_format.time_offset is not None and not capture_time:
            with contextlib.suppress(struct.error, ValueError):
                values = struct.unpack_from(time_struct, note, note_format.time_offset)
                capture_time = datetime(**dict(zip(note_format.time_fields, values)))
    return _ReconyxNote(f"Reconyx {note_format.family}", serial, capture_time)


def _read_video_metadata(path: Path) -> CaptureMetadata:
    """Return the time in the video's tags or else its name. Camera traps label local time UTC."""
    tags = read_video_tags(path)
    texts = [tags.get(tag, "") for tag in VIDEO_TIME_TAGS]
    if name_match := FILE_NAME_TIME_PATTERN.search(path.stem):
        texts.append("{}-{}-{} {}:{}:{}".format(*name_match.groups()))
    times = (time for text in texts if (time := parse_recorded_time(text)))
    camera = " ".join(filter(None, (tags.get("make"), tags.get("model"))))
    return CaptureMetadata(
        camera or None, next((time for time in times if time not in UNSET_VIDEO_TIMES), None)
    )
