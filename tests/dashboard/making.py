"""Statuses and log lines, as a daemon gives them."""

import json

from lipnode.api import account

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
        "standby": None,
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
        "training": "2" * 12,
        "plan": "1" * 64,
        "state": "training",
        "waiting": "",
        "failure": "",
        "failure_cause": None,
        "grid": [1, len(cells)],
        "generations": None,
        "time_limit": 600,
        "trained_seconds": 60,
        "progress": 0.1,
        "seconds_left": 540,
        "scorer": "fourier-0123456789ab",
        "cells": list(cells),
        "result": None,
        "submitted_here": False,
    } | changes


def status(nodes, run=None, queue=()):
    return account.without_nodes(run) | {"nodes": list(nodes), "queue": list(queue)}


def line(cell, generation, score, by, time=None, **changes):
    entry = {
        "cell": cell,
        "generation": generation,
        "niche": cell,
        "loss": "non-saturating",
        "losses": {"generator": 0.6931471805599453, "discriminator": 1.3862943611198906},
        "learning_rates": {"generator": 0.0024002175555230, "discriminator": 0.0017563468095733},
        "parent": {"generator": cell, "discriminator": cell},
        "score": score,
        "scorer": "fourier-0123456789ab",
        "score_samples": 50,
        "samples": 64,
        "seconds": 0.0247,
        "training_seconds": 0.0111,
        "diverged": False,
        "node": by["name"],
        "machine": by["machine"],
        "time": time or generation,
        "version": 1,
    }
    return json.dumps(entry | changes).encode() + b"\n"
