"""The checks that every Atari game must pass."""

import json
import os
import subprocess
import sys
import tempfile
from functools import cached_property
from pathlib import Path

import gymnasium
import numpy as np

from observerbench.recorder.atari.cartridges import find_cartridge
from observerbench.recorder.atari.console import Console
from observerbench.recorder.atari.emulator import ale_version
from observerbench.recorder.atari.loop import ConsoleLoop, Plan
from observerbench.recorder.atari.snapshots import Snapshot
from observerbench.recorder.atari.starts import from_reset
from observerbench.recorder.games.freeway import Freeway
from observerbench.recorder.games.pong import Pong
from observerbench.recorder.games.registry import TRACKED
from observerbench.recorder.runs.interrupts import Interrupts
from observerbench.recorder.runs.provenance import run_started
from observerbench.recorder.runs.reader import EpisodeLog, episodes_of
from observerbench.recorder.runs.writer import RunWriter
from observerbench.replay.atari.seek import state_at
from observerbench.replay.doctor import trace
from observerbench.replay.doctor.checks import CheckFailedError, expect_match, expect_same, run_checks
from observerbench.replay.doctor.freeway import FREEWAY_CHECKS
from observerbench.replay.doctor.pong import PONG_CHECKS
from observerbench.replay.verify import verify_logs
from observerbench.schemas.atari import Origin, Setup
from observerbench.schemas.events.checks import DoctorCheck
from observerbench.storage.sources.opening import open_source

_GAME_CHECKS = {Pong.game: PONG_CHECKS, Freeway.game: FREEWAY_CHECKS}
_SEED = 7
_STEPS = 160
_AFTER_RESTORE = 12


def check_game(name: str) -> list[DoctorCheck]:
    cartridge = find_cartridge(name)
    with tempfile.TemporaryDirectory(prefix="obench-doctor-") as scratch:
        exam = _Examination(Setup(cartridge, 4, 0.25, "ram" if cartridge.game in TRACKED else None), Path(scratch))
        checks = {
            "same_seed": exam.same_seed,
            "stock_gymnasium": exam.stock_gymnasium,
            "record_and_verify": exam.record_and_verify,
            "restore": exam.restore,
            "restore_in_another_process": exam.restore_elsewhere,
        }
        return list(run_checks(cartridge.game, checks | _GAME_CHECKS.get(cartridge.game, {})))


class _Scripted:
    name = "doctor"

    def __init__(self, actions: list[int]) -> None:
        self._actions = iter(actions)

    def act(self, observation: object) -> int:
        return next(self._actions)


class _Examination:
    def __init__(self, setup: Setup, scratch: Path) -> None:
        self._setup = setup
        self._scratch = scratch

    def same_seed(self) -> str:
        first, second = self._console(), self._console()
        for step, action in enumerate(self._actions):
            expect_same(f"step {step}", trace.readings(first, 0.0), trace.readings(second, 0.0))
            first.play(action, 4)
            second.play(action, 4)
        return f"two emulators agree for {_STEPS} steps"

    def stock_gymnasium(self) -> str:
        console = self._console()
        name = self._setup.cartridge.game.title().replace("_", "")
        with gymnasium.make(f"ALE/{name}-v5") as env:
            rgb, _ = env.reset(seed=_SEED)
            for index, action in enumerate(self._actions):
                stock = {"ram": env.unwrapped.ale.getRAM().tobytes(), "rgb": rgb}  # type: ignore[attr-defined]
                expect_same(f"step {index}", stock, {"ram": console.ram, "rgb": console.rgb})
                rgb, *result, _ = env.step(action)
                step = console.play(action, 4)
                expect_same(f"step {index} result", result, [step.reward, step.terminated, step.truncated])
        return f"RAM, RGB, rewards and ends equal ALE/{name}-v5 for {_STEPS} steps"

    def record_and_verify(self) -> str:
        (result,) = verify_logs([self._episode])
        expect_match(result)
        return f"{result.steps_checked} steps went to Parquet and matched on replay"

    def restore(self) -> str:
        roots = range(0, len(self._episode), 19)
        for root in roots:
            snapshot = Snapshot(state_at(self._episode, root))
            trace.trace(snapshot.restore(), self._actions[::-1][:_AFTER_RESTORE])  # a detour on the same emulator
            self._expect_future(root, trace.trace(snapshot.restore(), self._future(root)))
        return f"{len(roots)} restores, each after a detour, had the recorded future"

    def restore_elsewhere(self) -> str:
        root, path = len(self._episode) // 2, self._scratch / "root.msgpack"
        Snapshot(state_at(self._episode, root)).save(path)
        command = [sys.executable, "-P", "-m", trace.__name__, str(path), json.dumps(self._future(root))]
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        done = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
        if done.returncode:
            raise CheckFailedError(f"the other process failed: {done.stderr.strip().rpartition(os.linesep)[2]}")
        self._expect_future(root, json.loads(done.stdout.splitlines()[-1]))
        return "a snapshot read from disk by a new process had the recorded future"

    def _console(self) -> Console:
        return from_reset(self._setup, Origin(ale_version(), _SEED))

    def _future(self, root: int) -> list[int]:
        return self._actions[root : min(root + _AFTER_RESTORE, len(self._episode))]

    def _expect_future(self, root: int, found: list[dict[str, object]]) -> None:
        expected = self._straight[root : root + len(self._future(root)) + 1]
        expect_same(f"after restoring step {root}", [{**expected[0], "reward": 0.0}, *expected[1:]], found)

    @cached_property
    def _actions(self) -> list[int]:
        actions: list[int] = np.random.default_rng(_SEED).integers(self._console().action_count, size=_STEPS).tolist()
        return actions

    @cached_property
    def _straight(self) -> list[dict[str, object]]:
        """The episode as played from its reset, with no restore on the way."""
        console = self._console()
        seen = [trace.readings(console, 0.0)]
        return seen + [trace.readings(console, console.play(action, 4).reward) for action in self._actions]

    @cached_property
    def _episode(self) -> EpisodeLog:
        store, started = open_source(self._scratch / "store", create=True), run_started("doctor", "doctor", {})
        with RunWriter.start(store, started) as run:
            plan = Plan(started.run_id, self._setup, _SEED, 0, _STEPS)
            ConsoleLoop(plan, _Scripted(self._actions), run, interrupts=Interrupts()).record(0)
        return episodes_of(store.run(started.run_id))[0]
