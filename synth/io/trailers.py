"""Detecting a truncated file from its last bytes, without decoding it."""

import os
from pathlib import Path

TRAILER_BYTE_COUNT = 22  # a ZIP archive's end record, which is the longest trailer
ZIP_END_SIGNATURE = b"PK\x05\x06"
TRAILERS_BY_SUFFIX = {".jpg": b"\xff\xd9", ".png": b"IEND\xaeB`\x82", ".json": b"\n"}


def is_complete_file(path: Path) -> bool:
    """Return whether the file that tigersynth wrote at `path` exists and has its last bytes.

    `path` is a .jpg, .png or .npz file, or a .json file that `write_json` wrote on one line.
    """
    try:
        with path.open("rb", buffering=0) as file:
            file.seek(max(file.seek(0, os.SEEK_END) - TRAILER_BYTE_COUNT, 0))
            trailer = file.read(TRAILER_BYTE_COUNT)
    except FileNotFoundError:
        return False
    if path.suffix == ".npz":
        return trailer.startswith(ZIP_END_SIGNATURE)
    return trailer.endswith(TRAILERS_BY_SUFFIX[path.suffix])
