"""Finds generators in files of every kind, and profiles each once, caching by content."""

import functools
import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open

from lipnode.node.config import yaml_files
from lipnode.node.config.schema import Network, Section
from lipnode.node.config.space import Space
from lipnode.node.data.packing import METADATA_KEY
from lipnode.node.data.source import Advance
from lipnode.node.errors import DamagedError, InputError
from lipnode.node.gan import statedict
from lipnode.node.mixture import file
from lipnode.node.mixture.manifest import Manifest, Member
from lipnode.node.mixture.model import Mixture
from lipnode.node.scoring.foreign import load_state_dict
from lipnode.node.scoring.judging import Judge
from lipnode.node.scoring.profile import Profile
from lipnode.node.store import atomic
from lipnode.node.store.blobs import hash_file

MAX_POOL = 20_000
_WEIGHTS = (".safetensors", ".pkl", ".pt", ".pth")


class Candidate(NamedTuple):
    name: str
    # Equal for equal content.
    key: str
    load: Callable[[], Mixture]


class _Cached(Section):
    parameters: int


def gather(sources: Sequence[Path], space: Space, network: Network | None) -> list[Candidate]:
    """Each generator once, in the order given, however many sources hold it."""
    found: dict[object, Candidate] = {}
    for path in (path for source in sources for path in _files(source)):
        for identity, candidate in _candidates(path, space, network):
            found.setdefault(identity, candidate)
        if len(found) > MAX_POOL:
            raise InputError(f"the sources hold over {MAX_POOL} generators")
    if not found:
        raise InputError(
            f"no generators in {', '.join(map(str, sources))}; they are {', '.join(_WEIGHTS)} files"
        )
    return list(found.values())


def first_space(sources: Sequence[Path]) -> Space | None:
    """What the first lipnode generator makes, so that the data can be brought to its size."""
    manifests = (_manifest(path) for source in sources for path in _files(source))
    return next((manifest.space for manifest in manifests if manifest), None)


def _files(source: Path) -> list[Path]:
    if source.is_dir():
        paths = (
            path
            for path in sorted(source.rglob("*"))
            if path.suffix.lower() in _WEIGHTS and path.is_file()
        )
        # The original saves each cell's discriminator beside its generator.
        return [path for path in paths if not path.name.startswith((".", "discriminator"))]
    if not source.is_file():
        raise InputError(f"{source} does not exist")
    if source.suffix.lower() in (".yml", ".yaml"):
        return [
            path
            for name in yaml_files.read_settings(source)
            for path in _files(source.parent / Path(name).name)
        ]
    return [source]


def _manifest(path: Path) -> Manifest | None:
    if path.suffix.lower() != ".safetensors":
        return None
    try:
        with safe_open(path, "pt") as opened:
            text = (opened.metadata() or {}).get(METADATA_KEY)
        return Manifest.parse(text) if text else None
    except (SafetensorError, DamagedError) as error:
        raise DamagedError(f"{path} is not a whole safetensors file: {error}") from error


def _candidates(
    path: Path, space: Space, network: Network | None
) -> Iterator[tuple[object, Candidate]]:
    manifest, content = _manifest(path), hash_file(path)
    if manifest is None:
        load = functools.partial(_from_state_dict, path, space, network)
        yield content, Candidate(str(path), f"{content}/{network}", load)
        return
    if manifest.space.shape != space.shape:
        raise InputError(
            f"{path} makes samples of shape {manifest.space.shape}, and the data's is {space.shape}"
        )
    for index, member in enumerate(manifest.members):
        name = str(path) if len(manifest.members) == 1 else f"{path}#{index}"
        # A run's mixture repeats some of its generators' own files.
        origin = (member.run, member.cell, member.generation, member.source)
        load = functools.partial(_from_mixture, path, content, index)
        yield (origin, _first_bytes(path, index)), Candidate(name, f"{content}/{index}", load)


def _first_bytes(path: Path, index: int) -> bytes:
    """Equal runs on different machines have equal ids and different weights."""
    with safe_open(path, "np") as opened:
        name = next((name for name in sorted(opened.keys()) if name.startswith(f"{index}.")), None)
        return opened.get_tensor(name).tobytes()[:64] if name else b""


@functools.lru_cache(1)
def _parts(path: Path, content: str) -> list[tuple[Mixture, float]]:
    return file.load(path).parts()


def _from_mixture(path: Path, content: str, index: int) -> Mixture:
    return _parts(path, content)[index][0]


def _from_state_dict(path: Path, space: Space, network: Network | None) -> Mixture:
    state = (
        safetensors.torch.load_file(path)
        if path.suffix.lower() == ".safetensors"
        else load_state_dict(path)
    )
    if (
        set(state) == {f"{layer}.{kind}" for layer in "024" for kind in ("weight", "bias")}
        and state["0.weight"].ndim == 2
    ):
        width, latent = state["0.weight"].shape
        if len(state["4.weight"]) != space.size:
            raise InputError(
                f"{path} makes samples of {len(state['4.weight'])} values, "
                f"and the data's have {space.size}"
            )
        if network is None or network.kind in ("perceptron", "dcgan", "residual"):
            network = Network(kind="perceptron", latent=latent, width=width, batch_norm=False)
    if network is None:
        raise InputError(
            f"{path} is not the Lipizzaner perceptron; "
            "name its network, as in --network kind=dcgan,latent=100"
        )
    try:
        single = {
            name: tensor.float() if tensor.is_floating_point() else tensor
            for name, tensor in state.items()
        }
        generator = file.restore(network, space, single)
    except DamagedError as error:
        raise InputError(
            f"{path} is not a {network.kind} generator for samples of shape {space.shape}: {error}"
        ) from error
    source = "".join(filter(str.isprintable, path.name))[:200]
    return Mixture(
        Manifest(space=space, members=(Member(network=network, source=source),)), [generator]
    )


def profile_all(
    candidates: Sequence[Candidate],
    judge: Judge,
    samples: int,
    seed: int,
    cache: Path,
    advance: Advance,
) -> tuple[Profile, list[int]]:
    """The pool's profiles, and each generator's number of parameters."""
    profiles, sizes, scorer = [], [], judge.scorer
    for done, candidate in enumerate(candidates, 1):
        key = hashlib.sha256(f"{candidate.key}/{scorer.name}/{samples}/{seed}".encode()).hexdigest()
        path, found = cache / "profiles" / key, None
        with suppress(FileNotFoundError, DamagedError):
            found = statedict.decode(path, _Cached)
        if found is None:
            generator = candidate.load().to(judge.device)
            with torch.no_grad():
                profile = scorer.profile(
                    judge.batches(generator.blocks(samples, int(key[:12], 16)))
                )
            found = (
                _Cached(parameters=sum(each.numel() for each in generator.parameters())),
                profile.tensors(),
            )
            with atomic.replacing(path) as cached:
                cached.writelines(statedict.encode(*found))
            generator.cpu()
        profiles.append(scorer.parse_profile(found[1]))
        sizes.append(found[0].parameters)
        advance(done, len(candidates))
    return Profile.pool(profiles), sizes
