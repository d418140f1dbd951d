"""Differentiable augmentation (Zhao et al. 2020): colour, translation and cutout, on real and fake images alike.

It keeps a discriminator from memorising a small dataset, and since gradients pass through it, the generator does not
learn the distortions.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad


def augment(images: Tensor) -> Tensor:
    """Each of cells×batch×C×H×W images gets its own draw."""
    x = images.movedim(2, -1).flatten(0, 1)
    count, height, width, channels = x.shape
    brightness, saturation, contrast, down, right, top, left = torch.rand(7, count, 1, 1, device=x.device)

    # Saturation scales about each pixel's grey, and contrast about the image's. Together they are one linear map.
    grey = sum(x.unbind(-1), torch.zeros((), dtype=x.dtype, device=x.device)) / channels
    gain, colour = contrast + 0.5, 2 * saturation * (contrast + 0.5)
    offset = (gain - colour) * grey + ((1 - gain) * grey.mean((1, 2), keepdim=True) + brightness - 0.5)
    x = torch.addcmul(offset.to(x.dtype)[..., None], x, colour.to(x.dtype)[..., None])

    # A shift of up to an eighth is a shift of the flattened image, after which what wrapped around is blanked.
    down, right = (((2 * (side // 8) + 1) * draw).long() - side // 8 for side, draw in ((height, down), (width, right)))
    reach, size = (height // 8 * width + width // 8) * channels, height * width * channels
    start = reach + (down * width + right).view(count, 1) * channels
    x = pad(x.flatten(1), (reach, reach)).gather(1, start + torch.arange(size, device=x.device)).view(x.shape)

    rows, columns = torch.arange(height, device=x.device)[:, None], torch.arange(width, device=x.device)
    inside = (rows + down >= 0) & (rows + down < height) & ((columns + right >= 0) & (columns + right < width))
    cut = ((rows - top * height).abs() < height / 4) & ((columns - left * width).abs() < width / 4)
    kept: Tensor = x * (inside & ~cut).to(x.dtype)[..., None]
    return kept.view(*images.shape[:2], *x.shape[1:]).movedim(-1, 2)
