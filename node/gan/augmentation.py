"""Differentiable augmentation (Zhao et al. 2020): colour, translation and cutout, on real and fake
images alike.

It keeps a discriminator from memorising a small dataset, and since gradients pass through it, the
generator does not learn the distortions.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import pad


def distort(images: Tensor) -> Tensor:
    """Each of cells×batch×C×H×W images gets its own draw."""
    x = images.movedim(2, -1).flatten(0, 1)
    count, height, width, channels = x.shape
    brightness, saturation, contrast, down, right, top, left = torch.rand(
        7, count, 1, 1, device=x.device
    )

    # Saturation scales about each pixel's grey, and contrast about the image's. Together they are
    # one linear map.
    grey = sum(x.unbind(-1), torch.zeros((), dtype=x.dtype, device=x.device)) / channels
    gain, colour = contrast + 0.5, 2 * saturation * (contrast + 0.5)
    offset = (gain - colour) * grey + (
        (1 - gain) * grey.mean((1, 2), keepdim=True) + brightness - 0.5
    )
    x = torch.addcmul(offset.to(x.dtype)[..., None], x, colour.to(x.dtype)[..., None])

    x, inside = _moved(x, down, right, 8)
    rows, columns = (
        torch.arange(height, device=x.device)[:, None],
        torch.arange(width, device=x.device),
    )
    cut = ((rows - top * height).abs() < height / 4) & ((columns - left * width).abs() < width / 4)
    return _blanked(x, inside & ~cut, len(images))


def nudge(images: Tensor) -> Tensor:
    """Only a slight translation. A perceptron learns every position apart, and more than this
    swamps it."""
    x = images.movedim(2, -1).flatten(0, 1)
    down, right = torch.rand(2, len(x), 1, 1, device=x.device)
    return _blanked(*_moved(x, down, right, 12), len(images))


def _moved(x: Tensor, down: Tensor, right: Tensor, parts: int) -> tuple[Tensor, Tensor]:
    """N×H×W×C images moved by up to a side over `parts`, for draws in [0, 1), and the pixels that
    did not wrap."""
    count, height, width, channels = x.shape
    most_down, most_right = height // parts, width // parts
    down, right = (
        ((2 * most + 1) * draw).long() - most
        for most, draw in ((most_down, down), (most_right, right))
    )
    # A shift of an image is a shift of the flattened image.
    reach, size = (most_down * width + most_right) * channels, height * width * channels
    start = reach + (down * width + right).view(count, 1) * channels
    x = (
        pad(x.flatten(1), (reach, reach))
        .gather(1, start + torch.arange(size, device=x.device))
        .view(x.shape)
    )
    rows, columns = (
        torch.arange(height, device=x.device)[:, None] + down,
        torch.arange(width, device=x.device) + right,
    )
    return x, (rows >= 0) & (rows < height) & ((columns >= 0) & (columns < width))


def _blanked(x: Tensor, kept: Tensor, cells: int) -> Tensor:
    return (x * kept.to(x.dtype)[..., None]).view(cells, -1, *x.shape[1:]).movedim(-1, 2)


def jitter(images: Tensor) -> Tensor:
    """N×C×H×W images, each moved by a pixel or two, and reflected where they end."""
    count, channels, height, width = images.shape
    reach = 1 if min(height, width) < 48 else 2
    down, right = torch.randint(-reach, reach + 1, (2, count, 1), device=images.device)
    rows, columns = _reflected(down, height), _reflected(right, width)
    places = (rows[:, :, None] * width + columns[:, None]).view(count, -1, 1)
    moved = images.movedim(1, -1).flatten(1, 2).gather(1, places.expand(-1, -1, channels))
    return moved.view(count, height, width, channels).movedim(-1, 1)


def _reflected(offsets: Tensor, side: int) -> Tensor:
    places = (torch.arange(side, device=offsets.device) + offsets).abs()
    return torch.minimum(places, 2 * (side - 1) - places).clamp(min=0)


def reoriented(images: Tensor, symmetry: str) -> Tensor:
    """Images under any leading dimensions, each in a random pose of those that `symmetry`
    allows."""
    if symmetry == "none":
        return images
    turns: list[Callable[[Tensor], Tensor]] = [lambda x: x.flip(-1)]
    if symmetry == "any":
        turns.append(lambda x: x.flip(-2))
        if images.shape[-1] == images.shape[-2]:
            turns.append(lambda x: x.mT)
    for turn in turns:
        is_turned = torch.rand(*images.shape[:-3], 1, 1, 1, device=images.device) < 0.5
        images = torch.where(is_turned, turn(images), images)
    return images.movedim(-3, -1).contiguous().movedim(-1, -3)
