"""A journal keeps its whole records, and tells a torn end from damage."""

import io
import os
import struct
import tempfile
from pathlib import Path
from unittest import mock

import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from observerbench import DamagedError, InputError, ObenchError
from observerbench.schemas.events.observers import Metric
from observerbench.storage import journal
from observerbench.storage.journal import JournalReader, JournalWriter, frame
from tests.support.strategies import EVENTS

RECORDS = st.lists(st.lists(EVENTS, min_size=1, max_size=2), min_size=1, max_size=4)
METRIC = Metric("run", "task", "observer", "metric", 1.0)


def written(records):
    """The journal's bytes, and where each record ends."""
    with tempfile.TemporaryDirectory() as folder:
        writer, ends = JournalWriter(Path(folder, "j")), []
        for events in records:
            writer.append(events)
            ends.append(writer.size)
        writer.close()
        return writer.path.read_bytes(), ends


def read(data):
    return [events for records, _ in JournalReader(io.BytesIO(data), Path("000001.journal")) for events in records]


@given(RECORDS, st.data())
def test_a_torn_or_zero_filled_end_keeps_exactly_the_whole_records(records, data):
    stored, ends = written(records)
    cut = data.draw(st.integers(0, len(stored)))
    whole = records[: sum(end <= cut for end in ends)]
    with mock.patch.object(journal, "_CHUNK_BYTES", data.draw(st.integers(16, 2 * len(stored)))):
        assert read(stored) == records
        assert read(stored[:cut]) == read(stored[:cut] + bytes(data.draw(st.integers(0, 70_000)))) == whole


def test_every_flipped_bit_is_damage_even_in_the_last_record():
    stored, _ = written([[METRIC]] * 2)
    for bit in range(8 * len(stored)):
        flipped = bytearray(stored)
        flipped[bit // 8] ^= 1 << bit % 8
        with pytest.raises(DamagedError, match=r"000001\.journal is damaged: record \d"):
            read(flipped)


def test_a_missing_repeated_or_zeroed_record_in_the_middle_is_damage():
    stored, (first, second, _) = written([[METRIC]] * 3)
    for middle in (b"", stored[first:second] * 2, bytes(second - first)):
        with pytest.raises(DamagedError):
            read(stored[:first] + middle + stored[second:])


@given(st.binary(max_size=60))
def test_a_valid_checksum_over_nonsense_is_damage(payload):
    with pytest.raises(DamagedError):
        read(written([])[0] + frame(b"\x91" + payload, 1))


def test_the_limits_refuse_quickly():
    preamble = written([])[0]
    with pytest.raises(DamagedError, match="over the limit"):
        read(preamble + struct.pack("<IIQ", 2**31, 2**31 - 1, 1) + b"x")
    for payload in (b"\x91" * 10**6, b"\xdd\xff\xff\xff\xff"):
        with pytest.raises(DamagedError, match="no valid events"):
            read(preamble + frame(payload, 1))
    with pytest.raises(InputError, match="the limit is"):
        written([[Metric("x" * 2**26, "", "", "", 0.0)]])


def test_a_newer_format_says_so():
    with pytest.raises(ObenchError, match=r"format version 4.*Upgrade"):
        read(frame(msgpack.packb({"format": 4}), 0))


def test_it_is_synced_once_a_second_while_records_arrive(tmp_path, monkeypatch):
    clock, synced = [0.0], []
    monkeypatch.setattr(journal, "monotonic", lambda: clock[0])
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(clock[0]))
    writer = JournalWriter(tmp_path / "j")
    for quarter in range(13):
        clock[0] = quarter / 4
        writer.append([METRIC])
    writer.close()
    assert synced == [1, 2, 3]


def test_a_later_kind_of_event_is_not_called_damage():
    with pytest.raises(ObenchError, match="holds annotations events, from a later release"):
        read(written([])[0] + frame(msgpack.packb([["annotations", "run", 3]]), 1))
