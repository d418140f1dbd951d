"""Whatever a daemon has started ends when it is told to, at whichever moment that comes."""

import asyncio
import sys
from contextlib import suppress

import pytest
import uvloop

from lipnode.node.daemon import tasks
from lipnode.node.daemon.process import WorkerProcess
from lipnode.node.orders import Notice


@pytest.mark.parametrize("turns", range(6))
def test_a_worker_is_stopped_even_in_the_middle_of_a_report(turns, tmp_path, monkeypatch):
    talker = tmp_path / "talker"
    talker.write_text(f"#!/bin/sh\nexec yes '{Notice(message='hello').model_dump_json()}'\n")
    talker.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(talker))

    async def stopped():
        heard = asyncio.Event()

        async def hear(report):
            heard.set()
            await asyncio.sleep(0)

        running = asyncio.create_task(WorkerProcess().run([], 60, hear))
        await heard.wait()
        for _ in range(turns):
            await asyncio.sleep(0)
        running.cancel()
        ended, _ = await asyncio.wait([running], timeout=10)
        while not running.done():
            running.cancel()
            await asyncio.sleep(0)
        return bool(ended)

    assert uvloop.run(stopped())


def test_tasks_end_although_one_drops_a_cancellation_and_starts_another(monkeypatch):
    monkeypatch.setattr(tasks, "_CLEAN_UP_SECONDS", 0.01)

    async def still_running():
        wakeup = tasks.Wakeup()
        pending = tasks.KeyedTasks(wakeup)

        async def deaf():
            with suppress(asyncio.CancelledError):
                await asyncio.Event().wait()
            pending.start("late", asyncio.Event().wait)
            await asyncio.Event().wait()

        pending.start("deaf", deaf)
        await asyncio.sleep(0)
        async with asyncio.timeout(10):
            await pending.close()
        await wakeup.wait(0)  # Raises if a task failed.
        return asyncio.all_tasks() - {asyncio.current_task()}

    assert not uvloop.run(still_running())


def test_a_task_that_is_cancelled_twice_and_then_closed_still_cleans_up():
    cleaned = []

    async def reap_when_cancelled():
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.01)
            cleaned.append(True)

    async def stop():
        pending = tasks.KeyedTasks(tasks.Wakeup())
        pending.start("worker", reap_when_cancelled)
        for _ in range(3):
            await asyncio.sleep(0)
            pending.cancel("worker")
        await pending.close()

    uvloop.run(stop())
    assert cleaned
