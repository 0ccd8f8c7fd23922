"""Hearing the scalars and hyperparameters that a process gives TensorBoard, tensorboardX or SB3's logger.

None of them is imported here. Each is patched once, when the process imports it, and a patch that has no listener only
passes its call on.
"""

import ast
import threading
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from numbers import Real
from types import ModuleType
from typing import Any

import wrapt

from observerbench.schemas.errors import warn

LogScalars = Callable[[Mapping[str, float], int], None]
OnConfig = Callable[[Mapping[str, Any]], None]
Call = Callable[..., Any]

_SB3_DISABLED = 50


@dataclass(eq=False)
class _ScalarListener:
    log: LogScalars
    on_config: OnConfig | None
    has_failed: bool = False


class _Reported(threading.local):
    """The tags that this thread's current call has reported already, and is now writing as events."""

    tags: Container[str] = ()


_listeners: list[_ScalarListener] = []
_reported = _Reported()


def sync_scalars(log: LogScalars, on_config: OnConfig | None = None) -> Callable[[], None]:
    """Give `log` each scalar that this process writes, once, with the writer's step. Return a function that stops it.

    `on_config` gets hyperparameters, each time that some are written. An error in either is a warning, given once, and
    never reaches the trainer.
    """
    _patch_on_import()
    listener = _ScalarListener(log, on_config)
    _listeners.append(listener)

    def stop() -> None:
        if listener in _listeners:
            _listeners.remove(listener)

    return stop


@cache
def _patch_on_import() -> None:
    writer = {
        "SummaryWriter.add_scalars": _add_scalars,
        "SummaryWriter.add_hparams": _add_hparams,
        "SummaryWriter.add_text": _add_text,
    }
    patches: dict[str, Mapping[str, Call]] = {
        "tensorboard.summary.writer.event_file_writer": {"EventFileWriter.add_event": _add_event},
        "tensorboardX.event_file_writer": {"EventFileWriter.add_event": _add_event},
        "torch.utils.tensorboard.writer": writer,
        "tensorboardX.writer": writer,
        "stable_baselines3.common.logger": {"Logger.dump": _dump},
    }
    for module, wrappers in patches.items():
        wrapt.register_post_import_hook(partial(_patch, wrappers), module)


def _patch(wrappers: Mapping[str, Call], module: ModuleType) -> None:
    for name, wrapper in wrappers.items():
        with _never_raising():
            wrapt.wrap_function_wrapper(module, name, wrapper)


def _add_event(call: Call, writer: Any, arguments: Any, keywords: Any) -> Any:
    result = call(*arguments, **keywords)
    with _never_raising():
        event = _argument(arguments, keywords, 0, "event")
        numbers = {value.tag: _number_in(value) for value in event.summary.value if value.tag not in _reported.tags}
        _report({tag: number for tag, number in numbers.items() if number is not None}, event.step)
    return result


def _number_in(value: Any) -> float | None:
    """Return the scalar in a value of a summary, which has an old form and a new one. Return None for anything else."""
    if value.HasField("simple_value"):
        return float(value.simple_value)
    if value.metadata.plugin_data.plugin_name != "scalars":
        return None
    tensor = value.tensor
    if content := tensor.tensor_content:
        return float(memoryview(content).cast("d" if len(content) == 8 else "f")[0])
    return float((tensor.float_val or tensor.double_val)[0])


def _add_scalars(call: Call, writer: Any, arguments: Any, keywords: Any) -> Any:
    """Name each value of a group. Their events all have the group's tag, and differ only in their folder."""
    group = _argument(arguments, keywords, 0, "main_tag")
    with _leaving_out(_EveryTag()):  # tensorboardX changes a tag's odd characters
        result = call(*arguments, **keywords)
    with _never_raising():
        values = _argument(arguments, keywords, 1, "tag_scalar_dict")
        step = _argument(arguments, keywords, 2, "global_step") or 0
        _report({f"{group}/{name}": _as_float(value) for name, value in values.items()}, int(step))
    return result


def _add_hparams(call: Call, writer: Any, arguments: Any, keywords: Any) -> Any:
    """Take hyperparameters as they were given. In their event, integers and truth values have become floats."""
    result = call(*arguments, **keywords)
    _report_config(_argument(arguments, keywords, 0, "hparam_dict"))
    return result


def _add_text(call: Call, writer: Any, arguments: Any, keywords: Any) -> Any:
    result = call(*arguments, **keywords)
    if _argument(arguments, keywords, 0, "tag") == "hyperparameters":
        with _never_raising():
            _report_config(_read_table(_argument(arguments, keywords, 1, "text_string")))
    return result


def _read_table(text: str) -> dict[str, Any]:
    """Read CleanRL's Markdown table, which has two lines of heading and then a row `|name|value|` for each setting."""
    rows = [line.strip()[1:-1].partition("|") for line in text.strip().splitlines()[2:] if line.strip().startswith("|")]
    return {name.strip(): _literal(value.strip()) for name, bar, value in rows if bar}


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError):
        return text


def _dump(call: Call, logger: Any, arguments: Any, keywords: Any) -> Any:
    """Take what SB3's TensorBoard output would, whether or not the logger has one."""
    numbers: dict[str, float] = {}
    if logger.level != _SB3_DISABLED:
        with _never_raising():
            for name, value in logger.name_to_value.items():
                if type(value).__name__ == "HParam":
                    _report_config(value.hparam_dict)
                elif _is_number(value) and "tensorboard" not in (logger.name_to_excluded.get(name) or ()):
                    numbers[name] = float(value)
            _report(numbers, int(_argument(arguments, keywords, 0, "step") or 0))
    with _leaving_out(numbers):
        return call(*arguments, **keywords)


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) or type(value).__name__ == "bool"  # NumPy's truth values are not `Real`


def _as_float(value: Any) -> float:
    return float(value.item() if hasattr(value, "item") else value)


def _argument(arguments: Any, keywords: Any, position: int, name: str) -> Any:
    return arguments[position] if position < len(arguments) else keywords.get(name)


class _EveryTag:
    def __contains__(self, tag: object) -> bool:
        return True


@contextmanager
def _leaving_out(tags: Container[str]) -> Iterator[None]:
    earlier, _reported.tags = _reported.tags, tags
    try:
        yield
    finally:
        _reported.tags = earlier


def _report(numbers: Mapping[str, float], step: int) -> None:
    for listener in tuple(_listeners):
        if numbers:
            with _never_raising(listener):
                listener.log(numbers, step)


def _report_config(config: Mapping[str, Any]) -> None:
    for listener in tuple(_listeners):
        if config and listener.on_config is not None:
            with _never_raising(listener):
                listener.on_config(dict(config))


@contextmanager
def _never_raising(*concerned: _ScalarListener) -> Iterator[None]:
    """Turn an error into a warning, unless those concerned (by default, all listeners) have had one."""
    try:
        yield
    except Exception as error:
        for listener in concerned or tuple(_listeners):
            if not listener.has_failed:
                listener.has_failed = True
                with suppress(Warning):  # the trainer may have made warnings errors
                    warn(f"Some of the trainer's scalars or hyperparameters are not recorded: {error}")
