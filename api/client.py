"""Talks to a daemon: the local one through its socket or, with the key, any peer.

It stands on `http.client`, which loads in a tenth of aiohttp's time.
"""

import hashlib
import http.client
import json
import socket
import ssl
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from lipnode.node.errors import InputError, NodeError
from lipnode.node.options import SYSTEM_SOCKETS, Address, NodeOptions
from lipnode.node.status import Status

_CONNECT_SECONDS = 3
_ANSWER_SECONDS = 600


class _UnixConnection(http.client.HTTPConnection):
    def __init__(self, path: Path) -> None:
        super().__init__("lipnode", timeout=_CONNECT_SECONDS, blocksize=2**20)
        self._path = path

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(self.timeout)
        self.sock.connect(bytes(self._path))


class Client:
    def __init__(self, connection: Callable[[], http.client.HTTPConnection]) -> None:
        self._connection = connection

    def reach(self) -> "Client":
        with closing(self._connection()) as connection:
            connection.connect()
        return self

    def status(self, run_id: str | None = None) -> Status:
        status: Status = json.loads(self.read(f"/status?run={run_id or ''}"))
        return status

    def read(self, path: str, method: str = "GET", body: bytes | None = None) -> bytes:
        with self._open(method, path, body, len(body or b"")) as response:
            return response.read()

    def blob(self, blob: str) -> bytes:
        """From this daemon, which fetches it from a peer if it must."""
        data = self.read(f"/blobs/{blob}?scope=cluster")
        if hashlib.sha256(data).hexdigest() != blob:
            raise NodeError("a file was damaged on its way from the daemon; repeat the command")
        return data

    def upload(self, blob: str, content: bytes | Path) -> None:
        if json.loads(self.read(f"/blobs/{blob}/verify", "POST")):
            return
        if isinstance(content, bytes):
            self.read(f"/blobs/{blob}", "PUT", content)
            return
        with (
            content.open("rb") as file,
            self._open("PUT", f"/blobs/{blob}", file, content.stat().st_size),
        ):
            pass

    @contextmanager
    def _open(
        self, method: str, path: str, body: bytes | BinaryIO | None, size: int
    ) -> Iterator[http.client.HTTPResponse]:
        try:
            with closing(self._connection()) as connection:
                connection.connect()
                connection.sock.settimeout(_ANSWER_SECONDS)
                # A daemon that refuses an upload closes early, and its answer says why.
                with suppress(BrokenPipeError):
                    connection.request(method, path, body, {"Content-Length": str(size)})
                response = connection.getresponse()
                if response.status != 200:
                    reason = response.read(1000).decode(errors="replace")
                    raise InputError(reason) if response.status in (400, 404) else NodeError(reason)
                yield response
        except (OSError, http.client.HTTPException) as error:
            raise NodeError(f"the daemon stopped answering ({error})") from error


def all_local(options: NodeOptions) -> Iterator[Client]:
    """The daemon of the state directory and, if none was chosen, the system services that this user may reach."""
    paths = (
        sorted(Path("/").glob(SYSTEM_SOCKETS))
        if options.state_dir == NodeOptions().state_dir
        else []
    )
    with suppress(FileNotFoundError, PermissionError):
        paths.insert(0, Path(options.socket_note.read_text()))
    for path in paths:
        with suppress(OSError):
            yield Client(partial(_UnixConnection, path)).reach()


def local(options: NodeOptions) -> Client | None:
    return next(all_local(options), None)


def remote(address: Address, tls: ssl.SSLContext) -> Client:
    connection = partial(
        http.client.HTTPSConnection,
        *address,
        timeout=_CONNECT_SECONDS,
        context=tls,
        blocksize=2**20,
    )
    return Client(connection).reach()


def find(options: NodeOptions) -> Client | None:
    if not options.join and (client := local(options)):
        return client
    if not (key := options.key):
        return None
    from lipnode.node import trust

    tls = trust.tls_context(key, server=False)
    for address in _candidates(options, trust.fingerprint(tls)):
        try:
            return remote(address, tls)
        except ssl.SSLCertVerificationError as error:
            if address in options.join:
                raise InputError(
                    f"{address} is of another cluster: the keys differ; copy its cluster.pem here"
                ) from error
        except (OSError, UnicodeError):
            continue
    return None


def connect(options: NodeOptions) -> Client:
    if client := find(options):
        return client
    raise unreachable(options)


def unreachable(options: NodeOptions) -> InputError:
    tried = f"no daemon uses {options.state_dir}" + (
        ", and no peer answered" if options.key else ""
    )
    return InputError(f"{tried}; run `lipnode start`, or name a node with --state-dir or --join")


def _candidates(options: NodeOptions, key: str) -> Iterator[Address]:
    yield from options.join
    if options.discovery and not options.join:
        from lipnode.node.daemon.discovery import look_around

        yield from (
            address
            for sighting in look_around(key)
            if sighting.key == key
            for address in sighting.addresses
        )
