"""The HTTP interface. Peers reach it over mutual TLS and commands over a Unix socket, as equals."""

import asyncio
import io
from collections.abc import Awaitable, Callable
from typing import Protocol
from urllib.parse import unquote

from aiohttp import web

from lipnode import __version__
from lipnode.node.daemon.cluster_queries import ClusterQueries
from lipnode.node.daemon.peer_client import FROM_HEADER, TO_HEADER, PeerError, now
from lipnode.node.daemon.run_queue import RunQueue
from lipnode.node.daemon.tasks import DiskThread
from lipnode.node.daemon.transfers import Purpose, Transfers, receive
from lipnode.node.errors import InputError
from lipnode.node.status import Status
from lipnode.node.store import log, rows
from lipnode.node.store.blobs import LONGEST_LEASE_SECONDS, Draft
from lipnode.node.store.documents import Document
from lipnode.node.store.formats import (
    MAX_DATASET_BYTES,
    Checkpoints,
    RunList,
    StoredRun,
    Submission,
)
from lipnode.node.store.state import RunStore, StateDir, TrainingStore
from lipnode.protocol import gossip
from lipnode.protocol.peer import Peer
from lipnode.protocol.runs import Run

_BLOB = "/blobs/{blob:[0-9a-f]{64}}"
_RUN = "/runs/{run:[0-9a-f]{12}}"
_BODY_SECONDS = 20
_LOG_PART_BYTES = 2**23

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


class Controls(Protocol):
    """What requests may ask of the daemon itself."""

    def describe(self, run_id: str | None = None) -> Status: ...
    def set_paused(self, paused: bool) -> None: ...
    async def forget(self, run_id: str) -> None: ...
    def wake(self) -> None: ...


class Api:
    def __init__(
        self,
        daemon: Controls,
        peer: Peer,
        state: StateDir,
        disk: DiskThread,
        transfers: Transfers,
        queries: ClusterQueries,
        queue: RunQueue,
    ) -> None:
        self._daemon = daemon
        self._peer = peer
        self._state = state
        self._blobs = state.blobs
        self._disk = disk
        self._transfers = transfers
        self._queries = queries
        self._queue = queue

    def application(self) -> web.Application:
        @web.middleware
        async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
            own = self._peer.record
            if request.headers.get(TO_HEADER, "") not in ("", own.id):
                raise web.HTTPMisdirectedRequest
            try:
                return await handler(request)
            except (InputError, PeerError, ValueError) as error:
                raise web.HTTPBadRequest(text=str(error)) from error
            except (ConnectionError, TimeoutError) as error:
                raise web.HTTPRequestTimeout from error
            except OSError as error:
                raise web.HTTPInsufficientStorage(text=f"{own.name}: {error}") from error
            finally:
                if request.method != "GET":
                    self._daemon.wake()

        app = web.Application(middlewares=[guard], client_max_size=gossip.MAX_BYTES)
        app.add_routes(
            [
                web.post("/gossip", self._gossip),
                web.get("/status", self._status),
                web.post("/{action:pause|resume}", self._pause),
                web.get(_BLOB, self._get_blob),
                web.put(_BLOB, self._put_blob),
                web.post(f"{_BLOB}/verify", self._verify_blob),
                web.post(f"{_BLOB}/rows", self._rows),
                web.get("/runs", self._runs),
                web.post("/runs", self._submit),
                web.post(_RUN + "/{action:stop|cancel}", self._end),
                web.delete(_RUN, self._remove),
                web.get(f"{_RUN}/checkpoints", self._checkpoints),
                web.get(f"{_RUN}/log", self._log),
            ]
        )
        return app

    async def _gossip(self, request: web.Request) -> web.Response:
        try:
            message = gossip.decode(await _body(request))
        except gossip.ProtocolError as error:
            name = unquote(request.headers.get(FROM_HEADER, "a node"))[:64]
            self._transfers.client.complain(f"refusing {name!r} at {request.remote}: {error}")
            text = f"{self._peer.record.name} (lipnode {__version__}) says: {error}"
            raise web.HTTPConflict(text=text) from error
        return web.Response(body=gossip.encode(self._peer.answer(message, now())))

    async def _status(self, request: web.Request) -> web.Response:
        return web.json_response(self._daemon.describe(request.query.get("run")))

    async def _pause(self, request: web.Request) -> web.Response:
        self._daemon.set_paused(request.match_info["action"] == "pause")
        return web.Response()

    async def _get_blob(self, request: web.Request) -> web.FileResponse:
        blob = request.match_info["blob"]
        if _is_for_cluster(request):
            await asyncio.to_thread(self._blobs.is_sound, blob)
            holders = self._transfers.client.live_peers()
            await self._transfers.fetch([blob], holders, Purpose.COMMANDS)
        return web.FileResponse(self._blobs.path(blob), chunk_size=2**20)

    async def _put_blob(self, request: web.Request) -> web.Response:
        blob = request.match_info["blob"]
        size = request.content_length
        if size is None or size > MAX_DATASET_BYTES:
            raise InputError(f"a file must state its size, of at most {MAX_DATASET_BYTES} bytes")
        with Draft(self._blobs) as draft:
            await receive(request.content, draft.write, size)
            await asyncio.to_thread(draft.commit, blob)
        # A command names its uploads only when the last has arrived.
        self._blobs.lease([blob], LONGEST_LEASE_SECONDS)
        return web.Response()

    async def _verify_blob(self, request: web.Request) -> web.Response:
        blob = request.match_info["blob"]
        # A command that is told yes leaves out the upload.
        self._blobs.lease([blob], LONGEST_LEASE_SECONDS)
        return web.json_response(await asyncio.to_thread(self._blobs.is_sound, blob))

    async def _rows(self, request: web.Request) -> web.Response:
        blob = request.match_info["blob"]
        start = int(request.query.get("start", ""))
        width = int(request.query.get("width", ""))
        numbers = await _body(request)
        if blob not in self._blobs:
            raise web.HTTPNotFound

        def read() -> bytes:
            with self._blobs.path(blob).open("rb") as file:
                return rows.gather(file.fileno(), numbers, start, width)

        # As a file, which goes out in small writes: one large write under TLS would stall the loop.
        return web.Response(body=io.BytesIO(await asyncio.to_thread(read)))

    async def _runs(self, request: web.Request) -> web.Response:
        if request.query.get("sizes"):
            return _document(await self._disk.run(self._state.listing))
        if not _is_for_cluster(request):
            return _document(RunList(runs=tuple(self._queries.own_runs())))
        await self._queue.heard_from_cluster()
        return _document(RunList(runs=tuple(await self._queries.runs())))

    async def _submit(self, request: web.Request) -> web.Response:
        run = await self._queue.submit(Submission.parse(await _body(request)))
        return _document(StoredRun(run=run))

    async def _end(self, request: web.Request) -> web.Response:
        stopping = request.match_info["action"] == "stop"
        await self._queue.end(request.match_info["run"], "stop" if stopping else "cancelled")
        return web.Response()

    async def _remove(self, request: web.Request) -> web.Response:
        await self._daemon.forget(self._store(request).stored.run.id)
        return web.Response()

    async def _checkpoints(self, request: web.Request) -> web.Response:
        if _is_for_cluster(request):
            held = await self._queries.checkpoints(await self._run(request))
            return _document(Checkpoints(files=tuple(each.checkpoint for each in held.values())))
        training = await self._training(request)
        if training is None:
            raise web.HTTPNotFound
        cell = request.query.get("cell")
        found = (each for each in training.checkpoints.values() if cell in (None, str(each.cell)))
        return _document(Checkpoints(files=tuple(found)))

    async def _log(self, request: web.Request) -> web.Response:
        if _is_for_cluster(request):
            return web.Response(body=await self._queries.log(await self._run(request)))
        offset = max(0, int(request.query.get("offset", 0)))
        node = request.query.get("node", self._peer.record.id)
        if node != self._peer.record.id:
            return web.Response(body=await self._peers_log(node, await self._run(request), offset))
        training = await self._training(request)
        if training is None:
            return web.Response()
        text = await asyncio.to_thread(log.read, training.log, offset, _LOG_PART_BYTES)
        return web.Response(body=text)

    async def _peers_log(self, node_id: str, run: Run, offset: int) -> bytes:
        for node in self._peer.live():
            if node.id == node_id:
                path = f"/runs/{run.id}/log?training={run.training}&offset={offset}"
                return await self._transfers.client.read(node, path)
        raise web.HTTPNotFound

    async def _run(self, request: web.Request) -> Run:
        if run := await self._queries.find(request.match_info["run"]):
            return run
        raise web.HTTPNotFound

    def _store(self, request: web.Request) -> RunStore:
        if store := self._state.runs.get(request.match_info["run"]):
            return store
        raise web.HTTPNotFound

    async def _training(self, request: web.Request) -> TrainingStore | None:
        """The run's present training here, unless it has none or the request names another."""
        store = self._store(request)
        plan = store.stored.run.plan
        if plan is None or request.query.get("training", plan.training) != plan.training:
            return None
        return await asyncio.to_thread(store.training, plan)


def _is_for_cluster(request: web.Request) -> bool:
    return request.query.get("scope") == "cluster"


async def _body(request: web.Request) -> bytes:
    if (request.content_length or 0) > gossip.MAX_BYTES:
        raise web.HTTPRequestEntityTooLarge(gossip.MAX_BYTES, request.content_length or 0)
    async with asyncio.timeout(_BODY_SECONDS):
        return await request.read()


def _document(document: Document) -> web.Response:
    return web.Response(body=document.encode(), content_type="application/json")
