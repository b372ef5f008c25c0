"""The HTTP server: access control, stale requests, errors and kills."""

import http.client
import json
import os
import re
import signal
import threading
from urllib.parse import urlsplit

import psutil
import pytest

import tigersynth
from reid.catalogue.database import open_catalogue
from reid.review.server import start_server
from reid.review.session import ReviewSession
from synth.common.rng import create_rng
from tigersynth import TigersynthError

KILL_COUNT = int(os.environ.get("TIGERSYNTH_KILL_COUNT", "2"))
MAX_KILL_DELAY_SECONDS = 0.15


def send_request(url, body=None, headers=()):
    """Return the response to a GET or, with `body`, a POST. Its `data` is the parsed body."""
    address = urlsplit(url)
    connection = http.client.HTTPConnection(address.netloc, timeout=60)
    try:
        connection.request(
            "GET" if body is None else "POST",
            url.partition(address.netloc)[2],
            None if body is None else json.dumps(body).encode(),
            {"Content-Type": "application/json", **dict(headers)},
        )
        response = connection.getresponse()
        response.data = response.read()
    finally:
        connection.close()
    if response.getheader("Content-Type") == "application/json":
        response.data = json.loads(response.data)
    return response


def create_decision(url, sighting_id, decision, **fields):
    """Return the request that a page which shows `sighting_id` now would send."""
    sighting = send_request(f"{url}api/event?sighting={sighting_id}").data["page"]["sighting"]
    reference = {key: sighting[key] for key in ("sighting_id", "version")}
    return {"decision": decision, "sightings": [reference], **fields}


def read_url(process):
    line = process.stderr.readline()
    match = re.search(r"http://\S+", line)
    assert match, line + process.stderr.read()
    return match[0]


def test_server_listens_only_on_loopback_and_sends_strict_policy(guard):
    port = urlsplit(guard.url).port
    listeners = [
        item.laddr for item in psutil.Process().net_connections() if item.status == "LISTEN"
    ]
    assert [address.ip for address in listeners if address.port == port] == ["127.0.0.1"]
    policy = send_request(guard.url).getheader("Content-Security-Policy")
    assert policy.startswith("default-src 'none'")
    assert not re.search(r"unsafe|\*|http", policy)


def test_requests_without_token_or_from_other_origins_are_rejected(guard, read_decisions):
    decision = create_decision(guard.url, 1, "new")
    origin = guard.url.removesuffix(f"/{guard.token}/")
    for url, headers in [
        (f"{origin}/", {}),
        (f"{origin}/{'0' * len(guard.token)}/", {}),
        (f"{origin}/%C3%A9/", {}),
        (guard.url, {"Host": "tigers.invalid"}),
        (guard.url, {"Host": "localhost.tigers.invalid"}),
        (guard.url, {"Origin": "http://tigers.invalid"}),
        (guard.url, {"Origin": "http://127.0.0.1"}),  # another port
        (guard.url, {"Origin": "null"}),
        (guard.url, {"Sec-Fetch-Site": "same-site"}),
    ]:
        for path, body in [
            ("", None),
            ("crops/1", None),
            ("api/event", None),
            ("api/decide", decision),
        ]:
            response = send_request(url + path, body, headers)
            assert response.status == 403, (url, path, headers)
            assert guard.token not in str(response.data)
    form_headers = {"Content-Type": "text/plain"}
    assert send_request(f"{guard.url}api/decide", decision, form_headers).status == 415
    assert read_decisions() == {}
    assert send_request(f"{guard.url}api/decide", decision, {"Origin": origin}).status == 200


def test_launch_url_works_once(guard):
    assert send_request(guard.launch_url).getheader("Location") == f"/{guard.token}/"
    assert send_request(guard.launch_url).status == 403


def test_repeated_or_stale_decision_is_refused(guard, catalogue_path, read_decisions):
    first, second = (create_decision(guard.url, sighting_id, "new") for sighting_id in (1, 5))
    tigersynth.decide(catalogue_path, 5, "not a tiger")
    statuses = [
        send_request(f"{guard.url}api/decide", body).status for body in (first, first, second)
    ]
    assert statuses == [200, 409, 409]
    assert read_decisions() == {1: "tiger-1", 5: "not a tiger"}


def test_undo_reverts_only_the_expected_decision_and_never_the_survey(guard, read_decisions):
    edits = [
        {"edit_id": send_request(f"{guard.url}api/decide", decision).data["edit_id"]}
        for decision in (create_decision(guard.url, number, "unidentifiable") for number in (8, 9))
    ]
    for edit_index, expected_status in [(0, 409), (1, 200), (1, 409), (0, 200)]:
        assert send_request(f"{guard.url}api/undo", edits[edit_index]).status == expected_status
    assert send_request(f"{guard.url}api/event").data["status"]["undo"] is None
    assert send_request(f"{guard.url}api/redo", edits[0]).status == 200
    assert read_decisions() == {8: "unidentifiable"}


def test_skipping_visits_each_sighting_once_all_are_skipped(guard, catalogue_path):
    tigersynth.decide(catalogue_path, range(1, 10), "skip")
    pages = [send_request(f"{guard.url}api/event?after={number}").data for number in range(1, 10)]
    assert [page["page"]["sighting"]["sighting_id"] for page in pages] == [*range(2, 10), 1]


@pytest.mark.parametrize(
    ("path", "body", "expected_status"),
    [
        ("api/event?sighting=99", None, 400),
        (f"api/event?sighting={10**30}", None, 400),
        ("api/animal?name=Raja", None, 400),
        ("api/decide", ["new"], 400),
        ("frames/1", None, 400),  # its card is not connected
        ("crops/999", None, 404),
        ("static/missing.js", None, 404),
    ],
)
def test_bad_request_gets_message(guard, path, body, expected_status):
    response = send_request(guard.url + path, body)
    assert response.status == expected_status
    assert response.data["error"]


def test_missing_catalogue_and_unusable_port_are_reported(guard, catalogue_path):
    with pytest.raises(TigersynthError, match="no such catalogue"):
        tigersynth.review(catalogue_path.with_name("missing.db"))
    for port, message in [(urlsplit(guard.url).port, "cannot listen"), (70_000, "got 70000")]:
        with pytest.raises(TigersynthError, match=message):
            tigersynth.review(catalogue_path, port=port)


def test_port_is_released_when_server_stops(catalogue_path):
    session = ReviewSession(catalogue_path)
    with start_server(session) as first_guard:
        assert send_request(first_guard.url).status == 200
    with start_server(session, urlsplit(first_guard.url).port):
        assert send_request(first_guard.url).status == 403  # each run has its own token


def test_kills_lose_no_acknowledged_decision(catalogue_path, read_decisions, start_cli):
    """Set TIGERSYNTH_KILL_COUNT for a longer run."""
    rng = create_rng(0, "review kills")
    expected, decision_count = {}, 0
    for _ in range(KILL_COUNT):
        with start_cli("review", catalogue_path, "--no-browser") as process:
            timer = threading.Timer(rng.uniform(0, MAX_KILL_DELAY_SECONDS), process.kill)
            try:
                url = read_url(process)
                while True:
                    decision_count += 1
                    name = f"T{decision_count}"
                    sighting_ids = rng.choice(range(1, 10), 2, replace=False).tolist()
                    unacknowledged = expected | dict.fromkeys(sighting_ids, name)
                    references = [{"sighting_id": sighting_id} for sighting_id in sighting_ids]
                    body = {"decision": "new", "individual": name, "sightings": references}
                    assert send_request(f"{url}api/decide", body).status == 200
                    expected = unacknowledged
                    if not timer.ident:
                        timer.start()
            except ConnectionError, http.client.HTTPException:
                assert timer.ident
            finally:
                process.kill()
        # The decision in progress is either complete or absent.
        stored = read_decisions()
        assert stored in (expected, unacknowledged)
        expected = stored
        with open_catalogue(catalogue_path) as catalogue:
            assert catalogue.execute("PRAGMA integrity_check").fetchone()[0] == "ok"

    # A background job of a shell ignores SIGINT, and its children inherit that.
    options = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with start_cli("review", catalogue_path, "--no-browser", "--json", **options) as process:
        try:
            read_url(process)
            process.send_signal(signal.SIGINT)
            stdout, _ = process.communicate(timeout=60)
        finally:
            process.kill()
    assert process.returncode == 0
    assert json.loads(stdout) == {"decided": len(expected), "pending": 9 - len(expected)}
