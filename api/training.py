"""Trains a run to its end: `lipnode.train`, and what `lipnode start RUN` does."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from lipnode.api import following, run_folder, scorers
from lipnode.api.client import Client, DaemonGoneError
from lipnode.api.following import FolderWriter, OpenView
from lipnode.api.hosting import LocalDaemon
from lipnode.api.python_calls import PathLike, as_data, python_call
from lipnode.api.results import Delivery
from lipnode.api.submitting import PreparedRun, Wish, explain_admission
from lipnode.node.config import plugins as plugin_registry
from lipnode.node.errors import InputError
from lipnode.node.option_sources import configured
from lipnode.node.options import NodeOptions
from lipnode.node.status import Status
from lipnode.protocol.runs import Run

if TYPE_CHECKING:
    from lipnode.node.mixture.model import Mixture

logger = logging.getLogger(__name__)


def train(
    run: PathLike,
    data: object = None,
    labels: object = None,
    *,
    settings: Mapping[str, object] | None = None,
    out: PathLike | None = None,
    start_from: PathLike | None = None,
    again: bool = False,
    device: str | Sequence[str] | None = None,
    workers: int | None = None,
    state_dir: PathLike | None = None,
    cluster: PathLike | None = None,
    join: Sequence[str] = (),
    plugins: Sequence[PathLike] = (),
    progress: bool = True,
) -> "Mixture":
    """Trains a run, alone or with the cluster, and returns its mixture.

    It is `lipnode start RUN`: repeating the call resumes, and a higher limit extends.

    Args:
        run: A preset such as "images" or a YAML file; or a run folder or id, to go on with.
        data: A path; or an array, a tensor or a torch Dataset; or a pair of samples and labels.
        labels: A class for each sample in memory, as numbers or names.
        settings: Changes to the run, with dotted or nested keys, as in {"time_limit": "5m"}.
        out: The run folder. By default it is runs/NAME.
        start_from: A mixture's path or a run's id, to fine-tune.
        again: Train anew, though the same run was trained before.
        device, workers, state_dir, cluster, join, plugins: Node options. Those left out come from
            the environment and the node file.
        progress: Show a bar and messages on standard error.

    Raises:
        InputError: An argument, a setting or the data cannot be used.
        NodeError: The run failed or was cancelled, or the machine cannot go on.
    """
    with python_call(progress):
        if not isinstance(settings, Mapping | None):
            raise InputError('`settings` must be a dict, such as {"grid": "3x3"}')
        if not isinstance(run, str | os.PathLike):
            raise InputError('`run` comes first, and names a preset such as "images" or a file')
        if not isinstance(start_from, str | os.PathLike | None):
            raise InputError("`start_from` must be a mixture's path or a run's id")
        options = configured(
            device=device,
            workers=workers,
            state_dir=state_dir,
            cluster=cluster,
            join=join,
            plugin=plugins,
        )
        plugin_registry.use(options.plugin)
        ancestor = None if start_from is None else os.fspath(start_from)
        wish = Wish(os.fspath(run), as_data(data, labels), settings or {}, ancestor, again)
        folder = None if out is None else Path(out).expanduser()
        delivery = train_to_end(wish, folder, options, lambda: _open_bar(progress))

        from lipnode.node.mixture import file

        return file.load(delivery.mixture)


def train_to_end(
    wish: Wish, out: Path | None, options: NodeOptions, open_view: OpenView
) -> Delivery:
    """Submits a run to this machine's daemon, or to one of its own, and follows it."""
    config = wish.config()
    if config is None and out is None and Path(wish.run).expanduser().is_dir():
        out = Path(wish.run).expanduser()
    with LocalDaemon(options) as daemon:
        prepared = PreparedRun.of(wish, config, daemon.client, check=not daemon.is_own)
        writer = FolderWriter(daemon.client, out, wish.again)
        run = None
        try:
            while True:
                try:
                    if run is None:
                        run = _admit(daemon.client, prepared, out)
                    elif daemon.client.status(run.id)["run"] is None:
                        prepared.repeated().submit(daemon.client)
                    delivery = following.follow(writer, run.id, open_view)
                    scorers.keep(daemon.client, delivery.plan)
                    return delivery
                except DaemonGoneError:
                    if not daemon.replace(run.id if run else None):
                        raise
                    writer.client = daemon.client
        finally:
            writer.release_if_unused()


def _admit(client: Client, prepared: PreparedRun, out: Path | None) -> Run:
    run_folder.check(out, prepared.submission.request)
    run = prepared.submit(client)
    explain_admission(client, run)
    if not run.done:
        logger.info("%s %s (%s)", "resuming" if run.started else "starting", run.name, run.id)
    return run


class _Bar:
    """One line that a notebook, a terminal and a log can all show."""

    def __init__(self, is_shown: bool) -> None:
        from tqdm import tqdm

        layout = "{percentage:3.0f}% |{bar:20}| {elapsed} {desc}"
        self.bar = tqdm(total=1, bar_format=layout, mininterval=1, miniters=0, disable=not is_shown)

    def show(self, status: Status) -> None:
        if run := status["run"]:
            words = [run["state"], run["waiting"]]
            if run["seconds_left"] is not None:
                words.append(f"{self.bar.format_interval(run['seconds_left'])} left")
            self.bar.set_description_str(", ".join(filter(None, words)), refresh=False)
            self.bar.n = run["progress"]
            self.bar.update(0)


@contextmanager
def _open_bar(is_shown: bool) -> Iterator[_Bar]:
    view = _Bar(is_shown)
    with view.bar:
        yield view
