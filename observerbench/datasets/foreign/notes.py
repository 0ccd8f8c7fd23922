"""Warnings about data that an import or export changed or dropped."""

_MOST_NAMED = 3


class Notes:
    """Collects warnings, and gives each once, with the episodes that it holds for."""

    def __init__(self) -> None:
        self._episodes: dict[str, dict[object, None]] = {}

    def add(self, fact: str, episode: object) -> None:
        self._episodes.setdefault(fact, {})[episode] = None

    def sentences(self) -> list[str]:
        return [f"In {_named(list(episodes))}, {fact}." for fact, episodes in self._episodes.items()]


def _named(episodes: list[object]) -> str:
    rest = len(episodes) - _MOST_NAMED
    names = ", ".join(map(str, episodes[:_MOST_NAMED]))
    if rest > 0:
        names += f" and {rest:,} more"
    return f"episodes {names}" if len(episodes) > 1 else f"episode {names}"
