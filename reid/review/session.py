"""Access to a catalogue and its review queue from several threads."""

import contextlib
import threading
from collections.abc import Iterator
from pathlib import Path

from reid.catalogue.database import Catalogue, open_catalogue
from reid.survey.review_queue import ReviewQueue


class ReviewSession:
    """A catalogue's path and its queue, which follows the changes that any process makes."""

    def __init__(self, catalogue_path: Path) -> None:
        """Create a session that loads its queue on first use."""
        self.catalogue_path = catalogue_path
        self._queue = ReviewQueue()
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def open_queue(self) -> Iterator[tuple[Catalogue, ReviewQueue]]:
        """Run a block as one read transaction, with a queue that agrees with the catalogue."""
        with (
            self._lock,
            open_catalogue(self.catalogue_path) as catalogue,
            catalogue.open_transaction(read_only=True),
        ):
            self._queue.refresh(catalogue)
            yield catalogue, self._queue
