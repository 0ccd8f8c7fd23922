"""`TransitionDataset`."""

from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from observerbench.inspection.episode import Episode, given_episodes, log_of, transient_log_of
from observerbench.recorder.jobs.bar import progress_bar
from observerbench.recorder.jobs.execution import Execution
from observerbench.replay.arrays.assembly import observation_kind
from observerbench.replay.arrays.one_agent import of_agent
from observerbench.replay.arrays.views import ENV
from observerbench.replay.episodes.index import distinct_indexes
from observerbench.replay.options import MakeEnv, ReplayOptions
from observerbench.schemas.errors import InputError
from observerbench.schemas.lists import in_lists
from observerbench.storage.cache.folders import TRANSITIONS, CachePath, cache_folder, prepare
from observerbench.storage.scan import Integers
from observerbench.training.arguments import check_count
from observerbench.training.cache.building import BuildOptions
from observerbench.training.cache.contents import extra_contents, step_contents
from observerbench.training.cache.keys import episode_keys
from observerbench.training.cache.opening import DistinctEpisodes, open_cached
from observerbench.training.collation import single_transitions
from observerbench.training.sampling import Sampler, Sampling

_IDS_AT_ONCE = 4096


class TransitionDataset:
    """The transitions of some episodes, in any order, at about the speed of an array in memory.

    `dataset[i]` is one transition and `dataset[indices]` a batch, with the keys of `transition_batches`. Indices run in
    the order of the episodes given, then of their steps. It serves as a map-style dataset for PyTorch's `DataLoader`.
    Making it adds to a cache on disk whichever episodes that lacks.

    Args:
        episodes: The episodes to read, from any stores and archives.
        observations: The kind to give, as in `Episode.arrays`. `agent` is just what the agent got, and `env` the
            unwrapped environment's own steps.
        frame_stack: Adds an axis of this many observations, oldest first.
        padding: What fills a stack before an episode's start: `reset`, its first observation, or `zero`.
        n_step: Each transition covers so many steps, or those that its episode has left. `rewards` is their discounted
            sum, and `discounts` is what to multiply the value of `next_observations` by: 0 after a termination.
        gamma: The discount of one step, by default 0.99. It too adds `discounts`.
        window: Adds an axis of this many consecutive transitions. Past an episode's end they are zero, and
            `mask` is false.
        extras: Names of logged values to give in `extras`, or True for all.
        cache: The cache's folder. By default `OBENCH_CACHE`, else `~/.cache/observerbench`.
        workers: Processes that build the cache, or the width of `executor`.
        progress: Whether a terminal shows a bar while it is built.
        make_env: Makes the environment, if `env` needs a replay and Gymnasium's registry cannot. The cache is then
            built in this process.
        agent: Whose transitions to give, in episodes of several agents, as in `Episode.arrays`.

    Raises:
        InputError: An argument is not valid, or the episodes have no steps or differ in their spaces.
        DivergedError: A regenerated frame is not the one that was recorded.
        StorageError: The cache cannot be written.

    Example:
        >>> episodes = record("atari", game="breakout", max_steps=10).episodes
        >>> dataset = TransitionDataset(episodes, observations="gray84", frame_stack=4)
        >>> len(dataset), dataset.sample(32, rng=0)["observations"].shape
        (10, (32, 4, 84, 84))
    """

    def __init__(
        self,
        episodes: Iterable[Episode],
        observations: str | None = None,
        *,
        frame_stack: int | None = None,
        padding: str = "reset",
        n_step: int | None = None,
        gamma: float | None = None,
        window: int | None = None,
        extras: Sequence[str] | bool = False,
        cache: CachePath | None = None,
        workers: int | None = None,
        executor: Executor | None = None,
        progress: bool = True,
        make_env: MakeEnv | None = None,
        agent: Any = None,
    ) -> None:
        sampling, names = Sampling(frame_stack, padding, n_step, gamma, window), _extra_names(extras)
        execution = Execution(workers, executor, bar=progress_bar if progress else None)
        root, building = cache_folder(cache), BuildOptions(execution, ReplayOptions(make_env).make_env)
        with execution.progress("Reading", None) as advance:
            given = given_episodes(episodes)
            kind = observation_kind(log_of(given[0]), of_agent(observations, agent))
            indexes, positions = distinct_indexes(map(transient_log_of, given))
            contents = step_contents(indexes, kind, make_env)
            logged = extra_contents(indexes, names, kind) if extras else None
            prepare(root / TRANSITIONS)
            keys = partial(episode_keys, indexes, root, advance, of_env=kind == ENV)
            chosen = DistinctEpisodes(indexes, keys(), positions)
            extra_keys = keys(of_extras=True) if extras else chosen.keys
        steps = open_cached(root, contents, chosen, building)
        cached_extras = None
        if logged is not None:
            cached_extras = open_cached(root, logged, chosen._replace(keys=extra_keys), building)
        del indexes, keys, chosen, extra_keys  # so that the ids take their room
        ids = _ids_of(given, steps.episodes)
        self._sampler = Sampler(steps, cached_extras, ids, sampling)

    def __repr__(self) -> str:
        return f"<TransitionDataset of {len(self):,} transitions>"

    def __len__(self) -> int:
        return len(self._sampler)

    def __getitem__(self, index: ArrayLike | slice) -> dict[str, Any]:
        """Return one transition, or a batch for a slice or several indices. One out of range raises `IndexError`."""
        indices = np.arange(*index.indices(len(self))) if isinstance(index, slice) else np.asarray(index)
        if indices.ndim > 1 or (indices.dtype.kind not in "iu" and indices.size):
            raise InputError(f"An index is a whole number, a slice or a flat sequence of whole numbers, not {index!r}.")
        if indices.ndim == 0:
            return self.__getitems__(indices[None])[0]
        return self._sampler.batch(indices.astype(np.intp, copy=False))

    def __getitems__(self, indices: ArrayLike) -> list[dict[str, Any]]:
        """Return single transitions from one gather, for a `DataLoader` to collate."""
        return single_transitions(self[indices])

    def sample(self, n: int, rng: np.random.Generator | int | None = None) -> dict[str, Any]:
        """Draw a batch of `n` transitions, uniformly with replacement. `rng` is a NumPy generator or a seed."""
        check_count("n", n)
        try:
            random = np.random.default_rng(rng)
        except (TypeError, ValueError):
            raise InputError(f"rng must be a NumPy generator or a seed of at least 0, found {rng!r}.") from None
        return self._sampler.batch(random.integers(len(self._sampler), size=n))


def _ids_of(episodes: Sequence[Episode], places: Integers) -> NDArray[np.str_]:
    """Return the ids of the episodes at these places, with no object for each."""
    ids = (episodes[place].episode_id for place in places)
    return np.concatenate([np.empty(0, str), *map(np.array, in_lists(ids, _IDS_AT_ONCE))])


def _extra_names(extras: Sequence[str] | bool) -> list[str] | None:
    """Return the names of the chosen extras, or None for all of them."""
    if isinstance(extras, bool) or extras is None:
        return None
    if isinstance(extras, str) or not isinstance(extras, Sequence) or not all(isinstance(one, str) for one in extras):
        raise InputError(f"extras must be a list of names, or True for all, found {extras!r}.")
    return list(extras)
