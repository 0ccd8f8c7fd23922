"""The objects that the actor saw or extractors found, drawn over each frame, and what it did, in a strip below."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import numpy as np

from observerbench.pictures.pillow import Image, ImageDraw, ImageFont
from observerbench.recorder.games.registry import PROFILES
from observerbench.recorder.games.stored import boxes_of
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.arrays.contents import contents_of
from observerbench.replay.episodes.kind import kind_of
from observerbench.replay.simulators.base import Frame
from observerbench.schemas.events.objects import ObjectsFound

ARROW_FRAMES = 8
"""A velocity's arrow ends where the object would be after this many raw frames."""

COLOURS = {name: colour for profile in PROFILES.values() for name, colour in profile.colours.items()}
_GROUND, _TEXT, _FAINT, _STICKY = "#14171c", "#f2f4f7", "#9aa4b2", "#ffb020"
_COLUMNS = {"atari_steps": ("observation", "requested_action", "executed_actions"), "env_steps": ("action_json",)}
_OTHER = "#8dff7d"


def overlaid(episode: EpisodeLog, steps: range, by_step: Iterable[list[Frame]], scale: int) -> Iterator[list[Frame]]:
    """Yield each step's frames with boxes and a caption. Those of `by_step` are already enlarged by `scale`."""
    names = contents_of(episode).action_meanings()
    for row, frames in zip(_rows(episode, steps), by_step, strict=True):
        objects = (row["observation"]["objects"] if row.get("observation") else []) + row["found"]
        captions = _captions(row, names)
        yield [_drawn(frame, objects, scale, caption) for frame, caption in zip(frames, captions, strict=False)]


Caption = list[tuple[str, str, str]]
"""The labels under a frame, each with its value and the value's colour."""


def _rows(episode: EpisodeLog, steps: range) -> Iterator[dict[str, Any]]:
    columns = _COLUMNS[kind_of(episode).step_table]
    for rows in episode.steps(steps.start, steps.stop, ["step", *columns]):
        for batch in rows.to_batches(256):
            first, last = batch["step"][0].as_py(), batch["step"][-1].as_py()
            found = _found(episode, range(first, last + 1))
            yield from ({**row, "found": found[row["step"]]} for row in batch.to_pylist())


def _found(episode: EpisodeLog, steps: range) -> dict[int, list[dict[str, Any]]]:
    """Return extractors' objects by step, in the form that an observation gives them."""
    by_step: dict[int, list[dict[str, Any]]] = {step: [] for step in steps}
    for found in episode.log.events(ObjectsFound, episode.id, steps):
        for index, (name, *box) in enumerate(boxes_of(episode, found)):
            velocity = (found.velocities or [])[2 * index : 2 * index + 2]
            by_step[found.step].append({"id": name, "bbox": box, "velocity": velocity})
    return by_step


def _captions(row: dict[str, Any], names: list[str]) -> list[Caption]:
    def name(action: int) -> str:
        if action == -1:
            return "NOOP"
        return names[action] if 0 <= action < len(names) else str(action)

    step = ("step", str(row["step"]), _TEXT)
    if "action_json" in row:
        return [[step, ("action", (row["action_json"] or "(large)")[:80], _TEXT)]]
    asked = row["requested_action"]
    return [
        [step, ("requested", name(asked), _TEXT), ("executed", name(done), _TEXT if done == asked else _STICKY)]
        for done in row["executed_actions"]
    ]


def _drawn(frame: Frame, objects: list[dict[str, Any]], scale: int, caption: Caption) -> Frame:
    image = Image.fromarray(frame)
    draw = ImageDraw.Draw(image)
    for item in objects:
        if item["bbox"] is not None:
            _mark(draw, item, scale)
    return np.vstack([np.asarray(image), _strip(image.width, caption)])


def _mark(draw: ImageDraw.ImageDraw, item: dict[str, Any], scale: int) -> None:
    """Draw an object's velocity, and an outline just outside its box, so that it hides none of the object."""
    x, y, width, height = (scale * value for value in item["bbox"])
    colour, line = COLOURS.get(item["id"], _OTHER), (scale + 1) // 2
    draw.rectangle((x - line, y - line, x + width + line - 1, y + height + line - 1), outline=colour, width=line)
    if item["velocity"] and any(item["velocity"]):
        start, shaft = complex(x + width / 2, y + height / 2), complex(*item["velocity"]) * ARROW_FRAMES * scale
        tip, back = start + shaft, -shaft / abs(shaft) * 3 * scale
        draw.line([(start.real, start.imag), (tip.real, tip.imag)], colour, line)
        head = tip - back / 3, tip + back * (0.7 + 0.45j), tip + back * (0.7 - 0.45j)
        draw.polygon([(point.real, point.imag) for point in head], colour)


def _strip(width: int, caption: Caption) -> Frame:
    size = max(8, min(width // 22, 28))
    image = Image.new("RGB", (width, 2 * round(1.5 * size)), _GROUND)
    draw = ImageDraw.Draw(image)
    for (label, value, colour), left in zip(caption, (0.03, 0.23, 0.62), strict=False):
        draw.text((left * width, 1.15 * size), label, _FAINT, _font(max(8, round(0.72 * size))), "ls")
        draw.text(
            (left * width, 2.45 * size), value, colour, _font(size if len(value) < 12 else round(0.8 * size)), "ls"
        )
    return np.asarray(image)


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)
