"""The sentences that verdicts on one copy and on a whole vector have in common."""

from collections.abc import Iterable, Sequence

_MOST_NAMED = 5


def tied_note(wrappers: Iterable[str]) -> str:
    """Say that these wrappers were not replayed, and that digests cover their output."""
    names = ", ".join(dict.fromkeys(wrappers))
    return f"The environment was replayed without {names}. What the agent got was checked by digests."


def restored_note(attributes: Sequence[str]) -> str:
    """Say that these attributes of a new environment were set to their recorded values."""
    names = ", ".join(attributes[:_MOST_NAMED]) + (" and more" if len(attributes) > _MOST_NAMED else "")
    return f"The recorded environment differed from a new one in {names}, and was made so again."


def outside_use_note(names: Iterable[str]) -> str:
    """Return a clause that names these methods and attributes as the possible cause of a difference."""
    return f"the use of {' and '.join(names)} from outside may have changed more than its plain attributes"
