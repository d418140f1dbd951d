"""The daemon that trains a command's run: this machine's if it has one, or else the command's own.

Others may hand runs to a command's own daemon. If they are still open when the command is done,
`python -m lipnode.api.hosting` goes on with them in the background, and leaves when it is idle.
"""

import logging
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import TracebackType
from typing import Self

from pydantic import TypeAdapter

from lipnode.api import client as clients
from lipnode.api.client import Client, DaemonGoneError
from lipnode.node.errors import StateDirBusyError
from lipnode.node.options import NodeOptions
from lipnode.node.status import RunStatus, has_ended

logger = logging.getLogger(__name__)

BACKGROUND_LOG = "background.log"
# How long a command waits for another daemon before it starts its own.
_SUCCESSION_SECONDS = 15
# How long a daemon that is known to be starting may take to answer.
_STARTING_SECONDS = 60
# Commands that follow a run fetch its mixture in this time.
_LINGER_SECONDS = 5
_POLL_SECONDS = 0.2
_STATUS_SECONDS = 10


@contextmanager
def hosted(options: NodeOptions, serving: bool) -> Iterator[Client]:
    """Runs a daemon in this process."""
    from lipnode.node.daemon.hosting import Host

    with Host(options, serving):
        yield clients.local(options) or clients.connect(options)


class LocalDaemon:
    """Keeps a daemon within reach for as long as a command needs one."""

    def __init__(self, options: NodeOptions) -> None:
        self._options = options
        self._own = ExitStack()
        self.is_own = False
        self.client: Client

    def __enter__(self) -> Self:
        if client := clients.local(self._options):
            logger.info("handing the run to this machine's daemon, with the options that it has")
            self.client = client
        else:
            self._host()
        return self

    def replace(self, run_id: str | None) -> bool:
        """Finds the successor of a daemon that has gone, or becomes it. Returns whether it could.

        It cannot if the run is kept in another state directory, as a system service's are.
        """
        if self.is_own:
            return False
        logger.info("the daemon has gone; waiting for another")
        if client := _await_daemon(self._options, _SUCCESSION_SECONDS):
            self.client = client
            return True
        if run_id and not (self._options.state_dir / "runs" / run_id).is_dir():
            return False
        logger.info("going on with a daemon of this command's own")
        self._host()
        return True

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        waiting: list[RunStatus] = []
        with self._own, suppress(DaemonGoneError):
            if self.is_own:
                waiting = _depending_runs(self.client.with_timeout(_STATUS_SECONDS))
        if isinstance(error, KeyboardInterrupt):
            # Whoever interrupts a command wants the machine back. Its own run is one of these.
            if len(waiting) > 1:
                logger.info("%s stay open; `lipnode start` takes them up", _named(waiting))
        elif waiting:
            _leave_in_background(self._options, waiting)

    def _host(self) -> None:
        try:
            self.client = self._own.enter_context(hosted(self._options, serving=False))
        except StateDirBusyError:  # Another command's daemon is starting at this moment.
            if (client := _await_daemon(self._options, _STARTING_SECONDS)) is None:
                raise
            self.client = client
        else:
            self.is_own = True


def _open_runs(client: Client) -> list[RunStatus]:
    status = client.status()
    return [run for run in (status["run"], *status["queue"]) if run and not has_ended(run)]


def _depending_runs(client: Client) -> list[RunStatus]:
    """The open runs that were handed to this daemon, or that have no other node."""
    is_alone = sum(node["live"] for node in client.status()["nodes"]) == 1
    return [run for run in _open_runs(client) if is_alone or run["submitted_here"]]


def _named(runs: list[RunStatus]) -> str:
    return ", ".join(f"{run['name']} ({run['id']})" for run in runs)


def _await_daemon(options: NodeOptions, seconds: float) -> Client | None:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        if client := clients.local(options):
            return client
    return None


def _leave_in_background(options: NodeOptions, waiting: list[RunStatus]) -> None:
    log = options.state_dir / BACKGROUND_LOG
    command = [sys.executable, "-m", __name__, TypeAdapter(NodeOptions).dump_json(options).decode()]
    with log.open("ab") as output:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        )
    names = _named(waiting)
    if _await_daemon(options, _STARTING_SECONDS):
        logger.info("the daemon stays, as process %d, until it has trained %s", process.pid, names)
    else:
        logger.warning("no daemon stays for %s: see %s, or run `lipnode start`", names, log)


def _serve_until_idle(options: NodeOptions) -> None:
    with hosted(options, serving=True) as client:
        busy_at = time.monotonic()
        while time.monotonic() < busy_at + _LINGER_SECONDS:
            time.sleep(1)
            if _open_runs(client):
                busy_at = time.monotonic()


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s", level=logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        _serve_until_idle(TypeAdapter(NodeOptions).validate_json(sys.argv[1]))
