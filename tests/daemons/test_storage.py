"""Transfers between two daemons' parts on real sockets, and what a state directory keeps."""

import asyncio
import hashlib
import os
import random

import pytest

from lipnode.node.config.loading import load_config
from lipnode.node.config.space import Space
from lipnode.node.daemon.dataset import DatasetFetch
from lipnode.node.daemon.peer_client import PeerError
from lipnode.node.daemon.tasks import DiskThread
from lipnode.node.daemon.transfers import Purpose
from lipnode.node.options import Address
from lipnode.node.store import log
from lipnode.node.store.blobs import Blobs
from lipnode.node.store.formats import PIECE_BYTES, Niche, Packed, Request
from lipnode.node.store.state import StateDir
from lipnode.node.worker.unreported import UnreportedBlobs
from lipnode.protocol.records import Result
from lipnode.protocol.runs import Limits, Run
from testbed.fetching import fetcher
from testbed.lab import wait_for


def described(content):
    pieces = [
        hashlib.sha256(content[start : start + PIECE_BYTES]).hexdigest()
        for start in range(0, len(content), PIECE_BYTES)
    ]
    blob = hashlib.sha256(content).hexdigest()
    return Packed(
        blob=blob, size=len(content), pieces=pieces, space=Space(shape=(1,)), count=2, start=0
    )


def test_fetches_are_shared_verified_and_resumed(lab):
    content = random.Random(0).randbytes(2 * PIECE_BYTES + 5)
    data, holders = described(content), [lab.node(name).start() for name in ("sound", "damaged")]
    addresses = [Address.parse(holder.address) for holder in holders]
    stores = [Blobs(holder.state / "blobs") for holder in holders]
    stores[0].put([content])
    stores[1].path(data.blob).write_bytes(bytes(len(content)))
    small = stores[0].put([b"weights"])
    stores[1].path(small).write_bytes(b"wrights")

    async def fetch():
        async with fetcher(lab, addresses) as transfers:
            blobs = transfers.blobs
            damaged, sound = sorted(transfers.client.live_peers(), key=lambda record: record.name)
            with pytest.raises(PeerError):
                await transfers.fetch([small], [damaged], Purpose.COMMANDS)
            assert (small in blobs, small in stores[1]) == (False, False)
            await asyncio.gather(
                *(transfers.fetch([small], [damaged, sound], Purpose.RESULT) for _ in range(3))
            )
            blobs.unfinished(data.blob).write_bytes(content[: PIECE_BYTES + 9])
            await DatasetFetch(transfers, DiskThread(), data, "").whole()
            assert data.blob not in stores[1]
            assert blobs.read(data.blob) == content
            return transfers.bytes_fetched

    fetched = asyncio.run(fetch())
    assert fetched["result"] == 7
    # The two pieces that were missing, and one of them twice because it first came damaged.
    assert fetched["data"] in (PIECE_BYTES + 10, 2 * PIECE_BYTES + 5)


def test_collection_spares_results_and_open_runs_data_whatever_the_cap(tmp_path):
    state, datasets, results = StateDir(tmp_path), [], []
    for number in range(3):
        datasets.append(state.blobs.put([content := bytes([number]) * 1000]))
        results.append(state.blobs.put([b"mixture %d" % number]))
        run = Run(request=str(number) * 64, name="run", limits=Limits(1))
        store = state.store(run)
        store.keep(
            "request.json", Request(config=load_config("demo"), data=described(content)).encode()
        )
        mixture = results[-1]
        store.save(run, Result(cells=1, score=0, mixture=mixture, picture=mixture, log=mixture))
    first, second, _ = state.runs
    (state.runs[second].folder / "run.json").write_text(
        f'{{"version": 9, "from a later release": "{results[1]}"}}'
    )
    stray, young = state.blobs.put([b"old weights"]), state.blobs.put([b"just written"])
    for blob in (*datasets, *results, stray):
        os.utime(state.blobs.path(blob), (0, 0))

    def left(cap):
        StateDir(tmp_path).collect(set(), [first], cap)
        return {path.name for path in state.blobs.folder.iterdir()}

    assert left(10**6) == {*datasets, *results, young}
    assert left(0) == {*datasets[:2], *results, young}


def test_a_torn_line_costs_only_itself(tmp_path):
    path = tmp_path / "log.jsonl"
    path.write_bytes(b'{"cell": 0, "generation": 2}\n{"cell": 0, "gener')
    log.append(path, b'{"cell": 1, "generation": 1}\n')
    assert (
        log.merge([log.read(path)] * 2)
        == b'{"cell": 1, "generation": 1}\n{"cell": 0, "generation": 2}\n'
    )


def test_a_workers_blobs_are_not_collected_however_long_it_takes_to_report_them(tmp_path):
    blobs = UnreportedBlobs(tmp_path, every_seconds=0.02)
    reported = blobs.put([b"named by an earlier report"])
    blobs.reported()
    pending = blobs.put([b"the first part of a slow checkpoint"])
    for blob in (reported, pending):
        os.utime(blobs.path(blob), (0, 0))
    wait_for(lambda: blobs.path(pending).stat().st_mtime, 10)
    blobs.sweep(named=())
    assert (reported in blobs, pending in blobs) == (False, True)


def test_a_niche_and_the_labels_arrive_before_the_rest_of_the_data(lab):
    content = random.Random(0).randbytes(PIECE_BYTES + 8)
    data = described(content).model_copy(update={"count": PIECE_BYTES // 4})
    holder = lab.node("holder").start()
    address = Address.parse(holder.address)
    Blobs(holder.state / "blobs").put([content])

    async def fetch():
        async with fetcher(lab, [address]) as transfers:
            rows = transfers.blobs.put([(2).to_bytes(4, "little")])
            niche = Niche(size=1, rows=rows, portions=[hashlib.sha256(content[8:12]).hexdigest()])
            await DatasetFetch(transfers, DiskThread(), data, "").niche(niche)
            return transfers.blobs.unfinished(data.blob).read_bytes()

    arrived = asyncio.run(fetch())
    assert arrived[:16] == bytes(8) + content[8:12] + bytes(4)
    assert arrived[-8:] == content[-8:]
