"""Writing episodes in Minari's HDF5 layout. Its own writer neither compresses nor streams."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from gymnasium import spaces

from observerbench.datasets.foreign.notes import Notes
from observerbench.datasets.minari.attributes import label_attributes, own_reset_attributes, reset_attributes
from observerbench.datasets.minari.columns import put
from observerbench.datasets.minari.info_rows import InfoRows
from observerbench.datasets.minari.infos import write_infos
from observerbench.datasets.minari.spec_checks import agent_got_other_rewards
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recorder.spaces import Space, Spaces
from observerbench.replay.arrays.assembly import assemble, part_steps
from observerbench.replay.arrays.atari import GamePart
from observerbench.replay.arrays.contents import contents_of
from observerbench.replay.arrays.spaces import as_arrays
from observerbench.replay.arrays.stored_steps import gives_agent_rewards
from observerbench.replay.arrays.transitions import Transitions
from observerbench.replay.arrays.views import ENV, TAKERS
from observerbench.replay.atari.screens import PIXELS
from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.replay.episodes.unwrapped import own_parts
from observerbench.replay.options import MakeEnv
from observerbench.schemas.credentials import Redaction
from observerbench.storage.scan import Integers


class EpisodeWriter:
    """Writes each part of an episode as one Minari episode. For pixels, `screens` are those of all the episodes."""

    def __init__(
        self,
        file: Any,
        kind: str,
        shared: Spaces,
        screens: Iterator[bytes],
        redaction: Redaction,
        make_env: MakeEnv | None,
    ) -> None:
        self._redaction, self._make_env = redaction, make_env
        self.episodes = self.steps = 0
        self.notes = Notes()
        self._file, self._kind, self._spaces, self._screens = file, kind, shared, screens

    def write(self, episodes: EpisodeIndex, progress: Callable[[int], None]) -> None:
        assembled = assemble(episodes, self._kind, self._observe, make_env=self._make_env)
        chunks = (own for chunk in assembled for own in chunk.closed().by_part())
        reshaped = np.zeros(len(episodes), bool)
        if self._kind != ENV and not gives_agent_rewards(episodes.log, self._kind):
            reshaped = agent_got_other_rewards(episodes)
        for place, episode in enumerate(episodes):
            note = partial(self.notes.add, episode=episode.id)
            if parts := part_steps(episode, self._kind):
                self._write_episode(episode, parts, chunks, note)
            else:
                note(f"the {TAKERS[self._kind]} took no step, so nothing is exported")
            if reshaped[place]:
                note("the rewards are the environment's own. For those that the agent got: --observations agent")
            progress(len(episode))

    def _observe(self, part: GamePart) -> Iterator[Any]:
        return islice(self._screens, len(part) + 1) if self._kind in PIXELS else part.observations()

    def _write_episode(
        self, episode: EpisodeLog, parts: list[Integers], chunks: Iterator[Transitions], note: Callable[[str], None]
    ) -> None:
        """Write a group for each part, which has these steps, and whose transitions are the next of `chunks`."""
        infos, resets = InfoRows(episode, self._kind, parts, note), self._resets(episode, note)
        if self._kind == ENV:
            infos.note_shifts()
        for number, steps in enumerate(parts):
            # An order of creation also lifts HDF5's limit of 64 KiB on an attribute.
            group = self._file.create_group(f"episode_{self.episodes}", track_order=True)
            group.attrs.update(
                id=self.episodes, total_steps=len(steps), episode_id=episode.id, split=episode.start.split
            )
            labels = label_attributes(episode, self._redaction, note)
            group.attrs.update(labels | ({"part": number} if len(parts) > 1 else {}))
            group.attrs.update(next(resets, {}))
            for chunk in chunks:
                self._write_transitions(group, chunk, len(steps), note)
                if chunk.is_last[-1]:
                    break
            write_infos(group, partial(infos.rows, number), len(steps) + 1, note)
            self.episodes, self.steps = self.episodes + 1, self.steps + len(steps)

    def _resets(self, episode: EpisodeLog, note: Callable[[str], None]) -> Iterator[dict[str, Any]]:
        """Yield the attributes of each part's reset, for as long as the log knows one."""
        if self._kind == ENV and contents_of(episode).has_own_calls():
            yield from (own_reset_attributes(episode, part.reset, self._redaction, note) for part in own_parts(episode))
        else:
            yield reset_attributes(episode.start, self._redaction, note)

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


def _write_screens(group: Any, shape: tuple[int, ...], first: int, screens: list[bytes]) -> None:
    """Write screens from number `first` on. Each is one chunk, which has been compressed, perhaps by a worker."""
    if not first:
        group.create_dataset("observations", shape, np.uint8, chunks=(1, *shape[1:]), compression="gzip")
    dataset = group["observations"]
    for number, screen in enumerate(screens, first):
        dataset.id.write_direct_chunk((number, *(0 for _ in shape[1:])), screen)


def _within(space: Space, values: Any, place: str, note: Callable[[str], None]) -> Any:
    """Return the values without the keys that their space lacks, as Minari cannot read those."""
    if isinstance(space, spaces.Tuple):
        return tuple(_within(item, values[index], f"{place}[{index}]", note) for index, item in enumerate(space.spaces))
    if not isinstance(space, spaces.Dict):
        return values
    for key in (key for key in values if key not in space.spaces):
        note(f"{place}[{key!r}] is left out, as its space has no such key")
    return {key: _within(item, values[key], f"{place}[{key!r}]", note) for key, item in space.items()}
