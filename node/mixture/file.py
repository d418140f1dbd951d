"""`mixture.safetensors`, with the manifest as its metadata.

Member i's state_dict is under the prefix `i.`, and its density, if it has one, under `density-i.`.
"""

import hashlib
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from lipnode.node.config.schema import NETWORK_NAMES, Network
from lipnode.node.config.space import Space
from lipnode.node.data.packed_file import METADATA_KEY
from lipnode.node.errors import DamagedError, InputError
from lipnode.node.gan import statedict
from lipnode.node.gan.architecture import class_count, condition_length
from lipnode.node.gan.density import Density
from lipnode.node.gan.networks import build_generator
from lipnode.node.mixture.manifest import Manifest
from lipnode.node.mixture.model import Mixture

FILE_NAME = "mixture.safetensors"


def encode(mixture: Mixture) -> bytes:
    tensors: dict[str, Tensor] = {}
    for index, density in enumerate(mixture.densities):
        tensors |= statedict.prefixed(str(index), mixture.generators[index].state_dict())
        if density:
            tensors |= statedict.prefixed(f"density-{index}", density.state_dict())
    for name, tensor in tensors.items():
        tensors[name] = tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
    manifest = mixture.manifest.model_copy(update={"version": Manifest.VERSION, "checksum": None})
    checksum = _checksum(manifest.model_dump_json(), tensors)
    signed = manifest.model_copy(update={"checksum": checksum})
    return safetensors.torch.save(tensors, {METADATA_KEY: signed.model_dump_json()})


def load(path: Path) -> Mixture:
    """Read a mixture file, or the one in a run folder. Nothing in the file is run, or trusted."""
    path = path / FILE_NAME if path.is_dir() else path
    if not path.is_file():
        raise InputError(
            f"{path} does not exist; a run writes it when it ends, and `lipnode result` fetches it"
        )
    try:
        with safe_open(path, "pt") as file:
            text = (file.metadata() or {}).get(METADATA_KEY, "")
            manifest = Manifest.parse(text)
            # Copies, since the file is mapped and may be replaced while the mixture is in use.
            tensors = {name: file.get_tensor(name).clone() for name in file.offset_keys()}
        if manifest.version > 1 or manifest.checksum:
            unsigned = text.replace(f',"checksum":"{manifest.checksum}"', "")
            if _checksum(unsigned, tensors) != manifest.checksum:
                raise DamagedError("it is damaged, since its content does not match its checksum")
        return _built(manifest.model_copy(update={"checksum": None}), tensors)
    except (SafetensorError, DamagedError, RuntimeError) as error:
        raise DamagedError(f"{path} is not a whole lipnode mixture: {error}") from error


def restore(network: Network, space: Space, state: dict[str, Tensor]) -> nn.Module:
    """The generator that has this state."""
    if not all(map(statedict.is_finite, state.values())):
        raise DamagedError("a weight is not finite")
    # On the meta device a false size in a manifest costs nothing. But a plugin may keep tensors
    # outside its state_dict.
    is_built_in = network.kind in NETWORK_NAMES
    with torch.random.fork_rng(devices=[]), torch.device("meta" if is_built_in else "cpu"):
        generator = build_generator(network, space)
    statedict.assign(generator, state)
    return generator.to(memory_format=torch.channels_last) if is_built_in else generator


def _built(manifest: Manifest, tensors: Mapping[str, Tensor]) -> Mixture:
    states: defaultdict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in tensors.items():
        prefix, _, name = key.partition(".")
        states[prefix][name] = tensor
    space, generators, densities = manifest.space, [], []
    for index, member in enumerate(manifest.members):
        network, density = member.network, None
        generators.append(restore(network, space, states.pop(str(index), {})))
        if condition_length(network, space):
            stored = states.pop(f"density-{index}", {})
            density = Density.from_tensors(stored, network.code or 0, class_count(network, space))
        densities.append(density)
    if states:
        raise DamagedError("its tensors are not those of its members")
    return Mixture(manifest, generators, densities)


def _checksum(manifest: str, tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256(manifest.encode())
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(statedict.bytes_of(tensors[name]))
    return digest.hexdigest()
