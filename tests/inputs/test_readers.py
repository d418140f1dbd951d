"""What peers send and disks return: the codecs' round trips, and their behaviour on damaged
bytes."""

import contextlib
import json
import random

import msgpack
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

from lipnode.node.errors import DamagedError, InputError
from lipnode.node.gan import statedict
from lipnode.node.mixture import file
from lipnode.node.scoring.scorer import ProfileMeta
from lipnode.protocol import gossip
from testbed.simulation.schedules import play
from tests.mixtures.making import random_mixture

META = ProfileMeta(scorer="any")


@st.composite
def tensors(draw):
    shape = draw(st.lists(st.integers(0, 4), max_size=4))
    dtype = draw(
        st.sampled_from(
            [torch.float32, torch.bfloat16, torch.float16, torch.float64, torch.int64, torch.bool]
        )
    )
    tensor = (
        9 * torch.randn(shape, generator=torch.Generator().manual_seed(draw(st.integers(0, 9))))
    ).to(dtype)
    views = [lambda t: t, lambda t: t.expand(2, *t.shape), lambda t: t.transpose(0, -1)]
    return draw(st.sampled_from([*views, lambda t: t[::2] if t.ndim else t]))(tensor)


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("readers") / "file"


@given(state=st.dictionaries(st.text(max_size=5), tensors(), max_size=4))
def test_a_state_dict_survives_the_stream(scratch, state):
    scratch.write_bytes(b"".join(statedict.encode(META, state)))
    meta, found = statedict.decode(scratch, ProfileMeta)
    assert (meta, list(found)) == (META, list(state))
    torch.testing.assert_close(found, state, rtol=0, atol=0)


def test_a_large_tensor_travels_in_small_bins(scratch):
    state = {"big": torch.randn(700_000)}
    chunks = list(statedict.encode(META, state))
    assert max(map(len, chunks)) <= 2**20 + 5
    scratch.write_bytes(b"".join(chunks))
    assert torch.equal(statedict.decode(scratch, ProfileMeta)[1]["big"], state["big"])


def test_a_false_size_allocates_nothing(scratch):
    scratch.write_bytes(
        msgpack.packb({"version": 1, "meta": {}, "tensors": [["w", "float32", [2**30, 2**30]]]})
    )
    with pytest.raises(DamagedError, match="declares more"):
        statedict.decode(scratch, ProfileMeta)


def mutations(original, count, reach=None):
    rng = random.Random(0)
    for _ in range(count):
        data = bytearray(original)
        for _ in range(rng.choice([1, 1, 1, 3, 10])):
            place = rng.randrange(min(len(data), reach or len(data)) or 1)
            data[place : place + rng.choice([0, 1, 1, 1, 4])] = rng.choice(
                [b"", b"9", b"-", b"\xff" * 4, rng.randbytes(1)]
            )
        yield bytes(data[: rng.randrange(len(data))] if rng.random() < 0.05 else data)


def refusals(read, error, inputs):
    """Any other exception fails the test."""
    count = 0
    for data in inputs:
        count += 1
        with contextlib.suppress(error):
            read(data)
            count -= 1
    return count


def test_the_message_reader_raises_only_its_own_error():
    process = play(1).processes[0]
    message = process.peer.answer(
        gossip.Gossip(sender="0" * 12, digest=(("0" * 12, 0, 0),)), process.clock
    )
    assert (
        refusals(gossip.decode, gossip.ProtocolError, mutations(gossip.encode(message), 5000))
        > 2500
    )


def test_the_blob_reader_raises_only_its_own_error(scratch):
    original = b"".join(
        statedict.encode(
            META, {"a": torch.ones(2, 3), "b": torch.ones(0), "c": torch.tensor(1).bfloat16()}
        )
    )

    def read(data):
        scratch.write_bytes(data)
        statedict.decode(scratch, ProfileMeta)

    assert refusals(read, DamagedError, mutations(original, 4000)) > 2000


def test_the_mixture_reader_raises_only_its_own_error(scratch):
    original = file.encode(random_mixture([0.5, 0.5]))

    def read(data):
        scratch.write_bytes(data)
        file.load(scratch).sample(3)

    assert refusals(read, InputError, mutations(original, 1500, reach=900)) > 700


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda manifest: manifest.update(version=3), "upgrade lipnode"),
        (
            lambda manifest: manifest["members"][0]["network"].update(width=16_000, kind="dcgan"),
            "not a whole|needs images",
        ),
        (
            lambda manifest: manifest["members"][0]["network"].update(kind="os:system"),
            "install its plugin",
        ),
        (lambda manifest: manifest["members"][0].update(weight=0.5), "sum to 1"),
    ],
)
def test_a_manifest_is_not_trusted(scratch, change, complaint):
    mixture = random_mixture([1.0])
    # Format 1 has no checksum, which would refuse every change before the rest is checked.
    manifest = mixture.manifest.model_dump(mode="json") | {"version": 1}
    change(manifest)
    safetensors.torch.save_file(
        safetensors.torch.load(file.encode(mixture)), scratch, {"lipnode": json.dumps(manifest)}
    )
    with pytest.raises(InputError, match=complaint):
        file.load(scratch)
