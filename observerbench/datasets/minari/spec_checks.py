"""Trying a dataset's environment on its episodes of values, with none of the recorded states that Minari lacks."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from copy import deepcopy
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from numpy.typing import NDArray

from observerbench.datasets.foreign.equality import alike
from observerbench.recorder.packing import ValueEncoder, pack_generator, scalar_reward
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.arrays.assembly import assemble
from observerbench.replay.arrays.transitions import Transitions
from observerbench.replay.arrays.views import ENV
from observerbench.replay.episodes.index import EpisodeIndex, index_episodes
from observerbench.replay.episodes.kind import kind_of
from observerbench.replay.episodes.unwrapped import own_parts
from observerbench.replay.episodes.values import stored_actions
from observerbench.replay.groups import groups_in
from observerbench.replay.options import MakeEnv, ReplayOptions
from observerbench.replay.simulators.environment import EnvironmentSimulator
from observerbench.replay.values.commands import stored_starts
from observerbench.replay.values.playing import CopyReplay, Playback, States
from observerbench.schemas.environment import ResetCall
from observerbench.schemas.errors import CannotVerifyError
from observerbench.schemas.events import STEP_TABLES
from observerbench.schemas.unwrapped import UnwrappedReset
from observerbench.schemas.values import decode

Make = Callable[[], gymnasium.Env[Any, Any]]

_QUIET = ValueEncoder(lambda notice: None)


def first_failure(episodes: Sequence[EpisodeLog], make: Make) -> EpisodeLog | None:
    """Return the first episode of values that does not replay through its wrappers, in order or alone.

    The export itself replays and checks Atari's.
    """
    for index in index_episodes(episodes, most=len(episodes)):
        for _, places in groups_in(index):
            members = index.take(places)
            for place in _unmatched(members, make):
                if list(_unmatched(members.take(slice(place, place + 1)), make)):
                    return members[place]
    return None


def _unmatched(episodes: EpisodeIndex, make: Make) -> Iterator[int]:
    """Play some episodes of one copy in one environment, and yield the places of those that it does not give."""
    playback = Playback(States.NONE, with_wrappers=kind_of(episodes[0]).two_views)
    follows = episodes.ordinals == np.arange(len(episodes))
    try:
        with CopyReplay(episodes, ReplayOptions(make), playback) as replay:
            for place, length in enumerate(episodes.lengths.tolist()):
                verdict = replay.check(place, length, in_order=follows.item(place))
                if verdict.outcome != "match" and verdict.channel != "info":
                    yield place
    except CannotVerifyError:
        yield 0


def agent_got_other_rewards(episodes: EpisodeIndex) -> NDArray[np.bool_]:
    """Return in which episodes a wrapper changed any of the environment's rewards."""
    differs = np.zeros(len(episodes), bool)
    for table in STEP_TABLES:
        for rows, places in episodes.scan(table, ["reward", "agent_reward"]):
            own, got = rows["reward"].to_numpy(), rows["agent_reward"].to_numpy()
            differs[places[(got != own) & ~np.isnan(got)]] = True
    return differs


def changes_rewards(episodes: Sequence[EpisodeLog], make: Make) -> bool:
    """Return whether the environment still changes rewards, in the first episode in which the recorded one did."""
    for index in index_episodes(episodes):
        for place in np.flatnonzero(agent_got_other_rewards(index))[:1].tolist():
            (start,) = stored_starts(index.take(slice(place, place + 1)))
            with closing(EnvironmentSimulator(make(), follows=True)) as simulator:
                simulator.reset(start.call._replace(state=None))
                results = map(simulator.step, stored_actions(index[place]))
                return any(scalar_reward(result.reward) != result.own_reward for result in results)
    return False


class OwnStepsTrial(NamedTuple):
    """The first episode that `failed`, and the first that played only once its generator was `restored`."""

    failed: EpisodeLog | None
    restored: EpisodeLog | None


def try_own_steps(episodes: Sequence[EpisodeLog], make: Make, make_env: MakeEnv | None) -> OwnStepsTrial:
    """Play the episodes' own steps in one environment, as an import does. `make_env` is as in `assemble`."""
    restored = None
    with closing(EnvironmentSimulator(make())) as simulator:
        for index in index_episodes(episodes):
            resets = (part.reset for episode in index for part in own_parts(episode))
            for piece in (piece for chunk in assemble(index, ENV, make_env=make_env) for piece in chunk.by_part()):
                episode, reset = index[piece.places[0]], None
                if piece.ages[0] == 0:
                    if (reset := next(resets)) is None:
                        return OwnStepsTrial(episode, restored)
                    if restored is None and reset.generator not in (None, pack_generator(simulator.env.np_random)):
                        restored = episode
                if not _gives(simulator, reset, piece):
                    return OwnStepsTrial(episode, restored)
    return OwnStepsTrial(None, restored)


def _gives(simulator: EnvironmentSimulator, reset: UnwrappedReset | None, piece: Transitions) -> bool:
    """Return whether the environment gives some steps of one part, after its `reset` if they are the first."""
    first, *later = piece.frames.tolist()
    steps = zip(piece.actions.tolist(), later, piece.rewards.tolist(), piece.terminations.tolist(), strict=True)
    try:
        if reset is not None:
            began = simulator.reset(ResetCall(reset.seed, reset.options, reset.generator))
            if not alike(first, _as_stored(began.observation)):
                return False
        for action, *recorded in steps:
            result = simulator.step(deepcopy(action))
            if not alike(recorded, [_as_stored(result.observation), scalar_reward(result.reward), result.terminated]):
                return False
    except Exception:  # the environment's own, which a dataset's user would meet too
        return False
    return True


def _as_stored(observation: Any) -> Any:
    return decode(_QUIET.stored(observation, "the observation"))
