"""Real daemons in namespaces on a lossy network, under a seeded schedule of faults."""

import random
import shutil
import signal
import time
from contextlib import suppress
from functools import partial

import psutil

from lipnode.node.mixture import file
from testbed import unhurried
from testbed.lab import tiny, wait_for
from testbed.submitting import status_of, submit_unchecked

KINDS = ("mixed", "all but one", "replace all")
# Each is a method of `Chaos`, and as likely as it is frequent here.
FAULTS = (
    *("kill", "kill", "restart", "partition", "partition", "freeze", "freeze"),
    *("damage_blobs", "delete_blobs", "queue_bad_run", "remove_runtime_directory"),
)
_PLUGIN = ("--plugin", unhurried.__file__)
_OPTIONS = ("--minority-wait", "5s", *_PLUGIN)
_PATIENCE_SECONDS = 400


class Chaos:
    def __init__(self, lab, network, seed, hosts=6, loss_percent=10, delay_ms=0):
        self._lab = lab
        self._network = network
        self._rng = random.Random(seed)
        self._hosts = hosts
        self._loss_percent = loss_percent
        self._delay_ms = delay_ms
        self._alive = []
        self._dead = []
        self._run = None
        self._bad_disk = None
        self.story = []

    def play(self, kind="mixed", faults=None, generations=8):
        """Raises unless the survivors finish every cell and hold the same bytes.

        `faults` names those of a mixed schedule, and by default five are drawn.
        """
        self._begin()
        if kind == "all but one":
            self._kill_all_but_one()
        elif kind == "replace all":
            self._replace_all()
        else:
            for fault in faults or self._rng.choices(FAULTS, k=5):
                getattr(self, fault)()
                time.sleep(self._rng.uniform(0, 3))
        self._heal()
        limit = self._finish(generations)
        self._check(limit)

    def kill(self):
        if len(self._alive) <= 2:
            return self.restart()
        self._dead.append(self._alive.pop(self._rng.randrange(len(self._alive))))
        self._dead[-1].kill()
        self.story.append("kill")

    def restart(self):
        if not self._dead:
            self._dead.append(self._alive.pop(self._rng.randrange(len(self._alive))))
            self._dead[-1].kill()
        node = self._dead.pop().start(*_OPTIONS)
        _wait(lambda: node.status["nodes"], "for a restart")
        self._alive.append(node)
        self.story.append("restart")

    def partition(self):
        side = self._rng.sample(self._network.hosts, self._rng.randint(1, self._hosts // 2))
        self._network.partition(side, self._loss_percent)
        time.sleep(self._rng.uniform(6, 12))
        self.story.append("partition")

    def freeze(self):
        node = self._rng.choice(self._alive)
        daemon = [psutil.Process(node.process.pid)]
        choices = {"daemon": daemon, "worker": node.workers, "machine": daemon + node.workers}
        what = self._rng.choice(list(choices))
        for number in (signal.SIGSTOP, signal.SIGCONT):
            for process in choices[what]:
                with suppress(psutil.NoSuchProcess):
                    process.send_signal(number)
            if number == signal.SIGSTOP:
                time.sleep(self._rng.uniform(4, 14))
        self.story.append(f"frozen {what}")

    def damage_blobs(self):
        """Flips a byte in half of a node's blobs, and crashes its worker so that they are read."""
        for path in self._blobs_on_bad_disk():
            if self._rng.random() < 0.5:
                with suppress(FileNotFoundError, IndexError), path.open("r+b") as blob:
                    first = blob.read(1)[0]
                    blob.seek(0)
                    blob.write(bytes([first ^ 0xFF]))
        for worker in self._bad_disk.workers if self._bad_disk in self._alive else ():
            with suppress(psutil.NoSuchProcess):
                worker.send_signal(signal.SIGSEGV)
        self.story.append("damaged blobs")

    def delete_blobs(self):
        for path in self._blobs_on_bad_disk():
            path.unlink(missing_ok=True)
        self.story.append("deleted blobs")

    def queue_bad_run(self):
        submit_unchecked(self._rng.choice(self._alive), tiny(name="bad", grid="1x2", niches=5))
        self.story.append("bad run")

    def remove_runtime_directory(self):
        node = self._rng.choice(self._alive)
        shutil.rmtree(node.environment["XDG_RUNTIME_DIR"], ignore_errors=True)
        node.run("status")
        self.story.append("no runtime directory")

    def _blobs_on_bad_disk(self):
        """One disk a schedule goes bad. With all of them the run would rightly fail."""
        self._bad_disk = self._bad_disk or self._rng.choice(self._alive)
        return sorted((self._bad_disk.state / "blobs").glob("[0-9a-f]*"))

    def _add_node(self):
        host = self._network.host()
        if self._delay_ms:
            self._network.delay(host, self._delay_ms, self._delay_ms // 4, self._lab.root)
        host.filter(loss_percent=self._loss_percent)
        node = self._lab.node(f"n{len(self._lab.nodes)}", host)
        (node.home / "runtime").mkdir(0o700)
        node.environment["XDG_RUNTIME_DIR"] = str(node.home / "runtime")
        self._alive.append(node.start(*_OPTIONS))
        return node

    def _submit(self, generations):
        run = tiny(
            grid=f"2x{self._hosts // 2 + 1}",
            generations=generations,
            samples_per_generation=1000,
            training__loss="unhurried",
            min_nodes=self._hosts,
        )
        self._run = self._alive[0].run("submit", *run, *_PLUGIN).stdout.strip()

    def _begin(self):
        """The run is open-ended while faults last, so that it cannot slip out before them."""
        for _ in range(self._hosts):
            self._add_node()
        _wait(lambda: self._alive[0].status["nodes"], "for the first node")
        self._submit(10**6)
        for node in self._alive:
            node.reaches(2, _PATIENCE_SECONDS)

    def _kill_all_but_one(self):
        self._rng.shuffle(self._alive)
        while len(self._alive) > 1:
            self._alive.pop().kill()
        self.story.append("killed all but one")

    def _replace_all(self):
        for _ in range(self._hosts):
            self._add_node()
            _wait(lambda: any(each["slots"] for each in self._alive[-1].status["nodes"][:1]), "")
            self._alive.pop(0).kill()
        self.story.append("replaced every machine")

    def _heal(self):
        self._network.partition([], self._loss_percent)

        def sees_all(node):
            return sum(each["live"] for each in node.status["nodes"]) == len(self._alive)

        _wait(lambda: all(map(sees_all, self._alive)), "to heal")

    def _cells(self):
        return status_of(self._alive[0], self._run)["cells"]

    def _finish(self, generations):
        """Gives the run a limit and returns it. Half of the schedules lose a node at the end."""
        self._alive[0].reaches(1, _PATIENCE_SECONDS)
        limit = max(cell["generation"] for cell in self._cells()) + generations
        self._submit(limit)
        if len(self._alive) > 2 and self._rng.random() < 0.5:
            _wait(lambda: any(cell["finished"] for cell in self._cells()), "for the end")
            self._alive.pop(self._rng.randrange(len(self._alive))).kill()
            self.story.append("kill at the end")
        return limit

    def _check(self, limit):
        for node in self._alive:
            _wait(partial(_has_mixture, node), f"for {node.name}'s mixture")
        first = self._alive[0]
        assert len({node.mixture for node in self._alive}) == 1
        assert not file.load(first.out).manifest.missing_cells
        finished = {entry["cell"] for entry in first.log if entry["generation"] >= limit}
        finished |= {cell["cell"] for cell in self._cells() if cell["generation"] >= limit}
        assert len(finished) == len(self._cells()), self.story
        for node in self._alive:
            _wait(partial(_is_idle, node), f"for {node.name}'s queue to empty")
            assert "Traceback" not in node.said, node.said
            if node.status["run"]["name"] == "bad":
                assert node.status["run"]["state"] == "failed"


def _has_mixture(node):
    return "mixture:" in (node.home / "stdout").read_text()


def _is_idle(node):
    status = node.status
    return not status["queue"] and status["run"]["state"] in ("done", "failed")


def _wait(condition, what):
    return wait_for(condition, _PATIENCE_SECONDS, what)
