"""How a node is set up, and where its files are. Commands that only ask a daemon import this, so it stays light."""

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
from typing import NamedTuple, Self

import platformdirs

from lipnode.node.errors import InputError
from lipnode.protocol.grid import MAX_CELLS

DEFAULT_PORT = 7447
KEY_NAME = "cluster.pem"
# Where the system units put theirs, relative to the root.
SYSTEM_SOCKETS = "run/lipnode*/*.sock"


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
        match = re.fullmatch(
            r"(?:\[([0-9a-fA-F:.]+(?:%[\w.-]+)?)\]|([\w.-]*))(?::(\d{1,5}))?", text
        )
        if not text or not match or int(match[3] or 0) > 65535 or text.isdigit():
            raise ValueError(
                f"{text!r} is not HOST:PORT; write, say, lab1:{DEFAULT_PORT} or [fd00::1]:{DEFAULT_PORT}"
            )
        return cls(match[1] or match[2], int(match[3] or DEFAULT_PORT))


def config_dir() -> Path:
    return platformdirs.user_config_path("lipnode")


def default_state_dir() -> Path:
    """One for each host, since home folders are often shared."""
    return platformdirs.user_state_path("lipnode") / socket.gethostname()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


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
                f"the key {self.cluster} does not exist; copy it here, or make one with `lipnode init`"
            )
        default = config_dir() / KEY_NAME
        key = self.cluster or (default if default.exists() else None)
        if key is None and (self.join or self.listen):
            raise InputError(
                f"--join and --listen need the cluster's key; copy it to {default}, or pass --cluster"
            )
        return key

    @property
    def socket_note(self) -> Path:
        """Holds the socket's path, since a command may not share the daemon's idea of the runtime directory."""
        return self.state_dir / "socket"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Have the state directory to oneself."""
        from filelock import FileLock, Timeout

        self.state_dir.mkdir(parents=True, exist_ok=True, mode=0o700)
        lock = FileLock(self.runtime_stem().with_suffix(".lock"), timeout=0)
        busy = InputError(
            f"another daemon is using {self.state_dir}; give this one its own --state-dir"
        )
        # One that was started by a service has its lock in another folder, but it answers on its socket.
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
        """Where this node's socket and lock go. They cannot live in the state directory, which may be on NFS."""
        name = hashlib.sha256(os.fsencode(self.state_dir.resolve())).hexdigest()[:12]
        if service := os.environ.get("RUNTIME_DIRECTORY"):
            return Path(service, name)
        # A batch job inherits the runtime directory of a login that it does not have.
        with suppress(KeyError, OSError):
            return _private(Path(os.environ["XDG_RUNTIME_DIR"], "lipnode")) / name
        return _private(Path(tempfile.gettempdir(), f"lipnode-{os.getuid()}")) / name


def _private(folder: Path) -> Path:
    folder.mkdir(exist_ok=True, mode=0o700)
    found = folder.lstat()
    if found.st_uid != os.getuid() or not stat.S_ISDIR(found.st_mode) or found.st_mode & 0o077:
        raise PermissionError(1, "it must be a folder that only you can open", str(folder))
    return folder
