"""Making an episode begin where a live environment already stands, with its own randomness or with fresh."""

import random
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from observerbench.recorder.adapters.ale_env import atari_core, cartridge_of
from observerbench.recorder.adapters.description import layers_of
from observerbench.recorder.adapters.hooks import hook
from observerbench.recorder.adapters.pettingzoo_state import generators_of
from observerbench.recorder.adapters.pettingzoo_steps import StepReader, takes_turns
from observerbench.recorder.atari.emulator import reseed

_JAX_MODULE = "gymnasium.envs.functional_jax_env"


class StandIn(ABC):
    """An environment of ours that stands for a part of something else, and knows where that keeps its randomness."""

    can_redraw = True

    @abstractmethod
    def redraw(self, seed: int) -> None:
        """Go on with other randomness, which the seed decides."""


def stay_at_next_reset(env: Any, observation: Any, unwrapped_observation: Any) -> Any:
    """Have a Gymnasium environment's next reset leave it as it is, and return the environment.

    That reset gives these observations, above the wrappers and beneath them. With a seed, it first draws afresh.
    """
    core, is_due = env.unwrapped, True

    def reset_core(reset: Callable[..., Any], /, **arguments: Any) -> Any:
        nonlocal is_due
        if not is_due:
            return reset(**arguments)
        is_due = False
        if (seed := arguments.get("seed")) is not None:
            _redraw(env, seed)
        return unwrapped_observation, {}

    def reset_wrappers(reset: Callable[..., Any], /, **arguments: Any) -> Any:
        if not is_due:
            return reset(**arguments)
        core.reset(**arguments)  # so that whoever listens beneath the wrappers hears of it
        return observation, {}

    hook(core, reset=reset_core)
    if env is not core:
        hook(env, reset=reset_wrappers)
    return env


def stay_at_next_game(reader: StepReader, observation: Any, infos: dict[str, Any]) -> Any:
    """Have the next reset of a reader's PettingZoo environment leave it as it is, and give these last values again.

    Where agents take turns, the mover's observation is not worked out again, as an environment may draw for each.
    """
    env, ids = reader.env, reader.ids()
    due = ["reset", "observe"]

    def reset(reset: Callable[..., Any], /, seed: int | None = None, **others: Any) -> Any:
        if "reset" not in due:
            return reset(seed=seed, **others)
        due.remove("reset")
        if seed is not None:
            redraw_generators(generators_of(env).values(), seed)
        if takes_turns(env):
            return None
        return tuple({ids[name]: item for name, item in by_name.items()} for by_name in (observation, infos))

    def observe(observe: Callable[[Any], Any], /, agent: Any) -> Any:
        if due != ["observe"]:
            return observe(agent)
        due.clear()
        return observation

    hook(env, reset=reset, **({"observe": observe} if takes_turns(env) else {}))
    return env


def can_redraw(env: Any) -> bool:
    """Return whether a reset that stays can give the environment other randomness."""
    return not isinstance(env.unwrapped, StandIn) or env.unwrapped.can_redraw


def _redraw(env: Any, seed: int) -> None:
    if isinstance(env.unwrapped, StandIn):
        env.unwrapped.redraw(seed)
        return
    if (core := atari_core(env)) is not None and core.ale.getFloat("repeat_action_probability"):
        reseed(core.ale, cartridge_of(core), seed)
    redraw_layers(env.unwrapped, layers_of(env), seed)


def redraw_layers(core: Any, wrappers: Iterable[Any], seed: int) -> None:
    """Seed anew the generators of a Gymnasium environment or vector, and then those of its wrappers."""
    if any(kind.__module__ == _JAX_MODULE for kind in type(core).__mro__):
        core.rng = sys.modules["jax"].random.PRNGKey(seed)
    redraw_generators([core.np_random, *(value for layer in (core, *wrappers) for value in vars(layer).values())], seed)


def redraw_generators(values: Iterable[Any], seed: int) -> None:
    """Seed anew each of NumPy's and Python's generators among the values.

    They are changed in place, as other objects may share them. Each gets its own stream, by its place among them.
    """
    kinds = np.random.Generator | np.random.RandomState | random.Random
    generators = list({id(value): value for value in values if isinstance(value, kinds)}.values())
    for generator, own in zip(generators, np.random.SeedSequence(seed).spawn(len(generators)), strict=True):
        if isinstance(generator, np.random.Generator):
            generator.bit_generator.state = type(generator.bit_generator)(own).state
        else:
            generator.seed(int(own.generate_state(1)[0]))
