"""TensorBoard's event files, written when the optional extra is installed.

This runs in the daemon's process. The writers of torch and tensorboardX would import torch there,
and keep a thread and open files for each of up to thousands of cells.
"""

import importlib.util
import json
import os
import socket
from collections.abc import Iterable
from pathlib import Path


def append(folder: Path, lines: Iterable[bytes]) -> None:
    """Each cell is one of TensorBoard's runs, so that their curves share a chart."""
    if importlib.util.find_spec("tensorboard") is None:
        return
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    for entry in map(json.loads, lines):
        event = Event(wall_time=entry["time"], step=entry["generation"])
        scalars = {
            f"{group}/{side}": value
            for group in ("losses", "learning_rates")
            for side, value in entry[group].items()
        }
        for tag, value in {"fid": entry["score"], **scalars}.items():
            if value is not None:
                event.summary.value.add(tag=tag, simple_value=value)
        name = f"events.out.tfevents.{socket.gethostname()}.{os.getpid()}"
        path = folder / f"cell-{int(entry['cell']):03}" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            RecordWriter(file).write(event.SerializeToString())
