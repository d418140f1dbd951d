"""What can be chosen from a mixture: its classes or its clusters, with samples of each."""

from typing import NamedTuple

from PIL import Image, ImageDraw

from lipnode.node.data import pictures
from lipnode.node.errors import InputError
from lipnode.node.mixture.model import Mixture

_MOST_ROWS = 200
_SAMPLES_A_ROW = 12
_POINTS = 2000
_TILE_HEIGHT = 64
_CAPTION = 16


class Entry(NamedTuple):
    # A class's name, or a cluster's number.
    key: str | int
    share: float


def entries(mixture: Mixture, clusters: bool) -> list[Entry]:
    """The classes that the mixture draws, or its clusters if those are asked for or it has none."""
    shares = mixture.cluster_shares() if clusters or not mixture.classes else mixture.class_shares()
    return [Entry(key, float(share)) for key, share in shares.items() if share]


def sheet(mixture: Mixture, listed: list[Entry], seed: int) -> bytes:
    """A PNG with a captioned row of samples for each entry."""
    if len(listed) > _MOST_ROWS:
        raise InputError(f"a sheet shows at most {_MOST_ROWS} rows; choose some with --class")
    rows = []
    for key, share in listed:
        if isinstance(key, str):
            title, part = key, mixture.only(classes=[key])
        else:
            title, part = f"cluster {key}", mixture.only(clusters=[key])
        strip = _strip(part, seed)
        row = Image.new("RGB", (strip.width, strip.height + _CAPTION), pictures.BACKGROUND)
        ImageDraw.Draw(row).text((2, 2), f"{' '.join(title.split())}: {share:.1%}")
        row.paste(strip, (0, _CAPTION))
        rows.append(row)
    columns = 1 if mixture.manifest.space.is_image else 6
    return pictures.to_png(pictures.tile(rows, min(columns, len(rows)), gap=4))


def _strip(part: Mixture, seed: int) -> Image.Image:
    space = part.manifest.space
    if not space.is_image:
        return pictures.picture(part.stored_sample(_POINTS, seed).cpu().numpy(), space, side=192)
    size = (max(1, round(_TILE_HEIGHT * space.shape[1] / space.shape[0])), _TILE_HEIGHT)
    samples = part.stored_sample(_SAMPLES_A_ROW, seed).cpu().numpy()
    tiles = [pictures.to_image(sample, space).resize(size) for sample in samples]
    return pictures.tile(tiles, len(tiles), gap=1)
