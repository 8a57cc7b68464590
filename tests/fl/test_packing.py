import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fl.errors import DamagedFileError, InputError
from fl.files import read_json, replacing
from fl.model import Network
from fl.packing import check_storable, pack, unpack
from fl.randomness import Stream
from fl.vision.resnet import TinyResNet18
from tests.support import described

STATE = {
    "a": [1, 0.1, None, "x", float("inf")],
    "t": torch.arange(6.0).view(2, 3).T,
    "n": np.array(3),
    "b": b"\0x",
    "e": b"",
}


def test_state_comes_back_as_it_was(tmp_path):
    (tmp_path / "f").write_bytes(pack(STATE))
    found = unpack(tmp_path / "f")
    assert {key: type(value) for key, value in found.items()} == {key: type(value) for key, value in STATE.items()}
    np.testing.assert_equal({**found, "t": found["t"].numpy()}, {**STATE, "t": STATE["t"].numpy()})


@given(st.data())
def test_a_truncated_or_altered_file_is_named(tmp_path_factory, data):
    content, path = bytearray(pack(STATE)), tmp_path_factory.mktemp("damage") / "checkpoint"
    at = data.draw(st.integers(0, len(content) - 1))
    content[at] ^= 0x55
    path.write_bytes(content[:at] if data.draw(st.booleans()) else content)
    with pytest.raises(DamagedFileError, match="checkpoint"):
        unpack(path)


@pytest.mark.parametrize("state", [{"a": {1: 2}}, {"a": [(1, 2)]}, {"a": {1}}])
def test_state_that_would_come_back_changed_is_refused(state):
    with pytest.raises(TypeError, match=r"state\['a'\]"):
        check_storable(state, "state")


def test_a_newer_format_is_refused_by_name(tmp_path):
    (tmp_path / "f.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match=r"f\.json has format version 2"):
        read_json(tmp_path / "f.json")


def test_a_write_that_fails_leaves_the_old_file_and_no_draft(tmp_path):
    (tmp_path / "f").write_text("old")
    with pytest.raises(OSError, match="full"), replacing(tmp_path / "f") as draft:
        draft.write_text("half")
        raise OSError("full")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("f", "old")]


def test_stored_weights_load_into_the_plain_module_with_integer_buffers_as_integers(tmp_path):
    from safetensors.torch import load_file

    network = Network(TinyResNet18(width=2), described(3, 8))
    (tmp_path / "w").write_bytes(network.serialise(weights := network.random_weights(Stream.of(1))))
    module = TinyResNet18(width=2).build((3, 8, 8), 10)
    module.load_state_dict(tensors := load_file(tmp_path / "w"))
    assert tensors["bn1.num_batches_tracked"].dtype == torch.int64
    assert network.layout.flatten(module.state_dict()).hash() == network.load(tmp_path / "w").hash() == weights.hash()
