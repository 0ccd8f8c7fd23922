"""Episodes in Minari's HDF5 layout. Its own writer neither compresses nor streams."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np
from gymnasium import spaces

from observerbench.datasets.foreign.episode import leaves, place_of
from observerbench.datasets.foreign.notes import Notes
from observerbench.datasets.minari.attributes import label_attributes, reset_attributes
from observerbench.datasets.minari.columns import put, rows_in_a_piece
from observerbench.datasets.minari.infos import Row, write_infos
from observerbench.datasets.minari.names import EXTRAS, PRESENT, escaped
from observerbench.recorder.runs.extras import logged_extras
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recorder.runs.values import stored_infos
from observerbench.recorder.wrapper.spaces import Space, Spaces
from observerbench.replay.arrays.parts import Part, parts_of
from observerbench.replay.arrays.reading import AGENT
from observerbench.replay.arrays.stacking import in_lists, stacked, stacked_outcomes
from observerbench.replay.atari.screens import PIXELS
from observerbench.schemas.credentials import Redaction


class EpisodeWriter:
    """Each part of an episode becomes one of Minari's. `screens` are those of all the episodes, if of pixels."""

    def __init__(self, file: Any, kind: str, shared: Spaces, screens: Iterator[bytes], redaction: Redaction) -> None:
        self._redaction = redaction
        self.episodes = self.steps = 0
        self.notes = Notes()
        self._file, self._kind, self._spaces, self._screens = file, kind, shared, screens

    def write(self, episode: EpisodeLog) -> None:
        note = partial(self.notes.add, episode=episode.id)
        if not (parts := parts_of(episode, self._kind)):
            note("the agent took no step, so nothing is exported")
        if self._kind != AGENT and _agent_got_other_rewards(episode):
            note("the rewards are the environment's own. For those that the agent got: --observations agent")
        infos = _Infos(episode, note)
        for part in parts:
            # An order of creation also lifts HDF5's limit of 64 KiB on an attribute.
            group = self._file.create_group(f"episode_{self.episodes}", track_order=True)
            group.attrs.update(
                id=self.episodes, total_steps=len(part), episode_id=episode.id, split=episode.start.split
            )
            labels = label_attributes(episode, self._redaction, note)
            group.attrs.update(labels | ({"part": part.number} if len(parts) > 1 else {}))
            if part.number == 0:
                group.attrs.update(reset_attributes(episode, self._redaction, note))
            self._write_observations(group, part, note)
            self._write_outcomes(group, part, note)
            write_infos(group, partial(infos.rows, part), len(part) + 1, note)
            self.episodes, self.steps = self.episodes + 1, self.steps + len(part)

    def _write_observations(self, group: Any, part: Part, note: Callable[[str], None]) -> None:
        space, length = self._spaces.observation, len(part) + 1
        if self._kind in PIXELS:
            _write_screens(group, space.shape or (), length, self._screens)
            return
        for start, some in _pieces(part.observations()):
            put(group, {"observations": _within(space, stacked(space, some), "observations", note)}, start, length)

    def _write_outcomes(self, group: Any, part: Part, note: Callable[[str], None]) -> None:
        for start, some in _pieces(part.outcomes(closed=True)):
            arrays = stacked_outcomes(self._spaces.action, some)
            arrays["actions"] = _within(self._spaces.action, arrays["actions"], "actions", note)
            put(group, arrays, start, len(part))


class _Infos:
    """An episode's infos and extras, as a row for each observation of a part."""

    def __init__(self, episode: EpisodeLog, note: Callable[[str], None]) -> None:
        self._episode, self._note = episode, note
        self._extras = {escaped(name): values for name, values in logged_extras(episode).items()}
        self._holds = None if episode.atari is None else list(episode.column("hold_frames"))

    def rows(self, part: Part) -> Iterator[Row]:
        steps = part.steps.tolist()
        if (holds := self._holds) is None:
            infos = (self._checked(info) for info in stored_infos(self._episode))
        else:
            infos = ({"hold_frames": 0 if step is None else holds[step]} for step in (None, *steps))
        for step, info in zip([None, *steps], infos, strict=True):
            extras = {name: values[step] for name, values in self._extras.items() if step in values}
            yield dict(chain(leaves(info), leaves(extras, (EXTRAS,))))

    def _checked(self, info: Any) -> dict[Any, Any]:
        if not isinstance(info, Mapping):
            self._note("an info is left out, as it is not a dictionary")
            return {}
        for key in info.keys() & {EXTRAS, PRESENT}:
            self._note(f"{place_of('info', (key,))} is left out, as an export has its own use for that key")
        return {key: value for key, value in info.items() if key not in (EXTRAS, PRESENT)}


def _agent_got_other_rewards(episode: EpisodeLog) -> bool:
    pairs = (
        pair
        for rows in episode.steps(columns=["reward", "agent_reward"])
        for pair in zip(*rows.to_pydict().values(), strict=True)
    )
    return any(got is not None and got != own and got == got for own, got in pairs)


def _write_screens(group: Any, shape: tuple[int, ...], count: int, screens: Iterator[bytes]) -> None:
    """A screen is one chunk, which has been compressed already, perhaps by a worker."""
    dataset = group.create_dataset("observations", (count, *shape), np.uint8, chunks=(1, *shape), compression="gzip")
    for index, screen in enumerate(islice(screens, count)):
        dataset.id.write_direct_chunk((index, *(0 for _ in shape)), screen)


def _pieces(values: Iterator[Any]) -> Iterator[tuple[int, list[Any]]]:
    """Each with the number of its first value, whose size stands for all."""
    size = rows_in_a_piece(_size(first := next(values)))
    return ((number * size, some) for number, some in enumerate(in_lists(chain([first], values), size)))


def _size(value: Any) -> int:
    if isinstance(value, dict | tuple | list):
        return sum(map(_size, value.values() if isinstance(value, dict) else value))
    return len(value) if isinstance(value, str) else getattr(value, "nbytes", 8)


def _within(space: Space, values: Any, place: str, note: Callable[[str], None]) -> Any:
    """Minari cannot read a key that the space lacks."""
    if isinstance(space, spaces.Tuple):
        return tuple(_within(item, values[index], f"{place}[{index}]", note) for index, item in enumerate(space.spaces))
    if not isinstance(space, spaces.Dict):
        return values
    for key in (key for key in values if key not in space.spaces):
        note(f"{place}[{key!r}] is left out, as its space has no such key")
    return {key: _within(item, values[key], f"{place}[{key!r}]", note) for key, item in space.items()}
