"""What plays the samples of a branch, and the loop of those that play in a live environment."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import Any, NamedTuple

import gymnasium

from observerbench.recorder.adapters.env_recording import EnvRecording
from observerbench.recorder.adapters.standing import can_redraw
from observerbench.recorder.live.run import LiveGroup, LiveRun
from observerbench.recorder.policy import Policy, as_policy, checked_answer, policy_seed, predicted
from observerbench.recorder.runs.extras import as_one_row
from observerbench.replay.episodes.lineage import BranchPoint
from observerbench.replay.options import RootView
from observerbench.replay.replayers.base import Replayer
from observerbench.schemas.errors import InputError, StorageError
from observerbench.schemas.events.episodes import episode_id_of

ONLY_FROM_ITS_PARENT = "it is a branch, which goes on from its parent"
"""The obstacle in the description of a branch's environment."""

Ask = Callable[[Any, Any], Any]
"""Turns an observation and an action space into the policy's action."""


class BranchSample(NamedTuple):
    """One episode to play. Its `seed` is None if it keeps the environment's own randomness."""

    number: int
    seed: int | None
    policy: Policy
    max_steps: int | None

    def reset_policy(self) -> None:
        if reset := getattr(self.policy, "reset", None):
            reset(policy_seed(self.seed or 0))


class Player(ABC):
    """Plays and records samples from one `point` of a parent, which is in that one's step `parent_step`.

    Making one reaches the point, or raises why that cannot be done.
    """

    rom_sha256: str | None = None

    def __init__(self, replayer: Replayer, point: BranchPoint) -> None:
        self.parent, self.point = replayer.episode, point
        self.parent_step = point.step
        if point.observations == "env":
            rows = replayer.own_rows()
            self.parent_step = rows.item(point.step) if point.step < len(rows) else len(self.parent)
        if self.parent_step == len(self.parent) and self.parent.finished:
            raise nothing_to_play(point)

    @staticmethod
    def policy_of(given: Any) -> Policy:
        """Return what the user gave as a policy, or raise `InputError`."""
        return as_policy(given)

    def check_redraws(self) -> None:  # noqa: B027
        """Raise `InputError` if a sample cannot have fresh randomness."""

    def settings(self) -> dict[str, object]:
        """Return what the run's settings must hold for its episodes to be read."""
        return {}

    @abstractmethod
    def play(self, run: LiveRun, sample: BranchSample) -> None:
        """Record one sample as the run's next episode."""

    def close(self) -> None:  # noqa: B027
        """Let go of what no sample has used."""


class LivePlayer(Player):
    """Restores an environment for each sample, and records it as a user's own loop would be."""

    def __init__(self, replayer: Replayer, point: BranchPoint) -> None:
        super().__init__(replayer, point)
        self._replayer = replayer
        self._unused = [self._restore()]

    @abstractmethod
    def _record(self, env: Any, run: LiveRun) -> "LiveBranch":
        """Begin to record an environment that stands at the point."""

    def check_redraws(self) -> None:
        if not can_redraw(self._unused[0]):
            raise InputError(
                f"{self.parent.start.game} keeps its randomness in compiled code, where it cannot be drawn afresh. "
                "A branch of it has just one sample."
            )

    def play(self, run: LiveRun, sample: BranchSample) -> None:
        with closing(self._unused.pop() if self._unused else self._restore()) as env:
            branch = self._record(env, run)
            with closing(branch.group):
                branch.group.set_split(self.parent.start.split)
                branch.play(sample)

    def close(self) -> None:
        for env in self._unused:
            env.close()

    def _restore(self) -> Any:
        return self._replayer.root_at(self.point.step, RootView(own_steps=self.point.observations == "env"))


class LiveBranch(ABC):
    """One sample in an environment that is being recorded as the `group`."""

    def __init__(self, env: Any, group: LiveGroup) -> None:
        self.env, self.group = env, group

    @abstractmethod
    def _begin(self, sample: BranchSample) -> None:
        """Make the reset that stays at the point."""

    @abstractmethod
    def _step(self, ask: Ask) -> bool:
        """Take a step, and return whether it ended the episode."""

    def play(self, sample: BranchSample) -> None:
        self._begin(sample)
        recorder = self.group.recorder
        assert recorder is not None
        step, is_over = 0, False
        try:
            sample.reset_policy()
            while not (is_over or step == sample.max_steps):
                is_over = self._step(partial(self._ask, sample, step))
                step += 1
        except StorageError:
            raise
        except BaseException as error:
            with suppress(StorageError):
                recorder.begin()  # an episode that fails at its first step is kept, to hold the error
                recorder.close(error)
            raise
        recorder.end("truncated" if is_over else "step_limit")  # a game goes on after its agent's episode

    def _ask(self, sample: BranchSample, step: int, observation: Any, space: Any) -> Any:
        """Return the policy's action, and keep whatever else it answered for the coming step."""
        run, policy = self.group.run, sample.policy
        episode_id = episode_id_of(run.id, sample.number)
        action, _, extras, predictions = checked_answer(policy.act(observation), space, policy, episode_id, step)
        self.group.extras = as_one_row(extras)
        if predictions:
            run.writer.append(*(predicted(each, run.id, episode_id, step, policy.name) for each in predictions))
        return action


class GymnasiumBranch(LiveBranch):
    """A sample in a Gymnasium environment."""

    def __init__(self, env: gymnasium.Env[Any, Any], recording: EnvRecording) -> None:
        super().__init__(env, recording.group)
        self._recording = recording
        self._observation: Any = None

    def _begin(self, sample: BranchSample) -> None:
        self._observation, _ = self._recording.reset(sample.seed, None)

    def _step(self, ask: Ask) -> bool:
        action = ask(self._observation, self.env.action_space)
        self._observation, _, terminated, truncated, _ = self._recording.step(action)
        return bool(terminated or truncated)


def nothing_to_play(point: BranchPoint) -> InputError:
    return InputError(
        f"Episode {point.parent_episode_id} is over at step {point.step}, so nothing can be played from there. "
        "Choose an earlier step."
    )
