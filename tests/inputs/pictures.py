"""Small sets of pictures, and packing them."""

import struct

import numpy as np
from PIL import Image

from lipnode.api.inspection import Inspection
from lipnode.node.config.schema import DataSettings
from lipnode.node.data.packing import prepare


def spots(count, height=32, width=32, seed=0):
    """Soft spots at random places, from 0 to 1."""
    down, right = np.random.default_rng(seed).uniform(0.3, 0.7, (2, count, 1, 1))
    y, x = np.mgrid[:height, :width] / np.array([height, width])[:, None, None]
    return np.exp(-((y - down) ** 2 + (x - right) ** 2) / 0.05)


def greys(count, seed=0):
    return (spots(count, seed=seed) * 255).astype(np.uint8)


def save(folder, pictures, name="{}.png", **options):
    for number, pixels in enumerate(pictures):
        path = folder / name.format(f"{number:03}")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path, **options)
    return folder


def read(data, like=None, dataset="files", **settings):
    return Inspection(prepare(DataSettings(dataset=dataset, **settings), data, like=like))


def value_range(inspection):
    found = inspection.to_dict()["range"]
    return found["low"], found["high"]


# From the Adobe RGB (1998) specification: its primaries in XYZ under D50, and its gamma.
ADOBE_TO_XYZ = np.array(
    [[0.60974, 0.20528, 0.14919], [0.31111, 0.62567, 0.06322], [0.01947, 0.06087, 0.74457]]
)
ADOBE_GAMMA = 563 / 256


def adobe_rgb_profile():
    """A minimal ICC profile of Adobe RGB."""

    def xyz(values):
        return b"XYZ \0\0\0\0" + struct.pack(">3i", *(round(value * 65536) for value in values))

    d50 = (0.9642, 1, 0.8249)
    tags = {b"wtpt": xyz(d50)}
    for letter, column in zip((b"r", b"g", b"b"), ADOBE_TO_XYZ.T, strict=True):
        tags[letter + b"XYZ"] = xyz(column)
        tags[letter + b"TRC"] = b"curv\0\0\0\0" + struct.pack(">IHxx", 1, 563)
    table, body, start = struct.pack(">I", len(tags)), b"", 132 + 12 * len(tags)
    for name, content in tags.items():
        table += name + struct.pack(">II", start + len(body), len(content))
        body += content
    header = struct.pack(">I4xI", start + len(body), 0x02100000) + b"mntrRGB XYZ " + bytes(12)
    return ((header + b"acsp").ljust(68, b"\0") + xyz(d50)[8:]).ljust(128, b"\0") + table + body


def adobe_to_srgb(colours):
    """The closed form, for colours from 0 to 1 that sRGB can show."""
    to_linear_srgb = np.array([[1.39836, -0.39836, 0], [0, 1, 0], [0, -0.04293, 1.04293]])
    linear = colours**ADOBE_GAMMA @ to_linear_srgb.T
    return 1.055 * linear ** (1 / 2.4) - 0.055
