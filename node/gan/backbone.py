"""The frozen, pretrained network whose features discriminators, codes and scorers stand on.

It is ResNet-18 to the end of its third stage, which describes texture and parts more than it does
ImageNet's classes.
"""

import functools
import os
from itertools import pairwise
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool1d
from torch.nn.utils.fusion import fuse_conv_bn_eval

from lipnode.node.config.space import Space
from lipnode.node.errors import InputError

MODEL = "timm/resnet18.a1_in1k"
REVISION = "491b427b45c94c7fb0e78b5474cc919aff584bbf"
LOCAL_FILE_VARIABLE = "LIPNODE_BACKBONE"
# The channels of the three stages, whose maps have a 4th, an 8th and a 16th of the input's sides.
CHANNELS = (64, 128, 256)
STAGES = ("layer1", "layer2", "layer3")
# ImageNet's statistics, for pictures from −1 to 1.
SHIFT = (2 * 0.485 - 1, 2 * 0.456 - 1, 2 * 0.406 - 1)
SCALE = (2 * 0.229, 2 * 0.224, 2 * 0.225)


class NoBackboneError(InputError):
    """The backbone could not be downloaded."""


def build_trunk() -> nn.Sequential:
    """The layers, with random weights."""
    from torchvision.models import resnet18

    whole, trunk = resnet18(), nn.Sequential()
    for name in ("conv1", "bn1", "relu", "maxpool", *STAGES):
        trunk.add_module(name, getattr(whole, name))
    return trunk.eval()


def load_pretrained(trunk: nn.Module) -> None:
    """Give a trunk the published weights, from the user's own copy or else from Hugging Face."""
    path = pretrained_file()
    try:
        weights = safetensors.torch.load_file(path)
        trunk.load_state_dict({name: weights[name] for name in trunk.state_dict()})
    except (OSError, KeyError, RuntimeError, safetensors.SafetensorError) as error:
        raise InputError(f"{path} is not the model.safetensors of {MODEL}") from error


def pretrained_file() -> Path:
    if local := os.environ.get(LOCAL_FILE_VARIABLE):
        return Path(local).expanduser()
    import huggingface_hub

    try:
        return Path(huggingface_hub.hf_hub_download(MODEL, "model.safetensors", revision=REVISION))
    except Exception as error:
        raise NoBackboneError(
            f"cannot download the backbone {MODEL} ({type(error).__name__}); copy its "
            f"model.safetensors here and set {LOCAL_FILE_VARIABLE} to that file"
        ) from error


def fold_batch_norm(trunk: nn.Module) -> None:
    """Merge each batch norm into the convolution before it."""
    for parent in list(trunk.modules()):
        children = list(parent.named_children())
        for (first, convolution), (second, norm) in pairwise(children):
            if isinstance(convolution, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, first, fuse_conv_bn_eval(convolution, norm))
                setattr(parent, second, nn.Identity())


def as_colour(images: Tensor, space: Space) -> Tensor:
    """N×C×H×W images with three channels: grey is repeated, and many bands are pooled in thirds."""
    bands = space.shape[-1] - space.opacity
    if bands in (1, 3):
        return images[:, :bands].expand(-1, 3, -1, -1)
    pooling = _band_pooling(bands, images.device, images.dtype)
    return (images.movedim(1, -1) @ pooling).movedim(-1, 1)


@functools.cache
def _band_pooling(bands: int, device: torch.device, dtype: torch.dtype) -> Tensor:
    return adaptive_avg_pool1d(torch.eye(bands), 3).to(device, dtype)
