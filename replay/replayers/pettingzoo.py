"""Games of a PettingZoo environment, which are played in a fresh one."""

from functools import cached_property
from typing import Any

from observerbench.recorder.adapters.pettingzoo_state import name_of
from observerbench.recorder.adapters.pettingzoo_steps import with_current_observations
from observerbench.replay.episodes.agents import check_has_no_wrappers
from observerbench.replay.episodes.kind import kind_of
from observerbench.replay.options import RootView
from observerbench.replay.replayers.values import CopyReplayer
from observerbench.replay.simulators.pettingzoo import PettingZooSimulator, fresh_pettingzoo


class PettingZooReplayer(CopyReplayer):
    """An episode of several agents. The live environment that it gives is PettingZoo's, of the recorded interface."""

    @cached_property
    def picture_source(self) -> str:
        return "rendered"  # an observation shows only one agent's part

    def _env_at(self, step: int) -> Any:
        simulator = self._with_wrappers_at(step)
        assert isinstance(simulator, PettingZooSimulator)
        return with_current_observations(simulator.reader, simulator.observation)

    def _unwrapped_at(self, step: int) -> Any:
        check_has_no_wrappers(self.episode)
        return self._env_at(step)

    def _root_at(self, step: int, view: RootView) -> Any:
        if view.own_steps:
            check_has_no_wrappers(self.episode)
        return self._with_wrappers_at(step, view.render_mode).release_as_root(with_wrappers=True)

    def _fresh(self) -> Any:
        return fresh_pettingzoo(kind_of(self.episode).environment, self.make_env)

    def _name_of(self, env: Any) -> str:
        return name_of(env)
