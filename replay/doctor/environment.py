"""The checks that a registered Gymnasium environment can be recorded and replayed."""

import tempfile
from typing import Any

import gymnasium

from observerbench.recorder.atari.emulator import ale_py
from observerbench.recorder.runs.reader import episodes_of
from observerbench.recorder.wrapper.record_episodes import RecordEpisodes
from observerbench.replay.doctor.checks import CheckFailedError, expect_same, run_checks
from observerbench.replay.verify import verify_logs
from observerbench.schemas.errors import InputError, suggestion
from observerbench.schemas.events.checks import DoctorCheck
from observerbench.schemas.values import decode, encode
from observerbench.storage.sources.opening import open_source

_EPISODES = 3
_STEPS = 100


def check_env_id(env_id: str) -> list[DoctorCheck]:
    ale_py()
    if env_id not in gymnasium.registry:
        raise InputError(f"{env_id!r} is not in Gymnasium's registry. {suggestion(env_id, gymnasium.registry)}")
    with tempfile.TemporaryDirectory(prefix="obench-doctor-") as scratch:

        def same_seed() -> str:
            expect_same("result", _play(gymnasium.make(env_id)), _play(gymnasium.make(env_id)))
            return f"two copies agree for {_EPISODES} episodes from one seed"

        def wrapper_is_invisible() -> str:
            expect_same(
                "result",
                _play(gymnasium.make(env_id)),
                _play(RecordEpisodes(gymnasium.make(env_id), scratch)),
            )
            return "wrapped and unwrapped copies return the same values"

        def record_and_verify() -> str:
            store = open_source(scratch)
            results = verify_logs([episode for run in store.run_ids() for episode in episodes_of(store.run(run))])
            expect_same("episodes recorded", _EPISODES, len(results))
            for bad in (result for result in results if not result.ok):
                raise CheckFailedError(f"{bad.outcome} at step {bad.step}: {bad.field or bad.detail}")
            return f"each of {_EPISODES} episodes matched when replayed alone"

        checks = (same_seed, wrapper_is_invisible, record_and_verify)
        return list(run_checks(env_id, {check.__name__: check for check in checks}))


def _play(env: gymnasium.Env[Any, Any]) -> list[Any]:
    """Copies of all that it returns, with only the first reset seeded."""
    seen = []
    with env:
        env.action_space.seed(0)
        for episode in range(_EPISODES):
            seen.append(encode(env.reset(seed=None if episode else 0)))
            for _ in range(_STEPS):
                result = env.step(env.action_space.sample())
                seen.append(encode(result))
                if result[2] or result[3]:
                    break
    return [decode(result) for result in seen]
