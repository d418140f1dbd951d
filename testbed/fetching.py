"""The part of a daemon that fetches blobs, on its own."""

from contextlib import asynccontextmanager

from lipnode.node import trust
from lipnode.node.daemon.daemon import new_peer
from lipnode.node.daemon.peer_client import PeerClient
from lipnode.node.daemon.transfers import Transfers
from lipnode.node.options import NodeOptions
from lipnode.node.store.blobs import Blobs


@asynccontextmanager
async def fetcher(lab, addresses):
    """Yields the `Transfers` of a node that has met the daemons at these addresses."""
    options = NodeOptions(state_dir=lab.root / "fetcher")
    client = PeerClient(new_peer(options), trust.tls_context(lab.key, server=False))
    transfers = Transfers(client, Blobs(options.state_dir / "blobs"))
    try:
        for address in addresses:
            assert await client.introduce(address)
        yield transfers
    finally:
        await transfers.close()
        await client.close()
