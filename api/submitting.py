"""Packs a run's data here, where the user's files are, and hands it and the request to a daemon."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, NamedTuple

from lipnode.api import results
from lipnode.api.client import Client
from lipnode.api.meters import meter
from lipnode.node.config import plugins
from lipnode.node.config.schema import IMAGE_SIZES, Network, RunConfig
from lipnode.node.config.space import Space
from lipnode.node.data.packing import pack
from lipnode.node.errors import InputError
from lipnode.node.store.formats import Ancestor, Plan, Request, StoredRun, Submission
from lipnode.protocol.runs import Run


class _Lineage(NamedTuple):
    network: Network
    space: Space
    files: Iterable[tuple[Literal["checkpoint", "generator"], bytes]]


def _lineage(client: Client, ancestor: str) -> _Lineage:
    """A mixture gives its generators, heaviest first. A stored run gives its discriminators too."""
    if (path := Path(ancestor).expanduser()).exists() or "/" in ancestor or path.suffix:
        from lipnode.node.mixture import file

        parts = sorted(file.load(path).parts(), key=lambda part: -part[1])
        manifest = parts[0][0].manifest
        alike = (
            part
            for part, _ in parts
            if part.manifest.members[0].network == manifest.members[0].network
        )
        return _Lineage(
            manifest.members[0].network,
            manifest.space,
            (("generator", file.encode(part)) for part in alike),
        )
    cluster = results.Cluster(client)
    run = results.find(cluster, ancestor).run
    cells = cluster.checkpoints(run.id)
    if not cells or run.resolution is None:
        raise InputError(f"--from {ancestor}: no reachable node has a checkpoint of that run")
    plan = Plan.parse(cluster.blob(run.resolution.blob))
    return _Lineage(
        plan.network,
        plan.data.space,
        (("checkpoint", cluster.blob(files.state)) for files in cells),
    )


class Proposal:
    def __init__(
        self,
        client: Client,
        config: RunConfig,
        data: Path | None,
        ancestor: str | None,
        again: bool,
    ) -> None:
        self._client = client
        lineage = _lineage(client, ancestor) if ancestor else None
        if lineage:
            keeps_size = config.image_size == "auto" and lineage.space.shape[0] in IMAGE_SIZES
            size = (
                {"image_size": lineage.space.shape[0]}
                if keeps_size and lineage.space.is_image
                else {}
            )
            config = config.model_copy(update={"network": lineage.network, **size})
        code = plugins.code_of(config)
        with meter("packing") as advance:
            path, packed = pack(config, data, advance, like=lineage.space if lineage else None)
        if lineage and lineage.space.shape != packed.space.shape:
            raise InputError(
                f"--from {ancestor} makes samples of shape {lineage.space.shape}, not {packed.space.shape}"
            )
        ancestors = []
        for kind, content in lineage.files if lineage else ():
            ancestors.append(Ancestor(kind=kind, blob=hashlib.sha256(content).hexdigest()))
            client.upload(ancestors[-1].blob, content)
        request = Request(
            config=config, data=packed, code=code, ancestors=tuple(ancestors)
        ).encode()
        blob = hashlib.sha256(request).hexdigest()
        self._submission = Submission(
            request=blob, limits=config.limits, min_nodes=config.min_nodes, again=again
        )
        client.upload(packed.blob, path)
        client.upload(blob, request)

    def submit(self, dry: bool = False) -> Run:
        body = self._submission.model_copy(update={"dry": dry}).encode()
        return StoredRun.parse(self._client.read("/runs", "POST", body)).run
