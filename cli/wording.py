"""A status in plain words, for logs and pipes."""

from lipnode.node.status import NodeStatus, RunStatus, Status


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h{minutes:02}m"
    return f"{minutes}m{rest:02}s" if minutes else f"{rest}s"


def headline(run: RunStatus) -> str:
    parts: list[str] = [run["state"]]
    if run["state"] == "training":
        generations = [cell["generation"] for cell in run["cells"]]
        span = "-".join(map(str, sorted({min(generations), max(generations)})))
        parts += [
            f"{run['progress']:.0%}",
            f"generation {span}" + (f" of {run['generations']}" if run["generations"] else ""),
        ]
        if run["seconds_left"] is not None:
            parts.append(f"{duration(run['seconds_left'])} left")
    if result := run["result"]:
        parts.append(f"FID {result['score']:.4g}, agreed by {result['agreed_by']} of {result['members']}")
    reason = run["failure"] or run["waiting"]
    return f"{run['name']} ({run['id']}): {', '.join(parts)}" + (f": {reason}" if reason else "")


def node_line(node: NodeStatus) -> str:
    if not node["live"]:
        return "not answering"
    parts = [node["devices"], f"{len(node['cells'])} cells" if node["cells"] else "idle", node["trouble"]]
    if node["cells"] and node["samples_per_second"]:
        parts.append(f"{node['samples_per_second']:,.0f} samples/s")
    return ", ".join(filter(None, parts))


def score(value: float | None) -> str:
    return "-" if value is None else f"{value:.3g}" if value < 1000 else f"{value:.0f}"


def report(status: Status) -> str:
    run, names = status["run"], {node["id"]: node["name"] for node in status["nodes"]}
    lines = [headline(run) if run else "no run", *map(headline, status["queue"])]
    lines += [f"node {node['name']}: {node_line(node)}" for node in status["nodes"]]
    if run and run["scorer"]:
        lines.append(f"scores are FID against the cell's own niche, on {run['scorer']}")
        lines += [
            f"cell {cell['cell']}: niche {cell['niche']}, generation {cell['generation']}, "
            f"score {score(cell['score'])}, on {names.get(cell['owner'] or '', 'no node')}"
            for cell in run["cells"]
        ]
    return "\n".join(lines)
