"""Serving the review application on the loopback interface."""

import contextlib
import logging
import os
import socket
import threading
import time
import webbrowser
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from waitress import wasyncore
from waitress.server import BaseWSGIServer, create_server

from reid.review.access import LOOPBACK_ADDRESS, AccessGuard
from reid.review.application import MAX_REQUEST_BYTES, create_application
from reid.review.reports import ReviewReport
from reid.review.session import ReviewSession
from synth.common.errors import TigersynthError

logger = logging.getLogger(__name__)

MAX_PORT = 65_535
THREAD_COUNT = 16  # a browser opens 6 connections, and may abandon others that await torch
SLEEP_INTERVAL_SECONDS = 1


def serve_review(catalogue_path: Path, port: int, open_browser: bool) -> ReviewReport:
    """Serve the application until a KeyboardInterrupt, and return the final counts."""
    session = ReviewSession(catalogue_path)
    pending_count = _count_sightings(session)["pending"]  # a bad catalogue fails here
    with start_server(session, port) as guard, contextlib.suppress(KeyboardInterrupt):
        logger.info(
            "Sightings that await review: %d. Open %s\n"
            "Each decision is saved at once. Press Ctrl+C to stop.",
            pending_count,
            guard.url,
        )
        if open_browser:
            threading.Thread(target=webbrowser.open, args=[guard.launch_url], daemon=True).start()
        while True:
            time.sleep(SLEEP_INTERVAL_SECONDS)
    return _count_sightings(session)


@contextlib.contextmanager
def start_server(session: ReviewSession, port: int = 0) -> Iterator[AccessGuard]:
    """Serve `session` from other threads during a block, and yield the guard that has its URL.

    Raises:
        TigersynthError: If `port` is invalid or in use. Port 0 selects a free one.
    """
    if not 0 <= port <= MAX_PORT:
        raise TigersynthError(f"port must be from 0 to {MAX_PORT}, got {port}")
    try:
        listener = socket.create_server((LOOPBACK_ADDRESS, port))
    except OSError as error:
        raise TigersynthError(
            f"cannot listen on port {port}: {os.strerror(error.errno or 0)}. "
            "Give another --port, or omit it"
        ) from error
    guard = AccessGuard(listener.getsockname()[1])
    socket_map: dict[int, Any] = {}
    server = create_server(
        create_application(session, guard),
        map=socket_map,
        sockets=[listener],
        threads=THREAD_COUNT,
        max_request_body_size=MAX_REQUEST_BYTES,
    )
    assert isinstance(server, BaseWSGIServer)
    thread = threading.Thread(target=server.run, name="review server", daemon=True)
    thread.start()
    try:
        yield guard
    finally:
        server.task_dispatcher.shutdown()  # waits for the requests in progress
        # The server's loop ends once its own thread has closed every socket.
        server.trigger.pull_trigger(lambda: wasyncore.close_all(socket_map))  # type: ignore[attr-defined]
        thread.join()


def _count_sightings(session: ReviewSession) -> ReviewReport:
    with session.open_queue() as (_, queue):
        pending_count = queue.pending_count
        return ReviewReport(decided=queue.sighting_count - pending_count, pending=pending_count)
