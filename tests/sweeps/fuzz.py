"""Coverage-guided fuzzing of the journal and snapshot readers. It needs `pip install atheris`.

python -m tests.sweeps.fuzz [RUNS]

Each input is read as it is, and again under a valid checksum, so that the decoders behind it are reached.
"""

import contextlib
import hashlib
import io
import sys
import tempfile
from pathlib import Path

import atheris
import msgpack
import msgspec

from tests.support.stores import unsealed

with atheris.instrument_imports(include=["observerbench"]):
    from observerbench import ObenchError, record
    from observerbench.recorder.atari.snapshots import state_of
    from observerbench.schemas.snapshot import decode_snapshot, encode_snapshot
    from observerbench.storage.journal import JournalReader, frame
    from observerbench.storage.segment import SegmentWriter

PREAMBLE = frame(msgpack.packb({"format": 1}), 0)


def read(data):
    for journal in (data, PREAMBLE + frame(data, 1)):
        with contextlib.suppress(ObenchError), SegmentWriter(None) as segment:
            segment.write_journal(JournalReader(io.BytesIO(journal), Path("journal")))
    envelope = {"kind": "observerbench.snapshot", "format": 1, "sha256": hashlib.sha256(data).digest(), "body": data}
    for snapshot in (data, msgpack.packb(envelope)):
        with contextlib.suppress(ObenchError):
            state = decode_snapshot(snapshot, "snapshot")
            state.screen.rgb()
            if state.tracker is not None:
                state.tracker.to_dict()


def seeds(store):
    with unsealed():
        (episode,) = record("atari_pong", max_steps=4, store=store).episodes
    journal = next(Path(store).rglob("*.journal")).read_bytes()
    snapshot = encode_snapshot(state_of(episode.snapshot(4)))
    body = msgpack.packb(msgpack.unpackb(msgpack.unpackb(snapshot)["body"]) | {"state": b""})
    records = [msgspec.msgpack.encode(events) for events, _ in JournalReader(io.BytesIO(journal), Path())]
    return [journal, snapshot, body, *records]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(seeds(scratch)):
            Path(corpus, str(number)).write_bytes(seed)
        runs = sys.argv[1] if sys.argv[1:] else 100_000
        atheris.Setup(
            [sys.argv[0], corpus, "-seed=1", f"-runs={runs}", f"-artifact_prefix={tempfile.gettempdir()}/"], read
        )
        atheris.Fuzz()
