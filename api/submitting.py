"""Prepares a run here, where the user's files are, and hands it to a daemon."""

import hashlib
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, Self

from lipnode.api import results, runs
from lipnode.api.client import Client
from lipnode.api.inspection import Inspection
from lipnode.api.meters import meter
from lipnode.node.config import loading, plugins
from lipnode.node.config.schema import NETWORK_NAMES, Network, RunConfig
from lipnode.node.config.space import Space
from lipnode.node.data.packing import pack, prepare
from lipnode.node.data.source import InMemory
from lipnode.node.errors import InputError
from lipnode.node.store.formats import Ancestor, Request, Submission
from lipnode.protocol.runs import Run

logger = logging.getLogger(__name__)

# The settings that are no part of a run's identity.
_LIMITS = ("generations", "time_limit", "min_nodes")


@dataclass(frozen=True)
class Wish:
    """What a user asks to train: a preset or a file, or a stored run by its folder or id."""

    run: str
    data: Path | InMemory | None = None
    overrides: loading.Overrides = ()
    # The mixture or stored run whose weights it starts from.
    ancestor: str | None = None
    again: bool = False

    def config(self) -> RunConfig | None:
        """The settings of a preset or a file, or None for a stored run."""
        if self.run in loading.presets() or not runs.is_folder_or_id(self.run):
            return loading.load_config(self.run, self.overrides)
        others = loading.parse_overrides(self.overrides).keys() - set(_LIMITS)
        if others or self.ancestor:
            changed = min(others, default="--from")
            raise InputError(
                f"the run {self.run} goes on as it was asked for, so {changed} cannot change; "
                f"only {', '.join(_LIMITS)} can. To train a changed run from its weights, name "
                "a preset or a file, and this run with --from"
            )
        return None


@dataclass(frozen=True)
class PreparedRun:
    """A submission, and the blobs that a daemon needs before it."""

    submission: Submission
    blobs: dict[str, bytes | Path]

    @classmethod
    def of(cls, wish: Wish, config: RunConfig | None, client: Client, check: bool = True) -> Self:
        """Packs the data. `config` is `wish.config()`, which is read before a daemon starts.

        With `check`, a run that cannot train is refused now, and not when its turn comes. That
        imports torch, which a daemon's own process does without.
        """
        if config is None:
            return cls._of_stored(wish, client)
        lineage = _lineage(client, wish.ancestor) if wish.ancestor else None
        is_resized = False
        if lineage:
            # The layers of these networks are numbered by size, and so carry over to another.
            is_resized = lineage.network.kind == "projected" and config.image_size != "auto"
            config = _inherited(config, lineage)
        code = plugins.code_of(config)
        with meter("packing") as advance:
            like = lineage.space if lineage and not is_resized else None
            prepared = prepare(config, wish.data, advance, like)
        logger.info("%s", Inspection(prepared).summary())
        path, packed = prepared.path, prepared.packed
        compared = slice(-1 if is_resized else None, None)
        if lineage and lineage.space.shape[compared] != packed.space.shape[compared]:
            raise InputError(
                f"--from {wish.ancestor} makes samples of shape {lineage.space.shape}, "
                f"not {packed.space.shape}"
            )
        if check:
            _check_trainable(config, path)
        blobs: dict[str, bytes | Path] = {packed.blob: path}
        ancestors = []
        if lineage:
            for weights in lineage.weights:
                ancestors.append(Ancestor(kind=lineage.kind, blob=_hash(weights)))
                blobs[ancestors[-1].blob] = weights
        request = Request(config=config, data=packed, code=code, ancestors=tuple(ancestors))
        text = request.encode()
        blobs[_hash(text)] = text
        return cls(_submission(_hash(text), config, wish.again), blobs)

    @classmethod
    def _of_stored(cls, wish: Wish, client: Client) -> Self:
        """The stored request goes on byte for byte, whatever the presets have since become."""
        run = runs.find(client, wish.run).run
        text = client.blob(run.request)
        request = Request.parse(text)
        limits = dict(zip(_LIMITS, (*run.limits, run.min_nodes), strict=True))
        config = loading.with_overrides(request.config.model_copy(update=limits), wish.overrides)
        plugins.check(config, request.code)
        blobs: dict[str, bytes | Path] = {run.request: text}
        if wish.data is not None or not (
            config.dataset == "files" or client.holds(request.data.blob)
        ):
            with meter("packing") as advance:
                space = request.data.space
                path, packed = pack(config, wish.data, advance, space, bool(space.classes))
            if packed.blob != request.data.blob:
                raise InputError(
                    f"{run.name} ({run.id}) was trained on other data; leave out --data, or "
                    f"train a new run from its weights with --from {run.id}"
                )
            blobs[packed.blob] = path
        prepared = cls(_submission(run.request, config, wish.again), blobs)
        admitted = prepared.submit(client, dry=True)
        if admitted.id != run.id and not wish.again:
            if run.cancelled:
                raise InputError(f"{run.name} ({run.id}) was cancelled; --again trains it anew")
            raise InputError(
                f"{run.name} ({run.id}) has since been trained anew as {admitted.id}; go on with "
                f"that, or train a new run from the older weights with --from {run.id}"
            )
        is_alone = len(client.status()["nodes"]) == 1
        has_data = request.data.blob in blobs or client.holds(request.data.blob)
        if admitted.is_open and is_alone and not has_data:
            raise InputError(f"this node no longer has the data of {run.name}; name it with --data")
        return prepared

    def submit(self, client: Client, dry: bool = False) -> Run:
        """Queues the run, or resumes or extends it. With `dry`, only says which run it would be."""
        for blob, content in self.blobs.items():
            if not dry or blob == self.submission.request:
                client.upload(blob, content)
        return client.submit(self.submission.model_copy(update={"dry": dry}))

    def repeated(self) -> "PreparedRun":
        """What resumes the run once it has been submitted."""
        return PreparedRun(self.submission.model_copy(update={"again": False}), self.blobs)


def explain_admission(client: Client, run: Run) -> None:
    """Tells the user if a run has nothing left to do, or starts anew beside an interrupted one."""
    if run.done:
        logger.info(
            "this run has finished already; pass --again to train anew, or a higher limit to "
            "extend it"
        )
    if run.done or run.started:
        return
    status = client.status()
    queued = {each["id"] for each in (status["run"], *status["queue"]) if each}
    for stored in client.runs():
        other = stored.run
        is_interrupted = other.is_open and other.started and other.id not in queued
        if is_interrupted and other.name == run.name and other.request != run.request:
            logger.warning(
                "this is a new run, since its %s not those of the interrupted %s (%s); "
                "`lipnode start %s` goes on with that one",
                _what_differs(client, run, other),
                other.name,
                other.id,
                other.id,
            )


def _what_differs(client: Client, first: Run, second: Run) -> str:
    data = {Request.parse(client.blob(run.request)).data.blob for run in (first, second)}
    return "samples are" if len(data) > 1 else "settings are"


def _check_trainable(config: RunConfig, packed: Path) -> None:
    """Raises what the resolver and the built-in networks would, on any machine."""
    import torch

    from lipnode.node.data.dataset import Dataset
    from lipnode.node.gan.architecture import Facts
    from lipnode.node.gan.networks import build_generator
    from lipnode.node.resolver import resolve_config

    dataset = Dataset.open(packed)
    space = dataset.named_space
    resolved = resolve_config(config, Facts(space, len(dataset)))
    if resolved.network.kind in NETWORK_NAMES:
        with torch.device("meta"):  # This machine need not have the memory for it.
            build_generator(resolved.network, space)


def _submission(request: str, config: RunConfig, again: bool) -> Submission:
    return Submission(
        request=request, limits=config.limits, min_nodes=config.min_nodes, again=again
    )


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


class _Lineage(NamedTuple):
    """The networks that a run is fine-tuned from."""

    network: Network
    space: Space
    kind: Literal["checkpoint", "generator"]
    weights: list[bytes]


def _lineage(client: Client, ancestor: str) -> _Lineage:
    """A mixture gives its generators, heaviest first. A stored run gives discriminators too."""
    path = Path(ancestor).expanduser()
    if path.exists() or "/" in ancestor or path.suffix:
        from lipnode.node.mixture import file

        parts = [part for part, _ in sorted(file.load(path).parts(), key=lambda pair: -pair[1])]
        network = parts[0].manifest.members[0].network
        alike = [part for part in parts if part.manifest.members[0].network == network]
        return _Lineage(network, parts[0].manifest.space, "generator", [*map(file.encode, alike)])
    run = runs.find(client, ancestor).run
    cells = client.checkpoints(run.id)
    if not cells or run.plan is None:
        raise InputError(f"--from {ancestor}: no reachable node has a checkpoint of that run")
    plan = results.plan_of(client, run)
    states = [client.blob(checkpoint.state) for checkpoint in cells]
    return _Lineage(plan.network, plan.data.space, "checkpoint", states)


def _inherited(config: RunConfig, lineage: _Lineage) -> RunConfig:
    """The config with its ancestor's network.

    It also names the ancestor's size where 0.1.0 did, so that those runs keep their ids.
    """
    # Whether the networks are told classes depends on the new data.
    network = lineage.network.model_copy(update={"conditional": config.network.conditional})
    update: dict[str, object] = {"network": network}
    side = lineage.space.shape[0]
    is_square = lineage.space.is_image and lineage.space.shape[1] == side
    if is_square and config.image_size == "auto" and side in (28, 32, 64, 128, 256):
        update["image_size"] = side
    return config.model_copy(update=update)
