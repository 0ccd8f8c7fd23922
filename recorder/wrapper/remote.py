"""Having a vector environment's worker describe its copy. Workers import this, so it stays light.

A worker takes no code but by pickle, and only calls its copy's methods. Asking it for the spec will not do: that has
one time limit and not its place, and the worker dies of an answer that it cannot pickle, such as a lambda in it.
"""

from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from types import MethodType
from typing import Any

from observerbench.recorder.wrapper.environment import describe_environment

ASK = "get_wrapper_attr"


class Description:
    """Call each copy's `ASK` with this, and the answers are their descriptions.

    It arrives as the name of a method, and has the worker pickle that next method as a description of its object.
    """

    def __reduce__(self) -> tuple[Callable[[], str], tuple[()]]:
        return _prepare_worker, ()


def _prepare_worker() -> str:
    ForkingPickler.register(MethodType, _reduce_to_description)
    return ASK


def _reduce_to_description(method: Any) -> Any:
    ForkingPickler.register(MethodType, MethodType.__reduce__)
    return describe_environment(method.__self__).__reduce__()
