"""Sets a node's stored runs side by side: their scores, and the settings in which they differ."""

from dataclasses import dataclass, replace

from lipnode.api import results
from lipnode.api.runs import Source
from lipnode.node.config.loading import dotted
from lipnode.node.errors import InputError
from lipnode.node.store.formats import Request, StoredRun


@dataclass(frozen=True)
class RunSummary:
    run: str
    name: str
    state: str
    failure: str | None
    trained_seconds: float
    fid: float | None
    scorer: str | None
    size_bytes: int
    # The hash of the packed data, and the number of its samples. None if the request is lost.
    data: str | None
    samples: int | None
    # By dotted key, the settings that are not the same in all runs on this data.
    settings: dict[str, object]


def summarise(source: Source) -> list[list[RunSummary]]:
    """The runs of one node, oldest first, in a group for each dataset."""
    listing = source.listing()
    groups: dict[str | None, list[RunSummary]] = {}
    for stored in listing.runs:
        summary = _summary(source, stored, listing.sizes.get(stored.run.id, 0))
        groups.setdefault(summary.data, []).append(summary)
    return [_with_differences_only(group) for group in groups.values()]


def _summary(source: Source, stored: StoredRun, size: int) -> RunSummary:
    run = stored.run
    settings: dict[str, object] = {}
    request = scorer = None
    try:
        request = Request.parse(source.blob(run.request))
        config = request.config.model_dump(mode="json", exclude={"name", "min_nodes"})
        settings = dict(dotted(config))
        settings |= {"generations": run.limits.generations, "time_limit": run.limits.seconds}
        settings["from"] = request.ancestors[0].blob[:12] if request.ancestors else None
        scorer = results.plan_of(source, run).scorer_name if run.plan else None
    except InputError:
        pass  # A damaged run is still listed, so that it can be removed.
    state = "open" if run.is_open else "cancelled" if run.cancelled else "done"
    latest = stored.result or next(reversed(stored.results.values()), None)
    return RunSummary(
        run=run.id,
        name=run.name,
        state="failed" if run.failure else state,
        failure=run.failure.message if run.failure else None,
        trained_seconds=run.trained_seconds,
        fid=latest.score if latest else None,
        scorer=scorer,
        size_bytes=size,
        data=request.data.blob if request else None,
        samples=request.data.count if request else None,
        settings=settings,
    )


def _with_differences_only(group: list[RunSummary]) -> list[RunSummary]:
    """A setting that was added to the format is stored only where it is set, and is else None."""
    keys = dict.fromkeys(key for each in group for key in each.settings)
    first = group[0].settings
    differing = [
        key for key in keys if any(each.settings.get(key) != first.get(key) for each in group)
    ]
    return [
        replace(each, settings={key: each.settings.get(key) for key in differing}) for each in group
    ]
