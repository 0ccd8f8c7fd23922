"""Replaying a vector environment that has no copies of its own, so that it replays only as a whole."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from typing import cast

import numpy as np
from gymnasium.vector import AutoresetMode

from observerbench.recorder.runs.copies import logged_resets
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recorder.workers.execution import Progress, no_progress
from observerbench.replay.comparers.vector import RecordedRows, Tick, VectorComparer
from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.replay.episodes.kind import kind_of
from observerbench.replay.episodes.reader import read_by_tick
from observerbench.replay.episodes.stored import Values
from observerbench.replay.loop import Command, ResetCommand, StepCommand, replay, replay_all
from observerbench.replay.options import ReplayOptions
from observerbench.replay.simulators.rebuild import fresh_vector
from observerbench.replay.simulators.vector import CopyOfVector, VectorInputs, VectorSimulator
from observerbench.replay.values.stored import STEP_COLUMNS, given_actions, index_of_copies
from observerbench.replay.values.withheld import unless_withheld
from observerbench.replay.verdict import MATCH, Verdict, diverged_at, verdict_of
from observerbench.schemas.environment import Vector
from observerbench.schemas.errors import CannotVerifyError, ObenchError
from observerbench.storage.scan import Integers

_AS_A_WHOLE = "Replayed in order, with its whole vector environment."
_MATCHED = MATCH.noting(_AS_A_WHOLE)
_OTHERS_MISSING = Verdict(
    "cannot_verify",
    detail="Its vector environment replays only as a whole, and other episodes of that are missing. "
    "Export or import the whole run.",
)


def check_whole_vector(
    chosen: EpisodeIndex, stops: Integers, options: ReplayOptions, progress: Progress = no_progress
) -> list[Verdict]:
    """Check episodes of one vector environment, given in their order, each up to its step in `stops`."""
    with closing(VectorReplay(chosen, stops, options)) as whole:
        verdicts: list[Verdict | None] = [None] * len(whole.episodes)
        left, of_the_rest = len(chosen), _OTHERS_MISSING

        def keep_verdicts() -> int:
            reached = whole.comparer.take_verdicts()
            for place, verdict in reached.items():
                if verdict is MATCH:
                    verdicts[place] = _MATCHED
                else:
                    verdicts[place] = unless_withheld(verdict, whole.episodes[place], options).noting(_AS_A_WHOLE)
            progress(int(whole.stops[list(reached)].sum()))
            return len(reached)

        try:
            for _ in replay(whole.simulator, whole.commands(), whole.comparer):
                left -= keep_verdicts()
                if not left:
                    break
        except ObenchError as error:
            of_the_rest = verdict_of(error)
        except Exception as error:
            detail = f"The vector environment raised {type(error).__name__}: {error}"
            of_the_rest = Verdict("cannot_verify", detail=detail)
        keep_verdicts()
    return [verdicts[place] or of_the_rest for place in whole.chosen_places.tolist()]


def vector_positions(
    episode: EpisodeLog, options: ReplayOptions, render_mode: str | None, stack: ExitStack
) -> Iterator[CopyOfVector]:
    """Yield the episode's copy before each of its steps, and after the last. `stack` closes it.

    This raises `DivergedError` where the trajectory differs, and stops early if the log lacks other episodes.
    """
    only = EpisodeIndex.of([episode])
    whole = stack.enter_context(closing(VectorReplay(only, np.array([len(episode)]), options, render_mode)))
    copy = CopyOfVector(whole.simulator, only.copies.item() - whole.first_copy)
    comparer = whole.comparer.of_episode(whole.chosen_places.item())
    commands, first_tick = whole.commands(), only.ticks.item()
    replay_all(whole.simulator, _through_resets_of(first_tick, commands), whole.comparer)
    if whole.comparer.reached != first_tick:
        return
    steps = replay(whole.simulator, commands, whole.comparer)
    for step in range(len(episode) + 1):
        if step and next(steps, None) is None:
            return
        if comparer.first is not MATCH:
            raise diverged_at(episode.id, None if comparer.differs_at_reset else comparer.first.step)
        yield copy


class VectorReplay:
    """All the episodes of one vector environment, with a fresh simulator and a comparer for those that are chosen.

    `chosen_places` are the places of those among `episodes`.
    """

    def __init__(
        self, chosen: EpisodeIndex, stops: Integers, options: ReplayOptions, render_mode: str | None = None
    ) -> None:
        first = chosen[0]
        kind = kind_of(first)
        vector = cast(Vector, kind.vector)
        if vector.size != len(kind.copies):
            raise first.damage("its run does not describe its vector environment")
        if chosen.ticks.min() < 0:
            raise CannotVerifyError(
                "Its vector environment answered a batch at a time, in an order that timing decided."
            )
        self.first_copy = kind.copies.start
        self.episodes = _with_the_others(chosen, kind.copies)
        self.chosen_places = self.episodes.numbers.searchsorted(chosen.numbers)
        self.stops = np.zeros(len(self.episodes), np.int64)
        self.stops[self.chosen_places] = stops
        self.comparer = VectorComparer(self.episodes, kind, options.ignored_info(first.run))
        env = fresh_vector(kind.environment, vector.size, options.make_env, render_mode)
        self.simulator = VectorSimulator(env, same_step=vector.autoreset == AutoresetMode.SAME_STEP.value)

    def close(self) -> None:
        self.simulator.close()

    def commands(self) -> Iterator[Command]:
        """Yield a reset and a step for each tick, for as long as the log has an action for each copy that needs one."""
        resets, number = logged_resets(self.episodes.log), 0
        for chunk in read_by_tick(self.episodes, STEP_COLUMNS):
            ticks = self.episodes.ticks[chunk.places] + chunk.steps
            copies = self.episodes.copies[chunk.places] - self.first_copy
            recorded, actions = RecordedRows(chunk, copies, self.stops), _one_array(given_actions(chunk))
            while number <= ticks[-1]:  # a tick has no rows if every copy spent it on a reset
                rows = slice(*ticks.searchsorted((number, number + 1)).tolist())
                tick = Tick(number, recorded, rows)
                yield ResetCommand(resets.get((self.first_copy, number), ()), recorded=tick)
                needs_action = ~self.simulator.resetting
                needs_action[copies[rows]] = False
                if needs_action.any():
                    return
                yield StepCommand(VectorInputs(copies[rows], actions[rows]), recorded=tick)
                number += 1


def _with_the_others(chosen: EpisodeIndex, copies: range) -> EpisodeIndex:
    """Index the chosen episodes together with all the others of these copies that have a tick."""
    others = np.setdiff1d(
        index_of_copies(chosen.log, chosen.run_id, copies).numbers, chosen.numbers, assume_unique=True
    )
    if not len(others):
        return chosen
    numbers = np.concatenate([chosen.numbers, others])
    lengths = np.concatenate([chosen.lengths, np.full(len(others), -1)])
    order = numbers.argsort()
    episodes = EpisodeIndex(chosen.log, chosen.run_id, numbers[order], lengths[order])
    return episodes.take(episodes.ticks >= 0)


def _one_array(actions: Values) -> np.ndarray:
    """Return the actions as an array of numbers or, if they are nested, of objects."""
    arrays: np.ndarray = (actions if isinstance(actions.arrays, np.ndarray) else Values.of(actions.tolist())).arrays
    return arrays


def _through_resets_of(tick: int, commands: Iterator[Command]) -> Iterator[Command]:
    """Yield the commands up to that tick's resets, and leave its step and the rest in `commands`."""
    for command in commands:
        yield command
        if isinstance(command, ResetCommand) and command.recorded.number == tick:
            return
