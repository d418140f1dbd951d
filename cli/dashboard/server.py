"""Serves the page on loopback.

Other users of the machine can reach the port, so every path starts with a secret.
"""

import hashlib
import json
import secrets
import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from lipnode.cli.dashboard.board import Board
from lipnode.cli.dashboard.feed import Subject
from lipnode.node.errors import InputError, NodeError

_PAGE = Path(__file__).with_name("page")
_TEXT = "text/plain; charset=utf-8"
_KINDS = {
    ".html": "text/html; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".svg": "image/svg+xml",
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Answer(NamedTuple):
    body: bytes
    kind: str
    code: HTTPStatus = HTTPStatus.OK


class Dashboard(ThreadingHTTPServer):
    # A browser asks for the page's modules all at once.
    request_queue_size = 64

    def __init__(self, board: Board, port: int) -> None:
        self.board, self.token = board, secrets.token_urlsafe(24)
        self.files = {
            path.relative_to(_PAGE).as_posix(): path
            for path in _PAGE.rglob("*")
            if path.suffix in _KINDS
        }
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise InputError(
                f"cannot listen on port {port}: {error.strerror}; choose another with --port"
            ) from error

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_port}/{self.token}/"

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A tab that is closed breaks its connections, which is no fault."""
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)

    def answer(self, name: str, query: dict[str, str]) -> Answer:
        if path := self.files.get(name or "index.html"):
            return Answer(path.read_bytes(), _KINDS[path.suffix])
        if name == "state.json":
            return _json(self.board.state(query.get("run")))
        return self._about_run(name, query["run"], query)

    def _about_run(self, name: str, run_id: str, query: dict[str, str]) -> Answer:
        board, feed = self.board, self.board.feed
        subject = Subject(int(query["cell"]) if "cell" in query else None, query.get("class"))
        match name:
            case "details.json":
                return _json(board.watch(run_id).details())
            case "samples.json":
                return _json(board.watch(run_id).gallery.describe(subject))
            case "samples.png":
                picture = board.watch(run_id).gallery.picture(subject, query["name"])
                return Answer(picture, "image/png")
            case "preview.png":
                return Answer(feed.picture(board.account(run_id)), "image/png")
            case "mixture.safetensors" if key := feed.mixture_key(board.account(run_id)):
                return Answer(feed.generators(key), "application/octet-stream")
        raise KeyError(name)


class _Handler(BaseHTTPRequestHandler):
    server: Dashboard
    timeout = 60

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        token, slash, name = path[1:].partition("/")
        if not (slash and secrets.compare_digest(token.encode(), self.server.token.encode())):
            advice = b"Open the whole address that `lipnode dashboard` printed."
            return self._send(Answer(advice, _TEXT, HTTPStatus.FORBIDDEN))
        try:
            answer = self.server.answer(name, dict(parse_qsl(query)))
        except (KeyError, ValueError, FileNotFoundError):
            answer = Answer(b"There is no such thing here.", _TEXT, HTTPStatus.NOT_FOUND)
        except (InputError, NodeError, OSError) as error:
            answer = Answer(str(error).encode(), _TEXT, HTTPStatus.SERVICE_UNAVAILABLE)
        self._send(answer)

    def log_message(self, *arguments: object) -> None:
        """Logs nothing, since request lines hold the secret."""

    def _send(self, answer: Answer) -> None:
        """Leaves out a body that the page says it has already."""
        tag = f'"{hashlib.sha256(answer.body).hexdigest()[:16]}"'
        if answer.code == HTTPStatus.OK and self.headers["If-None-Match"] == tag:
            answer = Answer(b"", answer.kind, HTTPStatus.NOT_MODIFIED)
        self.send_response(answer.code)
        about_body = {"Content-Type": answer.kind, "Content-Length": len(answer.body), "ETag": tag}
        for name, value in (_HEADERS | about_body).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(answer.body)


def _json(value: object) -> Answer:
    return Answer(json.dumps(value, separators=(",", ":")).encode(), "application/json")
