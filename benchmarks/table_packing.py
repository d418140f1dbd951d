"""The time and memory of packing a long table, and of answering about a vast category.

usage: python -m benchmarks.table_packing [ROWS...]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

BLOCK = 100_000
PACK = """
import sys
from pathlib import Path
from lipnode.node.config.schema import DataSettings
from lipnode.node.data.packing import pack
from lipnode.node.errors import InputError
settings = DataSettings(dataset="files", columns=dict.fromkeys(sys.argv[2:], "category"))
try:
    pack(settings, Path(sys.argv[1]))
except InputError as error:
    print(error)
"""


def write(path, rows):
    """A date, a whole number, a category, and a code with 100,000 values."""
    rng = np.random.default_rng(0)
    block = pa.table(
        {
            "day": pa.array(rng.integers(19_000, 20_000, BLOCK, np.int32), pa.date32()),
            "amount": rng.lognormal(4, 1, BLOCK).round().astype(int),
            "colour": rng.choice(["red", "green", "blue"], BLOCK),
            "item": [f"k{number}x" for number in rng.permutation(BLOCK)],
        }
    )
    with pyarrow.csv.CSVWriter(path, block.schema) as writer:
        for _ in range(rows // BLOCK):
            writer.write(block)


def pack(title, path, *categories):
    environment = os.environ | {"XDG_CACHE_HOME": str(path.parent)}
    process = subprocess.Popen([sys.executable, "-c", PACK, path, *categories], env=environment)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    seconds = usage.ru_utime + usage.ru_stime
    print(f"{title}: {seconds:.1f} CPU s, at most {usage.ru_maxrss / 1024:.0f} MiB", flush=True)


def main():
    for place, rows in enumerate(map(int, sys.argv[1:] or ["1000000", "10000000"])):
        with tempfile.TemporaryDirectory() as folder:
            write(path := Path(folder) / "table.csv", rows)
            pack(f"{rows:,} rows", path)
            if place == 0:
                pack("with item as a category", path, "item")


if __name__ == "__main__":
    main()
