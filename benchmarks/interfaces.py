"""The part of `benchmarks.speed` that times what users call, on small, usual and tenfold inputs."""

import subprocess
import sys
import time

import psutil
import torch

import lipnode
from testbed.lab import LIPNODE, settings, tiny, wait_for


def timed(node, *words, program=LIPNODE):
    """Seconds, and the peak memory of the process in MiB."""
    started, quiet = (
        time.perf_counter(),
        {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL},
    )
    process = subprocess.Popen(
        [*program, *map(str, words)], env=node.environment, cwd=node.home, **quiet
    )
    peak, watched = 0, psutil.Process(process.pid)
    while watched.status() != psutil.STATUS_ZOMBIE:
        peak = max(peak, watched.memory_info().rss)
        time.sleep(0.005)
    assert process.wait() == 0, words
    return time.perf_counter() - started, peak / 2**20


def quick_mnist(lab, arguments):
    run = settings({"grid": "3x4", "generations": 3, "samples_per_generation": 3000})
    return lab.loner().train("mnist", "--data", arguments.mnist, *run, workers=2)


def commands(lab, arguments):
    node, python = quick_mnist(lab, arguments), [sys.executable, "-c"]
    torch_seconds = min(timed(node, "import torch", program=python)[0] for _ in range(3))
    # One generation of one step, so that the first line of the log marks the first step.
    warm = [
        "mnist",
        "--data",
        arguments.mnist,
        *settings({"grid": "3x4", "samples_per_generation": 100, "generations": 10**6}),
    ]
    node.out = node.home / "warm"
    for kind in ("new", "resumed"):
        started = time.time()
        node.start(*warm, workers=2)
        entry = wait_for(
            lambda: (
                (node.out / "log.jsonl").exists() and [e for e in node.log if e["time"] > started]  # noqa: B023
            )
        )[0]
        node.kill()
        seconds = entry["time"] - started - torch_seconds
        print(f"a {kind} run's first step ends {seconds:.1f} s after `import torch`")
    node.start("--out", "served")
    wait_for(lambda: node.status["nodes"])
    node.run("cancel")
    wait_for(lambda: not node.workers)
    data = ("--data", arguments.mnist)
    cases = [["--help"], ["status"], ["runs"], ["result", "--out", "fetched"]]
    cases += [["sample", "out", "-n", n, "--out", "s.npy"] for n in (100, 50_000, 500_000)]
    cases += [["evaluate", "out", *data, "-n", n] for n in (1000, 1000, 10_000, 100_000)] + [
        ["export", "out", "--out", "exported"]
    ]
    node.run("result", "--all", "--out", "pool")
    # The first of each makes the profiles, and the second finds them cached.
    assemble = [
        "assemble",
        "pool",
        *data,
        "--out",
        "best.safetensors",
        "--max-size",
        8,
        "--samples",
    ]
    cases += [[*assemble, n] for n in (1000, 1000, 10_000, 10_000)]
    print("| Command | Seconds | MiB |\n|---|--:|--:|")
    print(f"| `python -c 'import torch'` | {torch_seconds:.2f} | |")
    for words in cases:
        seconds, peak = min(timed(node, *words) for _ in range(5 if len(words) == 1 else 1))
        command = " ".join(str(word) for word in words if word not in data)
        print(f"| `{command}` | {seconds:.2f} | {peak:.0f} |", flush=True)
    node.kill()
    for grid in ("2x2", "4x10"):
        seconds, peak = timed(node, "start", *tiny(grid=grid, generations=10), "--out", grid)
        print(f"| `start ring8`, 10 tiny generations on {grid} | {seconds:.2f} | {peak:.0f} |")


def sampling(lab, arguments):
    mixture = lipnode.load(path := quick_mnist(lab, arguments).out)
    started = time.process_time()
    lipnode.load(path)
    seconds = time.process_time() - started
    print(f"`lipnode.load` takes {seconds:.2f} s for {len(mixture.generators)} generators")
    for state in ("first", "cached"):
        started = time.process_time()
        lipnode.assemble(path / "mixture.safetensors", arguments.mnist, max_size=8, samples=10_000)
        print(f"`lipnode.assemble` of them, {state}, takes {time.process_time() - started:.2f} s")
    generator, drawn = mixture.generators[0], mixture.parts()[0][0].inputs(1, seed=0)
    width = drawn.latents.shape[1] + drawn.conditions.shape[1]

    def single(n):
        """The fastest batch size that was found, to the same uint8 result."""
        return torch.cat(
            [
                (generator(z) * 127.5 + 127.5).round().byte()
                for z in torch.randn(n, width).split(500)
            ]
        )

    def best(draw, n):
        times = []
        for _ in range(3):
            started = time.process_time()
            draw(n)
            times.append(time.process_time() - started)
        return min(times)

    for n in (1000, 100_000):
        ours = best(mixture.sample, n)
        ratio = best(single, n) / ours
        print(
            f"{n} samples: {n / ours:,.0f} a second, {ratio:.0%} of one batched generator's speed"
        )
