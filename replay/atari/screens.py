"""Regenerating an Atari episode's screens, whole or in stretches that play independently."""

from collections.abc import Iterator

from observerbench.recorder.atari.console import Console
from observerbench.recorder.atari.starts import usable
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.atari.seek import RecordedInputs, read_inputs, splittable
from observerbench.replay.gray import Picture, luminance, shrink
from observerbench.schemas.events.episodes import Checkpoint

PIXELS = ("rgb", "gray84")
"""The kinds of observation that users can ask for and that are screens."""


def split_inputs(episode: EpisodeLog, length: int, overlap: int = 0, *, any_game: bool = False) -> list[RecordedInputs]:
    """Cut the inputs into stretches of at least `length` steps. Each plays `overlap` steps past the next's checkpoint.

    With `any_game`, even one that is not known to restore exactly is cut, so a sound stretch may fail its digests.
    """
    whole = read_inputs(episode)
    cuts: list[Checkpoint | None] = [None]
    begins = [0]
    if any_game or splittable(episode):
        for checkpoint in episode.checkpoints(1, whole.stop - overlap):
            plays_frames = whole.rows[checkpoint.step, 1] > 0  # the screen is stale until a frame has run
            if usable(checkpoint) and plays_frames and checkpoint.step >= begins[-1] + length:
                cuts.append(checkpoint)
                begins.append(checkpoint.step)
    return [
        RecordedInputs(episode.id, whole.start, cut, whole.rows[begin : end + overlap], whole.requests)
        for cut, begin, end in zip(cuts, begins, [*begins[1:], whole.stop], strict=True)
    ]


def consoles(inputs: RecordedInputs) -> Iterator[Console]:
    """Yield the one console after each step, once its digests have matched, and at an episode's start."""
    console = inputs.console_at(inputs.begin)
    if inputs.checkpoint is None:
        yield console
    console.tracker = None  # nobody reads its objects
    for _ in inputs.play(console):
        yield console


def screens(inputs: RecordedInputs, kind: str) -> Iterator[Picture]:
    return (screen_of(console, kind) for console in consoles(inputs))


def screen_of(console: Console, kind: str) -> Picture:
    """Return the console's screen as `rgb`, `grayscale` or `gray84`."""
    if kind == "rgb":
        return console.rgb
    # In some games ALE's gray is not the luminance of its colours, so that serves only where ALE's screen is stale.
    gray: Picture = console.emulator.ale.getScreenGrayscale() if console.kept_rgb is None else luminance(console.rgb)
    return gray if kind == "grayscale" else shrink(gray)
