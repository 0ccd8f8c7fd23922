"""Scoring a policy offline, by how close its answers are to the decisions of recorded episodes."""

import json
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Discrete, Space

from observerbench.collect.distance import compare_actions, is_continuous
from observerbench.collect.policies import bundled_policy, policy_notes, without_unused
from observerbench.collect.scores import OfflineScores, episodes_to_score, log_scores
from observerbench.collect.settings import RecordSettings
from observerbench.config.settings import load_settings
from observerbench.inspection.episode import Episode, log_of
from observerbench.recorder.atari.console import Console
from observerbench.recorder.games.extractor import Extractor, check_extractor
from observerbench.recorder.policy import (
    CheckedDecision,
    Policy,
    as_policy,
    checked_answer,
    checked_decision,
    config_of,
    is_one_integer,
    policy_seed,
)
from observerbench.recorder.runs.describe import describe
from observerbench.recorder.runs.extras import MAX_EXTRA_ITEMS
from observerbench.recorder.runs.provenance import run_started
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recorder.runs.writer import RunWriter
from observerbench.recorder.spaces import spaces_of
from observerbench.replay.arrays.assembly import assemble, observed_spaces
from observerbench.replay.arrays.one_agent import OneAgent, agent_spaces, check_agent_choice, of_agent
from observerbench.replay.arrays.views import AGENT, ENV, VIEWS
from observerbench.replay.atari.seek import atari_start, logged_start
from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.replay.episodes.kind import kind_of
from observerbench.replay.observations import ObservationSpec, observation_kind_of, recorded_spec
from observerbench.replay.options import MakeEnv
from observerbench.schemas.agents import agent_name
from observerbench.schemas.errors import InputError
from observerbench.schemas.events.batches import ExtraValue
from observerbench.schemas.events.scores import ScoredAction
from observerbench.storage.sources.source import StorePath


class RecordedDecision(NamedTuple):
    step: int
    observation: Any
    action: Any


@dataclass(frozen=True)
class AgentObservations:
    """Stands for exactly what the agent of a user's own loop got, in place of an `ObservationSpec`.

    In a game of several, the `kind` of observation names the agent. The kind `env` is the unwrapped environment's view.
    """

    kind: str = AGENT
    make_env: MakeEnv | None = None


def score_policy(
    policy: Policy | Callable[[Any], Any] | str,
    episodes: Iterable[Episode],
    *,
    observation: Extractor | str | None = None,
    frame_stack: int | None = None,
    deadband: float | None = None,
    model: str | None = None,
    max_requests: int | None = None,
    agent: Any = None,
    observations: str = "agent",
    make_env: MakeEnv | None = None,
    store: StorePath | None = None,
) -> OfflineScores:
    """Ask a policy at each recorded observation, and log how close it comes to the recorded action.

    Args:
        policy: A function of the observation, a `Policy`, or a bundled one's name. Its settings are as for `record`.
        episodes: Recordings of one game or environment. They are not changed.
        observation: For Atari. By default what each episode's own actor saw, or for a bundled policy what it needs.
        agent: In games of several agents, the one whose decisions are scored.
        observations: `"env"` scores the unwrapped environment's own steps, with its observations and actions.
        make_env: Makes your own environment, where its observations must be replayed for `"env"`.
        store: Where the scores go. By default, the first episode's store.

    Returns:
        The scores. Their metric is `agreement`, or for continuous actions the mean `action_distance`. Each answer is in
        the view `policy_steps`.

    Raises:
        InputError: A setting, an episode, or an answer of the policy, is not valid.

    Example:
        >>> score_policy("random", record("atari", game="breakout", max_steps=10).episodes).metrics
        {'agreement': 1.0}
    """
    if observations not in VIEWS:
        raise InputError(f"Unknown observations {observations!r}. score_policy takes 'agent' or 'env'.")
    if observation in VIEWS:
        raise InputError(f"observation chooses what is shown of an Atari game. Give observations={observation!r}.")
    chosen, view = episodes_to_score(episodes), AgentObservations(of_agent(observations, agent) or AGENT, make_env)
    named = policy if isinstance(policy, str) else None
    shown, extractor = (observation, None) if isinstance(observation, str) else (None, observation)
    given = {"deadband": deadband, "model": model, "max_requests": max_requests, "frame_stack": frame_stack}
    settings = load_settings(RecordSettings, policy=named, observation=shown, **given)
    if extractor is not None:
        check_extractor(extractor)
    specs = {episode.episode_id: _spec(log_of(episode), settings, extractor, view) for episode in chosen}
    first = log_of(chosen[0])
    if isinstance(policy, str):
        actor = bundled_policy(settings, atari_start(first).setup, _console_spec(first, settings, extractor))
    else:
        actor = as_policy(policy)
    settings = without_unused(settings, actor, own=named is None)
    stored = policy_notes(actor, extractor, own=named is None)
    stored |= {"observation": settings.observation, "frame_stack": settings.frame_stack, "episodes": len(chosen)}
    if observations == ENV:
        stored["observations"] = ENV
    if agent is not None:
        stored["agent"] = agent_name(agent)
    started = run_started("score_policy", actor.name, stored, config=config_of(actor))
    return log_scores(started, chosen, partial(_score, actor, specs), store)


def _spec(
    episode: EpisodeLog, settings: RecordSettings, extractor: Extractor | None, view: AgentObservations
) -> ObservationSpec | AgentObservations:
    """Choose what the policy is shown. With no setting, an episode of a user's own loop shows what its agent got."""
    check_agent_choice(episode, view.kind)
    is_unchosen = settings.policy is None and settings.observation is None and extractor is None
    if not is_unchosen or kind_of(episode).description is None:
        return _console_spec(episode, settings, extractor)
    if settings.frame_stack is not None:
        logged_start(episode)  # only an Atari game has another observation to give
        raise InputError(f"Episode {episode.id} is from your own loop. To stack frames, give the observation too.")
    return view


def _console_spec(episode: EpisodeLog, settings: RecordSettings, extractor: Extractor | None) -> ObservationSpec:
    setup, shown = atari_start(episode).setup, settings.observation
    if extractor is not None:
        return ObservationSpec("objects", extractor, settings.frame_stack)
    if shown in ("ram", "vision") and shown != (setup.objects or "ram"):
        raise InputError(f"Episode {episode.id} holds no objects from {shown}. Leave out the observation.")
    if shown is not None:
        return ObservationSpec(observation_kind_of(shown, setup), None, settings.frame_stack)
    if settings.policy is not None:
        return ObservationSpec(
            "ram" if settings.policy.strip().lower() == "random" else "objects", None, settings.frame_stack
        )
    own = recorded_spec(episode)
    return ObservationSpec(own.kind, own.extractor, settings.frame_stack or own.frame_stack)


def _score(
    policy: Policy, specs: dict[str, ObservationSpec | AgentObservations], episode: EpisodeLog, run: RunWriter
) -> dict[str, float]:
    """Ask the policy at each of the episode's decisions, log its answers, and return the episode's metric."""
    run_id, space = run.folder.path.name, _action_space(episode, specs[episode.id])
    if reset := getattr(policy, "reset", None):
        reset(policy_seed(episode.start.seed or 0))
    asked, agreed, total = 0, 0, 0.0
    for step, observation, recorded in decisions(episode, specs[episode.id]):
        decision = _checked(policy.act(observation), space, policy, episode.id, step)
        subject, extras = (run_id, episode.id, step), _json(decision.extras)
        if is_one_integer(space):
            action = int(np.asarray(recorded).item())
            distance = float(decision.action != action)
            run.append(ScoredAction(*subject, decision.action, action, extras, distance))
        else:
            ours, theirs, distance = compare_actions(space, decision.action, recorded)
            run.append(ScoredAction(*subject, None, None, extras, distance, ours, theirs))
        asked, agreed, total = asked + 1, agreed + (distance == 0), total + distance
    name, summed = ("action_distance", total) if is_continuous(space) else ("agreement", agreed)
    return {name: summed / asked if asked else math.nan}


def _checked(answer: Any, space: Space[Any], policy: Policy, episode_id: str, step: int) -> CheckedDecision:
    """Check an answer. One of numbered actions may come with a hold, as on our console, and that is not scored."""
    if isinstance(space, Discrete) and not space.start:
        return checked_decision(answer, int(space.n), policy, episode_id, step)
    return checked_answer(answer, space, policy, episode_id, step)


def _json(extras: dict[str, ExtraValue]) -> str | None:
    def plain(extra: ExtraValue) -> Any:
        if extra.text is not None:
            return json.loads(extra.text) if extra.dtype == "json" else extra.text
        return describe(extra.numbers if extra.number is None else extra.number, MAX_EXTRA_ITEMS)

    return json.dumps({name: plain(extra) for name, extra in extras.items()}) if extras else None


def decisions(episode: EpisodeLog, spec: ObservationSpec | AgentObservations) -> Iterator[RecordedDecision]:
    """Yield each decision's step, observation and action, leaving out the steps that wrappers took by themselves."""
    if isinstance(spec, AgentObservations):
        for chunk in assemble(EpisodeIndex.of([episode]), spec.kind, make_env=spec.make_env):
            observations, actions = chunk.frames.take(chunk.before).tolist(), chunk.actions.tolist()
            steps = chunk.numbers if spec.kind == ENV else chunk.steps
            yield from map(RecordedDecision, steps.tolist(), observations, actions)
        return
    rows = spec.recorded(episode), episode.column("requested_action"), episode.column("by_agent")
    for step, (observation, action, by_agent) in enumerate(zip(*rows, strict=True)):
        if by_agent is not False:
            yield RecordedDecision(step, observation, action)


def _action_space(episode: EpisodeLog, spec: ObservationSpec | AgentObservations) -> Space[Any]:
    if isinstance(spec, AgentObservations):
        if isinstance(spec.kind, OneAgent):
            return agent_spaces(episode, spec.kind.agent).action
        if spec.kind == ENV and (own := observed_spaces(episode, ENV)) is not None:
            return own.action
        return spaces_of(kind_of(episode).environment).action
    return Discrete(Console(atari_start(episode).setup).action_count)
