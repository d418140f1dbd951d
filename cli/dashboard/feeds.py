"""What the page shows, from a live cluster or from a run folder."""

import json
import math
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

from lipnode.api import client as clients
from lipnode.api import results
from lipnode.api.run_folder import DESCRIPTION, LOG, MIXTURE, PICTURE
from lipnode.cli import wording
from lipnode.node.config import yaml_files
from lipnode.node.errors import InputError, NodeError
from lipnode.node.options import NodeOptions
from lipnode.node.status import RunStatus
from lipnode.node.store import log
from lipnode.node.store.formats import Plan

# A longer history is thinned, so that the page stays quick.
_MOST_POINTS = 30_000
_MOST_FRAMES = 300


class Feed(Protocol):
    def describe(self) -> dict[str, Any]: ...
    def picture(self) -> bytes | None: ...


def history(text: bytes, cells: int) -> dict[str, Any]:
    """For each cell and frame: its last line until then, whose weights it took since, and where they first arose."""
    entries = sorted(
        (json.loads(line) for line in log.index(text).values()), key=lambda entry: entry["time"]
    )
    last = max((entry["generation"] for entry in entries), default=0)
    stride = max(1, math.ceil(last / min(_MOST_FRAMES, max(20, _MOST_POINTS // max(cells, 1)))))
    frames = [min(last, generation) for generation in range(stride, last + stride, stride)]
    series: list[list[dict[str, Any] | None]] = [[None] * len(frames) for _ in range(cells)]
    origins = list(range(cells))
    for entry in entries:
        cell, parent, frame = (
            entry["cell"],
            entry["parent"]["generator"],
            (entry["generation"] - 1) // stride,
        )
        if not (0 <= cell < cells and 0 <= parent < cells and frame >= 0):
            continue
        origins[cell], earlier = origins[parent], series[cell][frame]
        numbers = [entry["score"], *entry["losses"].values(), *entry["learning_rates"].values()]
        series[cell][frame] = {
            "generation": entry["generation"],
            "node": entry["node"],
            "origin": origins[cell],
            "parent": earlier["parent"] if earlier and parent == cell else parent,
            "values": [None if number is None else float(f"{number:.4g}") for number in numbers],
        }
    return {"frames": frames, "series": series}


def members(mixture: bytes) -> list[dict[str, Any]]:
    """From a safetensors header, which spares this command torch."""
    header = json.loads(mixture[8 : 8 + int.from_bytes(mixture[:8], "little")])
    listed = json.loads(header["__metadata__"]["lipnode"])["members"]
    return [{key: member[key] for key in ("cell", "generation", "weight")} for member in listed]


class FolderFeed:
    def __init__(self, folder: Path) -> None:
        if not (folder / DESCRIPTION).is_file():
            raise InputError(f"{folder} is not a run folder: it has no {DESCRIPTION}")
        self._folder = folder
        self._described: tuple[object, dict[str, Any]] = (None, {})

    def describe(self) -> dict[str, Any]:
        folder = self._folder
        stamps = [
            path.stat().st_mtime_ns
            for path in (folder / LOG, folder / MIXTURE, folder / DESCRIPTION)
            if path.exists()
        ]
        if stamps != self._described[0]:
            run, finished = (
                yaml_files.read_settings(folder / DESCRIPTION),
                (folder / MIXTURE).exists(),
            )
            if not run.get("niches"):
                raise InputError("this run has not started yet")
            described = {
                "headline": f"{run['config']['name']} ({run['run']}): {'done' if finished else 'no mixture yet'}",
                "progress": int(finished),
                "scorer": run["scorer"],
                "grid": [int(side) for side in run["config"]["grid"].split("x")],
                "cells": [{"niche": niche, "lost": False} for niche in run["niches"]],
                "nodes": [
                    {"name": name, "live": True, "line": devices}
                    for name, devices in run["hardware"].items()
                ],
                "members": members((folder / MIXTURE).read_bytes()) if finished else [],
                **history(log.read(folder / LOG), len(run["niches"])),
            }
            self._described = (stamps, described)
        return self._described[1]

    def picture(self) -> bytes | None:
        path = self._folder / PICTURE
        return path.read_bytes() if path.exists() else None


class ClusterFeed:
    """When its daemon goes, it looks for another."""

    def __init__(self, options: NodeOptions) -> None:
        self._options, self._client = options, clients.connect(options)
        self._run: RunStatus | None = None
        self._log, self._history, self._fresh_until = b"", history(b"", 0), 0.0
        self._members: dict[str, list[dict[str, Any]]] = {}

    def describe(self) -> dict[str, Any]:
        try:
            status = self._client.status()
        except NodeError:
            self._client = clients.connect(self._options)
            status = self._client.status()
        run = status["run"]
        if (
            not run
            or not self._run
            or (run["id"], run["plan"]) != (self._run["id"], self._run["plan"])
        ):
            self._log, self._history, self._fresh_until = b"", history(b"", 0), 0.0
        self._run, cells = run, run["cells"] if run else []
        if run and time.monotonic() > self._fresh_until:
            started = time.monotonic()
            # Lines are kept, since a node that dies takes its own with it.
            self._log = log.merge(
                [self._log, self._client.read(f"/runs/{run['id']}/log?scope=cluster")]
            )
            self._history = history(self._log, len(cells))
            self._fresh_until = started + 20 * (time.monotonic() - started)
        mixture = run["result"]["mixture"] if run and run["result"] else ""
        if mixture and mixture not in self._members:
            self._members = {mixture: members(self._client.blob(mixture))}
        is_training = run is not None and run["state"] == "training"
        return {
            "headline": wording.headline(run) if run else "no run",
            "progress": run["progress"] if run else 0,
            "scorer": run and run["scorer"],
            "grid": run and run["grid"],
            "cells": [
                {"niche": cell["niche"], "lost": is_training and cell["owner"] is None}
                for cell in cells
            ],
            "nodes": [
                {"name": n["name"], "live": n["live"], "line": wording.node_line(n)}
                for n in status["nodes"]
            ],
            "members": self._members.get(mixture, []),
            **self._history,
        }

    def picture(self) -> bytes | None:
        run = self._run
        if run and run["result"]:
            return self._client.blob(run["result"]["picture"])
        if run and run["plan"]:
            with suppress(InputError):
                return results.Cluster(self._client).previews(
                    run["id"], Plan.parse(self._client.blob(run["plan"]))
                )
        return None
