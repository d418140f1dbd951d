"""Statuses and log lines, as a daemon gives them."""

RUN = "a" * 12


def node(number, name=None, **changes):
    return {
        "id": f"{number:012}",
        "machine": str(number) * 12,
        "name": name or f"node{number}",
        "live": True,
        "addresses": [],
        "devices": "1 CPU core",
        "slots": 4,
        "cells": [],
        "samples_per_second": 1000.0,
        "trouble": "",
    } | changes


def cell(number, owner=None, generation=0, score=None):
    return {
        "cell": number,
        "niche": number,
        "owner": owner and owner["id"],
        "machine": owner and owner["machine"],
        "node": owner and owner["name"],
        "generation": generation,
        "score": score,
        "finished": False,
    }


def run(cells=(), **changes):
    return {
        "id": RUN,
        "name": "first",
        "request": "0" * 64,
        "plan": "1" * 64,
        "state": "training",
        "waiting": "",
        "failure": "",
        "grid": [1, len(cells)],
        "generations": None,
        "time_limit": 600,
        "trained_seconds": 60,
        "progress": 0.1,
        "seconds_left": 540,
        "scorer": "fourier-0123456789ab",
        "cells": list(cells),
        "result": None,
    } | changes


def status(nodes, run=None, queue=()):
    return {"version": 1, "nodes": list(nodes), "run": run, "queue": list(queue), "events": []}
