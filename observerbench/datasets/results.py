"""What an export or an import did."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Exported:
    """The result of an export. `path` is text if it is a URL. `notes` say what the format could not hold."""

    path: Path | str
    episodes: int
    steps: int
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Imported:
    """Episode ids: those `added`, those `extended` by events that the store lacked, and those left `unchanged`.

    `not_reproduced` maps each Minari episode whose re-execution differed, by its number there, to what differed.
    """

    added: list[str] = field(default_factory=list)
    extended: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    not_reproduced: dict[int, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
