"""The HTTP interface. Peers reach it over mutual TLS and commands over a Unix socket, with the same rights."""

import asyncio
import io
import os
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from urllib.parse import unquote

from aiohttp import web

from lipnode import __version__
from lipnode.node.daemon import inquiries
from lipnode.node.daemon.context import Context
from lipnode.node.daemon.links import FROM_HEADER, TO_HEADER, LinkError, now
from lipnode.node.daemon.transfers import receive
from lipnode.node.errors import DamagedError, InputError
from lipnode.node.status import Status
from lipnode.node.store import log, rows
from lipnode.node.store.blobs import Draft
from lipnode.node.store.documents import Document
from lipnode.node.store.formats import (
    MAX_DATASET_BYTES,
    Checkpoints,
    Request,
    RunList,
    StoredRun,
    Submission,
)
from lipnode.node.store.state import RunStore
from lipnode.protocol import gossip
from lipnode.protocol.runs import Run, admit

_BLOB = "/blobs/{blob:[0-9a-f]{64}}"
_RUN = "/runs/{run:[0-9a-f]{12}}"
_BODY_SECONDS = 20
_HOLD_SECONDS = 3600
_LOG_PART_BYTES = 2**23

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


class Api:
    def __init__(
        self,
        context: Context,
        describe: Callable[[str | None], Status],
        forget: Callable[[str], Awaitable[None]],
    ) -> None:
        self._context, self._describe, self._forget = context, describe, forget
        self._admitting = asyncio.Lock()

    def application(self) -> web.Application:
        @web.middleware
        async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
            if request.headers.get(TO_HEADER, "") not in ("", self._context.peer.record.id):
                raise web.HTTPMisdirectedRequest
            try:
                return await handler(request)
            except (InputError, LinkError, ValueError) as error:
                raise web.HTTPBadRequest(text=str(error)) from error
            except (ConnectionError, TimeoutError) as error:
                raise web.HTTPRequestTimeout from error
            except OSError as error:
                raise web.HTTPInsufficientStorage(
                    text=f"{self._context.options.name}: {error}"
                ) from error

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
        context = self._context
        try:
            message = gossip.decode(await _body(request))
        except gossip.ProtocolError as error:
            name = unquote(request.headers.get(FROM_HEADER, "a node"))[:64]
            context.links.complain(f"refusing {name!r} at {request.remote}: {error}")
            raise web.HTTPConflict(
                text=f"{context.options.name} (lipnode {__version__}) says: {error}"
            ) from error
        return web.Response(body=gossip.encode(context.peer.answer(message, now())))

    async def _status(self, request: web.Request) -> web.Response:
        return web.json_response(self._describe(request.query.get("run")))

    async def _pause(self, request: web.Request) -> web.Response:
        self._context.paused = request.match_info["action"] == "pause"
        self._context.changed.set()
        return web.Response()

    async def _get_blob(self, request: web.Request) -> web.FileResponse:
        context, blob = self._context, request.match_info["blob"]
        if _is_for_cluster(request):
            await asyncio.to_thread(self._is_sound, blob)
            await context.transfers.fetch([blob], context.holders(), "commands")
        return web.FileResponse(context.blobs.path(blob), chunk_size=2**20)

    async def _put_blob(self, request: web.Request) -> web.Response:
        if request.content_length is None or request.content_length > MAX_DATASET_BYTES:
            raise InputError(
                f"a file must state its size, and the limit is {MAX_DATASET_BYTES} bytes"
            )
        with Draft(self._context.blobs) as draft:
            await receive(request.content, draft.write, request.content_length)
            await asyncio.to_thread(draft.commit, request.match_info["blob"])
        self._hold(request.match_info["blob"])
        return web.Response()

    async def _rows(self, request: web.Request) -> web.Response:
        blob, layout = (
            request.match_info["blob"],
            [int(request.query.get(key, "")) for key in ("start", "width")],
        )
        numbers = await _body(request)
        if blob not in self._context.blobs:
            raise web.HTTPNotFound

        def read() -> bytes:
            with self._context.blobs.path(blob).open("rb") as file:
                return rows.gather(file.fileno(), numbers, *layout)

        # As a file, which goes out in small writes: one large write under TLS would stall the loop.
        return web.Response(body=io.BytesIO(await asyncio.to_thread(read)))

    async def _verify_blob(self, request: web.Request) -> web.Response:
        sound = await asyncio.to_thread(self._is_sound, request.match_info["blob"])
        self._hold(request.match_info["blob"])
        return web.json_response(sound)

    def _hold(self, blob: str) -> None:
        """A command names its uploads only when the last has arrived, and the first must not be collected by then."""
        stack = ExitStack()
        stack.enter_context(self._context.transfers.pinning([blob]))
        asyncio.get_running_loop().call_later(_HOLD_SECONDS, stack.close)

    def _is_sound(self, blob: str) -> bool:
        with suppress(DamagedError):
            os.utime(
                self._context.blobs.verified(blob)
            )  # Whoever asked is about to use it: it must not be collected.
            return True
        return False

    async def _runs(self, request: web.Request) -> web.Response:
        context = self._context
        if request.query.get("sizes"):
            return _document(await context.on_disk(context.state.listing))
        if _is_for_cluster(request):
            await self._heard_from_cluster()
        runs = (
            await inquiries.all_runs(context)
            if _is_for_cluster(request)
            else inquiries.own_runs(context)
        )
        return _document(RunList(runs=tuple(runs)))

    async def _remove(self, request: web.Request) -> web.Response:
        await self._forget(self._store(request).stored.run.id)
        return web.Response()

    async def _submit(self, request: web.Request) -> web.Response:
        context, submission = self._context, Submission.parse(await _body(request))
        text = await asyncio.to_thread(context.blobs.read, submission.request)
        parsed = Request.parse(text)
        asked = Run(
            request=submission.request,
            name=parsed.config.name,
            limits=submission.limits,
            min_nodes=submission.min_nodes,
        )
        with context.transfers.pinning(
            [submission.request, parsed.data.blob, *(each.blob for each in parsed.ancestors)]
        ):
            await self._heard_from_cluster()
            async with self._admitting:
                known = [stored.run for stored in await inquiries.all_runs(context)]
                run = admit(asked, submission.again, [*known, *context.peer.runs.values()])
                if not submission.dry:
                    if (
                        sum(other.is_open for other in context.peer.runs.values())
                        >= gossip.MAX_RUNS - 1
                    ):
                        raise InputError(
                            f"{gossip.MAX_RUNS - 1} runs are queued already; cancel some"
                        )
                    store = await context.on_disk(context.state.store, run)
                    await context.on_disk(store.keep, "request.json", text)
                    context.peer.learn([run])
                    context.submitted.add(run.id)
                    context.changed.set()
        return _document(StoredRun(run=run))

    async def _heard_from_cluster(self) -> None:
        """A node that has just started would otherwise take itself for the whole cluster."""
        context = self._context
        while not context.peer.live() and now() < context.started_at + context.peer.timing.settle:
            await asyncio.sleep(0.05)

    async def _end(self, request: web.Request) -> web.Response:
        context, stopping = self._context, request.match_info["action"] == "stop"
        run = context.peer.runs.get(request.match_info["run"])
        if run is None or not run.is_open:
            raise InputError("that run is not open; `lipnode status` lists those that are")
        if stopping and not run.started:
            raise InputError(
                f"{run.name} has not trained a generation yet; wait, or abandon it with `lipnode cancel`"
            )
        context.peer.learn([run.model_copy(update={"stop" if stopping else "cancelled": True})])
        await context.on_disk(context.state.store, context.peer.runs[run.id])
        context.changed.set()
        return web.Response()

    async def _checkpoints(self, request: web.Request) -> web.Response:
        if _is_for_cluster(request):
            best = await inquiries.all_checkpoints(self._context, request.match_info["run"])
            return _document(Checkpoints(files=tuple(files for files, _ in best.values())))
        store, cell = self._store(request), request.query.get("cell")
        resolution = store.stored.run.resolution
        if resolution is None or request.query.get("plan", "") not in ("", resolution.blob):
            raise web.HTTPNotFound
        stored = await self._context.on_disk(store.checkpoints)
        return _document(
            Checkpoints(
                files=tuple(files for files in stored.values() if cell in (None, str(files.cell)))
            )
        )

    async def _log(self, request: web.Request) -> web.Response:
        if _is_for_cluster(request):
            return web.Response(
                body=await inquiries.whole_log(self._context, request.match_info["run"])
            )
        offset = max(0, int(request.query.get("offset", 0)))
        return web.Response(
            body=await asyncio.to_thread(
                log.read, self._store(request).log, offset, _LOG_PART_BYTES
            )
        )

    def _store(self, request: web.Request) -> RunStore:
        if store := self._context.state.runs.get(request.match_info["run"]):
            return store
        raise web.HTTPNotFound


def _is_for_cluster(request: web.Request) -> bool:
    return request.query.get("scope") == "cluster"


async def _body(request: web.Request) -> bytes:
    if (request.content_length or 0) > gossip.MAX_BYTES:
        raise web.HTTPRequestEntityTooLarge(gossip.MAX_BYTES, request.content_length or 0)
    async with asyncio.timeout(_BODY_SECONDS):
        return await request.read()


def _document(document: Document) -> web.Response:
    return web.Response(body=document.encode(), content_type="application/json")
