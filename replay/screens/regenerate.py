"""Regenerating an Atari episode's screens, whole or in stretches that play independently."""

from collections.abc import Iterator

from observerbench.recorder.atari.console import Console
from observerbench.recorder.atari.starts import from_checkpoint, usable
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.gray import Picture, luminance, shrink
from observerbench.replay.seek import Script, read_script, splittable
from observerbench.schemas.events.episodes import Checkpoint


def split_script(episode: EpisodeLog, length: int, overlap: int = 0, *, any_game: bool = False) -> list[Script]:
    """Stretches of at least `length` steps. Each plays on for `overlap` steps past the next one's checkpoint.

    With `any_game`, even one that is not known to restore exactly is cut, so a sound stretch may fail its digests.
    """
    whole = read_script(episode)
    cuts: list[Checkpoint | None] = [None]
    begins = [0]
    for checkpoint in episode.checkpoints(1, whole.stop - overlap) if any_game or splittable(episode) else ():
        if usable(checkpoint) and checkpoint.step >= begins[-1] + length:
            cuts.append(checkpoint)
            begins.append(checkpoint.step)
    return [
        Script(episode.id, whole.start, cut, whole.inputs[begin : end + overlap], whole.requests)
        for cut, begin, end in zip(cuts, begins, [*begins[1:], whole.stop], strict=True)
    ]


def consoles(script: Script) -> Iterator[Console]:
    """The one console after each step, once its digests have matched. An episode's start adds it before the first."""
    if script.checkpoint is None:
        yield (console := script.console_at(0))
    else:
        console = from_checkpoint(script.start, script.checkpoint)
    console.tracker = None  # nobody reads its objects
    for _ in script.play(console):
        yield console


def screens(script: Script, kind: str) -> Iterator[Picture]:
    return (_screen(console, kind) for console in consoles(script))


def _screen(console: Console, kind: str) -> Picture:
    if kind == "rgb":
        return console.rgb
    fresh = console.kept_rgb is None
    gray: Picture = console.emulator.ale.getScreenGrayscale() if fresh else luminance(console.rgb)
    return gray if kind == "grayscale" else shrink(gray)
