"""Branches of an episode that stores its values. They store theirs, and replay from their parent's environment."""

from typing import Any

from msgspec.structs import replace

from observerbench.recorder.adapters.description import describe_environment, with_unwrapped
from observerbench.recorder.adapters.gymnasium_env import record_env
from observerbench.recorder.adapters.standing import StandIn
from observerbench.recorder.live.run import LiveRun
from observerbench.replay.branching.player import ONLY_FROM_ITS_PARENT, GymnasiumBranch, LiveBranch, LivePlayer
from observerbench.replay.episodes.kind import kind_of
from observerbench.schemas.reward_source import steps_give_own_returns


class ValuesPlayer(LivePlayer):
    """Plays in the Gymnasium environment that the parent's replayer restores."""

    def _record(self, env: Any, run: LiveRun) -> LiveBranch:
        parents = kind_of(self.parent).environment
        is_of_vector = isinstance(env.unwrapped, StandIn)
        described = with_unwrapped(describe_environment(env), env)
        unwrapped = described.unwrapped and replace(described.unwrapped, obstacle=ONLY_FROM_ITS_PARENT)
        described = replace(
            described,
            name=parents.name,
            libraries=parents.libraries,
            obstacle=ONLY_FROM_ITS_PARENT,
            unwrapped=unwrapped,
            has_wrapped_returns=is_of_vector and not steps_give_own_returns(parents, self.parent.run.task),
        )
        return GymnasiumBranch(env, record_env(env, run, described))
