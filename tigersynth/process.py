"""Process-wide configuration. Only the CLI applies it: the API must not alter its caller."""

import ctypes
import logging
import platform
from typing import override

LOGGER_NAMES = ("synth", "reid", "tigersynth")

# Parameters of `mallopt`, from glibc's <malloc.h>.
M_TRIM_THRESHOLD = -1
M_MMAP_MAX = -4
MAX_TRIM_THRESHOLD_BYTES = 2**31 - 1


class MessageFormatter(logging.Formatter):
    """Formats an INFO record as its message, and prefixes a more severe one with its level."""

    @override
    def format(self, record: logging.LogRecord) -> str:
        message = super().format(record)
        if record.levelno < logging.WARNING:
            return message
        return f"{record.levelname.capitalize()}: {message}"


def configure_logging() -> None:
    """Send this project's records of level INFO and above to stderr, but not other libraries'."""
    handler = logging.StreamHandler()
    handler.setFormatter(MessageFormatter())
    for name in LOGGER_NAMES:
        logger = logging.getLogger(name)
        logger.setLevel(logging.INFO)
        logger.handlers = [handler]
        logger.propagate = False  # a root handler that a library adds would repeat each record


def tune_malloc() -> None:
    """Make glibc keep freed memory for reuse. With another C library, do nothing.

    By default glibc returns each large tensor to the kernel when it is freed, so every training
    step or inference batch on a CPU has to page-fault its memory in again.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_TRIM_THRESHOLD, MAX_TRIM_THRESHOLD_BYTES)
        libc.mallopt(M_MMAP_MAX, 0)
