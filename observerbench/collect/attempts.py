"""Preparing an attempt at a run: the first from settings, or a later one from a stopped run's log."""

import json
import reprlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from msgspec.structs import asdict, replace

from observerbench.collect.policies import bundled_policy, policy_notes, without_unused
from observerbench.collect.settings import NOT_CONTENT, TASKS, RecordSettings, resolve
from observerbench.config.settings import settings_from
from observerbench.recorder.atari.console import Console
from observerbench.recorder.atari.loop import Plan, Scorer
from observerbench.recorder.atari.snapshots import load_snapshot, state_of
from observerbench.recorder.atari.starts import parent_state
from observerbench.recorder.games.extractor import Extractor, check_extractor
from observerbench.recorder.policy import Policy, check_policy, config_of
from observerbench.recorder.runs.labels import labels_text
from observerbench.recorder.runs.provenance import run_started
from observerbench.recorder.runs.reader import EpisodeLog, episodes_of, run_start
from observerbench.recorder.runs.writer import RunWriter, next_attempt_of
from observerbench.replay.observations import ObservationSpec, live_spec, observation_kind_of
from observerbench.schemas.atari import Setup
from observerbench.schemas.credentials import Redaction, with_own_home
from observerbench.schemas.errors import InputError
from observerbench.schemas.events.observers import OBSERVER_METADATA
from observerbench.schemas.events.runs import RunEnded, RunResumed, RunStarted
from observerbench.schemas.snapshot import GameState, encode_snapshot
from observerbench.storage.compact import Compaction, seal_dead
from observerbench.storage.log import Log
from observerbench.storage.sources.source import Source

_FRAMES_PER_GAME = 10_000  # a rough figure, only for sizing a pool


@dataclass(frozen=True, slots=True)
class Attempt:
    """What is to be recorded now: the rest of `unfinished`, and then the episodes at `indices`."""

    opening: RunStarted | RunResumed
    plan: Plan
    policy: Policy
    indices: list[int]
    unfinished: tuple[EpisodeLog, ...] = ()
    spec: ObservationSpec | None = None
    scorer: Scorer | None = None
    own_code: bool = False
    """Whether the policy or the extractor is the user's, which goes to workers only when they are asked for."""
    episodes: int | None = None
    """How many episodes the run has once the attempt has finished."""

    @property
    def steps(self) -> int | None:
        """The most steps that the attempt takes, if that is known."""
        return None if self.unfinished or not self.plan.max_steps else self.plan.max_steps * len(self.indices)

    @property
    def number(self) -> int:
        return self.opening.attempt if isinstance(self.opening, RunResumed) else 0

    @property
    def frames(self) -> int:
        """The rough number of raw frames that its new episodes take."""
        limit = (self.plan.max_steps or _FRAMES_PER_GAME) * self.plan.setup.hold
        return len(self.indices) * min(limit, _FRAMES_PER_GAME)


def first_attempt(
    settings: RecordSettings,
    policy: Policy | None = None,
    notes: Mapping[str, object] | None = None,
    *,
    extractor: Extractor | None = None,
    labels: Mapping[str, Any] | None = None,
    parent: GameState | None = None,
) -> Attempt:
    """Check the settings and the policy before anything is written. `notes` join the run's stored settings.

    The episodes start from the snapshot that the settings name, or else from the state `parent`, if there is either.
    """
    if settings.from_snapshot is not None:
        parent = state_of(load_snapshot(settings.from_snapshot))
    if extractor is not None:
        check_extractor(extractor)
        settings = replace(settings, observation="objects")
    settings, setup = resolve(settings, parent, extractor=extractor is not None)
    Console(setup)  # a bad mode or ROM shows when the game loads
    spec = ObservationSpec(observation_kind_of(settings.observation, setup), extractor, settings.frame_stack)
    own = policy is not None
    policy = bundled_policy(settings, setup, spec) if policy is None else policy
    check_policy(policy)
    settings = without_unused(settings, policy, own=own)
    if not own:
        settings = replace(settings, deadband=getattr(policy, "deadband", None), model=getattr(policy, "model", None))
    stored = {key: value for key, value in asdict(settings).items() if key not in NOT_CONTENT}
    stored |= {**policy_notes(policy, extractor, own=own), **(notes or {})}
    started = run_started(
        settings.task or "",
        policy.name,
        stored,
        rom_sha256=setup.cartridge.rom_sha256,
        snapshot=encode_snapshot(parent) if parent else None,
        config=config_of(policy),
        labels=labels_text(labels),
    )
    plan, own_code = _plan(started, settings, setup), own or extractor is not None
    indices = list(range(settings.episodes))
    return Attempt(
        started, plan, policy, indices, spec=live_spec(spec, setup), own_code=own_code, episodes=settings.episodes
    )


@contextmanager
def reopened(store: Source, run_id: str) -> Iterator[tuple[RunWriter, Log]]:
    """Lock a stopped run, and yield its writer and its log, to which no other process can now add."""
    with RunWriter(store.run_folder(run_id)) as run:
        seal_dead(run.folder, Compaction())
        yield run, store.run(run_id)


def has_work(attempt: Attempt, log: Log) -> bool:
    """Return whether anything is left to record, or the run has yet to be marked as finished."""
    finished = any(end.status == "finished" and end.attempt == attempt.number - 1 for end in log.events(RunEnded))
    return bool(attempt.unfinished or attempt.indices or not finished)


def next_attempt(
    log: Log,
    policy: Policy | None,
    max_requests: int | None,
    *,
    extractor: Extractor | None = None,
    scorer: Scorer | None = None,
) -> Attempt:
    """Prepare to resume a run, once the policy and extractor are checked to be those that it was recorded with.

    An observer's run goes on only with a `scorer`, whose maker has checked the observer.
    """
    log.check()
    started = run_start(log)
    if started.task not in TASKS:
        raise InputError(f"Run {log.name} is of the task {started.task}, and only {', '.join(TASKS)} runs resume.")
    stored = json.loads(started.settings)
    if OBSERVER_METADATA in stored and scorer is None:
        raise InputError(
            f"Run {log.name} is that of the observer {started.policy!r}, and only the observer can finish it. "
            f'Evaluate it again, with "resume": "{log.name}" in the config.'
        )
    _check_extractor(log.name, stored.get("extractor"), extractor)
    known = {key: stored.get(key) for key in RecordSettings.__struct_fields__}
    settings = settings_from(RecordSettings, known | {"max_requests": max_requests, "policy": started.policy})
    parent = parent_state(started.snapshot) if started.snapshot else None
    settings, setup = resolve(settings, parent, extractor=extractor is not None)
    setup = replace(setup, cartridge=replace(setup.cartridge, rom_sha256=started.rom_sha256))
    if policy is None and stored["own_policy"]:
        raise InputError(
            f"Run {log.name} was recorded with your own policy, {started.policy!r}. Give it again with "
            f"--policy MODULE:NAME, or in Python: resume({log.name!r}, policy=...)"
        )
    spec = ObservationSpec(observation_kind_of(settings.observation, setup), extractor, settings.frame_stack)
    own_code = policy is not None or extractor is not None
    policy = bundled_policy(settings, setup, spec, log) if policy is None else policy
    _check_same_policy(started, policy, has_config="policy_class" in stored)
    episodes = episodes_of(log)
    indices = sorted(set(range(settings.episodes)) - {episode.start.index for episode in episodes})
    unfinished = tuple(episode for episode in episodes if not episode.complete)
    plan = _plan(started, settings, setup)
    opening, live = next_attempt_of(log), live_spec(spec, setup)
    return Attempt(opening, plan, policy, indices, unfinished, live, scorer, own_code, settings.episodes)


def _check_extractor(run_id: str, recorded: str | None, extractor: Extractor | None) -> None:
    if extractor is not None:
        check_extractor(extractor)
    if (given := None if extractor is None else extractor.name) != recorded:
        was, now = (f"the extractor {name!r}" if name else "no extractor" for name in (recorded, given))
        raise InputError(f"Run {run_id} was recorded with {was}, and is given {now} as its observation.")


def _check_same_policy(started: RunStarted, policy: Policy, *, has_config: bool) -> None:
    """Refuse a policy with another name or config than the run's. The first release stored no config."""
    check_policy(policy)
    redaction = Redaction()  # the log may have markers, and a new key does not make another policy
    if redaction.text(policy.name, "name") != redaction.text(started.policy, "name"):
        raise InputError(f"Run {started.run_id} was recorded with the policy {started.policy!r}, not {policy.name!r}.")
    recorded, given = (
        with_own_home(redaction.value(json.loads(text or "{}"), "config"))
        for text in (started.config, config_of(policy))
    )
    changed = [key for key in recorded | given if recorded.get(key, ...) != given.get(key, ...)]
    if has_config and changed:
        was, now = (
            reprlib.repr(config[changed[0]]) if changed[0] in config else "unset" for config in (recorded, given)
        )
        raise InputError(
            f"Run {started.run_id} was recorded with another config of {policy.name!r}: {changed[0]} was {was}, and "
            f"is {now}. Give the same policy, or record a new run."
        )


def _plan(started: RunStarted, settings: RecordSettings, setup: Setup) -> Plan:
    return Plan(
        started.run_id,
        setup,
        settings.seed or 0,
        settings.noop_max or 0,
        settings.max_steps,
        started.snapshot,
        settings.seeds,
    )
