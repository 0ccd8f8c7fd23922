"""The checks that a Gymnasium environment can be recorded and replayed."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium

from observerbench.recorder.atari.emulator import ale_py
from observerbench.recorder.runs.reader import episodes_of
from observerbench.recorder.wrapper.record_episodes import RecordEpisodes
from observerbench.replay.doctor.checks import expect_match, expect_same, run_checks
from observerbench.replay.doctor.playing import EPISODES, play
from observerbench.replay.doctor.processes import check_other_processes
from observerbench.replay.options import NamedFunction, ReplayOptions, needs_argument
from observerbench.replay.verify import verify_logs
from observerbench.schemas.errors import InputError, suggestion
from observerbench.schemas.events.checks import DoctorCheck
from observerbench.storage.sources.opening import open_source


def check_environment(options: ReplayOptions, name: str) -> list[DoctorCheck]:
    """Check an environment. `name` is a registered id, unless the options say how to make the environment."""
    ale_py()
    options.import_modules()
    if options.make_env is None and name not in gymnasium.registry:
        raise InputError(
            f"{name!r} is not in Gymnasium's registry. {suggestion(name, gymnasium.registry)} "
            "If a module of yours registers it, add --import MODULE."
        )
    make, results_of = _maker(options, name), partial(play, ignored=options.ignore_info)
    options = replace(options, make_env=None if options.make_env is None else make)
    with tempfile.TemporaryDirectory(prefix="obench-doctor-") as scratch:

        def same_seed() -> str:
            expect_same("result", results_of(make()), results_of(make()))
            return f"two copies agree for {EPISODES} episodes from one seed"

        def wrapper_is_invisible() -> str:
            expect_same("result", results_of(make()), results_of(RecordEpisodes(make(), scratch)))
            return "wrapped and unwrapped copies return the same values"

        def record_and_verify() -> str:
            store = open_source(scratch)
            episodes = [episode for run in store.run_ids() for episode in episodes_of(store.run(run))]
            results = verify_logs(episodes, options=options)
            expect_same("episodes recorded", EPISODES, len(results))
            for result in results:
                expect_match(result)
            return f"each of {EPISODES} episodes matched when replayed alone"

        def other_process() -> str:
            return check_other_processes(make, options)

        checks = (same_seed, wrapper_is_invisible, record_and_verify, other_process)
        return list(run_checks(name, {check.__name__: check for check in checks}))


def takes_id(make_env: Callable[..., Any]) -> bool:
    """Return whether the user's function must be given the environment's id."""
    return needs_argument(make_env.find() if isinstance(make_env, NamedFunction) else make_env)


def _maker(options: ReplayOptions, name: str) -> Callable[[], Any]:
    if (make_env := options.make_env) is None:
        return partial(gymnasium.make, gymnasium.spec(name))  # another process may lack the id in its registry
    if not takes_id(make_env):
        return make_env
    return partial(make_env.find() if isinstance(make_env, NamedFunction) else make_env, name)
