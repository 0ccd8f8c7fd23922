"""Whose rewards a log of values holds: the environment's own, or only those that came out of wrappers."""

from typing import Any, Literal

from observerbench.schemas.environment import Environment
from observerbench.schemas.events.runs import TRAINING_TASK

RewardSource = Literal["environment", "wrapped"]

# The wrappers in these modules of Gymnasium pass each reward on, or add up those of the steps that they repeat.
_KEEPING_REWARDS = {
    f"gymnasium.wrappers.{module}"
    for module in (
        *("common", "rendering", "atari_preprocessing"),
        *("transform_observation", "stateful_observation", "transform_action", "stateful_action"),
        *("array_conversion", "numpy_to_torch", "jax_to_numpy", "jax_to_torch"),
    )
}
_CHANGING_REWARDS = {"gymnasium.wrappers.transform_reward", "gymnasium.wrappers.stateful_reward"}


def reward_source(described: Environment, task: str) -> RewardSource:
    """Return the source of `reward` and `total_reward` in the episodes of this environment, in a run of this task.

    It is `environment` only where the description shows that. A source of episodes that reaches no environment
    describes them as `copied`, and so they are `wrapped`.
    """
    if described.atari is not None:
        return "environment"
    if described.copied or described.has_wrapped_returns:
        return "wrapped"
    return "environment" if _has_own_returns(described, task) else "wrapped"


def steps_give_own_returns(described: Environment, task: str) -> bool:
    """Return whether the steps of one copy of a compiled vector give whole games and unclipped rewards.

    EnvPool's log has those from `info`, whatever its steps give.
    """
    is_preprocessed = any(described.kwargs.get(setting) for setting in ("reward_clip", "episodic_life"))
    return not is_preprocessed and reward_source(described, task) == "environment"


def _has_own_returns(described: Environment, task: str) -> bool:
    """Return whether a log of values has the environment's own returns. Imports and formats 1 and 2 have one view."""
    is_atari = "ale_py" in described.libraries or (described.entry_point or "").startswith("ale_py.")
    vector = described.vector
    if vector is not None and vector.kind == "whole":  # it was recorded beneath its vector wrappers
        return not is_atari or _ale_vector_gives_scores(described)
    if described.unwrapped is not None:
        return True
    if described.agents is not None:  # it was recorded under wrappers of the user's
        return False
    if described.own_reward:  # the rewards are the environment's, but an episode may be only a life
        return not is_atari or _has_only_wrappers_of(described, _KEEPING_REWARDS | _CHANGING_REWARDS)
    if task == TRAINING_TASK and vector is None:  # `run.wrap` saw every wrapper, and none made it listen beneath
        return True
    return _has_only_wrappers_of(described, _KEEPING_REWARDS)


def _has_only_wrappers_of(described: Environment, modules: set[str]) -> bool:
    """Return whether every wrapper is of those modules, and none ends an episode at a lost life."""
    if described.obstacle is not None:  # then the wrappers are not listed
        return False
    return all(
        entry_point.partition(":")[0] in modules and not arguments.get("terminal_on_life_loss")
        for entry_point, arguments in described.wrappers
    )


def _ale_vector_gives_scores(described: Environment) -> bool:
    """Return whether ALE's own vector environment was made to give whole games and unclipped rewards."""
    arguments: dict[str, Any] = {"reward_clipping": True, "episodic_life": False} | described.kwargs
    return not (arguments["reward_clipping"] or arguments["episodic_life"])
