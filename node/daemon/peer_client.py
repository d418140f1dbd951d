"""Requests to other nodes. Each has a deadline, and names the node that it is meant for."""

import asyncio
import logging
import random
import ssl
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from urllib.parse import quote

import aiohttp

from lipnode.node.options import Address
from lipnode.protocol import gossip
from lipnode.protocol.peer import Peer
from lipnode.protocol.records import Record

logger = logging.getLogger(__name__)

TO_HEADER, FROM_HEADER = "Lipnode-To", "Lipnode-From"
REQUEST_SECONDS = 10
MAX_DOCUMENT_BYTES = 64 * 2**20


class PeerError(Exception):
    """A peer could not be reached, or its answer was of no use."""


class MissingError(PeerError):
    """A peer answered, and does not have a sound copy."""


def now() -> float:
    """A monotonic clock that runs on during suspend, so that a node can tell that it slept."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class PeerClient:
    def __init__(self, peer: Peer, tls: ssl.SSLContext | None) -> None:
        self._peer = peer
        self._routes: dict[str, Address] = {}
        self._complaints: dict[str, None] = {}
        # Connections close when idle, or each node would come to hold one to every other.
        connector = aiohttp.TCPConnector(ssl=tls or True, limit=0, keepalive_timeout=10)
        self._session = aiohttp.ClientSession(
            connector=connector,
            timeout=aiohttp.ClientTimeout(sock_connect=5, sock_read=20),
            headers={FROM_HEADER: quote(peer.record.name)},
            auto_decompress=False,
            read_bufsize=2**20,
        )

    async def close(self) -> None:
        await self._session.close()

    def complain(self, message: str) -> None:
        """Log a lasting fault once, not at every retry."""
        if message not in self._complaints:
            self._complaints = dict.fromkeys([*list(self._complaints)[-255:], message])
            logger.warning("%s", message)

    def live_peers(self, prefer: Callable[[Record], object] = bool) -> list[Record]:
        """Every live peer: the preferred first, and in random order so that the load spreads."""
        live = self._peer.live()
        random.shuffle(live)
        return sorted(live, key=lambda record: not prefer(record))

    def is_routed(self, address: Address) -> bool:
        return any(self._routes.get(record.id) == address for record in self._peer.live())

    async def call(self, record: Record) -> None:
        """Gossips with a peer once.

        Without a working address it tries them all, since the first is often a bridge that leads
        nowhere, or elsewhere.
        """
        route = self._routes.get(record.id)
        if route and await self.introduce(route, record.id):
            return
        addresses = {route} if route else set()
        for text in record.addresses:
            with suppress(ValueError):
                addresses.add(Address.parse(text))
        async with asyncio.TaskGroup() as group:
            attempts = [
                group.create_task(self.introduce(address, record.id))
                for address in addresses - {route}
            ]
            for attempt in asyncio.as_completed(attempts):
                if await attempt:
                    break
            for task in attempts:
                task.cancel()

    async def introduce(self, address: Address, expected: str | None = None) -> bool:
        """One exchange with whoever is at an address. Returns whether it took place."""
        try:
            async with asyncio.timeout(REQUEST_SECONDS / 2):
                reply = await self._exchange(address, expected, self._peer.call(now()))
                self._routes[reply.sender] = address
                if rest := self._peer.conclude(reply, now()):
                    await self._exchange(address, reply.sender, rest)
        except gossip.ProtocolError as error:
            self.complain(f"refusing the node at {address}: {error}")
        except (PeerError, TimeoutError) as error:
            logger.debug("no gossip with %s: %r", address, error)
        else:
            return True
        return False

    async def read(self, node: Record, path: str, method: str = "GET") -> bytes:
        async with self.request(node, path, method, seconds=REQUEST_SECONDS) as response:
            return await _bounded(response, MAX_DOCUMENT_BYTES)

    @asynccontextmanager
    async def request(
        self,
        node: Record,
        path: str,
        method: str = "GET",
        *,
        seconds: float,
        headers: Mapping[str, str] = {},
        body: bytes | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        if node.id not in self._routes:
            await self.call(node)
        if node.id not in self._routes:
            raise PeerError(f"none of {node.name}'s addresses answers")
        try:
            async with (
                asyncio.timeout(seconds),
                self._open(self._routes[node.id], node.id, method, path, headers, body) as answer,
            ):
                yield answer
        except (TimeoutError, gossip.ProtocolError) as error:
            raise PeerError(f"{node.name} did not answer properly in time") from error

    async def _exchange(
        self, address: Address, expected: str | None, message: gossip.Gossip
    ) -> gossip.Gossip:
        async with self._open(
            address, expected, "POST", "/gossip", {}, gossip.encode(message)
        ) as response:
            return gossip.decode(await _bounded(response, gossip.MAX_BYTES))

    @asynccontextmanager
    async def _open(
        self,
        address: Address,
        expected: str | None,
        method: str,
        path: str,
        headers: Mapping[str, str],
        body: bytes | None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        headers = {**headers, TO_HEADER: expected or ""}
        try:
            async with self._session.request(
                method,
                f"https://{address}{path}",
                headers=headers,
                allow_redirects=False,
                data=body,
            ) as response:
                if response.status == 409:
                    reason = (await response.content.read(400)).decode(errors="replace")
                    raise gossip.ProtocolError(repr(reason))
                if response.status == 404:
                    raise MissingError(f"{address} does not have it")
                if response.status not in (200, 206):
                    raise PeerError(f"{address} said {response.status}")
                yield response
        except aiohttp.ClientConnectorCertificateError as error:
            self.complain(
                f"refusing the node at {address}: the keys differ; "
                "copy one cluster.pem to every machine"
            )
            raise PeerError("the keys differ") from error
        except (aiohttp.ClientError, ConnectionError, ssl.SSLError) as error:
            raise PeerError(f"{address}: {error!r}") from error


async def _bounded(response: aiohttp.ClientResponse, limit: int) -> bytes:
    if response.content_length is None or response.content_length > limit:
        raise PeerError(f"an answer of unstated size, or over {limit} bytes")
    return await response.read()
