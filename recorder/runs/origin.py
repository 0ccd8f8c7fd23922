"""What made a run: this process's command line, the commit of its code, and the libraries that it has imported."""

import csv
import shlex
import subprocess
import sys
import sysconfig
from collections import defaultdict
from functools import cache, lru_cache
from importlib.metadata import Distribution, distributions
from pathlib import Path

from observerbench.schemas.credentials import Redaction

_GIT_SECONDS = 10


def command_line() -> str:
    """Return the command as a shell would take it, without credentials and home folders.

    The arguments are redacted before they are quoted, as quoting can hide a credential from the rule.
    """
    redaction = Redaction(homes=True)
    words = [word.encode(errors="backslashreplace").decode() for word in sys.orig_argv[1:]]
    words = [redaction.message(word, "the command") for word in redaction.value(["python", *words], "the command")]
    return shlex.join(words)


def code_revision() -> str | None:
    """Return the commit of the user's code, with `-dirty` after it if tracked files have changes, or else None."""
    try:
        folder = _code_folder()
        commit = _git(folder, "rev-parse", "--verify", "HEAD")
        return f"{commit}-dirty" if _git(folder, "status", "--porcelain", "--untracked-files=no") else commit
    except (OSError, subprocess.SubprocessError):  # there is no Git, no repository or no commit
        return None


def imported_packages() -> dict[str, str]:
    """Return the version of each installed distribution of which this process has imported a module."""
    providers, imported = _providers(tuple(sys.path)), sys.modules.copy()
    found = (one for module in providers.keys() & imported.keys() for one in providers[module])
    return dict(sorted(filter(None, map(_name_and_version, found))))


def _code_folder() -> Path:
    """Return the folder of the main script. For an installed one, such as a notebook's kernel, it is the current."""
    if (name := getattr(sys.modules.get("__main__"), "__file__", None)) is None:
        return Path.cwd()
    script = Path(name).resolve()
    installed = (Path(sysconfig.get_path(kind)).resolve() for kind in ("stdlib", "scripts"))
    if {"site-packages", "dist-packages"} & set(script.parts) or any(map(script.is_relative_to, installed)):
        return Path.cwd()
    return script.parent


def _git(folder: Path, *arguments: str) -> str:
    command = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=_GIT_SECONDS)
    return done.stdout.decode(errors="replace").strip()


@lru_cache(maxsize=1)
def _providers(path: tuple[str, ...]) -> dict[str, list[Distribution]]:
    """Return the distributions that provide each module. Of two installed versions, the first on the path stands.

    `packages_distributions` parses every distribution's metadata, and cannot tell the parts of a namespace apart.
    """
    providers: defaultdict[str, list[Distribution]] = defaultdict(list)
    for distribution in distributions(path=list(path)):
        for module in _modules_of(distribution):
            providers[module].append(distribution)
    return {module: found[:1] for module, found in providers.items()}


def _modules_of(distribution: Distribution) -> set[str]:
    """Return its outermost packages and modules, such as `numpy`, `six` and `google.protobuf`."""
    try:
        record, declared = distribution.read_text("RECORD") or "", distribution.read_text("top_level.txt") or ""
    except (OSError, UnicodeError):
        return set()
    lines = [line for line in record.splitlines() if ".py," in line and line.count("/") <= 2]
    files = [row[0].removesuffix(".py").split("/") for row in csv.reader(lines)]
    packages = {".".join(parts[:-1]) for parts in files if parts[-1] == "__init__"}
    modules = {name for name in packages if "." not in name or name.partition(".")[0] not in packages}
    modules |= {parts[0] for parts in files if len(parts) == 1}
    namespaces = {name.partition(".")[0] for name in modules if "." in name}
    return modules | (set(declared.split()) - namespaces)


@cache
def _name_and_version(distribution: Distribution) -> tuple[str, str] | None:
    try:
        metadata = distribution.metadata
    except (OSError, UnicodeError, TypeError):  # a broken installation must not end the training
        return None
    return (metadata["Name"], metadata["Version"]) if "Name" in metadata and "Version" in metadata else None
