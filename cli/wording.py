"""Statuses and figures in plain words, for logs and pipes."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from lipnode.node.status import NodeStatus, RunStatus, Status

if TYPE_CHECKING:
    from lipnode.api.comparing import RunSummary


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
        parts.append(f"FID {result['score']:.4g}")
        if result["members"]:
            parts.append(f"agreed by {result['agreed_by']} of {result['members']}")
    reason = run["failure"] or run["waiting"]
    return f"{run['name']} ({run['id']}): {', '.join(parts)}" + (f": {reason}" if reason else "")


def node_line(node: NodeStatus) -> str:
    if not node["live"]:
        return "not answering"
    cells = len(node["cells"])
    work = {0: "idle", 1: "1 cell"}.get(cells, f"{cells} cells")
    parts = [node["devices"], work, node["trouble"]]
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


def table(rows: Sequence[Mapping[str, object]]) -> str:
    """The first column is aligned left, and the rest right."""
    texts = [
        list(rows[0]),
        *([f"{v:.4g}" if isinstance(v, float) else str(v) for v in row.values()] for row in rows),
    ]
    first, *rest = (max(map(len, column)) for column in zip(*texts, strict=True))
    return "\n".join(
        "  ".join([row[0].ljust(first), *map(str.rjust, row[1:], rest)]) for row in texts
    )


def stored_runs(group: Sequence["RunSummary"]) -> str:
    """A table of the runs on one dataset, with a column for each setting in which they differ."""
    scorers = {each.scorer for each in group if each.fid is not None}
    rows = []
    for each in group:
        row: dict[str, object] = {
            "run": each.run,
            "name": each.name,
            "state": each.state,
            "trained": duration(each.trained_seconds),
            "size": f"{each.size_bytes / 2**20:,.1f} MiB",
            "FID": "-" if each.fid is None else each.fid,
        }
        if len(scorers) > 1:
            row["FID on"] = each.scorer or "-"
        rows.append(row | {key: _setting(value) for key, value in each.settings.items()})
    heading = "runs whose request is lost"
    if data := group[0].data:
        heading = f"data {data[:12]}, {group[0].samples:,} samples"
    if len(scorers) == 1:
        heading += f"; FID on {scorers.pop()}"
    failures = [f"{each.run} failed: {each.failure}" for each in group if each.failure]
    return "\n".join([heading, table(rows), *failures])


def _setting(value: object) -> str:
    if isinstance(value, list):
        return ",".join(map(str, value))
    if isinstance(value, bool):
        return str(value).lower()
    return "-" if value is None else str(value)


def evaluation(rows: Sequence[Mapping[str, Any]]) -> str:
    keys = {
        "mixture": "mixture",
        "FID": "fid",
        "TVD": "tvd",
        "IS": "inception_score",
        "KID": "kid",
        "precision": "precision",
        "recall": "recall",
    }
    if rows[0]["copies"] is not None:
        keys["copies"] = "copies"
    lines = [table([{title: row[key] for title, key in keys.items()} for row in rows])]
    lines.append(f"on {rows[0]['scorer']}, with {rows[0]['samples']} samples")
    for row in rows:
        if row["classes"]:
            lines.append(f"\nclasses of {row['mixture']}:")
            lines.append(table([_class_row(each) for each in row["classes"]]))
        lines.append(f"\ngenerators of {row['mixture']}:")
        for member in sorted(row["generators"], key=lambda member: -member["weight"]):
            cell = f"cell {member.get('cell')}, generation {member.get('generation')}"
            lines.append(f"  {member['weight']:6.1%}  {member.get('source') or cell}")
    return "\n".join(lines)


def _class_row(figures: Mapping[str, Any]) -> dict[str, str]:
    recognised = figures["recognised"]
    return {
        "class": printable(figures["name"]),
        "of the data": f"{figures['data_share']:.1%}",
        "of the samples": f"{figures['share']:.1%}",
        "recognised": "-" if recognised is None else f"{recognised:.0%}",
        "real ones recognised": f"{figures['real_recognised']:.0%}",
    }


def printable(name: str) -> str:
    """A name from a user's file, with nothing in it that a terminal would act on."""
    return name if name.isprintable() else repr(name)


def assembly(report: Mapping[str, Any]) -> str:
    verdict = "proven optimal" if report["proven"] else "not proven optimal"
    if not report["proven"] and report["bound"] is not None:
        gap = report["value"] - report["bound"]
        verdict += f": none is below {report['bound']:.4g}, a gap of {gap:.2g}"
    heaviest_first = sorted(report["generators"].items(), key=lambda pair: -pair[1])
    fresh = f"FID {report['fid']:.4g}, TVD {report['tvd']:.4g}"
    lines = [
        *(f"{weight:.3f}  {name}" for name, weight in heaviest_first),
        f"{len(heaviest_first)} of {report['pool']} generators, judged by {report['scorer']}",
        f"on the profiles: {report['objective']} {report['value']:.4g}, {verdict}",
        f"on {report['samples']} fresh samples: {fresh}",
        f"mixture: {report['mixture']}",
    ]
    return "\n".join(lines)
