"""The loop that records a policy on our console: ask the policy, play the step, and hand it to the recorder."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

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
from observerbench.recorder.policy import Decision, Policy, checked_decision, policy_seed, predicted
from observerbench.recorder.recorder import Recorder
from observerbench.recorder.runs.extras import Extras, as_one_row
from observerbench.recorder.runs.interrupts import Interrupts
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recorder.runs.writer import RunWriter
from observerbench.recorder.steps import ONLY_COPY, AtariRow, StepBatch
from observerbench.schemas.atari import Origin, Setup
from observerbench.schemas.errors import StorageError
from observerbench.schemas.events.base import Event
from observerbench.schemas.events.episodes import (
    AtariStep,
    EndReason,
    EpisodeResumed,
    EpisodeStarted,
    episode_id_of,
    split_of,
)

History = Sequence[tuple[Any, Decision]]


class ObservationSource(Protocol):
    """Shows the policy something other than the console's own observation."""

    def begin(self, episode_id: str, console: Console, earlier: EpisodeLog | None) -> None:
        """Begin an episode. `earlier` has the steps so far of one that is being resumed."""

    def observe(self, last: AtariStep | None) -> Any:
        """Return the observation after the step `last`, which is None at first."""

    def facts(self) -> Sequence[Event]:
        """Return events about the latest observation, to be written with its step."""


class Scorer(Protocol):
    """Adds a task's own events to a recording."""

    def begin(self, start: EpisodeStarted, earlier: EpisodeLog | None) -> None: ...

    def step_facts(self, step: AtariStep) -> Sequence[Event]:
        """Return events about a step, to be written together with it."""

    def end_facts(self) -> Sequence[Event]:
        """Return events about an episode that was played to its end, to be written before that end."""


@dataclass(frozen=True, slots=True)
class Plan:
    """All that decides a run's episodes, apart from the policy. `snapshot` is a snapshot file's bytes."""

    run_id: str
    setup: Setup
    seed: int
    noop_max: int
    max_steps: int | None
    snapshot: bytes | None = None
    seeds: tuple[int, ...] | None = None
    """Each episode's, in place of those that count up from `seed`."""


class _Opening(NamedTuple):
    start: EpisodeStarted
    earlier: EpisodeLog | None = None
    history: History | None = None


class ConsoleLoop:
    """Plays the episodes of one plan on our console, and hands each step to the recorder."""

    def __init__(
        self,
        plan: Plan,
        policy: Policy,
        run: RunWriter,
        *,
        interrupts: Interrupts,
        progress: Callable[[int], None] = lambda steps: None,
        observations: ObservationSource | None = None,
        scorer: Scorer | None = None,
        watch: Callable[[Console], None] | None = None,
    ) -> None:
        """Set up the loop. `watch` is given the console after each raw frame."""
        self._plan = plan
        self._policy = policy
        self._run = run
        self._recorder = Recorder(run, plan.run_id)
        self._interrupts = interrupts
        self._progress = progress
        self._observations = observations
        self._scorer = scorer
        self._watch = watch

    def record(self, index: int) -> None:
        """Play the plan's episode of that number."""
        self._interrupts.deliver()
        self.play(*_begin(self._plan, index))

    def play(self, console: Console, started: EpisodeStarted) -> None:
        """Play an episode from its start, where the console stands."""
        self._recorder.open(started)
        self._finish(console, _Opening(started))

    def resume(self, episode: EpisodeLog, console: Console, history: History) -> None:
        """Play the rest of a stopped episode. `console` stands after its last step."""
        self._recorder.open(EpisodeResumed(episode.id, episode.count_events(), len(episode)), episode.totals)
        self._finish(console, _Opening(episode.start, episode, history))

    def _finish(self, console: Console, opening: _Opening) -> None:
        try:
            self._prepare(opening, console)
            self._play(opening.start.episode_id, console)
            if self._scorer is not None and (facts := self._scorer.end_facts()):
                self._run.append(*facts)
        except StorageError:
            raise  # the console may be a step ahead of the log, so no end can be written
        except BaseException as error:
            self._interrupts.allowed = False
            with suppress(StorageError):
                self._recorder.close(error, final_observation=console.tracker)
            raise
        reason: EndReason = "terminated" if console.terminated else "truncated" if console.over else "step_limit"
        self._recorder.end(reason, final_observation=console.tracker)

    def _prepare(self, opening: _Opening, console: Console) -> None:
        self._interrupts.allowed = True
        if reset := getattr(self._policy, "reset", None):
            reset(policy_seed(opening.start.seed or 0))
        if opening.history is not None and (resume := getattr(self._policy, "resume", None)):
            resume(opening.history)
        if self._observations is not None:
            self._observations.begin(opening.start.episode_id, console, opening.earlier)
        if self._scorer is not None:
            self._scorer.begin(opening.start, opening.earlier)
        self._interrupts.allowed = False

    def _play(self, episode_id: str, console: Console) -> None:
        interrupts, act, observations, scorer = self._interrupts, self._policy.act, self._observations, self._scorer
        limit, step, watch, record = self._plan.max_steps, None, self._watch, self._recorder.step
        on_frame = None if watch is None else lambda executed: watch(console)
        facts: list[Event]
        while not (console.terminated or console.truncated or console.steps == limit):
            interrupts.allowed = True
            if interrupts.pending:
                interrupts.deliver()
            answer = act(console.observation if observations is None else observations.observe(step))
            interrupts.allowed = False
            if type(answer) is int and 0 <= answer < console.action_count:
                action, hold, extras, facts = answer, console.setup.hold, None, []
            else:
                action, hold, extras, facts = self._read(answer, episode_id, console)
            step = console.play(action, hold, episode_id, on_frame=on_frame)
            if observations is not None:
                facts += observations.facts()
            if scorer is not None:
                facts += scorer.step_facts(step)
            checkpoint = console.probe.checkpoint_after(step, console.tracker) if checkpoint_follows(step) else None
            record(StepBatch(ONLY_COPY, extras=extras, atari=[AtariRow(step, checkpoint)], facts=facts))
            self._progress(1)

    def _read(self, answer: Any, episode_id: str, console: Console) -> tuple[int, int, Extras, list[Event]]:
        """Return a decision's action, hold, extras and predictions."""
        policy, step = self._policy, console.steps
        action, hold, extras, predictions = checked_decision(answer, console.action_count, policy, episode_id, step)
        facts: list[Event] = [predicted(each, self._plan.run_id, episode_id, step, policy.name) for each in predictions]
        return action, hold or console.setup.hold, as_one_row(extras), facts


def _begin(plan: Plan, index: int) -> tuple[Console, EpisodeStarted]:
    seed = plan.seeds[index] if plan.seeds else plan.seed + index
    identity = episode_id_of(plan.run_id, index), 0, plan.run_id, index, plan.setup.cartridge.game, seed
    if plan.snapshot is None:
        origin, frames = Origin(ale_version(), seed), reset_frames_for(seed, plan.noop_max)
        console = from_reset(plan.setup, origin, frames)
        return console, EpisodeStarted(*identity, split_of(seed), describe_start(console, origin, frames))
    parent = parent_state(plan.snapshot)
    console = from_state(replace(parent, setup=plan.setup))
    start = describe_start(console, parent.origin, 0, plan.snapshot)
    return console, EpisodeStarted(*identity, parent.split, start, None, parent.episode_id, parent.step)
