"""Recording the branches of one step as a run, with an episode for each sample."""

from contextlib import closing
from dataclasses import dataclass
from typing import Any, Literal, cast

from msgspec.structs import asdict

from observerbench.recorder.live.run import LiveRun
from observerbench.recorder.live.shared import SharedRunState
from observerbench.recorder.policy import Policy, config_of
from observerbench.recorder.recorder import Parent
from observerbench.recorder.runs.provenance import run_started
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recorder.runs.writer import RunWriter
from observerbench.replay.branching.atari import AgentAtariPlayer, ConsolePlayer, UnwrappedAtariPlayer
from observerbench.replay.branching.pettingzoo import PettingZooPlayer
from observerbench.replay.branching.player import BranchSample, Player
from observerbench.replay.branching.values import ValuesPlayer
from observerbench.replay.episodes.kind import Form, kind_of
from observerbench.replay.episodes.lineage import BranchPoint
from observerbench.replay.options import MakeEnv
from observerbench.replay.replayers.choice import replayer_of
from observerbench.replay.samples import seed_of_sample
from observerbench.replay.steps import check_step
from observerbench.schemas.errors import InputError
from observerbench.schemas.events.runs import BRANCH_TASK
from observerbench.storage.sources.source import Source

_PLAYERS: dict[Form, dict[str, type[Player]]] = {
    Form.CONSOLE: {"agent": ConsolePlayer, "env": ConsolePlayer},
    Form.STOCK_ATARI: {"agent": UnwrappedAtariPlayer, "env": UnwrappedAtariPlayer},
    Form.AGENT_ATARI: {"agent": AgentAtariPlayer, "env": UnwrappedAtariPlayer},
    Form.TIED_ATARI: {"agent": AgentAtariPlayer, "env": UnwrappedAtariPlayer},
    Form.ALE_VECTOR: {"agent": AgentAtariPlayer, "env": UnwrappedAtariPlayer},
    Form.ENVIRONMENT: {"agent": ValuesPlayer, "env": ValuesPlayer},
    Form.VECTOR_COPY: {"agent": ValuesPlayer, "env": ValuesPlayer},
    Form.MULTI_AGENT: {"agent": PettingZooPlayer, "env": PettingZooPlayer},
    Form.WHOLE_VECTOR: {"agent": ValuesPlayer, "env": ValuesPlayer},
    Form.POOL_GAME: {"agent": ValuesPlayer, "env": ValuesPlayer},
    Form.OUTSIDE: {"agent": ValuesPlayer, "env": ValuesPlayer},  # its replayer says why it cannot be played
}


@dataclass(frozen=True, slots=True)
class BranchRequest:
    """The arguments of `Episode.branch`."""

    step: int
    policy: Any
    samples: int = 1
    max_steps: int | None = None
    observations: str = "agent"
    make_env: MakeEnv | None = None


def record_branches(store: Source, parent: EpisodeLog, request: BranchRequest) -> str:
    """Play the samples in a new run, and return its id. Nothing is written until the parent's step is reached."""
    samples = _count("samples", request.samples)
    max_steps = None if request.max_steps is None else _count("max_steps", request.max_steps)
    if request.observations not in ("agent", "env"):
        raise InputError(f"Unknown observations {request.observations!r}. A branch takes 'agent' or 'env'.")
    if not store.writable:
        raise InputError(f"A branch is kept beside its parent, and {store.path} is read-only. Import it: obench import")
    view = cast(Literal["agent", "env"], request.observations)
    player_type = _PLAYERS[kind_of(parent).form][view]
    policy, replayer = player_type.policy_of(request.policy), replayer_of(parent, request.make_env)
    step = check_step(parent, request.step, len(replayer.own_rows()) if view == "env" else None)
    with closing(player_type(replayer, BranchPoint(parent.id, step, view, kind_of(parent).is_of_training))) as player:
        if samples > 1:
            player.check_redraws()
        settings = asdict(player.point) | {"samples": samples, "max_steps": max_steps} | player.settings()
        started = run_started(
            BRANCH_TASK,
            policy.name,
            settings,
            config=config_of(policy),
            rom_sha256=player.rom_sha256,
            ignore_info=parent.run.ignore_info,
        )
        run = LiveRun(started.run_id, RunWriter.start(store, started), SharedRunState(), split=None)
        run.parent = Parent(parent.id, player.parent_step)
        _play(run, player, [_sample(player, number, policy, max_steps) for number in range(samples)])
    return run.id


def _sample(player: Player, number: int, policy: Policy, max_steps: int | None) -> BranchSample:
    return BranchSample(number, seed_of_sample(player.parent.start, player.point.step, number), policy, max_steps)


def _play(run: LiveRun, player: Player, samples: list[BranchSample]) -> None:
    try:
        for sample in samples:
            run.label({"sample": sample.number})
            player.play(run, sample)
    except BaseException as error:
        error.add_note(f"Every finished step is kept, in run {run.id}.")
        run.close(error)
        raise
    run.close()


def _count(name: str, value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < 1:
        raise InputError(f"{name} must be a whole number of at least 1, found {value!r}.")
    return int(value)
