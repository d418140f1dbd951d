"""Talks to a daemon: the local one through its socket or, with the key, any peer.

Every URL that a command asks for is here. `status` must start quickly, so this stands on
`http.client`, which loads in a tenth of aiohttp's time, and imports the documents on first use.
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
from typing import TYPE_CHECKING, BinaryIO

from lipnode.node.errors import InputError, NodeError
from lipnode.node.options import SYSTEM_SOCKETS, Address, NodeOptions
from lipnode.node.status import Status

if TYPE_CHECKING:
    from lipnode.node.store.formats import Checkpoint, RunList, StoredRun, Submission
    from lipnode.protocol.runs import Run

_CONNECT_SECONDS = 3
_ANSWER_SECONDS = 600
_BLOCK_BYTES = 2**20


class DaemonGoneError(NodeError):
    """The daemon could not be reached, or did not answer in time."""


class _UnixConnection(http.client.HTTPConnection):
    def __init__(self, path: Path) -> None:
        super().__init__("lipnode", timeout=_CONNECT_SECONDS, blocksize=_BLOCK_BYTES)
        self._path = path

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(self.timeout)
        self.sock.connect(bytes(self._path))


class Client:
    """One daemon's interface. Each call makes a connection of its own."""

    def __init__(
        self,
        connection: Callable[[], http.client.HTTPConnection],
        answer_seconds: float = _ANSWER_SECONDS,
    ) -> None:
        self._connection = connection
        self._answer_seconds = answer_seconds

    def with_timeout(self, seconds: float) -> "Client":
        """The same daemon, for a caller that will not wait longer than this for an answer."""
        return Client(self._connection, seconds)

    def reach(self) -> "Client":
        """Raises OSError unless the daemon takes a connection."""
        with closing(self._connection()) as connection:
            connection.connect()
        return self

    def status(self, run_id: str | None = None) -> Status:
        """The cluster as this daemon sees it, with the named run or else the one it serves."""
        status: Status = json.loads(self._read(f"/status?run={run_id or ''}"))
        return status

    def pause(self) -> None:
        self._read("/pause", "POST")

    def resume(self) -> None:
        self._read("/resume", "POST")

    def runs(self) -> list["StoredRun"]:
        """Every run that a reachable node stores, oldest first."""
        from lipnode.node.store.formats import RunList

        return list(RunList.parse(self._read("/runs?scope=cluster")).runs)

    def listing(self) -> "RunList":
        """The runs that this node stores, with their sizes."""
        from lipnode.node.store.formats import RunList

        return RunList.parse(self._read("/runs?sizes=1"))

    def submit(self, submission: "Submission") -> "Run":
        from lipnode.node.store.formats import StoredRun

        return StoredRun.parse(self._read("/runs", "POST", submission.encode())).run

    def stop(self, run_id: str) -> None:
        self._read(f"/runs/{run_id}/stop", "POST")

    def cancel(self, run_id: str) -> None:
        self._read(f"/runs/{run_id}/cancel", "POST")

    def remove(self, run_id: str) -> None:
        self._read(f"/runs/{run_id}", "DELETE")

    def checkpoints(self, run_id: str) -> list["Checkpoint"]:
        """The furthest checkpoint of each cell on any reachable node."""
        from lipnode.node.store.formats import Checkpoints

        return list(
            Checkpoints.parse(self._read(f"/runs/{run_id}/checkpoints?scope=cluster")).files
        )

    def own_log(self, run_id: str, offset: int) -> bytes:
        """Whole lines of this node's log of a run, from a byte offset on."""
        return self._read(f"/runs/{run_id}/log?offset={offset}")

    def node_log(self, run_id: str, node: str, offset: int) -> bytes:
        """The same of any live node's log, which this daemon passes on."""
        return self._read(f"/runs/{run_id}/log?node={node}&offset={offset}")

    def rows(self, blob: str, numbers: bytes, start: int, width: int) -> bytes:
        """Rows of a packed dataset that this node holds: see `store.rows.gather`."""
        return self._read(f"/blobs/{blob}/rows?start={start}&width={width}", "POST", numbers)

    def whole_log(self, run_id: str) -> bytes:
        """Every reachable node's lines of a run's log, merged."""
        return self._read(f"/runs/{run_id}/log?scope=cluster")

    def blob(self, blob: str) -> bytes:
        """A blob's bytes. The daemon fetches it from a peer if it must."""
        data = self._read(f"/blobs/{blob}?scope=cluster")
        if hashlib.sha256(data).hexdigest() != blob:
            raise NodeError("a file was damaged on its way from the daemon; repeat the command")
        return data

    def holds(self, blob: str) -> bool:
        """Whether this node has the blob, undamaged."""
        return bool(json.loads(self._read(f"/blobs/{blob}/verify", "POST")))

    def upload(self, blob: str, content: bytes | Path) -> None:
        """Gives the daemon a blob, unless it has it."""
        if self.holds(blob):
            return
        if isinstance(content, bytes):
            self._read(f"/blobs/{blob}", "PUT", content)
            return
        size = content.stat().st_size
        with content.open("rb") as file, self._open("PUT", f"/blobs/{blob}", file, size):
            pass

    def _read(self, path: str, method: str = "GET", body: bytes | None = None) -> bytes:
        with self._open(method, path, body, len(body or b"")) as response:
            return response.read()

    @contextmanager
    def _open(
        self, method: str, path: str, body: bytes | BinaryIO | None, size: int
    ) -> Iterator[http.client.HTTPResponse]:
        try:
            with closing(self._connection()) as connection:
                connection.connect()
                connection.sock.settimeout(self._answer_seconds)
                # A daemon that refuses an upload closes early, and its answer says why.
                with suppress(BrokenPipeError):
                    connection.request(method, path, body, {"Content-Length": str(size)})
                response = connection.getresponse()
                if response.status != 200:
                    reason = response.read(1000).decode(errors="replace")
                    raise InputError(reason) if response.status in (400, 404) else NodeError(reason)
                yield response
        except (OSError, http.client.HTTPException) as error:
            raise DaemonGoneError(f"the daemon stopped answering ({error})") from error


def all_local(options: NodeOptions) -> Iterator[Client]:
    """The state directory's daemon and, if none was chosen, the system services within reach."""
    paths = []
    with suppress(FileNotFoundError, PermissionError):
        paths.append(Path(options.socket_note.read_text()))
    if options.state_dir == NodeOptions().state_dir:
        paths += sorted(Path("/").glob(SYSTEM_SOCKETS))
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
        blocksize=_BLOCK_BYTES,
    )
    return Client(connection).reach()


def find(options: NodeOptions) -> Client | None:
    """The local daemon or else, with the key, the first peer that answers."""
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
    tried = f"no daemon uses {options.state_dir}"
    if options.key:
        tried += ", and no peer answered"
    return InputError(f"{tried}; run `lipnode start`, or name a node with --state-dir or --join")


def _candidates(options: NodeOptions, key: str) -> Iterator[Address]:
    yield from options.join
    if options.discovery and not options.join:
        from lipnode.node.daemon.discovery import look_around

        for node in look_around(key):
            if node.key == key:
                yield from node.addresses
