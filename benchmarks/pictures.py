"""The size of a 5,000-step game's page, and the peak memory of rendering at some length and at ten times it."""

import contextlib
import io
import tempfile
from pathlib import Path

from benchmarks.harness import in_new_process, peak_megabytes
from observerbench.cli.main import program

GAMES = {
    "pong": ["--task", "atari_pong", "--seed", "50", "--deadband", "4"],
    # Most of its screen changes at every step.
    "enduro": ["--task", "atari", "--game", "enduro", "--policy", "random", "--hold", "2"],
}
OUTPUTS = {"page.html": ("view", "--out"), "video.mp4": ("replay", "--video"), "video.gif": ("replay", "--video")}


def _obench(*arguments: str) -> float:
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        if program(list(arguments), standalone_mode=False):
            raise RuntimeError(f"obench {arguments} failed")
    return peak_megabytes()


def _record(store: str, steps: int, *flags: str) -> tuple[str, int]:
    from observerbench import open_store

    _obench("record", *flags, "--max-steps", str(steps), "--store", store)
    (episode,) = open_store(store).episodes()
    return episode.episode_id, len(episode)


def page_size(game: str, steps: int) -> tuple[int, int]:
    """The steps that the game lasted, and its page's bytes."""
    with tempfile.TemporaryDirectory() as folder:
        store, page = f"{folder}/store", Path(folder, "page.html")
        episode_id, played = _record(store, steps, *GAMES[game])
        _obench("view", episode_id, "--out", str(page), "--store", store)
        return played, page.stat().st_size


def peaks(steps: int) -> dict[str, list[float]]:
    """For each kind of output, the megabytes at `steps` and at ten times as many."""
    found: dict[str, list[float]] = {name: [] for name in OUTPUTS}
    for length in (steps, 10 * steps):
        with tempfile.TemporaryDirectory() as folder:
            store = f"{folder}/store"
            episode_id, played = _record(store, length, *GAMES["pong"], "--hold", "1")
            if played != length:
                raise RuntimeError(f"The game ended after {played} of {length} steps")
            for name, (command, flag) in OUTPUTS.items():
                arguments = command, episode_id, flag, f"{folder}/{name}", "--store", store
                found[name].append(in_new_process(_obench, *arguments))
    return found


def measure(page_steps: int = 5000, short_steps: int = 1000) -> list[tuple[str, str]]:
    rows = []
    for game in GAMES:
        played, size = page_size(game, page_steps)
        rows.append((f"Page of {played:,} steps of {game}", f"{size / 1e6:.2f} MB"))
    for name, (short, long) in peaks(short_steps).items():
        label = f"Peak memory rendering {Path(name).suffix}, at {short_steps:,} steps and at {10 * short_steps:,}"
        rows.append((label, f"{short:.0f} and {long:.0f} MB ({long / short - 1:+.0%})"))
    return rows


if __name__ == "__main__":
    for label, figure in measure():
        print(f"{label}: {figure}")
