"""`mixture.safetensors`: member i's state_dict under the prefix `i.`, and the manifest as metadata."""

from collections import defaultdict
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open

from lipnode.node.data.packing import METADATA_KEY
from lipnode.node.errors import DamagedError, InputError
from lipnode.node.gan import statedict
from lipnode.node.gan.networks import build_generator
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
        raise InputError(f"{path} does not exist; a run writes it when it ends, and `lipnode result` fetches it")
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
        if not all(statedict.is_finite(tensor) for state in states.values() for tensor in state.values()):
            raise DamagedError("a weight is not finite")
        with torch.device("meta"):
            generators = [build_generator(member.network, manifest.space) for member in manifest.members]
        for index, generator in enumerate(generators):
            statedict.assign(generator, states[str(index)])
    except (SafetensorError, DamagedError, RuntimeError) as error:
        raise DamagedError(f"{path} is not a whole lipnode mixture: {error}") from error
    return Mixture(manifest, [generator.to(memory_format=torch.channels_last) for generator in generators])  # type: ignore[call-overload]
