"""Playing a vector environment that has no copies of its own, so that it replays only as a whole."""

from collections import deque
from collections.abc import Iterator
from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass
from itertools import count
from typing import Any, cast

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import concatenate, create_empty_array

from observerbench.recorder.runs.copies import attachment_of, copy_of, episodes_of_copies, logged_resets
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recorder.runs.value_rows import Stepped
from observerbench.recorder.runs.values import ValueStep, env_start, value_steps
from observerbench.recorder.workers.execution import Progress, no_progress
from observerbench.recorder.wrapper.ale_answers import AleAnswers, with_true_finals
from observerbench.recorder.wrapper.batches import gymnasium_step, reset_copies, split_infos
from observerbench.recorder.wrapper.generators import restore_generator
from observerbench.recorder.wrapper.spaces import item_of
from observerbench.recorder.wrapper.vector_api import is_ale_vector
from observerbench.replay.options import ReplayOptions
from observerbench.replay.simulators.environment.checks import Chosen, required_description
from observerbench.replay.simulators.environment.comparing import Comparer
from observerbench.replay.simulators.environment.player import ignored_info
from observerbench.replay.simulators.environment.rebuild import fresh_environment
from observerbench.replay.simulators.environment.withheld import unless_withheld
from observerbench.replay.verdict import Verdict, verdict_of
from observerbench.schemas.credentials import with_own_home
from observerbench.schemas.environment import Environment, ResetCall
from observerbench.schemas.errors import CannotVerifyError, InputError, ObenchError
from observerbench.schemas.values import decode


@dataclass
class _Playing:
    episode: EpisodeLog
    steps: Iterator[tuple[int, ValueStep]]
    comparer: Comparer


class WholePlayer:
    """Plays all the episodes of the vector environment that `episode` is of. The caller closes `env`."""

    def __init__(
        self, episode: EpisodeLog, described: Environment, options: ReplayOptions, render_mode: str | None = None
    ) -> None:
        attached = attachment_of(episode)
        if attached is None or described.vector is None:
            raise episode.damage("its run does not describe its vector environment")
        if episode.start.tick is None:
            raise CannotVerifyError(
                "Its vector environment answered a batch at a time, in an order that timing decided."
            )
        self.env = fresh_environment(described, options.make_env, render_mode)
        self._ale_answers = AleAnswers(described.vector.size) if is_ale_vector(self.env) else None
        self.first, self._size = attached.env_index, described.vector.size
        self._log, self._described = episode.log, described
        self._same_step = described.vector.autoreset == AutoresetMode.SAME_STEP.value
        self._ignored = ignored_info(episode, options)
        self._playing: dict[int, _Playing] = {}
        self._after_reset: dict[int, tuple[Any, Any]] = {}
        self._resetting: set[int] = set()
        self._actions: list[Any] = [None] * self._size

    def positions(self) -> Iterator[tuple[EpisodeLog, int, Comparer]]:
        """Each episode before each of its steps and after its last, for as long as the log has all that it takes."""
        waiting = deque(episodes_of_copies(self._log, range(self.first, self.first + self._size)))
        for tick in count():
            for call in logged_resets(self._log).get((self.first, tick), []):
                self._reset(call)
            while waiting and waiting[0].start.tick == tick:
                yield self._begin(waiting.popleft())
            steps = {copy: found for copy, one in self._playing.items() if (found := next(one.steps, None))}
            if len(steps.keys() | self._resetting) < self._size:
                return
            for copy, (_, stored) in steps.items():
                self._actions[copy] = stored.env_action
            for copy, result in self.step().items():
                playing = self._playing[copy]
                playing.comparer.step(*steps[copy], result, None)
                yield playing.episode, steps[copy][0] + 1, playing.comparer

    def step(self) -> dict[int, Stepped]:
        """What each copy that was not resetting returns. A resetting one is given its last action again."""
        space = self.env.single_action_space
        observations, rewards, terminated, truncated, infos = self.env.step(
            concatenate(space, self._actions, cast(Any, create_empty_array(space, self._size)))
        )
        batch = gymnasium_step((observations, rewards, terminated, truncated, infos), same_step=self._same_step)
        if self._ale_answers is not None:
            batch = with_true_finals(batch, self._ale_answers.received(batch.infos))
        resetting, self._resetting, results = self._resetting, set(), {}
        for copy in range(self._size):
            seen = deepcopy((item_of(self.env.single_observation_space, observations, copy), batch.info(copy)))
            # A copy that ends may play on, as under ALE's life_loss_info. Its next episode then begins here.
            if copy in resetting or terminated[copy] or truncated[copy]:
                self._after_reset[copy] = seen
            if copy not in resetting:
                observation, info = batch.finals.get(copy, seen)
                results[copy] = observation, rewards[copy], terminated[copy], truncated[copy], info
                if (terminated[copy] or truncated[copy]) and not self._same_step:
                    self._resetting.add(copy)
        return results

    def act(self, copy: int, action: Any) -> Stepped:
        """One more step, in which only that copy's action is new."""
        self._actions[copy] = action
        return self.step()[copy]

    def _reset(self, call: ResetCall) -> None:
        if call.generator is not None:
            restore_generator(self.env, call.generator)
        elif not self._after_reset and (call.seed is None or self._leaves_ale_unseeded(call)):
            raise CannotVerifyError("Its vector environment was first reset without a seed, and shows no generator.")
        options = with_own_home(decode(call.options))
        copies = reset_copies(options, self._size)
        observations, infos = self.env.reset(seed=call.seed, options=options)
        split = split_infos(infos, self._size)
        if self._ale_answers is not None:
            self._ale_answers.received(split)
        for copy in copies:
            self._after_reset[copy] = deepcopy(
                (item_of(self.env.single_observation_space, observations, copy), split[copy] if split else {})
            )
            self._playing.pop(copy, None)
            self._resetting.discard(copy)

    def _leaves_ale_unseeded(self, call: ResetCall) -> bool:
        """Whether the call gives any of ALE's copies a negative seed, which ALE takes for none."""
        return self._ale_answers is not None and bool(np.min(call.seed) < 0)

    def _begin(self, episode: EpisodeLog) -> tuple[EpisodeLog, int, Comparer]:
        copy, comparer = copy_of(episode) - self.first, Comparer(self._described, self._ignored)
        if copy not in self._after_reset:
            raise episode.damage("no reset came before it")
        self._resetting.discard(copy)
        comparer.reset(env_start(episode), *self._after_reset[copy])
        self._playing[copy] = _Playing(episode, enumerate(value_steps(episode)), comparer)
        return episode, 0, comparer


class CopyOfWhole(gymnasium.Env[Any, Any]):
    """One copy of such a vector environment, to step until its episode ends."""

    def __init__(self, player: WholePlayer, copy: int) -> None:
        self._player, self._copy = player, copy
        self.observation_space, self.action_space = player.env.single_observation_space, player.env.single_action_space
        self.render_mode = player.env.render_mode
        self._over = False

    def render(self) -> Any:
        return self._player.env.render()[self._copy]

    def step(self, action: Any) -> Stepped:
        if self._over:
            raise InputError("The episode is over. Call env_at again for another.")
        result = self._player.act(self._copy, action)
        self._over = bool(result[2] or result[3])
        return result

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        raise InputError("One copy of this vector environment cannot be reset alone. Call env_at again.")

    def close(self) -> None:
        self._player.env.close()


def check_whole_vector(chosen: Chosen, options: ReplayOptions, progress: Progress = no_progress) -> dict[str, Verdict]:
    stops, verdicts = {episode.id: stop for episode, stop in chosen}, {}
    player = WholePlayer(chosen[0][0], required_description(chosen[0][0]), options)
    left = Verdict(
        "cannot_verify",
        detail="Its vector environment replays only as a whole, and other episodes of that are missing. "
        "Export or import the whole run.",
    )
    with closing(player.env):
        try:
            for episode, step, comparer in player.positions():
                if stops.get(episode.id) == step or (episode.id in stops and comparer.trajectory is not None):
                    progress(stops.pop(episode.id))
                    verdicts[episode.id] = unless_withheld(comparer.verdict, episode, options).noting(
                        "Replayed in order, with its whole vector environment."
                    )
                if not stops:
                    break
        except ObenchError as error:
            left = verdict_of(error)
        except Exception as error:
            left = Verdict("cannot_verify", detail=f"The vector environment raised {type(error).__name__}: {error}")
    return verdicts | dict.fromkeys(stops, left)
