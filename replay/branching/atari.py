"""Branches of an Atari game. Each is a compact log that starts from a snapshot, and so replays without its parent."""

import json
from typing import Any, ClassVar, cast

import numpy as np
from gymnasium.spaces import Box
from msgspec.structs import replace

from observerbench.recorder.adapters.ale_games import GameRecorder
from observerbench.recorder.adapters.ale_single import AgentRecording
from observerbench.recorder.adapters.ale_stored import AgentOutcome, AgentValues
from observerbench.recorder.adapters.ale_watch import CopyReset, CopyStep, GameReset
from observerbench.recorder.adapters.env_recording import EnvRecording
from observerbench.recorder.atari.loop import ConsoleLoop, Plan
from observerbench.recorder.atari.probe import checkpoint_follows
from observerbench.recorder.atari.starts import from_state, start_at
from observerbench.recorder.live.run import LiveRun
from observerbench.recorder.runs.extras import Extras
from observerbench.recorder.runs.interrupts import Interrupts
from observerbench.recorder.spaces import describe_space
from observerbench.recorder.steps import ONLY_COPY, AtariRow, StepBatch, Stepped
from observerbench.replay.atari.decisions import DecisionEnv, is_agents_end, next_decision
from observerbench.replay.atari.own_steps import own_steps
from observerbench.replay.atari.seek import logged_start, state_at
from observerbench.replay.branching.player import (
    ONLY_FROM_ITS_PARENT,
    BranchSample,
    GymnasiumBranch,
    LiveBranch,
    LivePlayer,
    Player,
    nothing_to_play,
)
from observerbench.replay.episodes.kind import kind_of
from observerbench.replay.episodes.lineage import BranchPoint, earlier_steps
from observerbench.replay.observations import LiveObservations, ObservationSpec, live_spec, recorded_spec
from observerbench.replay.replayers.base import Replayer, no_agent_view
from observerbench.replay.samples import with_draws
from observerbench.replay.simulators.console.agent import screen_as
from observerbench.schemas.environment import AgentView, Environment, Unwrapped
from observerbench.schemas.events.episodes import EpisodeStarted, episode_id_of
from observerbench.schemas.snapshot import GameState


class ConsolePlayer(Player):
    """Plays in the loop of `record`, and shows the policy what the parent's was shown, or else the screen."""

    def __init__(self, replayer: Replayer, point: BranchPoint) -> None:
        super().__init__(replayer, point)
        parent = self.parent
        self._spec = ObservationSpec("rgb") if point.observations == "env" else recorded_spec(parent)
        if self._spec.extractor is not None:
            raise no_agent_view(parent, f"its objects came from the extractor {self._spec.extractor.name!r}")
        remembers = self._spec.remembers(logged_start(parent).setup)
        self._lead = [*earlier_steps(parent), (parent, self.parent_step)] if remembers else []
        self._state = state_at(parent, self.parent_step)
        self.rom_sha256 = self._state.setup.cartridge.rom_sha256

    def settings(self) -> dict[str, object]:
        shown = "rgb" if self._spec.kind == "rgb" else json.loads(self.parent.run.settings).get("observation")
        return {"observation": shown, "frame_stack": self._spec.frame_stack}

    def play(self, run: LiveRun, sample: BranchSample) -> None:
        state, index = with_draws(self._state, sample.seed), run.reserve_episodes(1)
        started = EpisodeStarted(
            episode_id=episode_id_of(run.id, index),
            position=0,
            run_id=run.id,
            index=index,
            game=self.parent.start.game,
            seed=sample.seed,
            split=state.split,
            atari=start_at(state),
            parent_episode_id=self.parent.id,
            parent_step=self.parent_step,
            labels=run.labels(),
        )
        plan = Plan(run.id, state.setup, seed=0, noop_max=0, max_steps=sample.max_steps)
        shown = None if live_spec(self._spec, state.setup) is None else LiveObservations(self._spec, self._lead)
        with Interrupts() as interrupts:
            loop = ConsoleLoop(plan, sample.policy, run.writer, interrupts=interrupts, observations=shown)
            loop.play(from_state(state), started)


class UnwrappedAtariPlayer(LivePlayer):
    """Plays the own steps of a game that came through a user's environment, with no wrappers."""

    _has_agent: ClassVar[bool] = False

    def __init__(self, replayer: Replayer, point: BranchPoint) -> None:
        super().__init__(replayer, replace(point, of_training=self._has_agent))
        self._state = self._state_at_the_point()
        self.rom_sha256 = self._state.setup.cartridge.rom_sha256

    def _state_at_the_point(self) -> GameState:
        simulator, _ = own_steps(self.parent).simulator_at(self.point.step)
        return state_at(self.parent, self.parent_step, simulator.console)

    def _record(self, env: Any, run: LiveRun) -> LiveBranch:
        state = replace(self._state, setup=env.count_from_here())
        return GymnasiumBranch(env, _GameRecording(env, run, self._describe(env, state), state))

    def _describe(self, env: Any, state: GameState) -> Environment:
        """Describe the game as the branch has it: alone, and not as a copy in a vector."""
        parents = kind_of(self.parent).environment
        return Environment(
            parents.name,
            describe_space(env.observation_space, "the observation space"),
            describe_space(env.action_space, "the action space"),
            kwargs={"obs_type": own_steps(self.parent).screen},
            obstacle=ONLY_FROM_ITS_PARENT,
            libraries=parents.libraries,
            atari=state.setup,
        )


class AgentAtariPlayer(UnwrappedAtariPlayer):
    """Plays an agent's decisions in a game under wrappers. The steps that those took by themselves are passed over.

    The agent's first observations hold screens from before the branch, so all of them are stored.
    """

    _has_agent = True

    def __init__(self, replayer: Replayer, point: BranchPoint) -> None:
        parent = replayer.episode
        point = replace(point, step=next_decision(parent, point.step))
        if point.step == len(parent) > 0 and is_agents_end(parent, point.step - 1):
            raise nothing_to_play(point)
        super().__init__(replayer, point)

    def _state_at_the_point(self) -> GameState:
        return state_at(self.parent, self.parent_step)

    def _record(self, env: Any, run: LiveRun) -> LiveBranch:
        if isinstance(env, DecisionEnv):
            state = replace(self._state, setup=env.count_from_here())
            return GymnasiumBranch(env, _DecisionRecording(env, run, self._describe(env, state), state))
        recording = AgentRecording(env, run, self._describe(env, self._state), in_run_start=False)
        recording.go_on_from(self._state)
        return GymnasiumBranch(env, recording)

    def _describe(self, env: Any, state: GameState) -> Environment:
        parents, own = kind_of(self.parent).environment, own_steps(self.parent)
        view = AgentView(own.screen, stored=True, unknown=cast(AgentView, parents.agent).unknown)
        limit = parents.max_episode_steps
        left = limit and limit - int(np.searchsorted(own.rows, self.parent_step))
        described = super()._describe(env, state)
        shown = Box(0, 255, screen_as(from_state(state), own.screen).shape, np.uint8)
        unwrapped = Unwrapped(describe_space(shown, "the screen"), described.action_space, ONLY_FROM_ITS_PARENT)
        return replace(described, agent=view, max_episode_steps=left, unwrapped=unwrapped)


class _GameRecording(EnvRecording):
    """Records the rows of a `DecisionEnv`, which begins in that `state`."""

    _env: DecisionEnv

    def __init__(self, env: DecisionEnv, run: LiveRun, described: Environment, state: GameState) -> None:
        self._state = state
        super().__init__(env, run, described, in_run_start=False)

    def _attach(self, described: Environment) -> None:
        self._games, self._recorder.sees_agent = GameRecorder(self._recorder, 1), False

    def _reset(self, seed: int | None, options: dict[str, Any] | None) -> tuple[Any, Any]:
        observation, info = self._env.reset(seed=seed)
        self._write_start(GameReset(seed, start_at(replace(self._state, draws=self._env.console.sticky.draws))))
        return observation, info

    def _step(self, action: Any, extras: Extras) -> Stepped:
        result, step = self._env.step(action), self._env.row
        checkpoint = self._env.console.probe.checkpoint_after(step, None) if checkpoint_follows(step) else None
        self._write_step(AtariRow(step, checkpoint), AgentOutcome(action, *result[:4]), extras)
        return result

    def _write_start(self, began: GameReset) -> None:
        self._games.record([(0, [began])])

    def _write_step(self, row: AtariRow, outcome: AgentOutcome, extras: Extras) -> None:
        self._recorder.step(StepBatch(ONLY_COPY, atari=[row], extras=extras))

    def _failed(self, error: BaseException) -> None:
        self._games.failed(error)


class _DecisionRecording(_GameRecording):
    """Records the rows of a `DecisionEnv`, and beside them what the agent got."""

    def _attach(self, described: Environment) -> None:
        self._games = GameRecorder(self._recorder, 1)
        self._values = AgentValues(self._recorder.encoder, sees_copies=True)

    def _write_start(self, began: GameReset) -> None:
        self._games.record([(0, self._values.after_reset(0, [began, CopyReset()], self._env.current_observation))])

    def _write_step(self, row: AtariRow, outcome: AgentOutcome, extras: Extras) -> None:
        self._games.record([(0, self._values.after_step(0, [CopyStep(row)], outcome))], extras=extras)
