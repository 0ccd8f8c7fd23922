"""The checks that a Gymnasium environment can be recorded and replayed."""

import tempfile
from functools import partial
from typing import Any

import gymnasium

from observerbench.recorder.atari.emulator import ale_py
from observerbench.recorder.runs.reader import episodes_of
from observerbench.recorder.wrapper.record_episodes import RecordEpisodes
from observerbench.replay.doctor.checks import CheckFailedError, expect_same, run_checks
from observerbench.replay.options import ReplayOptions
from observerbench.replay.verify import verify_logs
from observerbench.schemas.errors import InputError, suggestion
from observerbench.schemas.events.checks import DoctorCheck
from observerbench.schemas.values import decode, encode
from observerbench.storage.sources.opening import open_source

_EPISODES = 3
_STEPS = 100


def check_environment(options: ReplayOptions, name: str) -> list[DoctorCheck]:
    """Check an environment. `name` is a registered id, unless the options say how to make the environment."""
    ale_py()
    options.import_modules()
    if options.make_env is None and name not in gymnasium.registry:
        raise InputError(
            f"{name!r} is not in Gymnasium's registry. {suggestion(name, gymnasium.registry)} "
            "If a module of yours registers it, add --import MODULE."
        )
    make, play = options.make_env or partial(gymnasium.make, name), partial(_play, ignored=options.ignore_info)
    with tempfile.TemporaryDirectory(prefix="obench-doctor-") as scratch:

        def same_seed() -> str:
            expect_same("result", play(make()), play(make()))
            return f"two copies agree for {_EPISODES} episodes from one seed"

        def wrapper_is_invisible() -> str:
            expect_same("result", play(make()), play(RecordEpisodes(make(), scratch)))
            return "wrapped and unwrapped copies return the same values"

        def record_and_verify() -> str:
            store = open_source(scratch)
            episodes = [episode for run in store.run_ids() for episode in episodes_of(store.run(run))]
            results = verify_logs(episodes, options=options)
            expect_same("episodes recorded", _EPISODES, len(results))
            for bad in (result for result in results if not result.ok):
                raise CheckFailedError(f"{bad.outcome} at step {bad.step}: {bad.field or bad.detail}")
            return f"each of {_EPISODES} episodes matched when replayed alone"

        checks = (same_seed, wrapper_is_invisible, record_and_verify)
        return list(run_checks(name, {check.__name__: check for check in checks}))


def _play(env: gymnasium.Env[Any, Any], ignored: tuple[str, ...]) -> list[Any]:
    """Play from one seed, and return copies of all that comes back, less the `ignored` keys of `info`."""
    seen = []

    def keep(*values: Any) -> None:
        seen.append(encode((*values[:-1], {key: item for key, item in values[-1].items() if key not in ignored})))

    with env:
        env.action_space.seed(0)
        for episode in range(_EPISODES):
            keep(*env.reset(seed=None if episode else 0))
            for _ in range(_STEPS):
                result = env.step(env.action_space.sample())
                keep(*result)
                if result[2] or result[3]:
                    break
    return [decode(result) for result in seen]
