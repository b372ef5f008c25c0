"""The journal from which an interrupted `identify` resumes.

It is a file in the user's cache directory. Each line is a JSON array of the index of a batch's
first input and the results of each of the batch's inputs.
"""

import contextlib
import json
from collections.abc import Iterator
from typing import TextIO

from reid.catalogue.reports import IdentifyResult
from synth.io.cache import create_cache_directory


class Journal:
    """The results of each input of a job so far, in order."""

    def __init__(self, file: TextIO | None = None) -> None:
        """Load the results in `file`, which is open for reading and appending; None saves none."""
        self.results: list[list[IdentifyResult]] = []
        self._file = file
        if file is None:
            return
        file.seek(0)
        for line in file:
            with contextlib.suppress(ValueError):  # an empty line, or one truncated by a kill
                start_index, batch_results = json.loads(line)
                # Two processes that run the same job each write every batch.
                if start_index == len(self.results):
                    self.results += batch_results

    def append_results(self, batch_results: list[list[IdentifyResult]]) -> None:
        """Add the results of the next batch, and flush them to the file."""
        if self._file:
            # The leading newline terminates a truncated last line.
            self._file.write(f"\n{json.dumps([len(self.results), batch_results])}\n")
            self._file.flush()
        self.results += batch_results


@contextlib.contextmanager
def open_journal(job_hash: str | None) -> Iterator[Journal]:
    """Yield the journal of `job_hash`, and delete its file if the block raises no exception.

    If `job_hash` is None, the journal is only in memory.
    """
    if job_hash is None:
        yield Journal()
        return
    path = create_cache_directory() / f"identify-{job_hash}.jsonl"
    with path.open("a+", encoding="ascii") as file:
        yield Journal(file)
    path.unlink(missing_ok=True)
