"""Reading and writing images."""

import contextlib
import io
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import cv2
import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from synth.common.arrays import Array
from synth.common.errors import TigersynthError
from synth.io.atomic import write_bytes
from synth.io.discovery import list_files

JPEG_SUFFIXES = (".jpg", ".jpeg")
WRITABLE_SUFFIXES = (*JPEG_SUFFIXES, ".png", ".tif", ".tiff", ".bmp", ".webp")
READABLE_SUFFIXES = (*WRITABLE_SUFFIXES, ".mpo", ".jfif", ".jpe", ".heic", ".heif", ".hif", ".avif")
# fmt: off
VIDEO_SUFFIXES = (
    ".avi", ".mp4", ".mov", ".m4v", ".mts", ".m2ts", ".mkv", ".webm", ".wmv", ".asf", ".mpg",
    ".mpeg", ".3gp", ".flv", ".tlv",
)
RAW_SUFFIXES = (
    ".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".gpr", ".iiq", ".kdc", ".mef",
    ".mos", ".mrw", ".nef", ".nrw", ".orf", ".pef", ".raf", ".raw", ".rw2", ".rwl", ".sr2", ".srf",
    ".srw", ".x3f",
)
OTHER_MEDIA_SUFFIXES = (
    ".gif", ".jxl", ".jp2", ".j2k", ".jpf", ".jxr", ".psd", ".tga", ".pcx", ".ppm", ".pgm", ".pnm",
    ".exr", ".hdr", ".heics", ".insp", ".insv", ".3g2", ".dv", ".h264", ".h265", ".hevc", ".mjpg",
    ".mjpeg", ".mod", ".mxf", ".ogv", ".ts", ".vob",
)
# fmt: on
UNSUPPORTED_SUFFIXES = (*VIDEO_SUFFIXES, *RAW_SUFFIXES, *OTHER_MEDIA_SUFFIXES)  # by `read_image`
MAX_PIXEL_COUNT = 80_000_000
# The exceptions that Pillow and its plug-ins raise for a corrupt file or corrupt EXIF data.
DECODE_ERRORS = (
    OSError,
    ValueError,
    SyntaxError,
    TypeError,
    LookupError,
    EOFError,
    RuntimeError,
    struct.error,
)


def list_images(directory: Path, warn_unsupported: bool = False) -> list[Path]:
    """List the images below `directory`. `warn_unsupported` logs counts of other media files."""
    unsupported_suffixes = UNSUPPORTED_SUFFIXES if warn_unsupported else ()
    return list_files(directory, READABLE_SUFFIXES, unsupported_suffixes)


def list_media(directory: Path) -> list[Path]:
    """List the images and videos below `directory`, including those of unsupported formats."""
    return list_files(directory, dict.fromkeys((*READABLE_SUFFIXES, *UNSUPPORTED_SUFFIXES)))


@contextlib.contextmanager
def open_image(path: Path, data: bytes | None = None) -> Iterator[Image.Image]:
    """Open a user's image without decoding its pixels.

    Args:
        path: The image file.
        data: Its contents, if the caller has read them already.

    Raises:
        TigersynthError: The file cannot be opened, decoding fails inside the block, or the image
            has more than `MAX_PIXEL_COUNT` pixels. Reports quote these messages as `reason` values.
    """
    too_large_message = f"{path} has more than {MAX_PIXEL_COUNT:,} pixels. Scale it down"
    try:
        with path.open("rb") if data is None else io.BytesIO(data) as stream:
            file = _identify_image(stream, path.suffix.lower())
            if file.width * file.height > MAX_PIXEL_COUNT:
                raise TigersynthError(too_large_message)
            if file.mode == "F":
                raise ValueError("its floating-point values have no set range. Save it in 16 bits")
            yield file
    except Image.DecompressionBombError as error:
        raise TigersynthError(too_large_message) from error
    except DECODE_ERRORS as error:
        raise TigersynthError(f"cannot read the picture {path}: {error}") from error


def read_image(path: Path, max_side: int | None = None, data: bytes | None = None) -> Array:
    """Read a user's image, apply its EXIF orientation, and composite any transparency over white.

    Args:
        path: The image file.
        max_side: If set, a larger image is scaled down until its longer side has this many pixels.
        data: The contents of the file, if the caller has read them already.

    Returns:
        A read-only (height, width, 3) uint8 RGB array.

    Raises:
        TigersynthError: See `open_image`.
    """
    with open_image(path, data) as file:
        image = _decode_upright(file, "RGB", max_side)
    if max_side and min(image.size) * max_side < max(image.size):
        # `thumbnail` could round the shorter side down to 0 pixels.
        image = image.resize((max_side, 1) if image.width > image.height else (1, max_side))
    elif max_side:
        image.thumbnail((max_side, max_side))
    return np.asarray(image)


def decode_grey_image(file: Image.Image, max_side: int) -> Array:
    """Return the (height, width) uint8 luminance of what `read_image` returns for the open `file`.

    It is about three times as fast for a JPEG, whose chrominance is not reconstructed.
    """
    return scale_down(np.asarray(_decode_upright(file, "L", max_side)), max_side)


def scale_down(image: Array, max_side: int) -> Array:
    """Return `image`, scaled down if necessary until its longer side has `max_side` pixels."""
    scale = max_side / max(image.shape[:2])
    if scale >= 1:
        return image
    size = [max(round(length * scale), 1) for length in image.shape[1::-1]]
    # Bilinear interpolation is much faster, and reads every source pixel down to half size.
    interpolation = cv2.INTER_LINEAR if scale > 0.5 else cv2.INTER_AREA
    return cv2.resize(image, size, interpolation=interpolation)


def check_image_size(path: Path, image: Array, min_side: int, max_side: int) -> None:
    """Raise TigersynthError if `image`, scaled down to `max_side`, has a side under `min_side`."""
    if min(image.shape[:2]) < min_side:
        raise TigersynthError(
            f"{path} is too small or too narrow: each side must be at least {min_side} pixels when "
            f"the longer is at most {max_side}"
        )


def _identify_image(stream: IO[bytes], suffix: str) -> Image.Image:
    # Pillow would open many raw files as TIFF, and decode only their thumbnail.
    if suffix not in (*RAW_SUFFIXES, *VIDEO_SUFFIXES):
        with contextlib.suppress(UnidentifiedImageError):
            return Image.open(stream)
        # Registering the plug-in instead would change Pillow for the calling program.
        from pillow_heif import HeifImageFile

        stream.seek(0)
        with contextlib.suppress(SyntaxError):
            return HeifImageFile(stream)
    if suffix in UNSUPPORTED_SUFFIXES:
        raise ValueError(f"the format {suffix} is unsupported. Save it as JPEG")
    raise ValueError("it is corrupt, or is not an image")


def _decode_upright(file: Image.Image, mode: str, max_side: int | None) -> Image.Image:
    """Decode `file` in `mode`, at the smallest scale of its codec that has `max_side` pixels."""
    if max_side:
        scale = min(1, max_side / max(file.size))
        size = (int(file.width * scale) or 1, int(file.height * scale) or 1)
        file.draft(mode if mode == "L" else None, size)
    # Cache the parsed tags and drop the raw ones, or `exif_transpose` would serialise them again,
    # which fails on a malformed tag.
    file.getexif()
    file.info.pop("exif", None)
    image = ImageOps.exif_transpose(file)
    if image.mode.startswith("I"):  # Pillow clips 16-bit values instead of scaling them
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(background, image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


def read_generated_image(path: Path, grey: bool = False) -> Array:
    """Read an image that tigersynth wrote at `path`, as `decode_image` returns it, or raise."""
    image = decode_image(path.read_bytes(), grey) if path.is_file() else None
    if image is None:
        raise TigersynthError(f"{path} is missing or damaged")
    return image


def decode_image(data: bytes, grey: bool = False) -> Array | None:
    """Decode PNG or JPEG `data`, ignoring EXIF orientation and transparency.

    Returns:
        A uint8 array, (height, width) if `grey` and otherwise (height, width, 3) RGB. None if
        `data` is corrupt.
    """
    mode = "L" if grey else "RGB"
    with (
        contextlib.suppress(*DECODE_ERRORS),
        Image.open(io.BytesIO(data), formats=("PNG", "JPEG")) as file,
    ):
        file.draft(mode, None)
        return np.array(file if file.mode == mode else file.convert(mode))
    return None


def encode_image(image: Array, suffix: str = ".jpg", quality: int = 92) -> bytes:
    """Return the contents of an image file.

    Args:
        image: A (height, width, 3) RGB or (height, width) grey uint8 array.
        suffix: One of `WRITABLE_SUFFIXES`, which selects the format.
        quality: The JPEG quality, from 0 to 100. Other formats ignore it.
    """
    if image.ndim == 3:
        image = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
    options = [cv2.IMWRITE_JPEG_QUALITY, quality] if suffix.lower() in JPEG_SUFFIXES else []
    return cv2.imencode(suffix, image, options)[1].tobytes()


def write_image(path: Path, image: Array, quality: int = 92) -> None:
    """Write `image` atomically in the format of `path`'s suffix. See `encode_image`."""
    if path.suffix.lower() not in WRITABLE_SUFFIXES:
        raise TigersynthError(
            f"{path}: the image suffix must be one of {', '.join(WRITABLE_SUFFIXES)}, "
            f'got "{path.suffix}"'
        )
    write_bytes(path, encode_image(image, path.suffix, quality))
