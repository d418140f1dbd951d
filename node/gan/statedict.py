"""State_dicts as a msgpack stream: a header, then each tensor's bytes in bins of at most 1 MiB.

Small bins keep any one call from holding the GIL for long. The reader trusts nothing in the file.
"""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgpack
import torch
from pydantic import BaseModel, Field
from torch import Tensor, nn

from lipnode.node.config.schema import Section
from lipnode.node.errors import DamagedError

BIN_BYTES = 2**20

_DTYPES = {
    name: getattr(torch, name)
    for name in (
        "float64",
        "float32",
        "float16",
        "bfloat16",
        "int64",
        "int32",
        "int16",
        "int8",
        "uint8",
        "bool",
    )
}
_Shape = Annotated[tuple[Annotated[int, Field(ge=0, lt=2**31)], ...], Field(max_length=8)]
Meta = TypeVar("Meta", bound=BaseModel)


class _Header(Section):
    version: Literal[1]
    meta: dict[str, Any]
    tensors: tuple[tuple[str, str, _Shape], ...]


def encode(meta: BaseModel, tensors: Mapping[str, Tensor]) -> Iterator[bytes]:
    listing = [
        (name, str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape))
        for name, tensor in tensors.items()
    ]
    yield msgpack.packb({"version": 1, "meta": meta.model_dump(mode="json"), "tensors": listing})
    for tensor in tensors.values():
        dense = torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor.detach())
        data = bytes_of(dense)
        for start in range(0, len(data), BIN_BYTES):
            yield msgpack.packb(data[start : start + BIN_BYTES])


def decode(path: Path, meta_type: type[Meta]) -> tuple[Meta, dict[str, Tensor]]:
    """Never allocates more than the file's size. All floating-point values are finite."""
    size = path.stat().st_size
    with path.open("rb") as file:
        reader = msgpack.Unpacker(
            file,
            read_size=BIN_BYTES,
            max_buffer_size=4 * BIN_BYTES,
            max_array_len=2**16,
            max_map_len=2**10,
        )
        try:
            header = _Header.model_validate(reader.unpack())
            if (
                sum(
                    math.prod(shape) * _DTYPES[dtype].itemsize for _, dtype, shape in header.tensors
                )
                > size
            ):
                raise ValueError("it declares more bytes than it has")
            tensors = {
                name: _read_tensor(reader, _DTYPES[dtype], shape)
                for name, dtype, shape in header.tensors
            }
            if reader.tell() != size or len(tensors) != len(header.tensors):
                raise ValueError("it has more than it declares")
            return meta_type.model_validate(header.meta), tensors
        except (ValueError, TypeError, KeyError, RuntimeError, msgpack.UnpackException) as error:
            raise DamagedError(
                f"not a readable state_dict stream ({str(error)[:200]!r})"
            ) from error


def prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def section(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {
        name[len(prefix) + 1 :]: tensor
        for name, tensor in tensors.items()
        if name.startswith(f"{prefix}.")
    }


def assign(network: nn.Module, state: Mapping[str, Tensor]) -> None:
    """Give a network, which may be on the meta device, exactly the tensors that it expects."""
    if _outline(network.state_dict()) != _outline(state):
        raise DamagedError("the tensors' names, shapes or dtypes are not those of the network")
    network.load_state_dict(state, assign=True)


def _outline(state: Mapping[str, Tensor]) -> dict[str, object]:
    return {name: (tensor.shape, tensor.dtype) for name, tensor in state.items()}


def is_finite(tensor: Tensor) -> bool:
    """The extremes carry any NaN or infinity, and finding them allocates nothing."""
    return (
        not tensor.is_floating_point()
        or not tensor.numel()
        or all(map(math.isfinite, torch.aminmax(tensor)))
    )


def bytes_of(dense: Tensor) -> memoryview:
    """The memory of a contiguous tensor on the CPU."""
    return dense.view(-1).view(torch.uint8).numpy().data if dense.numel() else memoryview(b"")


def _read_tensor(reader: msgpack.Unpacker, dtype: torch.dtype, shape: tuple[int, ...]) -> Tensor:
    tensor = torch.empty(shape, dtype=dtype)
    data = bytes_of(tensor)
    for start in range(0, len(data), BIN_BYTES):
        data[start : start + BIN_BYTES] = reader.unpack()
    if not is_finite(tensor):
        raise ValueError("a value is not finite")
    return tensor
