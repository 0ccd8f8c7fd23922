"""What users can rely on, one fact a line. To pin a release's additions: python -m tests.project.surface"""

import ast
import inspect
import re
import tempfile
from pathlib import Path

import click

import observerbench
from observerbench import tasks
from observerbench.cli.main import program

PINNED = Path(__file__).with_name("surface.txt")
CHANGELOG = Path(__file__).parents[2] / "CHANGELOG.md"


def surface():
    return {*_python(observerbench), *_python(tasks), *_commands(), *_columns()}


def broken(released, now):
    """Yield the released facts that no longer hold. A call may come to require less than it did."""
    required = dict(line.split(" requires ") for line in now if " requires " in line)
    for line in released - now:
        call, _, names = line.partition(" requires ")
        if call not in required or not set(ast.literal_eval(required[call])) <= set(ast.literal_eval(names)):
            yield line


def without_a_step(released, now, changelog):
    """Return the broken facts for which the changelog has no upgrade step.

    A step is a list item under a heading "Upgrading". Its code spans must name what changed and what that belongs to,
    such as a function and its parameter. A step that names something removed covers all of its parts.
    """
    steps = [_code_words(step) for step in _upgrade_steps(changelog)]
    existing = {names[:depth] for names in map(_names, now) for depth in range(len(names) + 1)}
    unexplained = []
    for line in sorted(broken(released, now)):
        names = _names(line)
        changed = next((names[:depth] for depth in range(len(names)) if names[:depth] not in existing), names)
        if not any(step.issuperset(changed) for step in steps):
            unexplained.append(line)
    return unexplained


def _upgrade_steps(changelog):
    for section in re.findall(r"^### Upgrading\n(.*?)(?=^#|\Z)", changelog, re.M | re.S):
        yield from re.split(r"^- ", section, flags=re.M)[1:]


def _code_words(text):
    return {word for span in re.findall(r"`([^`]+)`", text) for word in re.findall(r"[\w-]+", span)}


def _names(line):
    """Return what a fact is about, outermost first, as in ("Episode", "arrays", "observations")."""
    kind, *words = line.split()
    if kind == "view":
        return tuple(words[0].split("."))
    if kind == "obench":
        return (kind, *(word.removesuffix("...") for word in words if not word.startswith(("VALUE", "nargs="))))
    return tuple(re.findall(r"\w+", kind.partition("=")[0]))[1:]


def _python(module):
    for name in module.__all__:
        value, path = getattr(module, name), f"{module.__name__}.{name}"
        yield path
        yield from _parameters(path, value)
        if inspect.isclass(value):
            yield from (f"{path} is a {base.__name__}" for base in value.__mro__[1:] if issubclass(base, Exception))
            for member in _members(value):
                yield f"{path}.{member}"
                if inspect.isfunction(method := getattr(value, member, None)):
                    yield from _parameters(f"{path}.{member}", method)


def _members(kind):
    """Its fields, and what our own classes define. What a library's base class brings is that library's."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("observerbench.")]
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    return {name for name in names if not name.startswith("_") or name in ("__len__", "__iter__", "__enter__")}


def _parameters(path, value):
    """A keyword's place may change, and so is not listed. An added parameter must have a default."""
    if not callable(value) or (inspect.isclass(value) and issubclass(value, Exception)):
        return
    if getattr(value, "_is_protocol", False) or (inspect.isclass(value) and _made_by_the_library(value)):
        return
    parameters = inspect.signature(value).parameters.values()
    yield f"{path}() requires {[each.name for each in parameters if each.default is each.empty]}"
    for place, each in enumerate(parameters):
        kind = each.kind.description + ("" if each.kind is each.KEYWORD_ONLY else f" {place}")
        yield f"{path}({each.name}) {kind}"
        if each.default is not each.empty:
            yield f"{path}({each.name}={each.default!r}) {kind}"


def _made_by_the_library(kind):
    return kind.__name__ in ("Episode", "Game", "Snapshot", "Store", "TrainingRun")


def _commands():
    for name, command in {"": program, **program.commands}.items():
        path = f"obench {name}".strip()
        yield path
        for each in command.params:
            if isinstance(each, click.Argument):
                yield f"{path} {each.name.upper()} nargs={each.nargs}"
                continue
            for flag in (*each.opts, *each.secondary_opts):
                yield f"{path} {flag}{'' if each.is_flag else ' VALUE'}{'...' * each.multiple}"
                yield from (f"{path} {flag} {choice}" for choice in getattr(each.type, "choices", ()))


def _columns():
    with tempfile.TemporaryDirectory() as folder:
        store = observerbench.record("atari_pong", max_steps=1, store=folder).store
        for (view,) in map(dict.values, store.sql("select view_name from duckdb_views where not internal").to_pylist()):
            if not view.startswith("_"):
                yield from (f"view {view}.{field.name} {field.type}" for field in store.sql(f"from {view}").schema)


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted(surface() | {*PINNED.read_text().splitlines()})))
