"""Opening a run: a new one from settings, or a stopped one from its log."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

from msgspec.structs import asdict, replace

from observerbench.config.settings import settings_from
from observerbench.recorder.atari.console import Console
from observerbench.recorder.atari.loop import Plan
from observerbench.recorder.atari.snapshots import load_snapshot, state_of
from observerbench.recorder.atari.starts import parent_state
from observerbench.recorder.policy import Policy
from observerbench.recorder.runs.provenance import run_started
from observerbench.recorder.runs.reader import EpisodeLog, episodes_of, run_start
from observerbench.recorder.runs.writer import next_attempt_of
from observerbench.recording.policies import bundled_policy, check_policy
from observerbench.recording.settings import NOT_CONTENT, TASKS, RecordSettings, resolve
from observerbench.schemas.atari import Setup
from observerbench.schemas.errors import InputError
from observerbench.schemas.events.runs import RunResumed, RunStarted
from observerbench.schemas.snapshot import encode_snapshot
from observerbench.storage.log import Log

_FRAMES_PER_GAME = 10_000  # a rough figure, only for sizing a pool


@dataclass(frozen=True, slots=True)
class Attempt:
    """What is to be recorded now: the rest of `unfinished`, and then the episodes at `indices`."""

    opening: RunStarted | RunResumed
    plan: Plan
    policy: Policy
    indices: list[int]
    unfinished: tuple[EpisodeLog, ...] = ()

    @property
    def steps(self) -> int | None:
        """The most that it takes, if that is known."""
        return None if self.unfinished or not self.plan.max_steps else self.plan.max_steps * len(self.indices)

    @property
    def number(self) -> int:
        return self.opening.attempt if isinstance(self.opening, RunResumed) else 0

    @property
    def frames(self) -> int:
        """About how many raw frames its new episodes take."""
        limit = (self.plan.max_steps or _FRAMES_PER_GAME) * self.plan.setup.hold
        return len(self.indices) * min(limit, _FRAMES_PER_GAME)


def first_attempt(
    settings: RecordSettings, policy: Policy | None = None, notes: Mapping[str, object] | None = None
) -> Attempt:
    """Checks everything before anything is written. `notes` join the run's stored settings."""
    parent = None if settings.from_snapshot is None else state_of(load_snapshot(settings.from_snapshot))
    settings, setup = resolve(settings, parent)
    Console(setup)  # a bad mode or ROM shows when the game loads
    own = policy is not None
    if policy is None:
        policy = bundled_policy(settings, setup)
        settings = replace(settings, deadband=getattr(policy, "deadband", None))
    check_policy(policy)
    stored = {key: value for key, value in asdict(settings).items() if key not in NOT_CONTENT}
    stored |= {"policy": policy.name, "own_policy": own, **(notes or {})}
    snapshot = encode_snapshot(parent) if parent else None
    started = run_started(
        settings.task or "", policy.name, stored, rom_sha256=setup.cartridge.rom_sha256, snapshot=snapshot
    )
    return Attempt(started, _plan(started, settings, setup), policy, list(range(settings.episodes)))


def next_attempt(log: Log, policy: Policy | None, max_requests: int | None) -> Attempt:
    log.check()
    started = run_start(log)
    if started.task not in TASKS:
        raise InputError(f"Run {log.name} is of the task {started.task}, and only {' and '.join(TASKS)} runs resume.")
    stored = json.loads(started.settings)
    known = {key: stored.get(key) for key in RecordSettings.__struct_fields__}
    settings = settings_from(RecordSettings, known | {"max_requests": max_requests, "policy": started.policy})
    settings, setup = resolve(settings, parent_state(started.snapshot) if started.snapshot else None)
    setup = replace(setup, cartridge=replace(setup.cartridge, rom_sha256=started.rom_sha256))
    if policy is None and stored["own_policy"]:
        raise InputError(
            f"Run {log.name} was recorded with your own policy, {started.policy!r}. "
            f"Resume it in Python: resume({log.name!r}, policy=...)"
        )
    policy = bundled_policy(settings, setup, log) if policy is None else policy
    check_policy(policy)
    if policy.name != started.policy:
        raise InputError(f"Run {log.name} was recorded with the policy {started.policy!r}, not {policy.name!r}.")
    episodes = episodes_of(log)
    indices = sorted(set(range(settings.episodes)) - {episode.start.index for episode in episodes})
    unfinished = tuple(episode for episode in episodes if not episode.complete)
    return Attempt(next_attempt_of(log), _plan(started, settings, setup), policy, indices, unfinished)


def _plan(started: RunStarted, settings: RecordSettings, setup: Setup) -> Plan:
    return Plan(
        started.run_id,
        setup,
        settings.seed or 0,
        settings.noop_max or 0,
        settings.max_steps,
        started.snapshot,
    )
