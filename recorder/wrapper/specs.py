"""Getting an environment's spec out of a vector environment's worker. Workers import this, so it stays light."""

import pickle
from collections.abc import Callable
from dataclasses import replace
from multiprocessing.reduction import ForkingPickler
from typing import Any

from gymnasium.envs.registration import EnvSpec


def entry_point_of(target: Any) -> str:
    if isinstance(target, str):
        return target
    return f"{getattr(target, '__module__', '')}:{getattr(target, '__qualname__', type(target).__name__)}"


class SpecName:
    """Arrives in a worker as the text "spec", and makes the next spec that the worker sends fit for its pipe.

    A worker dies of an answer that it cannot pickle, such as a spec with a lambda, and takes no code but by pickle.
    """

    def __reduce__(self) -> tuple[Callable[[], str], tuple[()]]:
        return _prepare_worker, ()


def _prepare_worker() -> str:
    ForkingPickler.register(EnvSpec, _reduce_once)
    return "spec"


def _reduce_once(spec: EnvSpec) -> Any:
    ForkingPickler.register(EnvSpec, _reduce)
    stack = tuple(replace(one, kwargs=one.kwargs and _sendable(one.kwargs)) for one in spec.additional_wrappers)
    entry_point, kwargs = entry_point_of(spec.entry_point), _sendable(spec.kwargs)
    return _reduce(
        replace(spec, entry_point=entry_point, vector_entry_point=None, kwargs=kwargs, additional_wrappers=stack)
    )


def _reduce(spec: EnvSpec) -> Any:
    return spec.__reduce_ex__(pickle.DEFAULT_PROTOCOL)


def _sendable(arguments: dict[str, Any]) -> dict[str, Any]:
    """Those that cannot be pickled are no plain data, and nor is what stands for them."""
    try:
        pickle.dumps(arguments)
    except Exception:
        return dict.fromkeys(arguments, object())
    return arguments
