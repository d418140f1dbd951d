"""Real daemons for tests and benchmarks, each started by the command with a home of its own."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil

from lipnode.api import client
from lipnode.node.options import NodeOptions
from lipnode.node.trust import create_key

LIPNODE = [sys.executable, "-m", "lipnode"]
TINY = {
    "grid": "2x2",
    "generations": 3,
    "samples_per_generation": 3000,
    "score_samples": 200,
    "network.width": 16,
    "training.batch_size": 100,
}


def settings(values):
    return [
        word
        for key, value in values.items()
        if value is not None
        for word in ("--set", f"{key}={value}")
    ]


def tiny(**changes):
    """A run of a few milliseconds a generation. Nested keys are spelt with two underscores."""
    return [
        "ring8",
        *settings(TINY | {key.replace("__", "."): value for key, value in changes.items()}),
    ]


def endless(**changes):
    return tiny(**{"generations": 10**6, "samples_per_generation": 20_000, **changes})


def wait_for(condition, seconds=120, what=""):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s {what}")
        time.sleep(0.1)
    return found


class Node:
    def __init__(self, lab, name, host=None, key=None):
        self.lab, self.name, self.host, self.key = lab, name, host, key
        self.home = lab.root / name
        self.home.mkdir(parents=True, exist_ok=True)
        self.state, self.out = self.home / "state", self.home / "out"
        self.process = None
        self.prefix = host.prefix if host else []
        self.environment = {
            key: value
            for key, value in os.environ.items()
            if not key.startswith(("LIPNODE_", "SLURM_"))
        }
        self.environment |= {
            f"XDG_{kind}_HOME": str(self.home / kind.lower())
            for kind in ("CONFIG", "STATE", "CACHE")
        }
        self.environment |= {
            "LIPNODE_STATE_DIR": str(self.state),
            "LIPNODE_DISCOVERY": str(bool(host)),
        }
        self.environment["HF_HOME"] = os.environ.get(
            "HF_HOME", str(Path.home() / ".cache/huggingface")
        )
        if key:
            self.environment["LIPNODE_CLUSTER"] = str(key)

    def start(self, *arguments, join=(), workers=1, device="cpu"):
        """Outside a namespace, a node stays on loopback with discovery off."""
        words = ["start", "--name", self.name, "--out", self.out]
        words += ["--workers", workers] * bool(workers) + ["--device", device] * bool(device)
        if self.key and not self.host:
            words += ["--listen", "127.0.0.1:0"]
        words += [word for other in join for word in ("--join", other.address)]
        with (self.home / "stderr").open("w") as errors, (self.home / "stdout").open("w") as output:
            self.process = subprocess.Popen(
                [*self.prefix, *LIPNODE, *map(str, (*words, *arguments))],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                env=self.environment,
                cwd=self.home,
            )
        return self

    def train(self, *arguments, seconds=200, **options):
        return self.start(*arguments, **options).succeeds(seconds)

    def run(self, *arguments, code=0):
        done = subprocess.run(
            [*self.prefix, *LIPNODE, *map(str, arguments)],
            capture_output=True,
            text=True,
            env=self.environment,
            cwd=self.home,
        )
        assert done.returncode == code, done.stderr
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def succeeds(self, seconds=200):
        assert self.process.wait(seconds) == 0, self.said
        assert "Traceback" not in self.said, self.said
        return self

    @property
    def said(self):
        return (self.home / "stderr").read_text()

    @property
    def address(self):
        return wait_for(
            lambda: re.search(r"listens on ([^\s,]+)", self.said), what=f"for {self.name} to listen"
        )[1]

    @property
    def status(self):
        daemon = client.local(NodeOptions(state_dir=self.state))
        return daemon.status() if daemon else {"nodes": [], "run": None, "queue": []}

    @property
    def cells(self):
        run = self.status["run"]
        return run["cells"] if run else []

    @property
    def own_cells(self):
        nodes = self.status["nodes"]
        return nodes[0]["cells"] if nodes else []

    @property
    def workers(self):
        return psutil.Process(self.process.pid).children()

    def reaches(self, generation, seconds=120):
        """Wait until every cell of the grid has."""
        wait_for(
            lambda: min((cell["generation"] for cell in self.cells), default=0) >= generation,
            seconds,
            f"for {generation}",
        )
        return self

    @property
    def log(self):
        return [json.loads(line) for line in (self.out / "log.jsonl").read_text().splitlines()]

    @property
    def mixture(self):
        return (self.out / "mixture.safetensors").read_bytes()

    def signal(self, number):
        """To the whole machine, as a power cut or a suspend would."""
        with contextlib.suppress(psutil.NoSuchProcess):
            for process in (psutil.Process(self.process.pid), *self.workers):
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.send_signal(number)

    def kill(self):
        if self.process and self.process.poll() is None:
            self.signal(signal.SIGKILL)
            self.process.wait()


class Lab(contextlib.AbstractContextManager):
    def __init__(self, root):
        self.root = Path(root).absolute()
        self.nodes = []
        self.key = self.root / "cluster.pem"
        if not self.key.exists():
            create_key(self.key)

    def node(self, name, host=None, key=None):
        self.nodes.append(Node(self, name, host, key or self.key))
        return self.nodes[-1]

    def loner(self, name="alone"):
        """A node without a key."""
        self.nodes.append(Node(self, name))
        return self.nodes[-1]

    def __exit__(self, *error):
        for node in self.nodes:
            node.kill()
