"""Atari episodes, which are played on the console from their inputs."""

from collections.abc import Generator, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any, cast

import gymnasium

from observerbench.recorder.adapters.outermost import leave_alone
from observerbench.recorder.adapters.replay_tap import with_current_observation
from observerbench.recorder.adapters.standing import stay_at_next_reset
from observerbench.recorder.atari.emulator import ale_version
from observerbench.recorder.jobs.execution import Progress
from observerbench.replay.atari.agent import agent_view
from observerbench.replay.atari.ale_vector import check_ale_copy
from observerbench.replay.atari.checks import Cause, Stretch, check_origin, check_stretch, interference_in, stretches
from observerbench.replay.atari.decisions import decisions_at, own_steps_at, shows_ends_with_a_life
from observerbench.replay.atari.live import ConsoleEnv, agent_at
from observerbench.replay.atari.own_steps import own_steps
from observerbench.replay.atari.rewrapped import NotRepeatable, play_to
from observerbench.replay.atari.seek import logged_start, seek, splittable, state_at
from observerbench.replay.atari.stored_agent import check_ties, stale_stacks
from observerbench.replay.atari.trials.stored import trial_checks
from observerbench.replay.episodes.kind import kind_of
from observerbench.replay.options import RebuildError, RootView
from observerbench.replay.replayers.base import GroupCheck, Replayer, Work, no_agent_view, version_note
from observerbench.replay.simulators.base import Frame
from observerbench.replay.simulators.console.agent import AgentSimulator, TiedSimulator
from observerbench.replay.simulators.console.simulator import ConsoleSimulator
from observerbench.replay.simulators.rebuild import fresh_environment
from observerbench.replay.splits import check_split
from observerbench.replay.steps import check_step
from observerbench.schemas.environment import AgentRules, Unwrapped
from observerbench.schemas.errors import warn
from observerbench.schemas.snapshot import GameState
from observerbench.storage.scan import Integers


class AtariReplayer(Replayer):
    """An episode whose actor got what the console gives."""

    picture_source = "replayed"

    def checks(self, steps: range, progress: Progress, *, portable: bool) -> Iterator[Work]:
        yield check_origin(self.episode)
        causes = self._causes(steps)
        for stretch in self._stretches(steps, progress, portable=portable):
            yield partial(check_stretch, stretch, causes)
        yield from trial_checks(self.episode, steps)

    def end_flags(self, reason: str) -> tuple[str, ...]:
        if reason == "truncated":  # also by a wrapper that starts another game when the agent's own episode ends
            return "truncated", "agent_terminated", "agent_truncated"
        return (reason,)

    def version_notes(self, *, matched: bool) -> Iterator[str]:
        return version_note("ale-py", self.episode.run.software.ale_py_version, ale_version())

    def frames(self, steps: range) -> Generator[list[Frame]]:
        inputs, console = seek(self.episode, steps.start, steps.stop)
        yield [console.rgb]
        frames: list[Frame] = []
        for _ in inputs.play(console, on_frame=lambda action: frames.append(console.rgb)):
            yield frames.copy()
            frames.clear()

    def env_at(self, step: int) -> gymnasium.Env[Any, Any]:
        if self.make_env is not None:
            warn("An Atari recording replays on the console, so make_env is not used.")
        return ConsoleEnv(partial(self._simulator_at, check_step(self.episode, step)))

    def unwrapped_at(self, step: int) -> gymnasium.Env[Any, Any]:
        own = own_steps(self.episode)
        return ConsoleEnv(partial(own.simulator_at, check_step(self.episode, step, len(own.rows))))

    def root_at(self, step: int, view: RootView) -> Any:
        env: Any = own_steps_at(self.episode, step) if view.own_steps else self._agents_game_at(step)
        return stay_at_next_reset(env, env.current_observation, env.current_observation)

    def own_rows(self) -> Integers:
        return own_steps(self.episode).rows

    def snapshot(self, step: int) -> GameState:
        return state_at(self.episode, step)

    def _causes(self, steps: range) -> list[Cause]:
        """Return what could make a sound recording differ from its replay in these steps."""
        found = interference_in(self.episode, steps.stop)
        return [] if found is None else [found]

    def _stretches(self, steps: range, progress: Progress, *, portable: bool) -> Iterator[Stretch]:
        episode, make = self.episode, partial(ConsoleSimulator, self.episode.id)
        return stretches(episode, steps, make, progress, portable=portable, from_checkpoints=splittable(episode))

    def _simulator_at(self, step: int) -> tuple[AgentSimulator, Any]:
        return own_steps(self.episode).simulator_at(step)

    def _agents_game_at(self, step: int) -> gymnasium.Env[Any, Any]:
        """Return the game just before one of the agent's steps, with the ends and the rewards that the agent had."""
        return own_steps_at(self.episode, step)


class AgentAtariReplayer(AtariReplayer):
    """An episode under an agent's wrappers. Their observations depend on earlier steps, so checkpoints do not serve."""

    def checks(self, steps: range, progress: Progress, *, portable: bool) -> Iterator[Work]:
        stale_stacks(self.episode)  # reading them checks them
        yield from super().checks(steps, progress, portable=portable)

    def _stretches(self, steps: range, progress: Progress, *, portable: bool) -> Iterator[Stretch]:
        make = partial(AgentSimulator, self.episode.id, agent_view(self.episode))
        return stretches(self.episode, steps, make, progress, portable=portable, from_checkpoints=False)

    def _simulator_at(self, step: int) -> tuple[AgentSimulator, Any]:
        return agent_at(self.episode, step)

    def _agents_game_at(self, step: int) -> gymnasium.Env[Any, Any]:
        kind, view = kind_of(self.episode), agent_view(self.episode)
        if any(self.episode.column("frame_requests")) or "StickyActionEnv" in kind.environment.changing_wrappers:
            raise no_agent_view(self.episode, "a wrapper changed its actions at random")
        rules = view.rules or AgentRules(ends_with_a_life=shows_ends_with_a_life(self.episode))
        return decisions_at(self.episode, step, rules)


class TiedAtariReplayer(AtariReplayer):
    """An episode under wrappers that no replay can follow. The game is replayed, and the agent's side is tied to it."""

    def checks(self, steps: range, progress: Progress, *, portable: bool) -> Iterator[Work]:
        yield check_ties(self.episode, steps)
        yield from super().checks(steps, progress, portable=portable)

    def version_notes(self, *, matched: bool) -> Iterator[str]:
        if matched:
            yield f"The game was replayed. The work of {self._wrappers} is tied to it by digests, and was not replayed."
        yield from super().version_notes(matched=matched)

    def env_at(self, step: int) -> gymnasium.Env[Any, Any]:
        """Return the game under its wrappers, if the registry or `make_env` makes those and they do as they did."""
        step, described = check_step(self.episode, step), kind_of(self.episode).environment
        if vector_wrappers := cast(Unwrapped, described.unwrapped).vector_wrappers:
            raise no_agent_view(self.episode, f"it went through {' and '.join(vector_wrappers)}")
        try:
            env = self._fresh()
        except RebuildError:
            if self.make_env is not None:
                raise
            raise no_agent_view(self.episode, f"it went through {self._wrappers}, and no make_env was given") from None
        with ExitStack() as stack:
            stack.callback(env.close)
            leave_alone(env)
            try:
                observation = play_to(env, self.episode, step)
            except NotRepeatable as reason:
                raise no_agent_view(self.episode, str(reason)) from None
            stack.pop_all()
        return with_current_observation(env, observation)

    def _agents_game_at(self, step: int) -> gymnasium.Env[Any, Any]:
        return self.env_at(step)

    def _fresh(self) -> Any:
        root = self.options.root_of(self.episode)
        return fresh_environment(kind_of(self.episode).environment, self.make_env) if root is None else root()

    @property
    def _wrappers(self) -> str:
        return ", ".join(kind_of(self.episode).environment.changing_wrappers) or "its wrappers"

    def _causes(self, steps: range) -> list[Cause]:
        causes = super()._causes(steps)
        if unknown := agent_view(self.episode).unknown:
            causes.append(Cause(0, f"a wrapper that no replay follows may have changed the game: {', '.join(unknown)}"))
        return causes

    def _stretches(self, steps: range, progress: Progress, *, portable: bool) -> Iterator[Stretch]:
        make = partial(TiedSimulator, self.episode.id)
        return stretches(self.episode, steps, make, progress, portable=portable, from_checkpoints=False)


class AleVectorReplayer(AgentAtariReplayer):
    """An episode of ALE's own vector environment, which starts from wherever the one before it in its copy stopped."""

    group_check = GroupCheck(check_ale_copy, writes_to_log=True)

    def checks(self, steps: range, progress: Progress, *, portable: bool) -> Iterator[Work]:
        yield check_split(self.episode, seed=logged_start(self.episode).origin.seed)
