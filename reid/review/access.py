"""Access control for a server on the loopback interface.

The token is the first segment of every path. A cookie would not do: a browser sends it to every
port of the host, so to the server of any other local user.
"""

import secrets
import threading

from flask import Response, redirect, request
from werkzeug.exceptions import Forbidden
from werkzeug.wrappers import Response as BaseResponse

LOOPBACK_ADDRESS = "127.0.0.1"
HOST_NAMES = (LOOPBACK_ADDRESS, "localhost")
TOKEN_SIZE_BYTES = 16
SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class AccessGuard:
    """The secrets of one run of the server, and the check that every request passes."""

    def __init__(self, port: int) -> None:
        """Generate the tokens of a server on `port`."""
        self.token = secrets.token_hex(TOKEN_SIZE_BYTES)
        self._launch_token = secrets.token_hex(TOKEN_SIZE_BYTES)
        self._launch_permit = threading.Semaphore()
        self._origin = f"http://{LOOPBACK_ADDRESS}:{port}"

    @property
    def url(self) -> str:
        """The application's address."""
        return f"{self._origin}/{self.token}/"

    @property
    def launch_url(self) -> str:
        """An address that redirects to `url` once. Other users can read a browser's arguments."""
        return f"{self._origin}/{self._launch_token}/"

    def check_request(self) -> BaseResponse | None:
        """Raise Forbidden unless the request is the user's. Return the launch URL's redirect."""
        host = request.headers.get("Host", "").lower()
        # Any port is accepted, since an SSH tunnel may use another one.
        if host.partition(":")[0] not in HOST_NAMES:
            raise Forbidden(f"The Host header must name {' or '.join(HOST_NAMES)}.")
        is_own_origin = request.headers.get("Origin", f"http://{host}") == f"http://{host}"
        is_own_site = request.headers.get("Sec-Fetch-Site", "none") in ("same-origin", "none")
        # A notebook may link to the start page, which holds no data.
        is_link = request.headers.get("Sec-Fetch-Dest") == "document" and request.path.endswith("/")
        if not is_own_origin or not (is_own_site or is_link):
            raise Forbidden("Requests from other origins are rejected.")
        token = request.path.split("/")[1].encode()
        if secrets.compare_digest(token, self.token.encode()):
            return None
        is_launch = secrets.compare_digest(token, self._launch_token.encode())
        if is_launch and self._launch_permit.acquire(blocking=False):
            return redirect(f"/{self.token}/")
        raise Forbidden("Open the whole address that tigersynth review printed when it started.")


def add_security_headers(response: Response) -> Response:
    """Add `SECURITY_HEADERS` to `response`, and forbid caching unless it says otherwise."""
    response.headers.update(SECURITY_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    return response
