"""The event that opens a run, with the software that made it."""

import json
import platform
import secrets
from collections.abc import Mapping
from functools import cache
from importlib.metadata import PackageNotFoundError, version

from msgspec.structs import replace

from observerbench.recorder.runs.revision import source_revision
from observerbench.schemas.credentials import Redaction
from observerbench.schemas.errors import InputError, warn
from observerbench.schemas.events.base import now
from observerbench.schemas.events.runs import RunStarted, Software
from observerbench.schemas.redaction import notice_of, redacted

_LETTERS = "abcdefghjkmnpqrstuvwxyz"
_MAX_NAME = 200


@cache
def installed_version(distribution: str) -> str:
    try:
        return version(distribution)
    except PackageNotFoundError:
        return "unknown"


def software() -> Software:
    return Software(
        package_version=installed_version("observerbench"),
        git_revision=source_revision(),
        python_version=platform.python_version(),
        platform=f"{platform.system()}-{platform.machine()}",
        ale_py_version=installed_version("ale-py"),
        gymnasium_version=installed_version("gymnasium"),
        numpy_version=installed_version("numpy"),
        pyarrow_version=installed_version("pyarrow"),
    )


def new_run_id() -> str:
    """Ten random characters. The first is a letter, so that no spreadsheet takes it for a number."""
    return secrets.choice(_LETTERS) + "".join(secrets.choice(_LETTERS + "23456789") for _ in range(9))


def checked_name(role: str, name: object) -> str:
    """Return the name of something that has this `role`, or refuse one that is not text that can be stored."""
    if not isinstance(name, str) or not name or name.encode(errors="replace").decode() != name:
        raise InputError(f"The {role}'s name must be non-empty text, found {name!r}.")
    return name.encode().decode()  # a plain `str`, also for a subclass such as NumPy's


def _checked_run_name(given: object) -> str:
    name = checked_name("run", given)
    if len(name) > _MAX_NAME or not name.isprintable() or name != name.strip():
        raise InputError(
            f"A run's name has at most {_MAX_NAME} printable characters, and no space at either end, "
            f"found {name[: _MAX_NAME + 1]!r}."
        )
    return name


def run_started(
    task: str,
    policy: str,
    settings: Mapping[str, object],
    *,
    name: str | None = None,
    rom_sha256: str | None = None,
    environment: bytes | None = None,
    snapshot: bytes | None = None,
    config: str | None = None,
    labels: str | None = None,
    ignore_info: tuple[str, ...] | None = None,
) -> RunStarted:
    """Make a run's first event, with its credentials redacted. `config` and `labels` are JSON."""
    task, policy = checked_name("task", task), checked_name("policy", policy)
    text = json.dumps(settings, allow_nan=False)
    name = None if name is None else _checked_run_name(name)
    opening = RunStarted(new_run_id(), task, policy, now(), text, software(), rom_sha256=rom_sha256, name=name)
    opening = replace(
        opening, environment=environment, snapshot=snapshot, config=config, labels=labels, ignore_info=ignore_info
    )
    # The writer would redact it too, but tasks also write files from this event.
    redaction = Redaction()
    opening = redacted(opening, redaction)
    if redaction.places:
        warn(notice_of(redaction))
    return opening
