"""Having the workers of a vector environment describe their copies. Workers import this, so it stays light.

A worker only calls its copy's methods. Asking it for the spec will not do: that has one time limit and not its place,
and the worker dies of an answer that it cannot pickle, such as one with a lambda in it.
"""

import gc
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium

from observerbench.recorder.adapters.description import describe_environment
from observerbench.schemas.environment import Environment

_ATTRIBUTE = "observerbench_describe"


def describe_copies(call: Callable[..., Sequence[Any]]) -> Sequence[Environment]:
    """Return the description of each copy, given the function that calls a method of each."""
    call("__setattr__", _ATTRIBUTE, _Describer())
    return call(_ATTRIBUTE)


class _Describer:
    """Becomes an attribute of a copy, and then serves once as its method."""

    def __call__(self) -> Environment:
        # A function that is an instance's attribute is not told the instance, but the collector knows what holds it.
        holders = gc.get_referrers(self)
        holders += gc.get_referrers(*(holder for holder in holders if type(holder) is dict))
        env = next(
            holder for holder in holders if isinstance(holder, gymnasium.Env) and vars(holder).get(_ATTRIBUTE) is self
        )
        delattr(env, _ATTRIBUTE)
        return describe_environment(env)
