"""`transition_batches`."""

from collections.abc import Iterable, Iterator
from typing import Any

from observerbench.inspection.episode import Episode, given_episodes, transient_log_of
from observerbench.replay.arrays.one_agent import of_agent
from observerbench.replay.episodes.index import in_order_of_ids, index_episodes
from observerbench.replay.options import MakeEnv, ReplayOptions
from observerbench.training.batches import BUFFER_BYTES, Batching, shuffled_batches


def transition_batches(
    episodes: Iterable[Episode],
    batch_size: int = 32,
    *,
    observations: str | None = None,
    frame_stack: int | None = None,
    seed: int = 0,
    buffer_size: int | None = 2048,
    buffer_bytes: int = BUFFER_BYTES,
    shard: int = 0,
    shards: int = 1,
    make_env: MakeEnv | None = None,
    agent: Any = None,
) -> Iterator[dict[str, Any]]:
    """Make one shuffled pass over the episodes' transitions, with no cache and in bounded memory.

    Args:
        episodes: The episodes to read.
        batch_size: Transitions in a batch. The last may have fewer.
        observations: The kind to give, such as `rgb`, `ram`, `agent` or `env`.
        frame_stack: Adds an axis of this many observations after the batch's, oldest first.
        seed: Fixes the order.
        buffer_size: The most transitions that are shuffled together. With None, as many as fit in `buffer_bytes`.
        buffer_bytes: The most memory that they may take.
        shard: Which of the `shards` to give. Given the same episodes, they together hold each transition once.
        make_env: Makes the environment, if `env` needs a replay and Gymnasium's registry cannot.
        agent: Whose transitions to give, in episodes of several agents, as in `Episode.arrays`.

    Returns:
        Batches with `observations`, `actions`, `rewards`, `next_observations`, `terminations`, `truncations`,
        `episode_ids` and `steps`.

    Raises:
        InputError: An argument is not valid, or the episodes lack that kind of observation.

    Example:
        >>> episodes = record("atari", game="breakout", max_steps=10).episodes
        >>> next(transition_batches(episodes, 4, observations="ram"))["observations"].shape
        (4, 128)
    """
    batching = Batching(batch_size, frame_stack, buffer_size, seed, shard, shards, buffer_bytes)
    indexes = in_order_of_ids(index_episodes(map(transient_log_of, given_episodes(episodes))))
    return shuffled_batches(indexes, of_agent(observations, agent), batching, ReplayOptions(make_env).make_env)
