"""Serves the page on loopback. Other users of the machine can reach the port, so every path starts with a secret."""

import json
import secrets
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files

from lipnode.cli.dashboard.feeds import Feed
from lipnode.node.errors import InputError, NodeError

_FILES = {
    "": ("index.html", "text/html"),
    "page.js": ("page.js", "text/javascript"),
    "page.css": ("page.css", "text/css"),
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Dashboard(ThreadingHTTPServer):
    def __init__(self, feed: Feed, port: int) -> None:
        self.feed, self.token, self.lock = feed, secrets.token_urlsafe(24), threading.Lock()
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise InputError(
                f"cannot listen on port {port}: {error.strerror}; choose another with --port"
            ) from error

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_port}/{self.token}/"


class _Handler(BaseHTTPRequestHandler):
    server: Dashboard
    timeout = 30

    def do_GET(self) -> None:
        token, slash, name = self.path.partition("?")[0][1:].partition("/")
        if not (slash and secrets.compare_digest(token.encode(), self.server.token.encode())):
            return self._send(
                403, "text/plain", b"Open the whole address that `lipnode dashboard` printed."
            )
        if name in _FILES:
            return self._send(
                200,
                _FILES[name][1],
                (files("lipnode.cli.dashboard") / _FILES[name][0]).read_bytes(),
            )
        try:
            with self.server.lock:
                if name == "run.json":
                    return self._send(
                        200, "application/json", json.dumps(self.server.feed.describe()).encode()
                    )
                picture = self.server.feed.picture() if name == "samples.png" else None
        except (InputError, NodeError) as error:
            return self._send(503, "text/plain", str(error).encode())
        self._send(200, "image/png", picture) if picture else self._send(404, "text/plain", b"")

    def log_message(self, *arguments: object) -> None:
        """Request lines hold the secret."""

    def _send(self, code: int, kind: str, body: bytes) -> None:
        self.send_response(code)
        kind += "; charset=utf-8" if kind.startswith("text/") else ""
        for name, value in {
            **_HEADERS,
            "Content-Type": kind,
            "Content-Length": str(len(body)),
        }.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
