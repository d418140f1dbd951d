"""Assembling, for the command and for Python: from what a user names to a profiled pool, and on to a mixture."""

import logging
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import numpy as np
from pydantic import ValidationError

from lipnode.api import results, runs
from lipnode.api.loading import PathLike, open_judge
from lipnode.api.meters import meter
from lipnode.api.run_folder import GENERATORS, MIXTURE
from lipnode.node.assembly import methods, pool
from lipnode.node.assembly.objective import Objective, Size, Solution, parse_terms
from lipnode.node.config import plugins as plugin_registry
from lipnode.node.config.loading import explain
from lipnode.node.config.schema import Network
from lipnode.node.data.packing import cache_dir
from lipnode.node.errors import InputError
from lipnode.node.mixture import file
from lipnode.node.mixture.manifest import Score
from lipnode.node.mixture.model import Mixture, combine
from lipnode.node.options import NodeOptions
from lipnode.node.scoring.judging import Judge
from lipnode.node.store import outputs

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Workshop:
    """A profiled pool, ready for any method."""

    judge: Judge
    candidates: list[pool.Candidate]
    parameters: list[int]
    objective: Objective
    samples: int
    seed: int

    def build(self, solution: Solution) -> Mixture:
        """With a score on fresh samples: the solver's own figure flatters it."""
        parts = [
            (self.candidates[n].load(), weight)
            for n, weight in zip(solution.members, solution.weights, strict=True)
        ]
        if len({part.manifest.space for part, _ in parts}) > 1:
            raise InputError(
                "these generators were trained on tables with different columns or scales, and cannot be mixed"
            )
        datasets = {part.manifest.dataset for part, _ in parts}
        mixture, scorer = (
            combine(parts, dataset=datasets.pop() if len(datasets) == 1 else None),
            self.judge.scorer,
        )
        profile = scorer.profile(
            self.judge.batches(mixture.to(self.judge.device).blocks(self.samples, self.seed))
        )
        tvd = float(np.abs(profile.histogram - self.objective.target).sum() / 2)
        score = Score(
            scorer=scorer.name, samples=self.samples, fid=scorer.reference.fid(profile), tvd=tvd
        )
        mixture.manifest = mixture.manifest.model_copy(update={"score": score})
        return mixture.cpu()


@contextmanager
def workshop(
    sources: Sequence[PathLike],
    data: PathLike,
    *,
    objective: str = "fid",
    scorer: str = "auto",
    max_fid: float | None = None,
    class_weights: Sequence[float] | None = None,
    network: dict[str, object] | None = None,
    samples: int = 50_000,
    seed: int = 0,
    device: str | None = None,
    options: NodeOptions | None = None,
) -> Iterator[Workshop]:
    terms = parse_terms(objective)
    try:
        named = Network.model_validate(network) if network else None
    except ValidationError as error:
        raise InputError(f"--network: {explain(error, Network)}") from error
    with tempfile.TemporaryDirectory() as scratch:
        paths = [
            path
            for source in sources
            for path in _located(source, Path(scratch), options or NodeOptions())
        ]
        judge = open_judge(data, scorer, pool.first_space(paths), "train", device)
        reference, classes = judge.scorer.reference, judge.scorer.spec.classes
        target = None if class_weights is None else np.array(class_weights, float)
        if target is not None and not (
            target.shape == (classes,) and target.min() >= 0 and 0 < target.sum() < np.inf
        ):
            raise InputError(
                f"--class-weights needs {classes} numbers, none negative, one for each of the scorer's classes"
            )
        if target is not None and "tvd" not in terms:
            raise InputError(
                "--class-weights sets the target of TVD; use --objective tvd, or a sum such as fid+100*tvd"
            )
        candidates = pool.gather(paths, judge.dataset.space, named)
        with meter("profiling") as advance:
            profiles, parameters = pool.profile_all(
                candidates, judge, samples, seed, cache_dir(), advance
            )
        kept = list(range(len(candidates)))
        if max_fid is not None:
            fids = [reference.fid(profiles.pick(index)) for index in kept]
            if not (kept := [index for index in kept if fids[index] < max_fid]):
                raise InputError(
                    f"--max-fid {max_fid:g} leaves no generator; the best has {min(fids):.4g}"
                )
        goal = Objective(
            profiles.pick(np.array(kept)),
            reference,
            terms,
            None if target is None else target / target.sum(),
        )
        yield Workshop(
            judge, [candidates[n] for n in kept], [parameters[n] for n in kept], goal, samples, seed
        )


def _located(source: PathLike, scratch: Path, options: NodeOptions) -> list[Path]:
    """A run, by its folder or its id, stands for all the generators that its nodes keep."""
    path = Path(source).expanduser()
    if not runs.is_folder_or_id(str(source)) or (path / GENERATORS).is_dir():
        return [path]
    try:
        stored = runs.open_source(options)
        run = runs.find(stored, str(source)).run
        if run.resolution is None:
            raise InputError(f"{run.name} ({run.id}) has no generators yet")
        folder = results.claim_folder(run, scratch / run.id)
        results.deliver_generators(stored, run, folder)
    except InputError:
        if not path.exists():
            raise
        logger.warning("no reachable node keeps the generators of %s; using its mixture's", path)
        return [path]
    return [folder.path, path] if (path / MIXTURE).exists() else [folder.path]


def choose_size(size: int | None, max_size: int | None) -> Size:
    if size is not None and max_size is not None:
        raise InputError("give --size or --max-size, not both")
    if any(limit is not None and limit < 1 for limit in (size, max_size)):
        raise InputError("a mixture has at least one generator")
    return Size(size or max_size or pool.MAX_POOL, size is not None)


def destination(out: PathLike) -> Path:
    path = Path(out).expanduser()
    return path / file.FILE_NAME if path.is_dir() else path


def save(mixture: Mixture, out: PathLike, overwrite: bool = False) -> Path:
    path = destination(out)
    outputs.write(path, file.encode(mixture), overwrite)
    return path


def assemble(
    sources: PathLike | Sequence[PathLike],
    data: PathLike,
    out: PathLike | None = None,
    *,
    method: methods.Method = "exact",
    size: int | None = None,
    max_size: int | None = None,
    evaluations: int | None = None,
    seconds: float | None = None,
    plugins: Sequence[PathLike] = (),
    overwrite: bool = False,
    **settings: object,
) -> Mixture:
    """`lipnode assemble`, from Python. The other keywords are `workshop`'s, named like the command's options."""
    if method not in get_args(methods.Method):
        raise InputError(f"the method {method} is not one of {', '.join(get_args(methods.Method))}")
    plugin_registry.use(map(Path, plugins))
    limit, several = (
        choose_size(size, max_size),
        [sources] if isinstance(sources, str | os.PathLike) else sources,
    )
    with workshop(several, data, **settings) as shop:  # type: ignore[arg-type]
        mixture = shop.build(
            methods.solve(shop.objective, method, limit, evaluations, seconds, shop.seed)
        )
    if out is not None:
        save(mixture, out, overwrite)
    return mixture
