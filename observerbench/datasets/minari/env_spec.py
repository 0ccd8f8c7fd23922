"""The `env_spec` of an exported dataset. It is tried as Minari will use it, by way of JSON, before it is written."""

import json
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import gymnasium
from gymnasium.envs.registration import EnvSpec, WrapperSpec
from msgspec import structs

from observerbench.datasets.minari.names import ENV_SPEC, GENERATOR
from observerbench.datasets.minari.spec_checks import changes_rewards, first_failure, try_own_steps
from observerbench.datasets.minari.stock import NoEnvironment, stock_spec
from observerbench.datasets.spaces import stands_for
from observerbench.recorder.adapters.description import attribute_digests, describe_environment
from observerbench.recorder.runs.reader import EpisodeLog, run_start
from observerbench.recorder.spaces import Spaces
from observerbench.replay.arrays.atari import actor_view
from observerbench.replay.arrays.contents import VALUES
from observerbench.replay.arrays.one_agent import OneAgent
from observerbench.replay.arrays.stored_steps import gives_agent_rewards
from observerbench.replay.arrays.views import AGENT, ENV
from observerbench.replay.episodes.index import index_episodes
from observerbench.replay.episodes.kind import Kind, Replays, kind_of
from observerbench.replay.episodes.lineage import point_of
from observerbench.replay.options import MakeEnv
from observerbench.replay.simulators.rebuild import fresh_environment, fresh_unwrapped
from observerbench.schemas.credentials import HOME, SECRET, Redaction
from observerbench.schemas.environment import Environment
from observerbench.schemas.errors import CannotVerifyError
from observerbench.schemas.wrappers import PASSIVE_VECTOR_WRAPPERS, is_passive_wrapper
from observerbench.storage.log import Log

_REWARD_WRAPPERS = ("ClipReward", "NormalizeReward", "TransformReward")


class Declaration(NamedTuple):
    """What goes into the dataset's metadata, and what the user should know of it."""

    metadata: dict[str, str]
    notes: list[str]


def declare_environment(
    episodes: Sequence[EpisodeLog], kind: str, shared: Spaces, make_env: MakeEnv | None, redaction: Redaction
) -> Declaration:
    if isinstance(kind, OneAgent):
        return _without("it has one agent's part of a game of several, which is no Gymnasium environment")
    if any(point_of(run_start(log)) is not None for log in {episode.log for episode in episodes}):
        return _without("it has branches, which begin within their parents' episodes and not at a reset")
    try:
        if kind in (VALUES, AGENT):
            kinds = _kinds(episodes)
            if kind == VALUES or all(one.description for one in kinds):
                return _rebuilt(episodes, kinds, kind, shared, make_env, redaction)
        if kind == ENV:
            return _OF_ENV[kind_of(episodes[0]).step_table](episodes, shared, make_env, redaction)
        return _stock(episodes, _shown(episodes) if kind == AGENT else kind, shared)
    except NoEnvironment as reason:
        return _without(str(reason))


def _without(reason: str, metadata: dict[str, str] | None = None) -> Declaration:
    return Declaration(metadata or {}, [f"The dataset has no env_spec, because {reason}."])


def _stock(episodes: Sequence[EpisodeLog], kind: str, shared: Spaces) -> Declaration:
    text = stock_spec(episodes, kind).to_json()
    return Declaration({"env_spec": text}, []) if (fault := _fault(text, shared)) is None else _without(fault)


def _shown(episodes: Sequence[EpisodeLog]) -> str:
    kind, stack = actor_view(episodes[0])
    return kind if stack is None else f"stacked {kind}"


def _rebuilt(
    episodes: Sequence[EpisodeLog],
    kinds: dict[Kind, Log],
    kind: str,
    shared: Spaces,
    make_env: MakeEnv | None,
    redaction: Redaction,
) -> Declaration:
    descriptions = _descriptions(kinds)
    make = partial(fresh_environment, _recipe(descriptions[0]), make_env)
    with closing(_made(make)) as env:
        spec, attributes = _spec_of(env), attribute_digests(env.unwrapped)
    text = _shareable(_json(spec, ()), redaction)
    has_own_rewards = {one.environment.own_reward and not gives_agent_rewards(log, kind) for one, log in kinds.items()}
    written = _shareable(_json(spec, _REWARD_WRAPPERS if any(has_own_rewards) else ()), redaction)
    if len(has_own_rewards) > 1 and written != text:
        return _without("some episodes have the rewards of its wrappers, and others the environment's own")
    if fault := _fault(text, shared):
        return _without(fault, {ENV_SPEC: written})
    replayable = episodes
    if any(described.copied for described in descriptions):
        replayable = [one for one in episodes if one.start.seed is not None or not kind_of(one).environment.copied]
    if (failed := first_failure(replayable, partial(_recovered, text))) is None:
        if any(has_own_rewards) and changes_rewards(replayable, partial(_recovered, written)):
            return _without("a wrapper changes the rewards, and the dataset has the environment's own")
        notes = []
        if unseeded := len(episodes) - len(replayable):
            notes.append(f"The env_spec is not checked against imported episodes without a seed ({unseeded:,} here).")
        return Declaration({"env_spec": written}, notes)
    if SECRET in text or text != _json(spec, ()):
        return _without(f"episode {failed.id} does not replay without what is private in the spec's arguments")
    if first_failure([failed], make) is None:
        return _without(f"episode {failed.id} does not replay once JSON has changed the spec's arguments")
    if kind_of(failed).environment.attributes not in (None, attributes):
        return _without(f"episode {failed.id} does not replay in a fresh environment, whose attributes differ")
    return Declaration({"env_spec": written}, [f"Episode {failed.id} does not replay in the environment of env_spec."])


def _unwrapped(
    episodes: Sequence[EpisodeLog], shared: Spaces, make_env: MakeEnv | None, redaction: Redaction
) -> Declaration:
    """Declare the environment beneath all wrappers, under just its own time limit."""
    described = _descriptions(_kinds(episodes), with_wrappers=False)[0]
    with closing(_made(partial(fresh_unwrapped, described, make_env))) as env:
        spec = env.unwrapped.spec
    if spec is not None:
        spec = replace(spec, max_episode_steps=described.max_episode_steps)
    text = _shareable(_json(spec, ()), redaction)
    if fault := _fault(text, shared):
        return _without(fault, {ENV_SPEC: text})
    failed, restored = try_own_steps(episodes, partial(_recovered, text), make_env)
    if failed is not None:
        return _without(f"a new environment does not give episode {failed.id} from its resets and actions alone")
    if restored is None:
        return Declaration({"env_spec": text}, [])
    note = (
        f"Episode {restored.id} has no seed, and does not start where the one before it stopped. Such episodes start "
        f"from the state in their metadata {GENERATOR}, which an import restores and Minari does not."
    )
    return Declaration({"env_spec": text}, [note])


def _unwrapped_game(
    episodes: Sequence[EpisodeLog], shared: Spaces, make_env: MakeEnv | None, redaction: Redaction
) -> Declaration:
    return _stock(episodes, ENV, shared)


_OF_ENV = {"env_steps": _unwrapped, "atari_steps": _unwrapped_game}


def _made(make: Callable[[], gymnasium.Env[Any, Any]]) -> gymnasium.Env[Any, Any]:
    try:
        return make()
    except CannotVerifyError as error:
        raise NoEnvironment(f"the environment cannot be rebuilt here. {str(error).rstrip('.')}") from None


def _recipe(described: Environment) -> Environment:
    """Return the description to make the environment from.

    The obstacle of a copied episode may say only that it cannot be replayed. Its entry point shows that the import
    could make the environment itself.
    """
    if described.copied and described.entry_point is not None:
        return structs.replace(described, obstacle=None)
    return described


def _kinds(episodes: Sequence[EpisodeLog]) -> dict[Kind, Log]:
    """Return each kind of recording among the episodes, with the log of its run."""
    return {kind: index.log for index in index_episodes(episodes) for kind, _ in index.kinds()}


def _descriptions(kinds: Collection[Kind], *, with_wrappers: bool = True) -> list[Environment]:
    """Return the descriptions of these kinds. Raises unless one copy of one environment could stand for all."""
    found = list({id(kind.environment): kind.environment for kind in kinds}.values())
    changing = {name for kind in kinds for name in kind.vector_wrappers} - PASSIVE_VECTOR_WRAPPERS
    if any(kind.replays is not Replays.ALONE for kind in kinds) or (changing and with_wrappers):
        raise NoEnvironment("a single environment would not repeat what the episodes' vector or its wrappers did")
    recipes = {
        Environment(
            one.name, {}, {}, one.entry_point, one.kwargs, one.max_episode_steps, one.wrappers if with_wrappers else []
        ).encode()
        for one in found
    }
    if len(recipes) > 1:
        raise NoEnvironment("the episodes come from different environments")
    return found


def _spec_of(env: gymnasium.Env[Any, Any]) -> EnvSpec | None:
    """Return the environment's spec, with each time limit in its place among the wrappers.

    Gymnasium's own keeps only the outermost time limit, and puts it under the wrappers, which may skip frames.
    """
    if env.spec is None or (described := describe_environment(env)).obstacle is not None:
        return env.spec
    stack = (WrapperSpec(entry.rpartition(":")[2], entry, arguments) for entry, arguments in described.wrappers)
    return replace(env.spec, max_episode_steps=described.max_episode_steps, additional_wrappers=tuple(stack))


def _json(spec: EnvSpec | None, dropped: Sequence[str]) -> str:
    if spec is None:
        raise NoEnvironment("the environment was not made by gymnasium.make")
    kept = (
        one for one in spec.additional_wrappers if one.name not in dropped and not is_passive_wrapper(one.entry_point)
    )
    try:
        return replace(spec, additional_wrappers=tuple(kept)).to_json()
    except (TypeError, ValueError):
        raise NoEnvironment("the environment cannot be described in JSON") from None


def _shareable(text: str, redaction: Redaction) -> str:
    """Redact a spec. Minari knows nothing of markers, so a home folder becomes `~`, which an environment may expand."""
    spec = json.loads(text)
    private = {"kwargs": "env", "additional_wrappers": "env.wrappers"}
    kept = spec | {field: redaction.value(spec[field], place) for field, place in private.items()}
    return text if all(kept[field] is spec[field] for field in private) else json.dumps(kept).replace(HOME, "~")


def _recovered(text: str) -> gymnasium.Env[Any, Any]:
    """Make an environment from a spec, as Minari will. The spec is of a live one, so no recording names its code."""
    return gymnasium.make(EnvSpec.from_json(text))


def _fault(text: str, shared: Spaces) -> str | None:
    try:
        with closing(_recovered(text)) as env:
            same = all(map(stands_for, shared, (env.observation_space, env.action_space)))
    except Exception as error:
        return f"Gymnasium cannot make it from JSON, which has no tuples or types ({type(error).__name__}: {error})"
    return None if same else "its environment has other spaces than the dataset"
