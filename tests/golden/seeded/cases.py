"""The recordings that are compared, which cover every stored form."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import gymnasium
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from tests.golden.seeded.environments import Chatty, breakout, make, normalised
from tests.golden.seeded.loops import label_only, log_two, play_ale_batches
from tests.golden.seeded.recordings import (
    console,
    copies,
    imported_arrays,
    imported_minari,
    kill,
    lone,
    rescaled_and_normalised,
    resume_console,
    sb3,
    single,
    stall,
    stopped_console,
    two_environments,
    whole,
    with_statistics,
)


@dataclass(frozen=True)
class Case:
    """A recording to make, and how to read it."""

    record: Callable[[], None]
    killed: bool = False
    """Whether `record` ends in SIGKILL."""
    finish: Callable[[], None] | None = None
    """What the code that reads the store does to it first."""
    make_env: Callable[[], gymnasium.Env] | None = None
    """An environment to verify with a second time."""
    sample: int | None = None
    """Read only so many episodes one by one, and verify only those. The views are always read whole."""
    needs: tuple[str, ...] = ()
    """Modules that are slow to import."""
    racing: bool = False
    """Whether several processes count steps at once, so that `global_step` differs from one recording to the next."""


def killed_too(name, build, **case):
    """Return the case that `build()` records, and the same one killed before anything is closed."""
    return {name: Case(build(), **case), f"{name}-killed": Case(build(killed=True), killed=True, **case)}


MODES = [mode.value for mode in AutoresetMode]
SB3 = ("stable_baselines3",)
CHATTY, PENDULUM = make("Chatty-v0"), make("Pendulum-v1", max_episode_steps=9)
SMALL_ALE = {"img_height": 32, "img_width": 32, "stack_num": 2, "max_num_frames_per_episode": 90}
STACKED = [("VecFrameStack", 2), ("VecTransposeImage",)]

CASES = {
    "console": Case(console),
    "console-error": Case(partial(stopped_console, stall)),
    "console-error-resumed": Case(partial(stopped_console, stall), finish=resume_console),
    "console-killed": Case(partial(stopped_console, kill), killed=True),
    "console-killed-resumed": Case(partial(stopped_console, kill), killed=True, finish=resume_console),
    **killed_too("stock-atari", partial(lone, make("ALE/Breakout-v5", max_num_frames_per_episode=30), steps=26)),
    "stock-atari-ram": Case(lone(make("PongNoFrameskip-v4", obs_type="ram", max_episode_steps=9))),
    **killed_too("agent-atari-single", partial(single, partial(breakout, frames=60, noop_max=5), steps=26)),
    "agent-atari-lives": Case(single(partial(breakout, frames=10**4, terminal_on_life_loss=True), steps=90)),
    **{
        f"agent-atari-sync-{mode}": Case(copies(SyncVectorEnv, partial(breakout, "ALE/Qbert-v5", 50), mode, 2))
        for mode in MODES
    },
    **killed_too("agent-atari-workers", partial(copies, AsyncVectorEnv, breakout, count=2, where="both"), racing=True),
    "agent-atari-workers-inside": Case(copies(AsyncVectorEnv, breakout, "SameStep", 2, where="inside"), racing=True),
    "agent-atari-as-values": Case(copies(AsyncVectorEnv, breakout, count=2, steps=20)),
    # This one logs no extras, because the release repeated them on the steps that wrappers take after a lost life.
    "agent-atari-sb3": Case(sb3("BreakoutNoFrameskip-v4", STACKED, atari={}, steps=70, notes=label_only), needs=SB3),
    "agent-atari-sb3-fire": Case(
        sb3("BreakoutNoFrameskip-v4", atari={"noop_max": 1}, env_kwargs={"max_num_frames_per_episode": 8}, steps=6),
        needs=SB3,
    ),
    "agent-atari-sb3-workers": Case(
        sb3("BreakoutNoFrameskip-v4", STACKED, subprocesses=True, inside=True, atari={}), needs=SB3, racing=True
    ),
    **killed_too("ale-NextStep", partial(whole, "ALE/Breakout-v5", 2, settings=SMALL_ALE)),
    "ale-SameStep": Case(whole("ALE/Breakout-v5", 2, settings=SMALL_ALE | {"autoreset_mode": "SameStep"})),
    "ale-lives": Case(
        whole("ALE/Breakout-v5", 2, settings={"episodic_life": True, "stack_num": 1}, play=play_ale_batches, steps=70)
    ),
    "ale-wrapped": Case(whole("ALE/Breakout-v5", 2, with_statistics, SMALL_ALE, steps=20)),
    **killed_too("one", partial(lone, CHATTY, options={"length": 4})),
    "one-cartpole": Case(lone(make("CartPole-v1"), steps=60), make_env=make("CartPole-v1")),
    "one-error": Case(lone(make("Chatty-v0", fail_at=17))),
    "one-structured": Case(lone(make("Structured-v0"))),
    "one-ragged": Case(lone(make("Ragged-v0"))),
    "one-loose": Case(lone(make("Loose-v0"))),
    "one-unregistered": Case(lone(Chatty), make_env=Chatty),
    "one-autoreset": Case(lone(lambda: wrappers.Autoreset(CHATTY()))),
    **killed_too("one-in-a-run", partial(single, normalised)),
    "two-environments": Case(two_environments),
    **{f"copies-sync-{mode}": Case(copies(SyncVectorEnv, CHATTY, mode)) for mode in MODES},
    **{f"copies-async-{mode}": Case(copies(AsyncVectorEnv, CHATTY, mode)) for mode in MODES},
    **{f"copies-killed-{mode}": Case(copies(SyncVectorEnv, CHATTY, mode, killed=True), killed=True) for mode in MODES},
    "copies-sync-inside": Case(copies(SyncVectorEnv, CHATTY, where="inside")),
    **killed_too("copies-async-inside", partial(copies, AsyncVectorEnv, CHATTY, where="inside"), racing=True),
    "copies-async-both": Case(copies(AsyncVectorEnv, CHATTY, "SameStep", where="both")),
    "copies-sync-error": Case(copies(SyncVectorEnv, make("Chatty-v0", fail_at=17))),
    "copies-async-error": Case(copies(AsyncVectorEnv, make("Chatty-v0", fail_at=17))),
    "copies-structured": Case(copies(SyncVectorEnv, make("Structured-v0"), "SameStep", 2)),
    "copies-ragged": Case(copies(SyncVectorEnv, make("Ragged-v0"), count=2)),
    "copies-loose": Case(copies(SyncVectorEnv, make("Loose-v0"), "SameStep", 2)),
    "copies-discrete": Case(copies(SyncVectorEnv, make("FrozenLake-v1"))),
    "copies-normalised": Case(copies(SyncVectorEnv, normalised, "SameStep")),
    "copies-statistics": Case(copies(SyncVectorEnv, CHATTY, top=with_statistics)),
    "copies-listed-infos": Case(copies(SyncVectorEnv, CHATTY, top=wrappers.vector.DictInfoToList)),
    **killed_too(
        "copies-vector-wrappers",
        partial(copies, SyncVectorEnv, PENDULUM, top=rescaled_and_normalised, partial_resets=False),
    ),
    "copies-long": Case(copies(SyncVectorEnv, make("Chatty-v0", width=12_000, longest=150), steps=560), sample=6),
    **killed_too("sb3-dummy", partial(sb3, "Chatty-v0"), needs=SB3),
    "sb3-subprocesses": Case(sb3("Chatty-v0", subprocesses=True), needs=SB3),
    "sb3-normalised": Case(
        sb3("Pendulum-v1", [("VecNormalize",), ("VecFrameStack", 3)], env_kwargs={"max_episode_steps": 9}), needs=SB3
    ),
    **killed_too("whole-cartpole", partial(whole, "CartPole-v1", 4, steps=60, partial_resets=False)),
    **{f"whole-{mode}": Case(whole("Walkers-v0", 3, settings={"mode": mode})) for mode in MODES},
    "whole-unseeded": Case(whole("Walkers-v0", 3, seed=None)),
    "whole-normalised": Case(whole("Walkers-v0", 3, wrappers.vector.NormalizeObservation, partial_resets=False)),
    "whole-statistics": Case(whole("CartPole-v1", 64, with_statistics, partial_resets=False, notes=log_two), sample=9),
    **killed_too(
        "whole-long",
        partial(whole, "Walkers-v0", 4, settings={"width": 12_000, "ending": 0.02}, steps=260, notes=log_two),
        sample=5,
    ),
    "whole-wide-long": Case(whole("CartPole-v1", 1024, steps=640, partial_resets=False, notes=label_only), sample=1),
    "import-arrays": Case(imported_arrays),
    "import-minari": Case(imported_minari, needs=("minari", "jax")),
}
