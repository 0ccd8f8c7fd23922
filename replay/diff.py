"""Where two episodes part. It reads their logs, and replays only to line up a branch beneath Atari wrappers."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import asdict
from numpy.typing import NDArray

from observerbench.recorder.atari.probe import observation_digest
from observerbench.recorder.runs.attempts import run_config
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.arrays.atari import game_parts
from observerbench.replay.arrays.contents import VALUES, contents_of
from observerbench.replay.arrays.stored_steps import agent_rewards, gives_agent_rewards
from observerbench.replay.arrays.views import ENV
from observerbench.replay.atari.seek import logged_start
from observerbench.replay.episodes.agents import agents_steps
from observerbench.replay.episodes.kind import Form, kind_of
from observerbench.replay.episodes.lineage import SharedRoot, shared_root
from observerbench.replay.episodes.reader import Chunk, read
from observerbench.replay.episodes.stored import Values
from observerbench.replay.episodes.unwrapped import CALL_COLUMNS, first_observation, step_calls
from observerbench.replay.episodes.values import env_start
from observerbench.replay.verdict import first_difference
from observerbench.schemas.unwrapped import KeptObservation, UnwrappedStep, decode_calls, digest_of
from observerbench.schemas.values import decode, integer_action

CHANNELS = ("observation", "action", "executed_actions", "reward", "end")
"""The channels, in the order that they happen within a step."""

_ENDS = np.array(["goes on", "stops", "truncated", "terminated"], object)
_NO_MORE_STEPS = "has no more steps"
_SETTINGS_OF_A_ROOT = ("task", "game", "seed", "split", "reset options", "parent_episode_id", "step", "of_training")


@dataclass(frozen=True)
class ChannelDiff:
    """The first difference in one `channel`: at `step`, the `field` is `a` in one episode and `b` in the other.

    An observation is the one from before the step. The channel `end` is whether, and how, the episode ends after it.
    """

    step: int
    channel: str
    field: str
    a: Any
    b: Any


@dataclass(frozen=True)
class EpisodeDiff(ChannelDiff):
    """Where two episodes first part.

    `channels` has the first difference in each channel that has one, and `settings` has the settings that differ.
    """

    channels: dict[str, ChannelDiff]
    settings: dict[str, tuple[Any, Any]]


class _Fields(dict[str, Any]):
    """What a game's log has in place of a value, such as its digests. Two are compared by the fields that both have."""


def diff_logs(a: EpisodeLog, b: EpisodeLog, root: SharedRoot | None = None) -> EpisodeDiff | None:
    """Return where two episodes first part, or None if they are the same. With a `root`, steps count from there."""
    if root is not None and (own_steps := root_in_own_steps(root, a, b)) is not None:
        diffs = list(_OWN_VIEWS[kind_of(a).step_table].diffs(a, b, own_steps))
    else:
        diffs = list(_diffs_of_rows(a, b, root))
    of_channels = ([diff for diff in diffs if diff.channel == channel] for channel in CHANNELS)
    found = {some[0].channel: min(some, key=attrgetter("step")) for some in of_channels if some}
    if not found:
        return None
    first = min(found.values(), key=attrgetter("step"))
    return EpisodeDiff(**vars(first), channels=found, settings=differing_settings(a, b))


def root_in_own_steps(root: SharedRoot, a: EpisodeLog, b: EpisodeLog) -> tuple[int, int] | None:
    """Return the root in the unwrapped environment's own steps, if the episodes share only that view."""
    return root.own_steps if _OWN_VIEWS[kind_of(a).step_table].is_needed(a, b) else None


def differing_settings(a: EpisodeLog, b: EpisodeLog) -> dict[str, tuple[Any, Any]]:
    """Return both values of each setting that differs between two episodes, except those that a shared root settles."""
    ours, theirs = _settings(a), _settings(b)
    if shared_root(a, b) is not None:
        are_siblings = a.start.parent_episode_id == b.start.parent_episode_id
        names = {**ours, **theirs} if are_siblings else ours.keys() & theirs.keys()
        kept = [name for name in names if name not in _SETTINGS_OF_A_ROOT and not name.startswith("env.")]
        ours, theirs = ({name: found.get(name) for name in sorted(kept)} for found in (ours, theirs))
    pairs = {name: (ours.get(name), theirs.get(name)) for name in {**ours, **theirs}}
    differing = {name: pair for name, pair in pairs.items() if first_difference(name, *pair)}
    # A bundled policy's config repeats some of its run's settings.
    repeats = {f"config.{name}" for name, pair in differing.items() if differing.get(f"config.{name}") == pair}
    return {name: pair for name, pair in differing.items() if name not in repeats}


def _have_two_views(a: EpisodeLog, b: EpisodeLog) -> bool:
    """Return whether both logs have the unwrapped environment's calls, and either has another view as well."""
    return all(contents_of(one).has_own_calls() for one in (a, b)) and any(kind_of(one).two_views for one in (a, b))


def _diffs_of_rows(a: EpisodeLog, b: EpisodeLog, root: SharedRoot | None) -> Iterator[ChannelDiff]:
    """Yield the first differences in both views, from the `root` or else from the start."""
    # A branch of a game digests its agent's frames beneath other wrappers than its parent may have.
    firsts, unlike = ((0, 0), "") if root is None else (root.steps, "agent_digest")
    ours, theirs = _channels(a), _channels(b)
    for channel in CHANNELS:
        if channel in ours and channel in theirs:
            streams = _skipping(ours[channel], firsts[0]), _skipping(theirs[channel], firsts[1])
            if diff := _first_diff(channel, *streams, unlike=unlike):
                yield diff
    if _have_two_views(a, b):
        yield from _diffs_beneath(a, b, firsts)


def _skipping(stream: Iterator[Values], count: int) -> Iterator[Values]:
    """Yield a stream without its first `count` values."""
    for values in stream:
        if count < len(values):
            yield values.take(slice(count, None)) if count else values
        count = max(count - len(values), 0)


def _first_diff(
    channel: str, ours: Iterator[Values], theirs: Iterator[Values], *, unlike: str = ""
) -> ChannelDiff | None:
    """Compare two streams as far as both go. Only values whose bytes differ are looked at one by one.

    `unlike` names a field of a game that is not compared.
    """
    step, a, b = 0, next(ours, None), next(theirs, None)
    while a is not None and b is not None:
        count = min(len(a), len(b))
        rows = np.flatnonzero(a.take(slice(count)).may_differ(b.take(slice(count))))
        for row, one, other in zip(rows.tolist(), a.take(rows).tolist(), b.take(rows).tolist(), strict=True):
            if diff := _diff_at(step + row, channel, one, other, unlike):
                return diff
        step += count
        a = a.take(slice(count, None)) if count < len(a) else next(ours, None)
        b = b.take(slice(count, None)) if count < len(b) else next(theirs, None)
    return None


def _diff_at(step: int, channel: str, a: Any, b: Any, unlike: str = "") -> ChannelDiff | None:
    if isinstance(a, _Fields) and isinstance(b, _Fields):
        name = next((name for name in a if name in b and name != unlike and a[name] != b[name]), None)
        return None if name is None else ChannelDiff(step, channel, name, a[name], b[name])
    if channel == "action":
        a, b = _plain_action(a), _plain_action(b)
    found = first_difference(channel, a, b)
    return found and ChannelDiff(step, channel, found.field, a, b)


def _channels(episode: EpisodeLog) -> dict[str, Iterator[Values]]:
    """Return a stream of values for each channel that the episode has, which reads only as far as it is drawn."""
    return _CHANNELS_OF[kind_of(episode).form](episode) | {"end": _ends(episode)}


def _channels_of_values(episode: EpisodeLog) -> dict[str, Iterator[Values]]:
    first = Values.of([decode(env_start(episode).observation)])
    return {
        "observation": chain([first], _stream(episode, "next_observation", attrgetter("next_observations"))),
        "action": _stream(episode, "action", attrgetter("actions")),
        "reward": _rewards(episode, of_agent=gives_agent_rewards(episode.log, VALUES)),
    }


def _channels_of_agents(episode: EpisodeLog) -> dict[str, Iterator[Values]]:
    """Return the channels with each agent's own reward, as their sum is the same whoever wins a zero-sum game."""

    def rewards(chunk: Chunk) -> Values:
        return Values.of(
            [{one.agent: one.reward for one in step.outcomes if one.reward} for step in agents_steps(chunk)]
        )

    return _channels_of_values(episode) | {"reward": _stream(episode, "agents", rewards)}


def _rewards(episode: EpisodeLog, *, of_agent: bool) -> Iterator[Values]:
    for chunk in read([episode], ["reward", "agent_reward"]):
        yield Values.of_numbers(agent_rewards(chunk) if of_agent else chunk.array("reward"))


def _diffs_beneath(a: EpisodeLog, b: EpisodeLog, firsts: tuple[int, int]) -> Iterator[ChannelDiff]:
    """Yield the first differences in what wrappers may hide: either side's rewards, and the environment's own calls."""
    for field, of_agent in (("env_reward", False), ("agent_reward", True)):
        rewards = _rewards(a, of_agent=of_agent), _rewards(b, of_agent=of_agent)
        if diff := _first_diff("reward", *map(_skipping, rewards, firsts)):
            yield replace(diff, field=field)
    shown = executed = None
    rows = islice(_own_rows(a), firsts[0], None), islice(_own_rows(b), firsts[1], None)
    for step, (ours, theirs) in enumerate(zip(*rows, strict=False)):
        if shown is None:
            shown = _kept_diff(step, ours.observation, theirs.observation)
        both_go_on = ours.actions is not None and theirs.actions is not None
        if executed is None and both_go_on and first_difference("env_actions", ours.actions, theirs.actions):
            executed = ChannelDiff(step, "executed_actions", "env_actions", ours.actions, theirs.actions)
        if shown and executed:
            break
    yield from filter(None, (shown, executed))


class _OwnRow(NamedTuple):
    """What the unwrapped environment showed before a row, and the actions that it got in it. The last has none."""

    observation: KeptObservation
    actions: list[Any] | None


def _own_rows(episode: EpisodeLog) -> Iterator[_OwnRow]:
    shown = None
    for chunk in read([episode], CALL_COLUMNS):
        if shown is None:
            shown = first_observation(env_start(episode), chunk, 0)
        for calls in step_calls(chunk):
            actions = [_plain_action(decode(call.action)) for call in calls if isinstance(call, UnwrappedStep)]
            yield _OwnRow(shown, actions)
            shown = calls[-1].observation if calls else shown
    if shown is not None:
        yield _OwnRow(shown, None)


class _OwnStep(NamedTuple):
    """What the unwrapped environment showed before one of its steps, and that step by channel."""

    observation: KeptObservation
    channels: dict[str, Any]


def _diffs_of_own_steps(a: EpisodeLog, b: EpisodeLog, firsts: tuple[int, int]) -> Iterator[ChannelDiff]:
    """Yield the first differences in the unwrapped environment's view alone, from its own steps `firsts`."""
    found: dict[str, ChannelDiff] = {}
    steps = islice(_own_steps(a), firsts[0], None), islice(_own_steps(b), firsts[1], None)
    for step, (ours, theirs) in enumerate(zip(*steps, strict=False)):
        if "observation" not in found and (diff := _kept_diff(step, ours.observation, theirs.observation)):
            found["observation"] = diff
        for channel in (ours.channels.keys() & theirs.channels.keys()) - found.keys():
            if diff := _diff_at(step, channel, ours.channels[channel], theirs.channels[channel]):
                found[channel] = diff
    yield from found.values()


def _own_steps(episode: EpisodeLog) -> Iterator[_OwnStep]:
    """Yield the steps that the unwrapped environment took, also within the reset, and then its last observation."""
    start, shown = env_start(episode), None
    for chunk in read([episode], CALL_COLUMNS):
        rows = list(step_calls(chunk))
        ends = list(_ends_in(chunk))
        if shown is None:
            shown = first_observation(start, chunk, 0)
            if start.env_calls is not None:
                rows, ends = [decode_calls(start.env_calls), *rows], [_ENDS[0], *ends]
        for calls, end in zip(rows, ends, strict=True):
            for call in calls:
                if isinstance(call, UnwrappedStep):
                    own_end = end if call is calls[-1] else _ENDS[0]
                    yield _OwnStep(shown, {"action": decode(call.action), "reward": call.reward, "end": own_end})
                shown = call.observation
    if shown is not None:
        yield _OwnStep(shown, {"end": _NO_MORE_STEPS})


def _diffs_of_own_game_steps(a: EpisodeLog, b: EpisodeLog, firsts: tuple[int, int]) -> Iterator[ChannelDiff]:
    """Do as `_diffs_of_own_steps` does for two games. It replays them, as a row may hold several such steps."""
    ours, theirs = _own_game_channels(a), _own_game_channels(b)
    for channel in ours:
        if diff := _first_diff(channel, _skipping(ours[channel], firsts[0]), _skipping(theirs[channel], firsts[1])):
            yield diff


def _own_game_channels(episode: EpisodeLog) -> dict[str, Iterator[Values]]:
    (part,) = game_parts(episode, ENV)
    actions, rewards, terminations, truncations = part.outcomes
    ends = _end_names(terminations, truncations, np.arange(len(part)) == len(part) - 1)
    screens = (_Fields(screen_digest=observation_digest(screen)) for screen in part.observations())
    return {
        "observation": (Values.of([screen]) for screen in screens),
        "action": iter([Values.of_numbers(actions)]),
        "reward": iter([Values.of_numbers(rewards)]),
        "end": iter([Values(None, ends), Values.of([_NO_MORE_STEPS])]),
    }


class _OwnView(NamedTuple):
    """Whether two episodes' rows may be other than the unwrapped environment's steps, and how to compare those."""

    is_needed: Callable[[EpisodeLog, EpisodeLog], bool]
    diffs: Callable[[EpisodeLog, EpisodeLog, tuple[int, int]], Iterator[ChannelDiff]]


_OWN_VIEWS = {
    "env_steps": _OwnView(_have_two_views, _diffs_of_own_steps),
    "atari_steps": _OwnView(lambda a, b: True, _diffs_of_own_game_steps),
}


def _kept_diff(step: int, a: KeptObservation, b: KeptObservation) -> ChannelDiff | None:
    if a == b:
        return None
    if isinstance(a, bytes) and isinstance(b, bytes):
        found = first_difference("env_observation", ours := decode(a), theirs := decode(b))
        return found and ChannelDiff(step, "observation", found.field, ours, theirs)
    a, b = (digest_of(kept) if isinstance(kept, bytes) else kept for kept in (a, b))
    return None if a == b else ChannelDiff(step, "observation", "env_observation_digest", a, b)


def _plain_action(action: Any) -> Any:
    """Return an action in a form in which 1 and np.int64(1) are the same."""
    return action if (whole := integer_action(action)) is None else whole


def _channels_of_game(episode: EpisodeLog, *, of_start: Sequence[str], screen: str) -> dict[str, Iterator[Values]]:
    """Return the channels of a game whose start has these fields. `screen` is the name for its `screen_digest`."""
    start = _Fields(game=episode.start.game, **{name: getattr(logged_start(episode), name) for name in of_start})
    later = _fields(episode, {"ram": "ram", "screen_digest": screen, "agent_digest": "agent_digest"})
    return {
        "observation": chain([Values.of([start])], later),
        "action": _stream(
            episode, "requested_action", lambda chunk: Values.of_numbers(chunk.array("requested_action").astype(int))
        ),
        "executed_actions": _fields(episode, {"executed_actions": "executed_actions"}),
        "reward": _fields(episode, {"reward": "reward", "agent_reward": "agent_reward"}),
    }


# On our own console a step's digest is of all its screens, and elsewhere of its last.
_CHANNELS_OF: dict[Form, Callable[[EpisodeLog], dict[str, Iterator[Values]]]] = {
    Form.CONSOLE: partial(_channels_of_game, of_start=("ram", "rgb_digest"), screen="screens_digest"),
    Form.STOCK_ATARI: partial(_channels_of_game, of_start=("ram", "rgb_digest"), screen="screen_digest"),
    Form.AGENT_ATARI: partial(_channels_of_game, of_start=("ram", "rgb_digest"), screen="screen_digest"),
    Form.TIED_ATARI: partial(_channels_of_game, of_start=("ram", "rgb_digest"), screen="screen_digest"),
    Form.ALE_VECTOR: partial(_channels_of_game, of_start=(), screen="screen_digest"),
    Form.ENVIRONMENT: _channels_of_values,
    Form.VECTOR_COPY: _channels_of_values,
    Form.MULTI_AGENT: _channels_of_agents,
    Form.WHOLE_VECTOR: _channels_of_values,
    Form.POOL_GAME: _channels_of_values,
    Form.OUTSIDE: _channels_of_values,
}


def _stream(episode: EpisodeLog, column: str, values_of: Callable[[Chunk], Values]) -> Iterator[Values]:
    return map(values_of, read([episode], [column]))


def _fields(episode: EpisodeLog, names: Mapping[str, str]) -> Iterator[Values]:
    """Yield these columns of a game's steps under their new `names`, without their nulls."""
    for rows in episode.steps(columns=list(names)):
        named = rows.rename_columns(list(names.values())).to_pylist()
        yield Values.of([_Fields({name: value for name, value in row.items() if value is not None}) for row in named])


def _ends(episode: EpisodeLog) -> Iterator[Values]:
    for chunk in read([episode], ["terminated", "truncated"]):
        yield Values(None, _ends_in(chunk))
    yield Values.of([_NO_MORE_STEPS])


def _ends_in(chunk: Chunk) -> NDArray[np.object_]:
    return _end_names(chunk.array("terminated"), chunk.array("truncated"), chunk.is_last)


def _end_names(terminated: NDArray[Any], truncated: NDArray[Any], is_last: NDArray[Any]) -> NDArray[np.object_]:
    return _ENDS.take(np.select([terminated, truncated, is_last], [3, 2, 1]))


def _settings(episode: EpisodeLog) -> dict[str, Any]:
    run, described = episode.run, kind_of(episode).description
    found = {
        "task": run.task,
        **json.loads(run.settings),
        "policy": run.policy,
        "game": episode.start.game,
        "seed": episode.start.seed,
    }
    config = json.loads(run_config(episode.log) or "{}")  # a bundled policy's repeats some of its settings
    found |= {f"config.{name}": value for name, value in config.items() if (name, value) not in found.items()}
    if described is not None:
        found |= {f"env.{name}": value for name, value in described.kwargs.items()}
        found |= {"env.max_episode_steps": described.max_episode_steps, "env.wrappers": described.wrappers or None}
    found["reset options"] = decode(contents_of(episode).reset_options())
    return found | asdict(run.software)
