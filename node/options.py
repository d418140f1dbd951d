"""How a node is set up, and where its files are. Every command imports this, so it stays light."""

import hashlib
import os
import re
import socket
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import platformdirs

from lipnode.node.errors import InputError, StateDirBusyError
from lipnode.protocol.grid import MAX_CELLS

DEFAULT_PORT = 7447
KEY_NAME = "cluster.pem"
# Where the system units put theirs, relative to the root.
SYSTEM_SOCKETS = "run/lipnode*/*.sock"
# Neither XDG_RUNTIME_DIR, which a logout removes, nor TMPDIR, which differs from shell to shell.
_SOCKETS_UNDER = "/tmp"
# macOS allows 103 bytes in a socket's path, and Linux 107.
_LONGEST_SOCKET_PATH = 103
_ADDRESS = re.compile(
    r"(?:\[(?P<ipv6>[0-9a-fA-F:.]+(?:%[\w.-]+)?)\]|(?P<host>[\w.-]*))(?::(?P<port>\d{1,5}))?"
)


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @classmethod
    def parse(cls, text: str) -> Self:
        """HOST, HOST:PORT, [IPV6]:PORT, a bare IPv6 address, or :PORT for every interface."""
        text = text.strip()
        if text.count(":") > 1 and not text.startswith("["):
            text = f"[{text}]"
        match = _ADDRESS.fullmatch(text)
        if not text or not match or int(match["port"] or 0) > 65535 or text.isdigit():
            examples = f"lab1:{DEFAULT_PORT} or [fd00::1]:{DEFAULT_PORT}"
            raise ValueError(f"{text!r} is not HOST:PORT; write, say, {examples}")
        return cls(match["ipv6"] or match["host"], int(match["port"] or DEFAULT_PORT))

    @classmethod
    def of_socket(cls, address: tuple[Any, ...]) -> Self:
        """From the socket module's form, which has an IPv6 zone as a number at its end."""
        host, port = address[:2]
        if len(address) == 4 and address[3]:
            host = f"{host.partition('%')[0]}%{socket.if_indextoname(address[3])}"
        return cls(host, port)


def config_dir() -> Path:
    return platformdirs.user_config_path("lipnode")


def default_state_dir() -> Path:
    """The state directory of this host. Each has its own, since homes are often shared."""
    return platformdirs.user_state_path("lipnode") / socket.gethostname()


@dataclass(frozen=True)
class NodeOptions:
    cluster: Path | None = None
    state_dir: Path = field(default_factory=default_state_dir)
    listen: Address | None = None
    join: tuple[Address, ...] = ()
    advertise: tuple[Address, ...] = ()
    discovery: bool = True
    device: tuple[str, ...] = ()
    workers: int | None = None
    slots: int = MAX_CELLS
    name: str = field(default_factory=socket.gethostname)
    plugin: tuple[Path, ...] = ()
    metrics: Address | None = None
    disk_cap: int = 20 * 2**30
    minority_wait: float = 30.0
    hang_timeout: float = 120.0

    @property
    def key(self) -> Path | None:
        """The cluster key, if this node has one."""
        if self.cluster and not self.cluster.is_file():
            raise InputError(
                f"the key {self.cluster} does not exist; "
                "copy it here, or make one with `lipnode init`"
            )
        default = config_dir() / KEY_NAME
        key = self.cluster or (default if default.exists() else None)
        if key is None and (self.join or self.listen):
            raise InputError(
                "--join and --listen need the cluster's key; "
                f"copy it to {default}, or pass --cluster"
            )
        return key

    @property
    def socket_note(self) -> Path:
        """The file that tells commands the path of the daemon's socket."""
        return self.state_dir / "socket"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Have the state directory to oneself."""
        from filelock import FileLock, Timeout

        self.state_dir.mkdir(parents=True, exist_ok=True, mode=0o700)
        lock = FileLock(self.runtime_stem().with_suffix(".lock"), timeout=0)
        busy = StateDirBusyError(
            f"another daemon is using {self.state_dir}; give this one its own --state-dir"
        )
        # A service has its lock in another folder, but it answers on its socket.
        with suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
            probe.connect(self.socket_note.read_text())
            raise busy
        try:
            lock.acquire()
        except Timeout as error:
            raise busy from error
        try:
            yield
        finally:
            lock.release()

    def runtime_stem(self) -> Path:
        """The path of this node's socket and lock, less the suffix.

        They cannot live in the state directory, which may be on NFS.
        """
        name = hashlib.sha256(os.fsencode(self.state_dir.resolve())).hexdigest()[:12]
        if service := os.environ.get("RUNTIME_DIRECTORY"):
            return Path(service, name)
        refusals = []
        for parent in _runtime_parents():
            folder = Path(parent, f"lipnode-{os.getuid()}")
            try:
                if len(bytes(folder / f"{name}.sock")) > _LONGEST_SOCKET_PATH:
                    raise OSError(0, "the path is too long for a socket")
                _make_private(folder)
            except OSError as error:
                refusals.append(f"{folder}: {error.strerror}")
            else:
                return folder / name
        raise InputError(
            f"there is nowhere for the daemon's socket ({'; '.join(dict.fromkeys(refusals))}); "
            "set TMPDIR to a short path of your own"
        )


def _runtime_parents() -> Iterator[str]:
    """The later ones serve where the first is read-only, or another user has taken the name."""
    yield _SOCKETS_UNDER
    yield tempfile.gettempdir()
    yield "/var/tmp"
    if "XDG_RUNTIME_DIR" in os.environ:
        yield os.environ["XDG_RUNTIME_DIR"]


def _make_private(folder: Path) -> None:
    folder.mkdir(exist_ok=True, mode=0o700)
    found = folder.lstat()
    if found.st_uid != os.getuid() or not stat.S_ISDIR(found.st_mode) or found.st_mode & 0o077:
        raise PermissionError(1, "it must be a folder that only you can open")
