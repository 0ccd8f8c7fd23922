"""The recording loop: ask the policy, play the step, append it to the journal."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from observerbench.recorder.atari.console import Console
from observerbench.recorder.atari.emulator import ale_version
from observerbench.recorder.atari.probe import checkpoint_follows
from observerbench.recorder.atari.starts import (
    describe_start,
    from_reset,
    from_state,
    parent_state,
    reset_frames_for,
)
from observerbench.recorder.interrupts import Interrupts
from observerbench.recorder.log.writer import LogWriter
from observerbench.recorder.policy import (
    Decision,
    Policy,
    checked_action,
    checked_hold,
    policy_seed,
    predicted,
)
from observerbench.schemas.atari import Origin, Setup
from observerbench.schemas.errors import InputError, StorageError
from observerbench.schemas.events.base import Event
from observerbench.schemas.events.episodes import (
    EndReason,
    EpisodeEnded,
    EpisodeResumed,
    EpisodeStarted,
    episode_id_of,
    split_of,
)

Annotate = Callable[[str, int], Sequence[Event]]
"""Given an episode id and a step, further events that are written together with that step."""


@dataclass(frozen=True, slots=True)
class Plan:
    """All that decides a run's episodes, apart from the policy. `snapshot` is a snapshot file's bytes."""

    run_id: str
    setup: Setup
    seed: int
    noop_max: int
    max_steps: int | None
    snapshot: bytes | None = None


@dataclass(slots=True)
class OpenEpisode:
    """An episode being recorded. `position` is that of its next event."""

    id: str
    seed: int
    console: Console
    position: int
    total_reward: float = 0.0


class Recorder:
    """Records episodes of one plan through one writer."""

    def __init__(
        self,
        plan: Plan,
        policy: Policy,
        writer: LogWriter,
        interrupts: Interrupts,
        progress: Callable[[int], None],
        annotate: Annotate | None = None,
    ) -> None:
        self._plan = plan
        self._policy = policy
        self._writer = writer
        self._interrupts = interrupts
        self._progress = progress
        self._annotate = annotate

    def record(self, index: int) -> None:
        self._interrupts.deliver()
        console, started = _begin(self._plan, index)
        self._writer.append(started)
        self._finish(OpenEpisode(started.episode_id, self._plan.seed + index, console, 1), None)

    def resume(self, episode: OpenEpisode, history: Sequence[tuple[Any, Decision]]) -> None:
        self._writer.append(EpisodeResumed(episode.id, episode.position, episode.console.steps))
        episode.position += 1
        self._finish(episode, history)

    def _finish(self, episode: OpenEpisode, history: Sequence[tuple[Any, Decision]] | None) -> None:
        try:
            self._prepare_policy(episode.seed, history)
            self._play(episode)
        except StorageError:
            raise  # the console may be a step ahead of the log, so no end can be written
        except BaseException as error:
            self._interrupts.allowed = False
            with suppress(StorageError):
                self._end(episode, *ending_of(error))
            raise
        console = episode.console
        self._end(episode, "terminated" if console.terminated else "truncated" if console.over else "step_limit")

    def _prepare_policy(self, seed: int, history: Sequence[tuple[Any, Decision]] | None) -> None:
        self._interrupts.allowed = True
        if reset := getattr(self._policy, "reset", None):
            reset(policy_seed(seed))
        if history is not None and (resume := getattr(self._policy, "resume", None)):
            resume(history)
        self._interrupts.allowed = False

    def _play(self, episode: OpenEpisode) -> None:
        console, interrupts, act = episode.console, self._interrupts, self._policy.act
        limit = self._plan.max_steps
        facts: list[Event]
        while not (console.terminated or console.truncated or console.steps == limit):
            observation = console.observation
            interrupts.allowed = True
            if interrupts.pending:
                interrupts.deliver()
            answer = act(observation)
            interrupts.allowed = False
            if type(answer) is int and 0 <= answer < console.action_count:
                action, hold, facts = answer, console.setup.hold, []
            else:
                action, hold, facts = self._read(answer, episode)
            if self._annotate is not None:
                facts += self._annotate(episode.id, console.steps)
            step = console.play(action, hold, episode.id, episode.position)
            episode.position += 1
            episode.total_reward += step.reward
            if checkpoint_follows(step):
                facts.append(console.probe.checkpoint_after(step, console.tracker))
                episode.position += 1
            self._writer.append(step, *facts)
            self._progress(1)

    def _read(self, answer: Any, episode: OpenEpisode) -> tuple[int, int, list[Event]]:
        console = episode.console
        decision = answer if isinstance(answer, Decision) else Decision(answer)
        try:
            action = checked_action(decision.action, console.action_count)
            hold = console.setup.hold if decision.hold is None else checked_hold(decision.hold)
        except InputError as error:
            where = f"Policy {self._policy.name!r} gave a bad answer at step {console.steps} of {episode.id}."
            raise InputError(f"{where} {error}") from None
        predictions: list[Event] = [
            predicted(prediction, self._plan.run_id, episode.id, console.steps, self._policy.name)
            for prediction in decision.predictions
        ]
        return action, hold, predictions

    def _end(self, episode: OpenEpisode, reason: EndReason, error: str | None = None) -> None:
        console = episode.console
        totals = console.steps, console.raw_frames, episode.total_reward
        self._writer.append(EpisodeEnded(episode.id, episode.position, reason, *totals, console.tracker, None, error))


def ending_of(error: BaseException) -> tuple[EndReason, str | None]:
    """How an exception ends an episode."""
    if not isinstance(error, Exception):
        return "interrupted", None
    return "error", f"{type(error).__name__}: {error}"[:1000].encode(errors="replace").decode()


def _begin(plan: Plan, index: int) -> tuple[Console, EpisodeStarted]:
    seed = plan.seed + index
    identity = episode_id_of(plan.run_id, index), 0, plan.run_id, index, plan.setup.cartridge.game, seed
    if plan.snapshot is None:
        origin, frames = Origin(ale_version(), seed), reset_frames_for(seed, plan.noop_max)
        console = from_reset(plan.setup, origin, frames)
        return console, EpisodeStarted(*identity, split_of(seed), describe_start(console, origin, frames))
    parent = parent_state(plan.snapshot)
    console = from_state(replace(parent, setup=plan.setup))
    start = describe_start(console, parent.origin, 0, plan.snapshot)
    return console, EpisodeStarted(*identity, parent.split, start, None, parent.episode_id, parent.step)
