"""What differs in how two runs were made."""

import json
from typing import Any

from observerbench.replay.diff import differing_settings
from observerbench.replay.run_diff.shares import RunInShares
from observerbench.schemas.events.runs import ProcessDescribed
from observerbench.storage.log import Log


def run_settings_diff(a: RunInShares, b: RunInShares, env_index: int) -> dict[str, tuple[Any, Any]]:
    """Return the settings, commands, commits and packages that differ. The environment and the seed are one copy's."""
    ours, theirs = _origin(a.log), _origin(b.log)
    pairs = {name: (ours.get(name), theirs.get(name)) for name in ours | theirs}
    origins = {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}
    if not a.shares or not b.shares:
        return origins
    return differing_settings(a.first_episode(env_index), b.first_episode(env_index)) | origins


def _origin(log: Log) -> dict[str, str | None]:
    """Return what made a run, as the view `runs` has it: its first command and commit, and that attempt's packages."""
    events = sorted(log.events(ProcessDescribed), key=lambda event: (event.attempt, event.described_at))
    if (first := next((event for event in events if event.command is not None), None)) is None:
        return {}
    packages: dict[str, str] = {}
    for event in events:
        if event.attempt == first.attempt:
            packages = json.loads(event.packages) | packages
    named = {f"packages.{name}": version for name, version in sorted(packages.items())}
    return {"command": first.command, "code_revision": first.code_revision, **named}
