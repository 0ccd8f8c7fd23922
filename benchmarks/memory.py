"""Peak memory of `obench record` and `obench replay --verify`, at some length and at ten times it."""

import contextlib
import io
import tempfile

from benchmarks.harness import in_new_process, peak_megabytes
from observerbench.cli.main import program

# With holds of one frame, this game of track runs for more than 30,000 steps.
_LONG = ["--seed", "50", "--deadband", "4", "--hold", "1", "--max-steps"]
CASES = {
    "one episode": ([*_LONG, "3000"], [*_LONG, "30000"]),
    "episodes of 1,000 steps": (
        ["--max-steps", "1000", "--episodes", "10"],
        ["--max-steps", "1000", "--episodes", "100"],
    ),
}


def obench_peak(*arguments: str) -> float:
    """Run a command quietly, and give this process's peak megabytes."""
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        if program(list(arguments), standalone_mode=False):
            raise RuntimeError(f"obench {arguments} failed")
    return peak_megabytes()


def measure() -> list[tuple[str, str]]:
    from observerbench import open_store

    rows = []
    for name, lengths in CASES.items():
        recording, verifying, steps = [], [], []
        for flags in lengths:
            with tempfile.TemporaryDirectory() as store:
                place = ["--store", store, "--workers", "1"]
                recording.append(in_new_process(obench_peak, "record", "--task", "atari_pong", *flags, *place))
                verifying.append(in_new_process(obench_peak, "replay", "--verify", *place))
                steps.append(sum(map(len, open_store(store).episodes())))
        for doing, (short, long) in (("recording", recording), ("verifying", verifying)):
            label = f"Peak memory {doing} {name}, at {steps[0]:,} steps and at {steps[1]:,}"
            rows.append((label, f"{short:.0f} and {long:.0f} MB ({long / short - 1:+.0%})"))
    return rows
