"""Looking at the last episode of a long run, against the same look at an early one or in a short run.

python -m benchmarks.late [workers] [whole] [--size 0.2]
"""

import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import click
import gymnasium
import numpy as np

from benchmarks.harness import in_new_process
from benchmarks.wide import STORED_COPIES, record_store
from observerbench import Episode, open_store, start_run
from observerbench.replay.values.cache import clear_seek_caches
from observerbench.storage.row_groups import RECENT_GROUPS

Rows = Iterator[tuple[str, str]]
WORKER_STEPS, WHOLE_STEPS, FEW_WHOLE_STEPS = 1_000_000, 5_000_000, 50_000
_WORKERS, _EPISODE_STEPS = 4, 200


class Place(NamedTuple):
    store: Path
    episode_id: str


def restore_last_step(episode: Episode) -> None:
    episode.env_at(len(episode) - 1, observations="env").close()


def verify(episode: Episode) -> None:
    if not (result := episode.verify()).ok:
        raise RuntimeError(f"{episode.episode_id} did not match: {result.detail}")


LOOKS = {"`env_at`": restore_last_step, "Verifying": verify}


def seconds(look: Callable[[Episode], None], place: Place) -> float:
    """Return the CPU time of opening the store and taking the look, with nothing remembered from an earlier one."""
    RECENT_GROUPS.clear()
    clear_seek_caches()
    start = time.process_time()
    look(open_store(place.store).episode(place.episode_id))
    return time.process_time() - start


def compared(late: Place, early: Place, what: str, rounds: int) -> Rows:
    """Time each look at both in turns, after a turn that pays for the imports."""
    for name, look in LOOKS.items():
        turns = [[seconds(look, place) for place in (late, early)] for _ in range(rounds + 1)][1:]
        slow, fast = (statistics.median(times) for times in zip(*turns, strict=True))
        yield f"{name} of {what}", f"{slow / fast:.2f}×, {1000 * slow:.0f} and {1000 * fast:.0f} ms"


def episode_in(store: Path, query: str) -> Place:
    return Place(store, open_store(store).sql(f"select episode_id from episodes {query} limit 1")[0][0].as_py())


def record_in_workers(store: Path, steps: int) -> None:
    """Record Pendulums in subprocesses, under a wrapper that no replay can make again. Each episode is as long."""
    scaled = [lambda env: gymnasium.wrappers.TransformReward(env, lambda reward: reward / 10)]
    with start_run(store=store) as run:
        envs = run.wrap(gymnasium.make_vec("Pendulum-v1", _WORKERS, "async", wrappers=scaled))
        envs.reset(seed=0)
        chance = np.random.default_rng(0)
        for _ in range(max(steps // _WORKERS, _EPISODE_STEPS)):
            envs.step(chance.uniform(-2, 2, (_WORKERS, 1)).astype(np.float32))
        envs.close()


def workers(folder: Path, size: float, rounds: int) -> Rows:
    record_in_workers(folder, steps := round(WORKER_STEPS * size))
    whole = f"where steps = {_EPISODE_STEPS} order by length(episode_id) {{0}}, episode_id {{0}}"
    last, first = (episode_in(folder, whole.format(order)) for order in ("desc", "asc"))
    yield from compared(last, first, f"the last episode of {steps:,} steps in subprocesses, over the first", rounds)


def whole(folder: Path, size: float, rounds: int) -> Rows:
    places = []
    for steps in (many := round(WHOLE_STEPS * size), FEW_WHOLE_STEPS):
        in_new_process(record_store, store := folder / str(len(places)), steps)
        places.append(episode_in(store, "order by length(episode_id) desc, episode_id desc"))
    what = f"the last episode of {STORED_COPIES:,} CartPoles, at {many:,} steps over {FEW_WHOLE_STEPS:,}"
    yield from compared(places[0], places[1], what, rounds)


PARTS = {"workers": workers, "whole": whole}


def measure(parts: Sequence[str] = tuple(PARTS), size: float = 1.0, rounds: int = 9) -> Rows:
    for part in parts:
        with tempfile.TemporaryDirectory() as folder:
            yield from PARTS[part](Path(folder), size, rounds)


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--size", default=1.0, help="This share of the usual numbers of steps.")
@click.option("--rounds", default=9, help="Each time is the median of so many.")
def main(parts: tuple[str, ...], size: float, rounds: int) -> None:
    for label, figure in measure(parts or tuple(PARTS), size, rounds):
        click.echo(f"| {label} | {figure} |")


if __name__ == "__main__":
    main()
