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
from observerbench.recorder.policy import (
    Decision,
    Policy,
    checked_action,
    checked_hold,
    policy_seed,
    predicted,
)
from observerbench.recorder.runs.interrupts import Interrupts
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recorder.runs.writer import EpisodeWriter, RunWriter, ending_of
from observerbench.schemas.atari import Origin, Setup
from observerbench.schemas.errors import InputError, StorageError
from observerbench.schemas.events.base import Event
from observerbench.schemas.events.episodes import (
    EpisodeStarted,
    episode_id_of,
    split_of,
)

History = Sequence[tuple[Any, Decision]]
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


class Recorder:
    """Records episodes of one plan through one writer."""

    def __init__(
        self,
        plan: Plan,
        policy: Policy,
        run: RunWriter,
        *,
        interrupts: Interrupts,
        progress: Callable[[int], None] = lambda steps: None,
        annotate: Annotate | None = None,
    ) -> None:
        self._plan = plan
        self._policy = policy
        self._run = run
        self._interrupts = interrupts
        self._progress = progress
        self._annotate = annotate

    def record(self, index: int) -> None:
        self._interrupts.deliver()
        console, started = _begin(self._plan, index)
        self._finish(self._run.start_episode(started), console, self._plan.seed + index, None)

    def resume(self, episode: EpisodeLog, console: Console, history: History) -> None:
        """`console` stands after the episode's last step."""
        self._finish(self._run.resume_episode(episode), console, episode.start.seed or 0, history)

    def _finish(self, episode: EpisodeWriter, console: Console, seed: int, history: History | None) -> None:
        episode.write()
        try:
            self._prepare_policy(seed, history)
            self._play(episode, console)
        except StorageError:
            raise  # the console may be a step ahead of the log, so no end can be written
        except BaseException as error:
            self._interrupts.allowed = False
            reason, message = ending_of(error)
            with suppress(StorageError):
                episode.end(reason, final_observation=console.tracker, error=message)
            raise
        reason = "terminated" if console.terminated else "truncated" if console.over else "step_limit"
        episode.end(reason, final_observation=console.tracker)

    def _prepare_policy(self, seed: int, history: History | None) -> None:
        self._interrupts.allowed = True
        if reset := getattr(self._policy, "reset", None):
            reset(policy_seed(seed))
        if history is not None and (resume := getattr(self._policy, "resume", None)):
            resume(history)
        self._interrupts.allowed = False

    def _play(self, episode: EpisodeWriter, console: Console) -> None:
        interrupts, act = self._interrupts, self._policy.act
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
                action, hold, facts = self._read(answer, episode, console)
            if self._annotate is not None:
                facts += self._annotate(episode.id, console.steps)
            step = console.play(action, hold, episode.id, episode.position)
            checkpoint = console.probe.checkpoint_after(step, console.tracker) if checkpoint_follows(step) else None
            episode.step(step, checkpoint, facts)
            self._progress(1)

    def _read(self, answer: Any, episode: EpisodeWriter, console: Console) -> tuple[int, int, list[Event]]:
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
