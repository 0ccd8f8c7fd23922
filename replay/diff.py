"""Where two episodes part. It reads their logs, and replays nothing."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter
from typing import Any

from msgspec.structs import asdict

from observerbench.recorder.runs.copies import description_of
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recorder.runs.value_rows import integer_action
from observerbench.recorder.runs.values import stored_observations
from observerbench.replay.arrays.contents import contents_of
from observerbench.replay.verdict import first_difference
from observerbench.schemas.values import decode

CHANNELS = ("observation", "action", "executed_actions", "reward", "end")
"""In the order that they happen within a step."""


@dataclass(frozen=True)
class Parting:
    """The first difference in one `channel`: at `step`, the `field` is `a` in one episode and `b` in the other.

    An observation is the one from before the step. The channel `end` is whether, and how, the episode ends after it.
    """

    step: int
    channel: str
    field: str
    a: Any
    b: Any


@dataclass(frozen=True)
class EpisodeDiff(Parting):
    """Where two episodes first part.

    `channels` has that for each channel that does, and `settings` the pairs that differ.
    """

    channels: dict[str, Parting]
    settings: dict[str, tuple[Any, Any]]


def diff_logs(a: EpisodeLog, b: EpisodeLog) -> EpisodeDiff | None:
    ours, theirs = _streams(a), _streams(b)
    found = {}
    for channel in (name for name in CHANNELS if name in ours and name in theirs):
        pairs = zip(ours[channel], theirs[channel], strict=False)
        if parting := next(filter(None, (_parting(step, channel, *pair) for step, pair in enumerate(pairs))), None):
            found[channel] = parting
    if not found:
        return None
    first = min(found.values(), key=attrgetter("step"))
    return EpisodeDiff(**vars(first), channels=found, settings=differing_settings(a, b))


def differing_settings(a: EpisodeLog, b: EpisodeLog) -> dict[str, tuple[Any, Any]]:
    ours, theirs = _settings(a), _settings(b)
    pairs = {name: (ours.get(name), theirs.get(name)) for name in {**ours, **theirs}}
    differing = {name: pair for name, pair in pairs.items() if first_difference(name, *pair)}
    # A bundled policy's config repeats some of its run's settings.
    repeats = {f"config.{name}" for name, pair in differing.items() if differing.get(f"config.{name}") == pair}
    return {name: pair for name, pair in differing.items() if name not in repeats}


def _parting(step: int, channel: str, a: Any, b: Any) -> Parting | None:
    if isinstance(a, _Signs) and isinstance(b, _Signs):
        name = next((name for name in a if name in b and a[name] != b[name]), None)
        return None if name is None else Parting(step, channel, name, a[name], b[name])
    if channel == "action":  # 1 and np.int64(1) are one action
        a, b = (value if (whole := integer_action(value)) is None else whole for value in (a, b))
    found = first_difference(channel, a, b)
    return found and Parting(step, channel, found.field, a, b)


class _Signs(dict[str, Any]):
    """What a log has of a value. Two are compared by what both have."""


def _streams(episode: EpisodeLog) -> dict[str, Iterator[Any]]:
    contents = contents_of(episode)
    streams = {"action": contents.actions(), "end": _ends(episode)}
    if (atari := episode.atari) is None:
        return streams | {"observation": stored_observations(episode), "reward": episode.column("reward")}
    # A wrapped step's digest is of its last screen, and another's of all of them.
    screen = "screen_digest" if atari.setup.wrapped else "screens_digest"
    first = _Signs(
        game=episode.start.game, **({} if atari.origin.in_order else {"ram": atari.ram, "rgb_digest": atari.rgb_digest})
    )
    later = _signs(episode, {"ram": "ram", "screen_digest": screen, "agent_digest": "agent_digest"})
    return streams | {
        "observation": chain([first], later),
        "executed_actions": _signs(episode, {"executed_actions": "executed_actions"}),
        "reward": _signs(episode, {"reward": "reward", "agent_reward": "agent_reward"}),
    }


def _signs(episode: EpisodeLog, names: dict[str, str]) -> Iterator[_Signs]:
    for row in zip(*map(episode.column, names), strict=True):
        yield _Signs({name: value for name, value in zip(names.values(), row, strict=True) if value is not None})


def _ends(episode: EpisodeLog) -> Iterator[str]:
    flags = zip(episode.column("terminated"), episode.column("truncated"), strict=True)
    for step, (terminated, truncated) in enumerate(flags, 1):
        yield (
            "terminated" if terminated else "truncated" if truncated else "stops" if step == len(episode) else "goes on"
        )
    yield "has no more steps"


def _settings(episode: EpisodeLog) -> dict[str, Any]:
    run, described = episode.run, description_of(episode)
    found = {
        "task": run.task,
        **json.loads(run.settings),
        "policy": run.policy,
        "game": episode.start.game,
        "seed": episode.start.seed,
    }
    config = json.loads(run.config or "{}")  # a bundled policy's repeats some of its settings
    found |= {f"config.{name}": value for name, value in config.items() if (name, value) not in found.items()}
    if described is not None:
        found |= {f"env.{name}": value for name, value in described.kwargs.items()}
        found |= {"env.max_episode_steps": described.max_episode_steps, "env.wrappers": described.wrappers or None}
    if episode.start.env is not None:
        found["reset options"] = decode(episode.start.env.options)
    return found | asdict(run.software)
