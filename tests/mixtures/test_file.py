"""Damage to a mixture file is noticed."""

import pytest

from lipnode.node.errors import DamagedError
from lipnode.node.mixture import file
from tests.mixtures.making import random_mixture


def zeroed_second_half(content):
    return content[: -len(content) // 2].ljust(len(content), b"\0")


def flipped_last_bit(content):
    return content[:-9] + bytes([content[-9] ^ 1]) + content[-8:]


def other_scale(content):
    return content.replace(b'scale\\":[1.0,1.0]', b'scale\\":[1.0,7.0]')


def older_version(content):
    return content.replace(b'version\\":2', b'version\\":1')


@pytest.mark.parametrize(
    "damage", [zeroed_second_half, flipped_last_bit, other_scale, older_version]
)
def test_a_damaged_mixture_is_refused(tmp_path, damage):
    path, content = tmp_path / "mixture.safetensors", file.encode(random_mixture([0.5, 0.5]))
    path.write_bytes(content)
    assert file.encode(file.load(path)) == content
    path.write_bytes(damage(content))
    with pytest.raises(DamagedError, match="not a whole"):
        file.load(path)
