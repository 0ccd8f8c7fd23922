"""Games of a PettingZoo environment, which are played in a fresh one."""

from contextlib import ExitStack
from functools import cached_property
from typing import Any

from observerbench.recorder.adapters.pettingzoo_state import name_of
from observerbench.recorder.adapters.pettingzoo_steps import with_current_observations
from observerbench.replay.episodes.kind import kind_of
from observerbench.replay.options import ReplayOptions
from observerbench.replay.replayers.values import CopyReplayer
from observerbench.replay.simulators.pettingzoo import PettingZooSimulator, fresh_pettingzoo
from observerbench.replay.steps import check_step
from observerbench.replay.values.seeking import copy_positions
from observerbench.schemas.errors import InputError


class PettingZooReplayer(CopyReplayer):
    """An episode of several agents. The live environment that it gives is PettingZoo's, of the recorded interface."""

    @cached_property
    def picture_source(self) -> str:
        return "rendered"  # an observation shows only one agent's part

    def _env_at(self, step: int) -> Any:
        step = check_step(self.episode, step)
        with ExitStack() as stack:
            simulator = self._position(copy_positions(self.episode, ReplayOptions(self.make_env), stack), step)
            stack.pop_all()
        assert isinstance(simulator, PettingZooSimulator)
        return with_current_observations(simulator.reader, simulator.observation)

    def _unwrapped_at(self, step: int) -> Any:
        agents = kind_of(self.episode).agents
        if agents is not None and agents.wrappers:
            raise InputError(
                f"Episode {self.episode.id} cannot give the observations 'env': its log has only what came through "
                f"{' and '.join(agents.wrappers)}. Leave the choice out."
            )
        return self._env_at(step)

    def _fresh(self) -> Any:
        return fresh_pettingzoo(kind_of(self.episode).environment, self.make_env)

    def _name_of(self, env: Any) -> str:
        return name_of(env)
