"""`diff_episodes`."""

from observerbench.inspection.episode import Episode, given_episodes, log_of
from observerbench.replay.diff import EpisodeDiff, diff_logs


def diff_episodes(a: Episode, b: Episode) -> EpisodeDiff | None:
    """Find where two episodes first part, from their logs alone.

    Args:
        a: An episode, from any store.
        b: Another.

    Returns:
        None if their observations, actions, rewards and ends are the same. Else the first `step` and `channel` that
        differ with both values, the same for each channel, and the settings that differ.

    Raises:
        InputError: An argument is not an episode.
        DamagedError: A file of either is altered or missing.

    Example:
        >>> first, second = record("atari", game="breakout", episodes=2, max_steps=10).episodes
        >>> diff_episodes(first, second).channel
        'action'
    """
    return diff_logs(*map(log_of, given_episodes([a, b])))
