"""Stored branches, gathered by root."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from statistics import fmean, stdev
from typing import Any

from observerbench.recorder.games.pong import tracking_action
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.schemas.events.counterfactuals import Branch


@dataclass(frozen=True, slots=True)
class Root:
    """A state that was branched. Its `outcomes` are by sample and then action, with None for a censored branch."""

    root_id: str
    episode_id: str
    step: int
    state_digest: str
    observation: dict[str, Any]
    outcomes: list[list[int | None]]

    @property
    def reference_action(self) -> int:
        """The action that the tracking rule takes here."""
        player, _, ball = self.observation["objects"]
        return tracking_action(player["bbox"], ball["bbox"])

    def seen(self, action: int) -> list[int]:
        """Return the action's outcomes, without the censored ones."""
        return [outcome for sample in self.outcomes if (outcome := sample[action]) is not None]

    def actions(self) -> list[int]:
        """Return the actions whose effect is known."""
        known = [action for action in range(len(self.outcomes[0])) if self.seen(action)]
        return known if self.reference_action in known else []

    def effect(self, action: int) -> float:
        return fmean(self.seen(action)) - fmean(self.seen(self.reference_action))

    def standard_error(self, action: int) -> float | None:
        """Return the effect's standard error, from the differences within samples, whose actions share their draws."""
        pairs = ((sample[action], sample[self.reference_action]) for sample in self.outcomes)
        differences = [own - reference for own, reference in pairs if own is not None and reference is not None]
        return stdev(differences) / math.sqrt(len(differences)) if len(differences) > 1 else None


def roots_of(episode: EpisodeLog, trials: Sequence[list[Branch]]) -> Iterator[Root]:
    """Yield an episode's roots. `trials` are of one horizon and in order, each with the six branches of one sample."""
    for step, group in groupby(trials, lambda branches: branches[0].step):
        samples = list(group)
        (rows,) = episode.steps(step, step + 1, ["observation"])
        first, outcomes = samples[0][0], [[branch.outcome for branch in sample] for sample in samples]
        yield Root(first.root_id, episode.id, step, first.state_digest, rows["observation"][0].as_py(), outcomes)
