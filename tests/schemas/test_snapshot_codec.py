import hashlib

import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from observerbench import DamagedError, ObenchError, load_snapshot
from observerbench.recorder.atari.snapshots import state_of
from observerbench.schemas.snapshot import GameState, decode_snapshot, encode_snapshot
from tests.support.strategies import instances


@pytest.fixture(scope="module")
def stored(pong_run):
    return encode_snapshot(state_of(pong_run.episodes[0].snapshot(100)))


@given(instances(GameState))
def test_any_state_comes_back_unchanged(state):
    assert decode_snapshot(encode_snapshot(state), "it") == state


def test_a_snapshot_is_plain_msgpack_with_a_checksum(stored):
    envelope = msgpack.unpackb(stored)
    assert (envelope["format"], envelope["sha256"]) == (3, hashlib.sha256(envelope["body"]).digest())
    assert len(msgpack.unpackb(envelope["body"])["inputs"]) > 400


@given(data=st.data())
def test_every_flip_and_cut_is_refused(stored, data):
    place = data.draw(st.integers(0, 100) | st.integers(0, len(stored) - 1))
    flipped = bytearray(stored)
    flipped[place] ^= 1 << data.draw(st.integers(0, 7))
    for bad in (bytes(flipped), stored[:place]):
        with pytest.raises(ObenchError, match=r"root\.msgpack"):
            decode_snapshot(bad, "root.msgpack")


def test_a_newer_format_says_so(stored):
    with pytest.raises(ObenchError, match=r"format version 4.*Upgrade"):
        decode_snapshot(msgpack.packb({**msgpack.unpackb(stored), "format": 4}), "it")


@pytest.mark.parametrize(
    "data",
    [b"\x81\xa1x" + b"\x91" * 10**6, b"\x81\xa4body\xc6\xff\xff\xff\xff", b"\xdf\xff\xff\xff\xff", bytes(2**24 + 1)],
    ids=["nesting", "claimed bytes", "claimed entries", "size"],
)
def test_a_file_past_the_limits_is_refused(tmp_path, data):
    (tmp_path / "big").write_bytes(data)
    with pytest.raises(DamagedError):
        load_snapshot(tmp_path / "big")
