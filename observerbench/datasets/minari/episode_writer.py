"""Episodes in Minari's HDF5 layout. Its own writer neither compresses nor streams."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from itertools import chain, islice
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from observerbench.datasets.foreign.episode import leaves, place_of
from observerbench.datasets.foreign.notes import Notes
from observerbench.datasets.minari.attributes import label_attributes, reset_attributes
from observerbench.datasets.minari.columns import put
from observerbench.datasets.minari.infos import Row, write_infos
from observerbench.datasets.minari.names import EXTRAS, PRESENT, escaped
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recorder.spaces import Space, Spaces
from observerbench.replay.arrays.assembly import Transitions, assemble, part_steps
from observerbench.replay.arrays.games import AGENT, GamePart
from observerbench.replay.arrays.spaces import as_arrays
from observerbench.replay.atari.screens import PIXELS
from observerbench.replay.episodes.extras import extras_by_step
from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.replay.episodes.kind import kind_of
from observerbench.replay.episodes.values import stored_infos
from observerbench.schemas.credentials import Redaction
from observerbench.schemas.events import STEP_TABLES
from observerbench.storage.scan import Integers


class EpisodeWriter:
    """Each part of an episode becomes one of Minari's. `screens` are those of all the episodes, if of pixels."""

    def __init__(self, file: Any, kind: str, shared: Spaces, screens: Iterator[bytes], redaction: Redaction) -> None:
        self._redaction = redaction
        self.episodes = self.steps = 0
        self.notes = Notes()
        self._file, self._kind, self._spaces, self._screens = file, kind, shared, screens

    def write(self, episodes: EpisodeIndex, progress: Callable[[int], None]) -> None:
        chunks = (own for chunk in assemble(episodes, self._kind, self._observe) for own in chunk.closed().by_episode())
        reshaped = _agent_got_other_rewards(episodes)
        for place, episode in enumerate(episodes):
            note = partial(self.notes.add, episode=episode.id)
            parts = part_steps(episode, self._kind)
            if not parts:
                note("the agent took no step, so nothing is exported")
            if self._kind != AGENT and reshaped[place]:
                note("the rewards are the environment's own. For those that the agent got: --observations agent")
            self._write_episode(episode, parts, chunks, note)
            progress(len(episode))

    def _observe(self, part: GamePart) -> Iterator[Any]:
        return islice(self._screens, len(part) + 1) if self._kind in PIXELS else part.observations()

    def _write_episode(
        self, episode: EpisodeLog, parts: list[Integers], chunks: Iterator[Transitions], note: Callable[[str], None]
    ) -> None:
        """Write a group for each part, which has these steps, and whose transitions are the next of `chunks`."""
        infos = _InfoRows(episode, note)
        for number, steps in enumerate(parts):
            # An order of creation also lifts HDF5's limit of 64 KiB on an attribute.
            group = self._file.create_group(f"episode_{self.episodes}", track_order=True)
            group.attrs.update(
                id=self.episodes, total_steps=len(steps), episode_id=episode.id, split=episode.start.split
            )
            labels = label_attributes(episode, self._redaction, note)
            group.attrs.update(labels | ({"part": number} if len(parts) > 1 else {}))
            if number == 0:
                group.attrs.update(reset_attributes(episode, self._redaction, note))
            for chunk in chunks:
                self._write_transitions(group, chunk, len(steps), note)
                if chunk.is_last[-1]:
                    break
            write_infos(group, partial(infos.rows, steps), len(steps) + 1, note)
            self.episodes, self.steps = self.episodes + 1, self.steps + len(steps)

    def _write_transitions(self, group: Any, chunk: Transitions, length: int, note: Callable[[str], None]) -> None:
        first, (observation_space, action_space) = int(chunk.ages[0]), self._spaces
        frames = chunk.frames if chunk.is_last[-1] else chunk.frames.take(slice(-1))  # the next chunk repeats the last
        if self._kind in PIXELS:
            _write_screens(group, (length + 1, *(observation_space.shape or ())), first, frames.tolist())
        else:
            observations = _within(observation_space, as_arrays(observation_space, frames), "observations", note)
            put(group, {"observations": observations}, first, length + 1)
        outcomes = {
            "actions": _within(action_space, as_arrays(action_space, chunk.actions), "actions", note),
            "rewards": chunk.rewards,
            "terminations": chunk.terminations,
            "truncations": chunk.truncations,
        }
        put(group, outcomes, first, length)


class _InfoRows:
    """An episode's infos and extras, as a row for each observation of a part."""

    def __init__(self, episode: EpisodeLog, note: Callable[[str], None]) -> None:
        self._episode, self._note = episode, note
        self._extras = {escaped(name): values for name, values in extras_by_step(episode).items()}
        self._infos = {"env_steps": self._stored, "atari_steps": self._holds}[kind_of(episode).step_table]

    def rows(self, of_steps: Integers) -> Iterator[Row]:
        steps = of_steps.tolist()
        for step, info in zip([None, *steps], self._infos(steps), strict=True):
            extras = {name: values[step] for name, values in self._extras.items() if step in values}
            yield dict(chain(leaves(info), leaves(extras, (EXTRAS,))))

    def _stored(self, steps: list[int]) -> Iterator[dict[Any, Any]]:
        return map(self._checked, stored_infos(self._episode))

    def _holds(self, steps: list[int]) -> Iterator[dict[Any, Any]]:
        """Yield the one info that a game's log has: for how many frames each action was held."""
        return ({"hold_frames": hold} for hold in (0, *(self._hold_frames[step] for step in steps)))

    @cached_property
    def _hold_frames(self) -> list[int]:
        return list(self._episode.column("hold_frames"))

    def _checked(self, info: Any) -> dict[Any, Any]:
        if not isinstance(info, Mapping):
            self._note("an info is left out, as it is not a dictionary")
            return {}
        for key in info.keys() & {EXTRAS, PRESENT}:
            self._note(f"{place_of('info', (key,))} is left out, as an export has its own use for that key")
        return {key: value for key, value in info.items() if key not in (EXTRAS, PRESENT)}


def _agent_got_other_rewards(episodes: EpisodeIndex) -> NDArray[np.bool_]:
    differs = np.zeros(len(episodes), bool)
    for table in STEP_TABLES:
        for rows, places in episodes.scan(table, ["reward", "agent_reward"]):
            own, got = rows["reward"].to_numpy(), rows["agent_reward"].to_numpy()
            differs[places[(got != own) & ~np.isnan(got)]] = True
    return differs


def _write_screens(group: Any, shape: tuple[int, ...], first: int, screens: list[bytes]) -> None:
    """Write screens from number `first` on. Each is one chunk, which has been compressed, perhaps by a worker."""
    if not first:
        group.create_dataset("observations", shape, np.uint8, chunks=(1, *shape[1:]), compression="gzip")
    dataset = group["observations"]
    for number, screen in enumerate(screens, first):
        dataset.id.write_direct_chunk((number, *(0 for _ in shape[1:])), screen)


def _within(space: Space, values: Any, place: str, note: Callable[[str], None]) -> Any:
    """Minari cannot read a key that the space lacks."""
    if isinstance(space, spaces.Tuple):
        return tuple(_within(item, values[index], f"{place}[{index}]", note) for index, item in enumerate(space.spaces))
    if not isinstance(space, spaces.Dict):
        return values
    for key in (key for key in values if key not in space.spaces):
        note(f"{place}[{key!r}] is left out, as its space has no such key")
    return {key: _within(item, values[key], f"{place}[{key!r}]", note) for key, item in space.items()}
