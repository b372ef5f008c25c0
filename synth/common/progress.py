"""Progress bars."""

import sys
import threading
from typing import Any

from tqdm import tqdm

type ProgressBar = tqdm[Any]

TERMINAL_REFRESH_SECONDS = 0.2
LOG_FILE_REFRESH_SECONDS = 30


class _ThreadLockedBar(tqdm):
    """A bar that uses a thread lock instead of tqdm's default multiprocessing lock.

    Creating the default lock fixes the caller's multiprocessing start method, and starts a resource
    tracker that reports a leaked semaphore on stderr if the process is killed.
    """


_ThreadLockedBar.set_lock(threading.RLock())


def create_progress_bar(
    title: str, total: int, completed: int = 0, unit: str = "it", quiet: bool = False
) -> ProgressBar:
    """Create a progress bar on stderr, which refreshes rarely unless stderr is a terminal.

    Args:
        title: The text in front of the bar.
        total: The number of items.
        completed: The number of items that an earlier command completed.
        unit: The name of one item.
        quiet: Whether to hide the bar.
    """
    return _ThreadLockedBar(
        desc=title,
        total=total,
        initial=completed,
        unit=unit,
        mininterval=TERMINAL_REFRESH_SECONDS if sys.stderr.isatty() else LOG_FILE_REFRESH_SECONDS,
        smoothing=0.02,
        disable=quiet,
        leave=None,
    )
