"""What every Python process under `obench exec` runs as it starts.

It waits for the process to import Gymnasium or a writer of scalars, and only then imports the recorder. This Python may
be old, or lack ObserverBench, so this file needs only the standard library and repeats the little that it must of
`recorder/live/launch.py`.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # importing `typing` would take longer than all the rest
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

OLDEST_GYMNASIUM = (1, 2)

_parsed: list[Any] = []
"""The namespaces into which the process has parsed its command line."""


class _AfterImport:
    """A finder that calls a function with each of some modules, once that has been imported."""

    def __init__(self, waiting: dict[str, Callable[[Any], None]]) -> None:
        self._waiting = waiting

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self._waiting:
            return None
        from importlib.util import find_spec

        then = self._waiting.pop(name)
        try:
            spec = find_spec(name)
        finally:
            self._waiting[name] = then  # it may only be looked for, and imported later
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec.loader, then)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: Any, then: Callable[[Any], None]) -> None:
        self._loader, self._then = loader, then

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._then(module)


def _note(name: str, problem: str = "") -> None:
    """Leave a note for `obench exec`. The first process to leave it also tells the user of its problem."""
    try:
        with open(os.path.join(os.environ["OBENCH_EXEC_NOTES"], name), "x", encoding="utf-8") as note:
            note.write(problem)
        if problem:
            sys.stderr.write(f"obench exec: {problem}\n")
    except (KeyError, OSError, ValueError):
        pass


def _keep_arguments(argparse: Any) -> None:
    parse = argparse.ArgumentParser.parse_known_args

    def parse_known_args(self: Any, args: Any = None, namespace: Any = None) -> Any:
        result = parse(self, args, namespace)
        if args is None or args == sys.argv[1:]:  # libraries and subcommands parse other lists
            _parsed.append(result[0])
        return result

    argparse.ArgumentParser.parse_known_args = parse_known_args


def _record_scalars(module: Any = None) -> Any:
    """Start the recorder's part in this process, and return it. Return None if it cannot be had."""
    if "OBENCH_EXEC_RUN" not in os.environ:
        return None
    try:
        from observerbench.recorder.adapters import launched

        return launched.start(_parsed)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "observerbench":
            reason = "does not have ObserverBench. Install it there, in the same version"
        else:
            reason = f"cannot run the recorder ({type(error).__name__}: {error}). Install this ObserverBench there"
        _note("no-recorder", f"{sys.executable} {reason}. Until then it records nothing.")
        return None


def _record_environments(gymnasium: Any) -> None:
    _note("gymnasium")
    version = str(getattr(gymnasium, "__version__", "of an unknown version"))
    if tuple(int(part) for part in version.split(".")[:2] if part.isdigit()) < OLDEST_GYMNASIUM:
        needed = ".".join(map(str, OLDEST_GYMNASIUM))
        _note("old-gymnasium", f"{sys.executable} has Gymnasium {version}, and recording needs {needed} or newer.")
    elif (process := _record_scalars()) is not None:
        process.watch_environments(gymnasium)


def _record_pettingzoo(module: Any) -> None:
    if (process := _record_scalars()) is not None:
        process.watch_pettingzoo(module)


def _run_users_own() -> None:
    """Import the `sitecustomize` that this one hides, if there is one."""
    here = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


def _start() -> None:
    _note("python")
    waiting: dict[str, Callable[[Any], None]] = {
        "argparse": _keep_arguments,
        "gym": lambda gym: _note("gym"),
        "gymnasium": _record_environments,
        "pettingzoo.utils.env": _record_pettingzoo,
        "tensorboard": _record_scalars,
        "tensorboardX": _record_scalars,
    }
    for name in [name for name in waiting if name in sys.modules]:  # a `.pth` file has imported it
        waiting.pop(name)(sys.modules[name])
    sys.meta_path.insert(0, _AfterImport(waiting))
    _run_users_own()


if __name__ == "sitecustomize":
    _start()
