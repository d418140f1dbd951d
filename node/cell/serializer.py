"""A cell as blobs: the weights that neighbours read, and the checkpoint that restores it."""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor

from lipnode.node.cell.resources import RunResources
from lipnode.node.cell.state import Cell, Centre, CentreMeta, Individual, StateMeta
from lipnode.node.data import pictures
from lipnode.node.errors import DamagedError
from lipnode.node.gan import statedict
from lipnode.node.gan.adam import NetworkState
from lipnode.node.gan.stack import Layout, calibrate
from lipnode.node.gan.trainer import Pair
from lipnode.node.mixture import file as mixture_file
from lipnode.node.mixture.manifest import Manifest, Member
from lipnode.node.mixture.model import Mixture
from lipnode.node.scoring.profile import Profile
from lipnode.node.store.blobs import Blobs
from lipnode.node.store.formats import Checkpoint, Snapshot

_PARTS = ("weights", "first_moment", "second_moment")
_CALIBRATION_BATCHES = 8
# The mixture's weights are fitted to about this many samples in all, and so not to their noise.
_FITTED_SAMPLES = 150_000


def is_milestone(generation: int) -> bool:
    """Whether a generation is one of the first 16, or of eight in each doubling after them."""
    return generation % (1 << max(0, generation.bit_length() - 4)) == 0


def is_worth_keeping(cell: Cell) -> bool:
    """Whether a cell's generator should become a snapshot."""
    return is_milestone(cell.generation) or cell.score == cell.best_score


def kept_snapshots(earlier: Iterable[Snapshot], latest: Snapshot, most: int) -> list[Snapshot]:
    """Up to `most` earlier snapshots: the best of all, and the most recent milestones."""
    earlier = [each for each in earlier if each.generation < latest.generation]
    best = min([latest, *earlier], key=lambda each: each.score)
    candidates = [each for each in earlier if each is best or is_milestone(each.generation)]
    candidates.sort(key=lambda each: (each is best, each.generation), reverse=True)
    return sorted(candidates[:most], key=lambda each: each.generation)


class CellSerializer:
    def __init__(self, resources: RunResources, blobs: Blobs, run_id: str) -> None:
        self._resources, self._blobs, self._run_id = resources, blobs, run_id
        self._generator = resources.recipe.generator
        self._layouts = {
            "generator": resources.recipe.generator,
            "discriminator": resources.recipe.discriminator,
        }

    def publish(self, centre: Centre, durable: bool = False) -> str:
        """Store what a cell's neighbours need of it."""
        sides = (centre.generator, centre.discriminator)
        tensors = statedict.prefixed("profile", centre.profile.tensors()) if centre.profile else {}
        for (name, layout), side in zip(self._layouts.items(), sides, strict=True):
            tensors |= _named(name, layout, side.weights)
        rates = (centre.generator.learning_rate, centre.discriminator.learning_rate)
        meta = CentreMeta(cell=centre.cell, generation=centre.generation, rates=rates)
        return self._blobs.put(statedict.encode(meta, tensors), durable)

    def read_centre(self, blob: str, cell: int) -> Centre:
        meta, tensors = statedict.decode(self._blobs.verified(blob), CentreMeta)
        if meta.cell != cell:
            raise DamagedError(f"they are the weights of cell {meta.cell}")
        generator, discriminator = (
            Individual(self._row(name, layout, tensors), learning_rate, cell)
            for (name, layout), learning_rate in zip(self._layouts.items(), meta.rates, strict=True)
        )
        profile = statedict.section("profile", tensors)
        parsed = self._resources.scorer.parse_profile(profile) if profile else None
        return Centre(cell, meta.generation, generator, discriminator, parsed)

    def checkpoint(
        self, cell: Cell, earlier: Iterable[Snapshot], weight_blobs: tuple[str, ...] = ()
    ) -> Checkpoint:
        """Store all that is needed to go on training a cell, or to put it in a mixture."""
        generator, space = self._export(cell), self._resources.recipe.space
        samples = generator.stored_sample(16 if space.is_image else 2000, 0)
        preview = pictures.picture(samples.cpu().numpy(), space, 128)
        latest = self.snapshot(cell, generator)
        earlier = [
            each
            for each in earlier
            if each.generation < cell.generation
            and self._blobs.has_all((each.generator, each.profile))
        ]
        kept = kept_snapshots(earlier, latest, self._resources.config.mixture.snapshots)
        return Checkpoint(
            cell=cell.number,
            generation=cell.generation,
            state=self._put_state(cell),
            preview=self._blobs.put([pictures.to_png(preview)]),
            snapshots=(*kept, latest),
            mixture_weights=cell.mixture_weights,
            weight_blobs=weight_blobs,
        )

    def is_stored(self, checkpoint: Checkpoint) -> bool:
        """False once any of its blobs has been deleted."""
        return self._blobs.has_all(checkpoint.blobs)

    def snapshot(self, cell: Cell, exported: Mixture | None = None) -> Snapshot:
        assert cell.profile is not None
        assert cell.score is not None
        return Snapshot(
            generation=cell.generation,
            score=cell.score,
            generator=self._blobs.put([mixture_file.encode(exported or self._export(cell))]),
            profile=self._put_profile(cell.profile),
        )

    def restore(self, checkpoint: Checkpoint) -> Cell:
        meta, tensors = statedict.decode(self._blobs.verified(checkpoint.state), StateMeta)
        if (meta.cell, meta.generation) != (checkpoint.cell, checkpoint.generation):
            raise DamagedError("the checkpoint is of another cell or generation")
        for blob in checkpoint.blobs[1:]:
            self._blobs.verified(blob)
        states = []
        for side, (name, layout) in enumerate(self._layouts.items()):
            weights, first, second = (self._row(f"{name}.{p}", layout, tensors) for p in _PARTS)
            states.append(NetworkState(weights, first, second, meta.steps[side], meta.rates[side]))
        average = self._row("average", self._generator, tensors)
        return Cell(
            number=meta.cell,
            generation=meta.generation,
            pair=Pair(states[0], states[1], average, meta.balance),
            position=meta.position,
            score=checkpoint.snapshots[-1].score,
            profile=self._profile(checkpoint.snapshots[-1]),
            mixture_weights=checkpoint.mixture_weights,
            best_score=meta.best_score,
        )

    def finalised(self, checkpoint: Checkpoint) -> Checkpoint:
        """The checkpoint with profiles of enough samples to fit a mixture to."""
        resources, usual = self._resources, self._resources.config.score_samples
        candidates = resources.plan.grid.size * len(checkpoint.snapshots)
        count = min(max(_FITTED_SAMPLES // candidates, usual), 4 * usual)
        snapshots = []
        for snapshot in checkpoint.snapshots:
            if self._profile(snapshot).samples < count:
                generator = mixture_file.load(self._blobs.verified(snapshot.generator))
                seed = int(snapshot.generator[:12], 16)
                samples = generator.to(resources.device).draw(0, count, seed)
                profile = self._put_profile(resources.scorer.profile(samples))
                snapshot = snapshot.model_copy(update={"profile": profile})
            snapshots.append(snapshot)
        return checkpoint.model_copy(update={"snapshots": tuple(snapshots)})

    def _put_state(self, cell: Cell) -> str:
        pair = cell.pair
        tensors = _named("average", self._generator, pair.average)
        for (name, layout), state in zip(self._layouts.items(), pair[:2], strict=True):
            for part in _PARTS:
                tensors |= _named(f"{name}.{part}", layout, getattr(state, part))
        meta = StateMeta(
            cell=cell.number,
            generation=cell.generation,
            rates=(pair.generator.learning_rate, pair.discriminator.learning_rate),
            steps=(pair.generator.steps, pair.discriminator.steps),
            position=cell.position,
            balance=pair.balance,
            best_score=cell.best_score,
        )
        return self._blobs.put(statedict.encode(meta, tensors))

    def _export(self, cell: Cell) -> Mixture:
        """The averaged generator as an ordinary network, with buffers that fit its weights."""
        resources, recipe = self._resources, self._resources.recipe
        network = recipe.generator.materialised(cell.pair.average)
        count = _CALIBRATION_BATCHES * max(recipe.batch_size, 64)
        noise = torch.randn(count, recipe.latent, generator=torch.Generator().manual_seed(0))
        conditions = resources.conditions(cell.number, count, seed=1)
        latents = torch.cat([noise.to(resources.device), conditions], 1)
        calibrate(network, latents.chunk(_CALIBRATION_BATCHES))
        member = Member(
            network=resources.plan.network,
            run=self._run_id,
            cell=cell.number,
            generation=cell.generation,
            niche=resources.plan.cell_niches[cell.number],
        )
        manifest = Manifest(
            space=recipe.space,
            members=(member,),
            dataset=resources.config.dataset,
            run=self._run_id,
        )
        return Mixture(manifest, [network], [resources.density(cell.number)])

    def _profile(self, snapshot: Snapshot) -> Profile:
        return self._resources.scorer.load_profile(self._blobs.verified(snapshot.profile))

    def _put_profile(self, profile: Profile) -> str:
        return self._blobs.put(self._resources.scorer.encode_profile(profile))

    def _row(self, prefix: str, layout: Layout, tensors: Mapping[str, Tensor]) -> Tensor:
        return layout.row(statedict.section(prefix, tensors), self._resources.device)


def _named(prefix: str, layout: Layout, row: Tensor) -> dict[str, Tensor]:
    return statedict.prefixed(prefix, layout.views(row.cpu()))
