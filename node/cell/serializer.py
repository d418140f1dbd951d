"""A cell as blobs: the weights that neighbours read, and the checkpoint that restores or ends it."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim.swa_utils import update_bn

from lipnode.node.cell.resources import RunResources
from lipnode.node.cell.state import Cell, Centre, CentreMeta, Individual, StateMeta
from lipnode.node.data import pictures
from lipnode.node.errors import DamagedError
from lipnode.node.gan import statedict
from lipnode.node.gan.adam import NetworkState
from lipnode.node.gan.stack import Layout
from lipnode.node.gan.trainer import Pair
from lipnode.node.mixture import file as mixture_file
from lipnode.node.mixture.model import Manifest, Member, Mixture
from lipnode.node.scoring.profile import Profile
from lipnode.node.store.blobs import Blobs
from lipnode.node.store.formats import Checkpoint, Snapshot

_SIDES = ("generator", "discriminator")
_PARTS = ("weights", "first_moment", "second_moment")
_CALIBRATION_BATCHES = 8
# The mixture's weights are fitted to about this many samples in all, so that it does not fit their noise.
_FITTED_SAMPLES = 150_000


def is_milestone(generation: int) -> bool:
    """The generations kept as snapshots: each of the first 16, then eight for each doubling."""
    return generation % (1 << max(0, generation.bit_length() - 4)) == 0


class CellSerializer:
    def __init__(self, resources: RunResources, blobs: Blobs, run_id: str) -> None:
        self._resources, self._blobs, self._run_id = resources, blobs, run_id
        self._layouts = dict(
            zip(_SIDES, (resources.recipe.generator, resources.recipe.discriminator), strict=True)
        )

    def publish(self, centre: Centre, durable: bool = False) -> str:
        sides = (centre.generator, centre.discriminator)
        tensors = statedict.prefixed("profile", centre.profile.tensors()) if centre.profile else {}
        for (name, layout), side in zip(self._layouts.items(), sides, strict=True):
            tensors |= _named(name, layout, side.weights)
        meta = CentreMeta(
            cell=centre.cell, generation=centre.generation, rates=(sides[0].rate, sides[1].rate)
        )
        return self._blobs.put(statedict.encode(meta, tensors), durable)

    def read_centre(self, blob: str, cell: int) -> Centre:
        meta, tensors = statedict.decode(self._blobs.verified(blob), CentreMeta)
        if meta.cell != cell:
            raise DamagedError(f"they are the weights of cell {meta.cell}")
        generator, discriminator = (
            Individual(self._row(name, layout, tensors), rate, cell)
            for (name, layout), rate in zip(self._layouts.items(), meta.rates, strict=True)
        )
        profile = statedict.section("profile", tensors)
        parsed = self._resources.scorer.parse_profile(profile) if profile else None
        return Centre(cell, meta.generation, generator, discriminator, parsed)

    def checkpoint(
        self, cell: Cell, earlier: Iterable[Snapshot], weights: tuple[str, ...] = ()
    ) -> Checkpoint:
        pair, resources = cell.pair, self._resources
        sides = (pair.generator, pair.discriminator)
        tensors = _named("average", self._layouts["generator"], pair.average)
        for (name, layout), side in zip(self._layouts.items(), sides, strict=True):
            for part in _PARTS:
                tensors |= _named(f"{name}.{part}", layout, getattr(side, part))
        meta = StateMeta(
            cell=cell.number,
            generation=cell.generation,
            rates=(sides[0].rate, sides[1].rate),
            steps=(sides[0].steps, sides[1].steps),
            position=cell.position,
            balance=pair.balance,
            best_score=cell.best_score,
        )
        generator, space = self._export(cell), resources.recipe.space
        preview = pictures.picture(
            generator.sample(16 if space.is_image else 2000, 0).cpu().numpy(), space, 128
        )
        kept = [
            each
            for each in earlier
            if each.generation < cell.generation and is_milestone(each.generation)
        ]
        return Checkpoint(
            cell=cell.number,
            generation=cell.generation,
            state=self._blobs.put(statedict.encode(meta, tensors)),
            preview=self._blobs.put([pictures.to_png(preview)]),
            snapshots=(*kept, self.snapshot(cell, generator))[
                -1 - resources.config.mixture.snapshots :
            ],
            mixture_weights=cell.mixture_weights,
            weights=weights,
        )

    def snapshot(self, cell: Cell, exported: Mixture | None = None) -> Snapshot:
        assert cell.profile is not None
        assert cell.score is not None
        generator = self._blobs.put([mixture_file.encode(exported or self._export(cell))])
        return Snapshot(
            generation=cell.generation,
            score=cell.score,
            generator=generator,
            profile=self._put_profile(cell.profile),
        )

    def restore(self, files: Checkpoint) -> Cell:
        meta, tensors = statedict.decode(self._blobs.verified(files.state), StateMeta)
        if (meta.cell, meta.generation) != (files.cell, files.generation):
            raise DamagedError("the checkpoint is of another cell or generation")
        for blob in files.blobs[1:]:
            self._blobs.verified(blob)
        sides = []
        for (name, layout), steps, rate in zip(
            self._layouts.items(), meta.steps, meta.rates, strict=True
        ):
            weights, first, second = (
                self._row(f"{name}.{part}", layout, tensors) for part in _PARTS
            )
            sides.append(NetworkState(weights, first, second, steps, rate))
        pair = Pair(
            sides[0],
            sides[1],
            self._row("average", self._layouts["generator"], tensors),
            meta.balance,
        )
        profile = self._profile(files.snapshots[-1])
        return Cell(
            meta.cell,
            meta.generation,
            pair,
            meta.position,
            files.snapshots[-1].score,
            profile,
            files.mixture_weights,
            meta.best_score,
        )

    def finalised(self, files: Checkpoint) -> Checkpoint:
        """With profiles of enough samples to fit a mixture to."""
        resources = self._resources
        candidates = resources.plan.grid.size * len(files.snapshots)
        count = min(
            max(_FITTED_SAMPLES // candidates, resources.config.score_samples),
            4 * resources.config.score_samples,
        )
        snapshots = []
        for snapshot in files.snapshots:
            if self._profile(snapshot).samples < count:
                generator = mixture_file.load(self._blobs.verified(snapshot.generator)).to(
                    resources.device
                )
                profile = resources.scorer.profile(
                    generator.draw(0, count, int(snapshot.generator[:12], 16))
                )
                snapshot = snapshot.model_copy(update={"profile": self._put_profile(profile)})
            snapshots.append(snapshot)
        return files.model_copy(update={"snapshots": tuple(snapshots)})

    @torch.no_grad()
    def _export(self, cell: Cell) -> Mixture:
        """The averaged generator as an ordinary network, with batch-norm statistics measured on its own output."""
        resources, recipe = self._resources, self._resources.recipe
        network = recipe.generator.materialised(cell.pair.average)
        shape = (_CALIBRATION_BATCHES, max(recipe.batch_size, 64), recipe.latent)
        update_bn(
            torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(resources.device),
            network,
        )
        member = Member(
            network=resources.plan.network,
            run=self._run_id,
            cell=cell.number,
            generation=cell.generation,
        )
        manifest = Manifest(
            space=recipe.space,
            members=(member,),
            dataset=resources.config.dataset,
            run=self._run_id,
        )
        return Mixture(manifest, [network])

    def _profile(self, snapshot: Snapshot) -> Profile:
        return self._resources.scorer.load_profile(self._blobs.verified(snapshot.profile))

    def _put_profile(self, profile: Profile) -> str:
        return self._blobs.put(self._resources.scorer.encode_profile(profile))

    def _row(self, prefix: str, layout: Layout, tensors: dict[str, Tensor]) -> Tensor:
        return layout.row(statedict.section(prefix, tensors), self._resources.device)


def _named(prefix: str, layout: Layout, row: Tensor) -> dict[str, Tensor]:
    return statedict.prefixed(prefix, layout.views(row.cpu()))
