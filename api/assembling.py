"""Picks and weights generators from anywhere: `lipnode.assemble`, and what the command does."""

import logging
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

import numpy as np
from pydantic import ValidationError

from lipnode.api import loading, results, runs, scorers
from lipnode.api.meters import meter
from lipnode.api.python_calls import PathLike, as_data, check_count, python_call
from lipnode.api.run_folder import GENERATORS, MIXTURE
from lipnode.node.assembly import methods, pool
from lipnode.node.assembly.objective import Objective, Size, Solution, parse_terms
from lipnode.node.config.loading import explain
from lipnode.node.config.schema import Network
from lipnode.node.data.packing import cache_dir
from lipnode.node.data.source import InMemory
from lipnode.node.errors import InputError
from lipnode.node.mixture import file
from lipnode.node.mixture.manifest import Score
from lipnode.node.mixture.model import Mixture, combine
from lipnode.node.options import NodeOptions
from lipnode.node.scoring.judging import Judge
from lipnode.node.scoring.metrics import total_variation
from lipnode.node.scoring.profile import Array
from lipnode.node.store import outputs

logger = logging.getLogger(__name__)

# A mixture has the balance that was asked for if no more than this share of it is misplaced.
_BALANCE_TOLERANCE = 0.05


@dataclass(frozen=True)
class Criteria:
    """How generators are measured, and what is wanted of their mixture."""

    objective: str = "fid"
    scorer: str = "auto"
    max_fid: float | None = None
    class_weights: Sequence[float] | None = None
    # The network of plain state_dicts.
    network: Mapping[str, object] | None = None
    samples: int = 50_000
    seed: int = 0
    device: str | None = None
    options: NodeOptions = field(default_factory=NodeOptions)


@dataclass(frozen=True)
class ProfiledPool:
    """Generators whose profiles are known, ready for any method."""

    judge: Judge
    candidates: list[pool.Candidate]
    parameters: list[int]
    objective: Objective
    criteria: Criteria

    def build(self, solution: Solution) -> Mixture:
        """The solution's mixture, scored on fresh samples: the solver's figure flatters it."""
        pairs = zip(solution.members, solution.weights, strict=True)
        parts = [(self.candidates[index].load(), weight) for index, weight in pairs]
        spaces = {part.manifest.space.model_copy(update={"classes": ()}) for part, _ in parts}
        if len(spaces) > 1:
            raise InputError(
                "these generators were trained on data with different columns or scales, "
                "and cannot be mixed"
            )
        datasets = {part.manifest.dataset for part, _ in parts}
        mixture = combine(parts, dataset=datasets.pop() if len(datasets) == 1 else None)
        scorer, samples = self.judge.scorer, self.criteria.samples
        with meter("scoring the mixture"):
            blocks = mixture.to(self.judge.device).blocks(samples, self.criteria.seed)
            profile = scorer.profile(self.judge.batches(blocks))
        tvd = total_variation(profile.histogram, self.objective.target)
        fid = scorer.reference.fid(profile)
        score = Score(scorer=scorer.name, samples=samples, fid=fid, tvd=tvd)
        mixture.manifest = mixture.manifest.model_copy(update={"score": score})
        if self.criteria.class_weights is not None and tvd > _BALANCE_TOLERANCE:
            logger.warning("%s", self._explain_imbalance(mixture, profile.histogram))
        return mixture.cpu()

    def report(self, solution: Solution, mixture: Mixture) -> dict[str, Any]:
        """What was chosen, and how good it is, as JSON has it."""
        assert mixture.manifest.score
        names = [self.candidates[index].name for index in solution.members]
        return {
            "pool": len(self.candidates),
            "generators": dict(zip(names, solution.weights, strict=True)),
            "objective": self.criteria.objective,
            "value": self.objective(solution.members, solution.weights),
            "bound": solution.bound,
            "proven": solution.is_proven,
            **mixture.manifest.score.model_dump(),
        }

    def _explain_imbalance(self, mixture: Mixture, histogram: Array) -> str:
        target = self.objective.target
        worst = int((target - histogram).argmax())
        is_named = self.judge.scorer.spec.kind == "classifier"
        name = self.judge.dataset.classes[worst] if is_named else worst
        gap = f"the class {name} has {histogram[worst]:.0%} of the samples, not {target[worst]:.0%}"
        balance = self.objective.with_terms({"tvd": 1})
        closest = methods.solve(balance, "exact", Size(balance.size, False))
        least = balance(closest.members, closest.weights)
        if least <= _BALANCE_TOLERANCE:
            return (
                f"this mixture misses the balance asked for: {gap}. The pool can reach it, "
                "with more generators or with more weight on tvd in --objective"
            )
        remedy = "Train on labelled data, and then" if not mixture.classes else "Instead,"
        return (
            f"the pool cannot reach the balance asked for: {gap}, and no weights give a TVD below "
            f"{least:.2f}. {remedy} choose classes with `lipnode sample --class`"
        )


@contextmanager
def profile_pool(
    sources: Sequence[PathLike], data: Path | str | InMemory, criteria: Criteria
) -> Iterator[ProfiledPool]:
    """Finds and profiles the generators. Those fetched from nodes last until the block ends."""
    terms = parse_terms(criteria.objective)
    if criteria.class_weights is not None and "tvd" not in terms:
        raise InputError(
            "--class-weights sets the target of TVD; "
            "use --objective tvd, or a sum such as fid+100*tvd"
        )
    try:
        network = Network.model_validate(criteria.network) if criteria.network else None
    except ValidationError as error:
        raise InputError(f"--network: {explain(error, Network)}") from error
    with tempfile.TemporaryDirectory() as scratch:
        paths = []
        for source in sources:
            paths += _located(source, Path(scratch), criteria.options)
        space = pool.first_space(paths)
        judge = scorers.open_judge(data, criteria.scorer, space, "train", criteria.device)
        target = _target(criteria.class_weights, judge.scorer.spec.classes)
        candidates = pool.gather(paths, judge.dataset.space, network)
        with meter("profiling") as advance:
            profiles, parameters = pool.profile_all(
                candidates, judge, criteria.samples, criteria.seed, cache_dir(), advance
            )
        reference, kept = judge.scorer.reference, list(range(len(candidates)))
        if (limit := criteria.max_fid) is not None:
            fids = [reference.fid(profiles.pick(index)) for index in kept]
            kept = [index for index in kept if fids[index] < limit]
            if not kept:
                raise InputError(
                    f"--max-fid {limit:g} leaves no generator; the best has {min(fids):.4g}"
                )
        yield ProfiledPool(
            judge,
            [candidates[index] for index in kept],
            [parameters[index] for index in kept],
            Objective(profiles.pick(np.array(kept)), reference, terms, target),
            criteria,
        )


def _target(class_weights: Sequence[float] | None, classes: int) -> Array | None:
    if class_weights is None:
        return None
    target = np.array(class_weights, float)
    if target.shape != (classes,) or not (target.min() >= 0 and 0 < target.sum() < np.inf):
        raise InputError(
            f"--class-weights needs {classes} numbers, none negative, "
            "one for each of the scorer's classes"
        )
    shares: Array = target / target.sum()
    return shares


def _located(source: PathLike, scratch: Path, options: NodeOptions) -> list[Path]:
    """A run, by its folder or its id, stands for all the generators that its nodes keep."""
    path = Path(source).expanduser()
    if not runs.is_folder_or_id(str(source)) or (path / GENERATORS).is_dir():
        return [path]
    try:
        stored = runs.open_source(options)
        run = runs.find(stored, str(source)).run
        if run.plan is None:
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
    return Size(size or max_size or pool.MAX_POOL, size is not None)


def destination(out: PathLike, overwrite: bool) -> Path:
    """The file that `out` names, if it may be written."""
    path = Path(out).expanduser()
    path = path / file.FILE_NAME if path.is_dir() else path
    outputs.check(path, overwrite)
    return path


def save(mixture: Mixture, out: PathLike, overwrite: bool = False) -> Path:
    """Writes a mixture to a file that `lipnode.load` and the commands read."""
    with python_call():
        return write(mixture, out, overwrite)


def write(mixture: Mixture, out: PathLike, overwrite: bool) -> Path:
    path = destination(out, overwrite)
    outputs.write(path, file.encode(mixture), overwrite)
    return path


def assemble(
    sources: PathLike | Sequence[PathLike],
    data: object,
    out: PathLike | None = None,
    *,
    method: methods.Method = "exact",
    objective: str = "fid",
    size: int | None = None,
    max_size: int | None = None,
    scorer: str = "auto",
    max_fid: float | None = None,
    class_weights: Sequence[float] | None = None,
    network: Mapping[str, object] | None = None,
    samples: int = 50_000,
    evaluations: int | None = None,
    seconds: float | None = None,
    seed: int = 0,
    device: str | None = None,
    overwrite: bool = False,
    state_dir: PathLike | None = None,
    plugins: Sequence[PathLike] = (),
    progress: bool = True,
) -> Mixture:
    """Picks and weights generators into the best mixture, as `lipnode assemble` does.

    `data` is as `lipnode.evaluate` takes it, and `seconds` is the command's time limit. The other
    arguments are named like its options.
    """
    with python_call(progress):
        if method not in get_args(methods.Method):
            raise InputError(f"`method` is one of {', '.join(get_args(methods.Method))}")
        for name, count in ("size", size), ("max_size", max_size), ("evaluations", evaluations):
            check_count(name, count, least=1)
        check_count("samples", samples, least=2)
        check_count("seed", seed, least=0)
        if (real := as_data(data)) is None:
            raise InputError("name the data to match with `data`")
        limit = choose_size(size, max_size)
        if out is not None:
            destination(out, overwrite)
        criteria = Criteria(
            objective=objective,
            scorer=scorer,
            max_fid=max_fid,
            class_weights=class_weights,
            network=network,
            samples=samples,
            seed=seed,
            device=device,
            options=loading.asking_options(state_dir, plugins),
        )
        several = [sources] if isinstance(sources, str | os.PathLike) else sources
        with profile_pool(several, real, criteria) as profiled:
            solution = methods.solve(profiled.objective, method, limit, evaluations, seconds, seed)
            mixture = profiled.build(solution)
        if out is not None:
            write(mixture, out, overwrite)
        return mixture
