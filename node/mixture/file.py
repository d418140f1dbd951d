"""`mixture.safetensors`: member i's state_dict under the prefix `i.`, and the manifest as metadata."""

from collections import defaultdict
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open

from lipnode.node.config.schema import Network
from lipnode.node.config.space import Space
from lipnode.node.data.packing import METADATA_KEY
from lipnode.node.errors import DamagedError, InputError
from lipnode.node.gan import statedict
from lipnode.node.gan.networks import build_generator, plugged_in
from lipnode.node.mixture.model import Manifest, Mixture

FILE_NAME = "mixture.safetensors"


def encode(mixture: Mixture) -> bytes:
    tensors = {
        name: tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
        for index, generator in enumerate(mixture.generators)
        for name, tensor in statedict.prefixed(str(index), generator.state_dict()).items()
    }
    return safetensors.torch.save(tensors, {METADATA_KEY: mixture.manifest.model_dump_json()})


def load(path: Path) -> Mixture:
    """Read a mixture file, or the one in a run folder. Nothing in the file is run, or trusted."""
    path = path / FILE_NAME if path.is_dir() else path
    if not path.is_file():
        raise InputError(
            f"{path} does not exist; a run writes it when it ends, and `lipnode result` fetches it"
        )
    states: defaultdict[str, dict[str, torch.Tensor]] = defaultdict(dict)
    try:
        with safe_open(path, "pt") as file:
            manifest = Manifest.parse((file.metadata() or {}).get(METADATA_KEY, ""))
            for key in file.offset_keys():
                index, _, name = key.partition(".")
                # A copy, since the file is mapped and may be replaced while the mixture is in use.
                states[index][name] = file.get_tensor(key).clone()
        if set(states) != set(map(str, range(len(manifest.members)))):
            raise DamagedError("its tensors are not those of its members")
        generators = [
            restore(each.network, manifest.space, states[str(n)])
            for n, each in enumerate(manifest.members)
        ]
    except (SafetensorError, DamagedError, RuntimeError) as error:
        raise DamagedError(f"{path} is not a whole lipnode mixture: {error}") from error
    return Mixture(manifest, generators)


def restore(network: Network, space: Space, state: dict[str, torch.Tensor]) -> torch.nn.Module:
    if not all(map(statedict.is_finite, state.values())):
        raise DamagedError("a weight is not finite")
    # On the meta device a false size in a manifest costs nothing. A plugin may keep tensors outside its state_dict.
    with torch.random.fork_rng(devices=[]), torch.device("cpu" if plugged_in(network) else "meta"):
        generator = build_generator(network, space)
    statedict.assign(generator, state)
    return generator if plugged_in(network) else generator.to(memory_format=torch.channels_last)
