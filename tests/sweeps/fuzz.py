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
import gymnasium
import msgpack
import msgspec

with atheris.instrument_imports(include=["observerbench"]):
    from observerbench import ObenchError, record, start_run
    from observerbench.recorder.atari.snapshots import state_of
    from observerbench.schemas.format import FORMAT_VERSION
    from observerbench.schemas.snapshot import decode_snapshot, encode_snapshot
    from observerbench.storage.journal import JournalReader, frame
    from observerbench.storage.segment import SegmentWriter
    from tests.golden.make import FOLDER
    from tests.support.loops import gymnasium_loop, single_loop
    from tests.support.stores import unsealed

PREAMBLE = frame(msgpack.packb({"format": FORMAT_VERSION}), 0)


def read(data):
    for journal in (data, PREAMBLE + frame(data, 1)):
        for only in (None, ["episode_starts"]):  # as sealing reads it, and as ls does
            with contextlib.suppress(ObenchError), SegmentWriter(None, only) as segment:
                segment.write_journal(JournalReader(io.BytesIO(journal), Path("journal")))
                segment.finish()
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
        with start_run(store=store, labels={"sweep": "lr"}) as run:
            gymnasium_loop(run.wrap(gymnasium.make_vec("CartPole-v1", 2, "sync", max_episode_steps=2)), 3, run.log)
            for name in ("Blackjack-v1", "Taxi-v4", "tests/Nested-v0"):
                single_loop(run.wrap(gymnasium.make(name)), 2)
    journals = [path.read_bytes() for folder in (Path(store), FOLDER) for path in folder.rglob("*.journal")]
    snapshot = encode_snapshot(state_of(episode.snapshot(4)))
    body = msgpack.packb(msgpack.unpackb(msgpack.unpackb(snapshot)["body"]) | {"state": b""})
    pieces = (piece for journal in journals for piece, _ in JournalReader(io.BytesIO(journal), Path()))
    return [*journals, snapshot, body, *(msgspec.msgpack.encode(events) for piece in pieces for events in piece)]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(seeds(scratch)):
            Path(corpus, str(number)).write_bytes(seed)
        runs = sys.argv[1] if sys.argv[1:] else 100_000
        atheris.Setup(
            [sys.argv[0], corpus, "-seed=1", f"-runs={runs}", f"-artifact_prefix={tempfile.gettempdir()}/"], read
        )
        atheris.Fuzz()
