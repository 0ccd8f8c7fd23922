"""The size of a 5,000-step game's page, and the peak memory of rendering at some length and at ten times it."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks.harness import in_new_process
from benchmarks.memory import obench_peak

GAMES = {
    "pong": ["--task", "atari_pong", "--seed", "50", "--deadband", "4"],
    # Most of its screen changes at every step.
    "enduro": ["--task", "atari", "--game", "enduro", "--policy", "random", "--hold", "2"],
}
OUTPUTS = {"page.html": ("view", "--out"), "video.mp4": ("replay", "--video"), "video.gif": ("replay", "--video")}
# A page reads whole row groups of about 4,000 steps, so its third length shows where memory levels off.
LENGTHS = {"page.html": (2000, 20_000, 40_000), "video.mp4": (500, 5000), "video.gif": (500, 5000)}


def _record(store: str, steps: int, *flags: str) -> tuple[str, int]:
    from observerbench import open_store

    obench_peak("record", *flags, "--max-steps", str(steps), "--store", store)
    (episode,) = open_store(store).episodes()
    return episode.episode_id, len(episode)


def page_size(game: str, steps: int) -> tuple[int, int]:
    """Return the steps that the game lasted, and its page's bytes."""
    with tempfile.TemporaryDirectory() as folder:
        store, page = f"{folder}/store", Path(folder, "page.html")
        episode_id, played = _record(store, steps, *GAMES[game])
        obench_peak("view", episode_id, "--out", str(page), "--store", store)
        return played, page.stat().st_size


def peaks(name: str, lengths: Sequence[int]) -> list[float]:
    """Return the megabytes that rendering this output takes, for an episode of each length."""
    command, flag = OUTPUTS[name]
    found = []
    for length in lengths:
        with tempfile.TemporaryDirectory() as folder:
            store = f"{folder}/store"
            episode_id, played = _record(store, length, *GAMES["pong"], "--hold", "1")
            if played != length:
                raise RuntimeError(f"The game ended after {played} of {length} steps")
            found.append(in_new_process(obench_peak, command, episode_id, flag, f"{folder}/{name}", "--store", store))
    return found


def measure() -> list[tuple[str, str]]:
    rows = []
    for game in GAMES:
        played, size = page_size(game, 5000)
        rows.append((f"Page of {played:,} steps of {game}", f"{size / 1e6:.2f} MB"))
    for name, lengths in LENGTHS.items():
        label = f"Peak memory rendering {Path(name).suffix}, at {' / '.join(f'{length:,}' for length in lengths)} steps"
        rows.append((label, " / ".join(f"{peak:.0f}" for peak in peaks(name, lengths)) + " MB"))
    return rows
