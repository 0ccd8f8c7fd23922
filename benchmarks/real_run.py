"""A real training run from end to end: unedited rl-zoo3 trains PPO on Hopper under `obench exec`.

It has subprocesses, normalisation and evaluation, and is killed half way and resumed. The same job runs unrecorded at
the same time, so that both see the same machine. Then the run is put to every use, and each is timed by the wall clock.

For a shorter run, or to keep its files: python -m benchmarks.real_run STEPS [FOLDER]
"""

import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks.browse import CHARTS, STEP, chromium_page, seconds_until, serving
from benchmarks.loops import folder_bytes
from observerbench import Episode, Store, TransitionDataset, open_store

STEPS = 1_000_000
_TASK, _COPIES = "Hopper-v4", 4
_OBENCH = [sys.executable, "-m", "observerbench"]
_SAMPLES, _BEFORE_THE_FALL = 10, 100

Rows = Iterator[tuple[str, str]]


def _zoo(steps: int, checkpoint: Path | None = None) -> list[str]:
    """Return the zoo's command for half of the steps, or more if it is to be killed there."""
    command = [sys.executable, "-m", "rl_zoo3.train", "--algo", "ppo", "--env", _TASK, "--seed", "1", "--device", "cpu"]
    command += ["--vec-env", "subproc", "-params", f"n_envs:{_COPIES}", "-tb", "tensorboard", "-f", "logs"]
    command += ["--eval-freq", str(steps // 40), "--save-freq", str(steps // 10)]
    return command + (["-n", str(steps)] if checkpoint is None else ["-n", str(steps // 2), "-i", str(checkpoint)])


def _cpu_seconds(command: list[str], folder: Path, is_time_to_kill: Callable[[], bool] = lambda: False) -> float:
    """Run a job and return the CPU time of all its processes. It is read as they run, as they may be killed."""
    used: dict[int, float] = {}
    with (folder / "output.txt").open("a") as output:
        job = psutil.Popen(command, cwd=folder, stdout=output, stderr=output, env=os.environ | {"OMP_NUM_THREADS": "1"})
    while job.poll() is None:
        with suppress(psutil.NoSuchProcess):
            processes = [job, *job.children(recursive=True)]
            for process in processes:
                used[process.pid] = sum(process.cpu_times()[:2])
            if is_time_to_kill():
                for process in processes:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
        time.sleep(0.25)
    if job.returncode and not is_time_to_kill():
        raise RuntimeError(f"The trainer failed: {(folder / 'output.txt').read_text()[-2000:]}")
    return sum(used.values())


def _train(folder: Path, steps: int, launcher: list[str]) -> float:
    """Train, kill the job a moment after its middle checkpoint, and train on from that. Return the CPU time."""
    folder.mkdir()
    checkpoint = folder / "logs" / "ppo" / f"{_TASK}_1" / f"rl_model_{steps // 2}_steps.zip"
    first = _cpu_seconds(
        launcher + _zoo(steps), folder, lambda: checkpoint.exists() and time.time() > checkpoint.stat().st_mtime + 1
    )
    return first + _cpu_seconds(launcher + _zoo(steps, checkpoint), folder)


def _timed(work: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def _obench(*arguments: object) -> float:
    command = [*_OBENCH, *map(str, arguments)]
    return _timed(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL))[1]


def _row(store: Store, query: str) -> tuple[Any, ...]:
    return tuple(store.sql(query).to_pylist()[0].values())


def _recording(folder: Path, steps: int) -> Rows:
    store = folder / "store"
    launcher = [*_OBENCH, "exec", "--store", str(store), "--name", "hopper", "--resume", "--"]
    with ThreadPoolExecutor(2) as pool:
        bare, recorded = pool.map(_train, (folder / "bare", folder / "recorded"), (steps, steps), ([], launcher))
    yield "Training, over the same job unrecorded", f"{recorded / bare:.2f}× ({recorded:.0f} s and {bare:.0f} s of CPU)"
    trained, episodes, stored, attempts, scalars = _row(
        open_store(store),
        "select max(global_step), count(*), sum(steps), count(distinct attempt), (select count(*) from scalars) "
        "from episodes",
    )
    if trained < steps or attempts != 2:
        raise RuntimeError(f"The run has {trained:,} steps in {attempts} attempts.")
    size = folder_bytes(store)
    yield "The run", f"{stored:,} steps with evaluation, {episodes:,} episodes, {scalars:,} scalars"
    yield "Its store", f"{size / 1e6:.0f} MB, {size / int(stored):.0f} bytes a step"


def _verifying(store: Store, name: str) -> Rows:
    seconds = _obench("replay", "--all", "--verify", "--store", store.path)
    matched, episodes = _row(
        store,
        "select count(distinct episode_id), (select count(*) from episodes) from verifications where outcome = 'match'",
    )
    yield f"Verifying {name}", f"{seconds:.0f} s, {matched:,} of {episodes:,} episodes match"


def _browsing(store: Store, worst: Episode) -> Rows:
    with chromium_page() as page, serving(Path(store.path), page) as (home, _):
        yield "The browser's charts: ready after", f"{seconds_until(page, home, CHARTS):.1f} s"
        address = f"{home}episode/{worst.episode_id}#step={len(worst) - 1}"
        yield "The last step of the worst late episode, likewise", f"{seconds_until(page, address, STEP):.1f} s"


def _branching(folder: Path, worst: Episode) -> Rows:
    """Let the final model play on from before the fall. It normalises the unwrapped environment's observations."""
    from stable_baselines3 import PPO

    saved = folder / "recorded" / "logs" / "ppo" / f"{_TASK}_2"
    model = PPO.load(saved / f"{_TASK}.zip", device="cpu")
    scaling = pickle.loads((saved / _TASK / "vecnormalize.pkl").read_bytes())

    def final_model(observation: Any) -> Any:
        return model.predict(scaling.normalize_obs(observation), deterministic=True)[0]

    step = max(0, len(worst) - _BEFORE_THE_FALL)
    run, seconds = _timed(lambda: worst.branch(step, final_model, _SAMPLES, observations="env"))
    went_on = f"{np.mean([len(one) for one in run.episodes]):.0f} steps on average, where it took {len(worst) - step}"
    yield f"{_SAMPLES} branches of that episode with the final model", f"{seconds:.1f} s, {went_on}"


def _cloning(store: Store, cache: Path) -> Rows:
    """Fit a small network to the agent's actions, in one pass over every transition."""
    import torch

    dataset, seconds = _timed(lambda: TransitionDataset(store.episodes("hopper"), observations="agent", cache=cache))
    yield f"Building a dataset of its {len(dataset):,} transitions", f"{seconds:.1f} s"
    network = torch.nn.Sequential(torch.nn.Linear(11, 64), torch.nn.ReLU(), torch.nn.Linear(64, 3))
    optimiser, losses, start = torch.optim.Adam(network.parameters()), [], time.perf_counter()
    for rows in np.array_split(np.random.default_rng(0).permutation(len(dataset)), len(dataset) // 256):
        batch = dataset[rows]
        seen, taken = (torch.as_tensor(batch[key], dtype=torch.float32) for key in ("observations", "actions"))
        optimiser.zero_grad()
        (loss := (network(seen) - taken).square().mean()).backward()
        optimiser.step()
        losses.append(loss.item())
    fell = f"the loss falls from {losses[0]:.2f} to {np.mean(losses[-10:]):.2f}"
    yield "Cloning the agent in one pass over it", f"{time.perf_counter() - start:.1f} s, {fell}"


def _moving(folder: Path, store: Store) -> Rows:
    archive, elsewhere = folder / "hopper.zip", folder / "elsewhere"
    seconds = _obench("export", "hopper", "--out", archive, "--store", store.path)
    yield "Exporting it as an archive", f"{seconds:.1f} s, {archive.stat().st_size / 1e6:.0f} MB"
    yield "Importing that into another store", f"{_obench('import', archive, '--store', elsewhere):.1f} s"
    query = (
        "select count(*), bit_xor(hash(episode_id, step, observation_vector, action_vector, reward)), "
        "(select count(*) from scalars) from steps join episodes using (episode_id) where parent_episode_id is null"
    )
    if _row(open_store(elsewhere), query) != _row(store, query):
        raise RuntimeError("The imported run differs from the original.")


def measure_in(folder: Path, steps: int) -> Rows:
    yield from _recording(folder, steps)
    store = open_store(folder / "store")
    yield from _verifying(store, "the whole run")
    (worst_id,) = _row(
        store,
        f"select episode_id from episodes where finished and split = 'train' and global_step > {0.9 * steps} "
        "order by total_reward limit 1",
    )
    yield from _browsing(store, worst := store.episode(worst_id))
    yield from _branching(folder, worst)
    yield from _cloning(store, folder / "cache")
    yield from _moving(folder, store)


def measure(steps: int = STEPS) -> Rows:
    with tempfile.TemporaryDirectory() as folder:
        yield from measure_in(Path(folder), steps)


if __name__ == "__main__":
    length, *kept = sys.argv[1:]
    for row in measure_in(Path(kept[0]).absolute(), int(length)) if kept else measure(int(length)):
        print(*row, sep=": ", flush=True)
