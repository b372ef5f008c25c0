"""Finding unreadable images before a long job starts, and listing them in its report."""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypedDict, cast

from synth.common.errors import TigersynthError
from synth.common.parallel import create_thread_pool
from synth.io.images import read_image

logger = logging.getLogger(__name__)

THUMBNAIL_SIZE_PIXELS = 64  # a JPEG decodes faster at a reduced size


class UnreadableImage(TypedDict):
    """The path of an image that was skipped, and the error that reading it raised."""

    photo: str
    reason: str


class UnreadableReport(TypedDict, total=False):
    """The keys that a report gains if any image was skipped."""

    ok: bool
    unreadable: list[UnreadableImage]


def find_unreadable_images(
    paths: list[Path],
    read: Callable[[Path], object] = lambda path: read_image(path, THUMBNAIL_SIZE_PIXELS),
) -> dict[Path, str]:
    """Read every image in parallel, and log a warning for each failure.

    Args:
        paths: The images to check.
        read: Reads one image, and raises TigersynthError if it is unusable.

    Returns:
        The error message of each unreadable image.

    Raises:
        TigersynthError: Every image is unreadable.
    """

    def get_read_error(path: Path) -> str | None:
        try:
            read(path)
        except TigersynthError as error:
            return str(error)
        return None

    with create_thread_pool() as pool:
        messages = pool.map(get_read_error, paths)
        unreadable = {path: message for path, message in zip(paths, messages) if message}
    if unreadable and len(unreadable) == len(set(paths)):
        raise TigersynthError(unreadable[paths[0]])
    for message in unreadable.values():
        logger.warning("Left out: %s", message)
    return unreadable


def add_unreadable[Report: Mapping[str, Any]](
    report: Report, unreadable: dict[Path, str]
) -> Report:
    """Return `report` with the `unreadable` images, if any, and "ok" false for the exit status."""
    if not unreadable:
        return report
    images = [
        UnreadableImage(photo=str(path), reason=reason) for path, reason in unreadable.items()
    ]
    return cast(Report, {**report, **UnreadableReport(ok=False, unreadable=images)})
