"""A wrapped environment's part in its run: its copies' numbers, their episodes' identities, and its count of steps."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

from observerbench.recorder.runs.extras import ExtraValue
from observerbench.recorder.wrapper.board import Place
from observerbench.recorder.wrapper.live_run import LiveRun
from observerbench.schemas.environment import Environment, ResetCall
from observerbench.schemas.events.base import now
from observerbench.schemas.events.episodes import AtariStart, EnvStart, EpisodeStarted, Split, episode_id_of, split_of
from observerbench.schemas.events.runs import EnvironmentAttached, EnvironmentReset


class Reset(NamedTuple):
    """A copy's reset, kept until a step makes it an episode. `automatic` is whether a step did it."""

    seed: int | None
    env: EnvStart | None = None
    atari: AtariStart | None = None
    automatic: bool = False


class Seat:
    """`slot` is its own on the board. `descriptions` are of its copies, and are written with its first event."""

    def __init__(
        self, run: LiveRun, slot: int, descriptions: Sequence[Environment], *, described: bool = False
    ) -> None:
        self.run = run
        self.steps = 0
        self._slot = slot
        self._descriptions = descriptions
        self._described = described
        self._games = [description.game for description in descriptions]
        self._ordinals = [0] * len(descriptions)
        self._splits: list[Split] = [run.split or "train"] * len(descriptions)
        self._serial = 0

    @cached_property
    def place(self) -> Place:
        """Asking fixes it, and writes down what the copies are."""
        place = self.run.board.place(self._slot)
        first, events = place.env_index, []
        for description, same in groupby([] if self._described else self._descriptions, Environment.encode):
            copies = list(same)
            events.append(EnvironmentAttached(self.run.id, first, len(copies), description, copies[0].rom_sha256))
            first += len(copies)
        if events:
            self.run.writer.append(*events)
        return place

    @property
    def is_described(self) -> bool:
        """Whether the log has the description of its copies."""
        return "place" in vars(self)

    def note_seed(self, copy: int, seed: int | None) -> None:
        """An unseeded episode continues the last seed's randomness, and so its split."""
        if seed is not None and self.run.split is None:
            self._splits[copy] = split_of(seed)

    def starts(self, resets: Mapping[int, Reset], tick: int | None = None) -> Iterator[tuple[int, EpisodeStarted]]:
        """The start of each copy's next episode."""
        run, first = self.run, self.place.env_index
        labels = run.board.labels()
        for index, (copy, reset) in enumerate(resets.items(), run.board.new_episodes(len(resets))):
            identity = episode_id_of(run.id, index), 0, run.id, index, self._games[copy], reset.seed, self._splits[copy]
            ordinal = self._ordinals[copy]
            self._ordinals[copy] += 1
            yield (
                copy,
                EpisodeStarted(
                    *identity,
                    atari=reset.atari,
                    env=reset.env,
                    labels=labels,
                    env_index=first + copy,
                    ordinal=ordinal,
                    automatic=reset.automatic or None,
                    tick=tick,
                ),
            )

    def unstepped(self, copy: int, reset: Reset) -> Callable[[], EnvironmentReset]:
        """Gives the event for a reset that no step followed. The copy may have no number until its first step."""
        assert reset.env is not None
        call = ResetCall(reset.seed, reset.env.options, reset.env.generator, reset.env.emulator_state, reset.automatic)
        ordinal = self._ordinals[copy]
        return lambda: EnvironmentReset(self.run.id, self.place.env_index + copy, ordinal, call.encode())

    def extras(self) -> dict[str, list[ExtraValue]]:
        """What was logged for this step: for each name, an item for each copy of the vector."""
        self._serial, extras = self.run.board.take_extras(self.place, self._serial)
        return extras

    def count(self, steps: int) -> None:
        self.steps += steps
        self.run.board.set_steps(self._slot, self.steps)

    def stamp(self, agent_return: float) -> dict[str, Any]:
        """The fields that an episode's end has from the run. A wrapper in mid-stack cannot know the agent's return."""
        known = agent_return if self.run.split is not None else None
        return {"agent_return": known, "global_step": self.run.board.global_step(), "ended_at": now()}

    def leave(self) -> None:
        self.run.board.remove(self._slot)
