"""Writes a mixture in forms that run without lipnode: one .onnx or .pt2 file, or a folder."""

import contextlib
import importlib.util
import io
import json
import logging
import math
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram

from lipnode.node.config.schema import NETWORK_NAMES, Network
from lipnode.node.errors import InputError
from lipnode.node.mixture import standalone
from lipnode.node.mixture.model import Mixture
from lipnode.node.mixture.programs import Chooser, Decoder, Sampler, plain
from lipnode.node.store import outputs

# The key of the description in an ONNX file's metadata, and among a .pt2's extra files.
ABOUT = "lipnode.json"
_FOLDER_FILES = ("sample.py", "mixture.pt", "chooser.pt2", "decoder.pt2", "network-*.pt2")
# An ONNX file is one protocol buffer.
_MOST_ONNX_BYTES = 2**31 - 2**24
_EXAMPLES = 4


def export(mixture: Mixture, out: Path, overwrite: bool = False) -> Path:
    """Writes the form that the name of `out` asks for, and returns the file to run."""
    suffix = "" if out.is_dir() else out.suffix.lower()
    if suffix not in (".onnx", ".pt2"):
        outputs.check_folder(out, _FOLDER_FILES, overwrite)
        with tempfile.TemporaryDirectory() as draft:
            _write_folder(mixture, Path(draft))
            with outputs.filling(out, _FOLDER_FILES, overwrite):
                for path in Path(draft).iterdir():
                    shutil.copyfile(path, out / path.name)
        return out / "sample.py"
    with outputs.replacing(out, overwrite) as file:
        if suffix == ".onnx":
            file.write(_to_onnx(mixture))
        else:
            torch.export.save(_trace_whole(mixture), file, extra_files={ABOUT: _about(mixture)})
    return out


def _about(mixture: Mixture) -> str:
    """What a user of the program needs to know, as JSON."""
    space = mixture.manifest.space
    about: dict[str, object] = {
        "version": 1,
        "noise": Chooser(mixture).noise_width,
        "shape": space.shape,
        "classes": mixture.classes,
        "columns": space.columns,
    }
    if space.table:
        about["categories"] = {
            each.name: each.labels for each in space.table.columns if each.labels
        }
    return json.dumps(about)


def _trace(module: nn.Module, *examples: Tensor) -> ExportedProgram:
    """The module with a free number of rows."""
    batch = Dim("batch")
    shapes = tuple({0: batch} for _ in examples)
    return torch.export.export(module.eval(), examples, dynamic_shapes=shapes)


def _examples(chooser: Chooser) -> tuple[Tensor, Tensor]:
    return torch.zeros(_EXAMPLES, chooser.noise_width), torch.full((_EXAMPLES,), -1)


def _trace_whole(mixture: Mixture) -> ExportedProgram:
    sampler = Sampler(mixture)
    noise, labels = _examples(sampler.chooser)
    with _blaming_plugins(mixture):
        return _trace(sampler, noise, labels) if mixture.classes else _trace(sampler, noise)


def _to_onnx(mixture: Mixture) -> bytes:
    if importlib.util.find_spec("onnxscript") is None:
        raise InputError("an .onnx file needs the extra: pip install 'lipnode[onnx]'")
    size = sum(tensor.nbytes for tensor in mixture.state_dict().values())
    if size > _MOST_ONNX_BYTES:
        raise InputError("an .onnx file holds under 2 GiB; export a .pt2, or fewer generators")
    program, ndtri = _trace_whole(mixture), torch.ops.aten.special_ndtri.default
    if any(node.target == ndtri for node in program.graph.nodes):
        program = program.run_decompositions({ndtri: _normal_quantile})
    count = 2 if mixture.classes else 1
    # The exporter reports on operators and libraries that no mixture uses.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with _blaming_plugins(mixture), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        converted = torch.onnx.export(
            program,
            input_names=["noise", "labels"][:count],
            output_names=["samples", "sample_labels"][:count],
            dynamic_shapes=({0: "batch"},) * count,
            verbose=False,
        )
    assert converted
    converted.model.metadata_props[ABOUT] = _about(mixture)
    for node in converted.model.graph:
        node.metadata_props.clear()  # They hold paths of this machine.
    content: bytes = converted.model_proto.SerializeToString()
    return content


def _normal_quantile(shares: Tensor) -> Tensor:
    """`torch.special.ndtri`, which ONNX lacks: Tukey's approximation, and then Newton's steps."""
    scores = 4.91 * (shares**0.14 - (1 - shares) ** 0.14)
    for _ in range(3):
        excess = (1 + torch.erf(scores * 0.5**0.5)) / 2 - shares
        scores = scores - excess * math.sqrt(2 * math.pi) * torch.exp(scores * scores / 2)
    return scores


@contextlib.contextmanager
def _blaming_plugins(mixture: Mixture) -> Iterator[None]:
    """A plugin's generator may do what cannot be traced. For a built-in one that is a bug."""
    kinds = {member.network.kind for member in mixture.manifest.members} - set(NETWORK_NAMES)
    try:
        # The tracer prints the whole graph before it raises.
        with contextlib.redirect_stderr(io.StringIO()) if kinds else contextlib.nullcontext():
            yield
    except Exception as error:
        if not kinds:
            raise
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"the network {min(kinds)} cannot be traced with a free batch size ({reason:.200}); "
            "write x.shape[0] for len(x) in it, or export to a folder"
        ) from error


def _write_folder(mixture: Mixture, folder: Path) -> None:
    """Each architecture is traced once and at one batch size, which any generator can bear."""
    chooser, members = Chooser(mixture), mixture.manifest.members
    torch.export.save(_trace(chooser, *_examples(chooser)), folder / "chooser.pt2")
    values = torch.zeros(_EXAMPLES, *mixture.manifest.space.network_shape)
    torch.export.save(_trace(Decoder(mixture), values), folder / "decoder.pt2")
    names: dict[Network, str] = {}
    for index, member in enumerate(members):
        if member.network not in names:
            names[member.network] = f"network-{len(names)}.pt2"
            example = torch.zeros(standalone.BATCH, chooser.widths[index])
            program = torch.export.export(plain(mixture.generators[index]), (example,))
            torch.export.save(program, folder / names[member.network])
    described = json.loads(_about(mixture)) | {
        "version": 2,
        "networks": [names[member.network] for member in members],
        "widths": chooser.widths,
        "states": [generator.state_dict() for generator in mixture.generators],
    }
    torch.save(described, folder / "mixture.pt")
    shutil.copyfile(standalone.__file__, folder / "sample.py")
