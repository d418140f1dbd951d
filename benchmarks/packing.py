"""Compares packing with bare decoding, on small and on 20-megapixel files.

usage: python -m benchmarks.packing [--small 10000] [--large 8] [--kind NAME]

Bare decoding is Pillow's, in a process for each core. Each kind is packed twice, the second time
with three times as many files, to show whether memory grows. On a busy machine only the ratio of
CPU time means anything.
"""

import argparse
import multiprocessing
import os
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from lipnode.node.cgroups import usable_cores
from lipnode.node.config.schema import DataSettings
from lipnode.node.data.packing import pack

LARGE = (5472, 3648)
KINDS = ("small-jpeg", "small-tiff", "large-jpeg", "large-tiff")


def write_originals(folder, kind):
    """Photographs as JPEG files, or with noise as compressed 12-bit TIFF files."""
    from benchmarks import photos

    is_large = kind.startswith("large")
    paths = sorted(photos.write(folder, count=2 if is_large else 200).iterdir())
    rng = np.random.default_rng(0)
    for path in paths:
        with Image.open(path) as photograph:
            image = photograph.resize(LARGE) if is_large else photograph.copy()
        if kind.endswith("tiff"):
            counts = np.asarray(image.convert("L")) * np.uint16(15)
            counts += rng.integers(0, 64, counts.shape, np.uint16)
            Image.fromarray(counts).save(path.with_suffix(".tif"), compression="tiff_lzw")
            path.unlink()
        elif is_large:
            grain = rng.integers(0, 12, (*LARGE[::-1], 1), np.uint8)
            Image.fromarray(np.asarray(image).clip(max=243) + grain).save(path, quality=92)


def decode(path):
    with Image.open(path) as image:
        image.load()


def decode_all(folder):
    paths = list(folder.iterdir())
    with multiprocessing.get_context("fork").Pool(usable_cores()) as pool:
        pool.map(decode, paths, max(1, len(paths) // 64))
        pool.close()
        pool.join()


def pack_all(folder):
    pack(DataSettings(dataset="files"), folder)


def timed(work, folder):
    """Seconds, CPU seconds, and the peak memory of this process in MiB."""
    started, before = time.perf_counter(), sum(os.times()[:4])
    work(folder)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return time.perf_counter() - started, sum(os.times()[:4]) - before, peak


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def compare(root, kind, count):
    in_new_process(write_originals, root / kind, kind)
    originals = sorted((root / kind).iterdir())
    for files in (count, 3 * count):
        folder = root / f"{kind}-{files}"
        folder.mkdir()
        for number in range(files):
            original = originals[number % len(originals)]
            os.link(original, folder / f"{number}{original.suffix}")
        bare_seconds, bare_cpu, _ = in_new_process(timed, decode_all, folder)
        seconds, cpu, peak = in_new_process(timed, pack_all, folder)
        print(
            f"{kind}, {files:,} files: {seconds:.1f} s, {bare_seconds / seconds:.0%} of bare; "
            f"{cpu:.1f} CPU s, {bare_cpu / cpu:.0%} of bare; {peak:.0f} MiB",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", type=int, default=10_000)
    parser.add_argument("--large", type=int, default=8)
    parser.add_argument("--kind", choices=KINDS, action="append")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CACHE_HOME"] = folder
        for kind in arguments.kind or KINDS:
            count = arguments.large if kind.startswith("large") else arguments.small
            compare(Path(folder), kind, count)


if __name__ == "__main__":
    main()
