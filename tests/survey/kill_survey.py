"""Run `survey` once for each kill in a JSON list, in a forked process that a signal kills.

    python kill_survey.py DIRECTORY KILLS.json

A kill is a catalogue's path, the index of an SQL statement, and a delay in seconds after the start
of that statement. The delay lets the signal arrive inside a commit.
"""

import itertools
import json
import os
import signal
import sys
from pathlib import Path

import reid.survey.survey  # noqa: F401 - imported once, before the forks
import tigersynth
from reid.catalogue.database.connection import Database


def run_until_killed(path, directory, statement_index, delay_seconds):
    execute, counter = Database.execute, itertools.count()

    def execute_and_schedule_kill(*arguments):
        if next(counter) == statement_index:
            # The default action of SIGALRM ends the process at once, as SIGKILL does, and unlike
            # a thread it needs no interpreter lock.
            signal.setitimer(signal.ITIMER_REAL, delay_seconds)
        return execute(*arguments)

    Database.execute = execute_and_schedule_kill
    tigersynth.survey(path, directory)
    os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    for path, statement_index, delay_seconds in json.loads(Path(sys.argv[2]).read_text("utf-8")):
        if not (process_id := os.fork()):
            run_until_killed(path, sys.argv[1], statement_index, delay_seconds)
        assert os.WIFSIGNALED(os.waitpid(process_id, 0)[1]), f"survey failed on {path}"
