"""The Pong effect task, built from stored branches."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from itertools import islice
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from observerbench.config.settings import load_settings
from observerbench.effects.contract import (
    FiniteEffectMeasurement,
    FiniteEffectPredictionTask,
    FiniteEffectQuery,
    FiniteEffectTarget,
)
from observerbench.effects.pong.cards import pong_card
from observerbench.effects.pong.roots import Root, roots_of
from observerbench.effects.shared_roots import shared_roots
from observerbench.inspection.selection import select
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.atari.trials.stored import stored_trials
from observerbench.schemas.errors import InputError
from observerbench.storage.sources.opening import open_source
from observerbench.storage.sources.source import Source, StorePath

PongTask = FiniteEffectPredictionTask[dict[str, Any]]


class TaskSettings(Struct, frozen=True):
    """The settings of the Pong task.

    Without a `budget` every training measurement is given. Without a `horizon`, only one may be stored.
    """

    split: Literal["test", "development"] = "test"
    budget: Annotated[int, Meta(ge=0)] | None = None
    horizon: Annotated[int, Meta(ge=1)] | None = None


@dataclass(frozen=True, slots=True)
class PongEffects:
    """The task, with the held-out roots behind its queries, and those left out for being in another split too."""

    task: PongTask
    horizon: int
    episode_ids: list[str]
    roots: list[Root]
    shared_roots: list[str]

    @property
    def asked(self) -> list[tuple[Root, int]]:
        """The root and the action of each query."""
        return _pairs(self.roots)


def make_pong_effect_task(
    store: StorePath | None = None,
    *,
    where: str | None = None,
    split: str = "test",
    budget: int | None = None,
    horizon: int | None = None,
) -> PongTask:
    """Build the task: at most `budget` measurements from the training split, and queries from the held-out `split`.

    Args:
        store: By default `OBENCH_STORE`, else `data/store`.
        where: A filter on the `episodes` view. Without one, the branches of all episodes count.
        split: `test` or `development`.
        budget: By default every training measurement is given.
        horizon: Needed where branches of several horizons are stored.

    Returns:
        The task, for `run_effect_prediction_task` or `evaluate_effect_prediction_csv`.

    Raises:
        InputError: A setting is not valid, or the split has no branches.

    Example:
        >>> report = branch_episodes(record("atari_pong", seed=8, max_steps=21).episodes, horizon=8)
        >>> len(make_pong_effect_task().queries)
        6
    """
    settings = load_settings(TaskSettings, split=split, budget=budget, horizon=horizon)
    logs = open_source(store)
    return pong_effects(logs, select(logs, where=where).whole(), settings).task


def pong_effects(store: Source, episodes: Sequence[EpisodeLog], settings: TaskSettings) -> PongEffects:
    stored = {episode: stored_trials(episode) for episode in episodes}
    horizon = _horizon({trial.horizon for trials in stored.values() for trial in trials}, settings.horizon)
    found: dict[str, list[Root]] = {"train": [], settings.split: []}
    for episode, trials in stored.items():
        if trials and episode.start.split in found:
            chosen = [branches for trial, branches in trials.items() if trial.horizon == horizon]
            found[episode.start.split] += roots_of(episode, chosen)
    shared = shared_roots(store)
    left_out = [root.root_id for root in found[settings.split] if root.root_id in shared]
    held_out = [root for root in found[settings.split] if root.root_id not in shared and root.actions()]
    if not held_out:
        raise _nothing_held_out(settings.split, len(left_out))
    # The digests shuffle the roots, blind to outcomes and run ids, so a larger budget extends a smaller one.
    training = sorted(found["train"], key=lambda root: root.state_digest)
    measurements = [_measurement(*pair) for pair in islice(_pairs(training), settings.budget)]
    queries = [FiniteEffectQuery(*_described(*pair)) for pair in _pairs(held_out)]
    targets = [FiniteEffectTarget(_id(root, action), root.effect(action)) for root, action in _pairs(held_out)]
    card = pong_card(settings.split, horizon, len(measurements), len(left_out))
    task = FiniteEffectPredictionTask(card.task_name, card.task_version, measurements, queries, targets, card)
    episode_ids = list(dict.fromkeys(root.episode_id for roots in found.values() for root in roots))
    return PongEffects(task, horizon, episode_ids, held_out, left_out)


def _pairs(roots: list[Root]) -> list[tuple[Root, int]]:
    return [(root, action) for root in roots for action in root.actions()]


def _id(root: Root, action: int) -> str:
    return f"{root.root_id}-a{action}"


def _described(root: Root, action: int) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """Return the id, the features and the metadata of an intervention, none of which depends on an outcome."""
    features = {"observation": deepcopy(root.observation), "action": action}
    return _id(root, action), features, {"root_id": root.root_id, "reference_action": root.reference_action}


def _measurement(root: Root, action: int) -> FiniteEffectMeasurement[dict[str, Any]]:
    identity, features, metadata = _described(root, action)
    metadata |= {"samples": len(root.seen(action)), "standard_error": root.standard_error(action)}
    return FiniteEffectMeasurement(identity, features, root.effect(action), metadata)


def _horizon(stored: set[int], wanted: int | None) -> int:
    if not stored:
        raise InputError("The chosen episodes have no branches. Make some: obench branch --all")
    if wanted in stored or (wanted is None and len(stored) == 1):
        return wanted or min(stored)
    raise InputError(f"Choose a horizon among those of the stored branches: {', '.join(map(str, sorted(stored)))}.")


def _nothing_held_out(split: str, shared: int) -> InputError:
    digits = "8 or 9" if split == "test" else "6 or 7"
    cause = f"all {shared:,} of its roots are states of another split too" if shared else "it has no branches"
    return InputError(
        f"The {split} split has nothing to score: {cause}. Record and branch episodes whose seeds end in {digits}."
    )
