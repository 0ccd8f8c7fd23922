"""The scores that count as 0 and as 1 in each task: Atari's usual ones, or a user's own."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import as_file, files
from typing import NamedTuple

from observerbench.config.sheet import Sheet
from observerbench.schemas.errors import InputError

Normalize = str | os.PathLike[str] | Mapping[str, Sequence[float]]

_COLUMNS = ("game", "low", "high")
_ALIASES = {"task": "game", "random": "low", "human": "high"}
_AROUND_A_GAME = re.compile(r"^.*[/:]|(-ram)?(noframeskip|deterministic)?(-v\d+)?$|[_' ]")


class ScoreRange(NamedTuple):
    """The raw scores that become 0 and 1."""

    low: float
    high: float


class ScoreRanges:
    """The range of each task that `normalize` names."""

    def __init__(self, normalize: Normalize) -> None:
        if isinstance(normalize, Mapping):
            self._ranges = {game: _given_range(game, pair) for game, pair in normalize.items()}
        elif normalize == "atari":
            self._ranges = _atari_ranges()
        elif isinstance(normalize, str | os.PathLike):
            self._ranges = _read_ranges(normalize)
        else:
            raise InputError(f"normalize must be 'atari', a CSV file or a mapping, found {normalize!r}.")
        self.games = list(self._ranges)

    def of(self, game: str) -> ScoreRange | None:
        """Return a task's range. An Atari game also has that of its other names, such as `ALE/MsPacman-v5`."""
        if game in self._ranges or _atari_key(game) not in map(_atari_key, _atari_ranges()):
            return self._ranges.get(game)
        found = {name: one for name, one in self._ranges.items() if _atari_key(name) == _atari_key(game)}
        if len(set(found.values())) > 1:
            raise InputError(f"The scores of {game} could be normalised as {' or '.join(found)}. Keep one of them.")
        return next(iter(found.values()), None)


@cache
def _atari_ranges() -> dict[str, ScoreRange]:
    """Return the scores of random and of human play in 57 games, as DeepMind published them with dqn_zoo."""
    with as_file(files("observerbench.compare") / "assets" / "atari_scores.csv") as path:
        return _read_ranges(path)


@cache
def _atari_key(name: str) -> str:
    """Return what all the names of one Atari game have in common."""
    return _AROUND_A_GAME.sub("", name.lower())


def _read_ranges(path: str | os.PathLike[str]) -> dict[str, ScoreRange]:
    sheet = Sheet(path, _COLUMNS, aliases=_ALIASES)
    ranges: dict[str, ScoreRange] = {}
    for row in sheet.rows:
        game, found = row.cells["game"], ScoreRange(sheet.number(row, "low"), sheet.number(row, "high"))
        if not game:
            raise sheet.error(row.number, "the game is missing")
        if game in ranges:
            raise sheet.error(row.number, f"the game {game[:80]!r} is repeated. Keep one of its rows")
        if not found.low < found.high:
            raise sheet.error(row.number, f"high must be above low, found {found.high:g} and {found.low:g}")
        ranges[game] = found
    return ranges


def _given_range(game: object, pair: Sequence[float]) -> ScoreRange:
    try:
        low, high = map(float, pair)
    except (TypeError, ValueError):
        low = high = math.nan
    if not isinstance(game, str) or isinstance(pair, str) or not -math.inf < low < high < math.inf:
        raise InputError(
            f"normalize must map each game's name to two finite numbers, low and then high, found {game!r}: {pair!r}."
        )
    return ScoreRange(low, high)
