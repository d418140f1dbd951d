"""Packs a run's data here, where the user's files are, and hands it and the request to a daemon."""

import hashlib
from pathlib import Path

from lipnode.cli.client import Client
from lipnode.cli.meters import meter
from lipnode.node.config.schema import RunConfig
from lipnode.node.data.packing import pack
from lipnode.node.store.formats import Request, StoredRun, Submission
from lipnode.protocol.runs import Run


class Proposal:
    def __init__(self, client: Client, config: RunConfig, data: Path | None, again: bool) -> None:
        self._client = client
        self.again = again
        with meter("packing") as advance:
            path, packed = pack(config, data, advance)
        request = Request(config=config, data=packed).encode()
        blob = hashlib.sha256(request).hexdigest()
        self._submission = Submission(request=blob, limits=config.limits, min_nodes=config.min_nodes, again=again)
        client.upload(packed.blob, path)
        client.upload(blob, request)

    def submit(self, dry: bool = False) -> Run:
        body = self._submission.model_copy(update={"dry": dry}).encode()
        return StoredRun.parse(self._client.read("/runs", "POST", body)).run
