"""Sorting runs into arms: by the keys that the user gives, or else by what was run."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from observerbench.compare.arms import ArmRuns, pairing_keys
from observerbench.compare.conditions import conditions, subject
from observerbench.compare.experiments import (
    UNNAMED_POLICY,
    TrainingTrial,
    environment_traits,
    experiments_of,
    started_again,
    trials_of,
)
from observerbench.compare.identity import Traits, flattened, is_custom, observer_metadata, traits
from observerbench.compare.labels import distinct_labels, value_text
from observerbench.compare.samples import RunSamples
from observerbench.schemas.errors import InputError, suggestion


def group_runs(runs: Sequence[RunSamples], keys: Sequence[str]) -> list[ArmRuns]:
    """Return the arms, in the order of their first runs. `keys` are such as `config.algo`, and may be none."""
    trials = {trial.run: trial for trial in trials_of([run for run in runs if run.training])}
    replaced = {trial.run for trial in started_again(list(trials.values()))}
    if keys:
        groups, names = _by_keys(runs, trials, keys)
    else:
        groups = [[trial.run for trial in group] for group in experiments_of(list(trials.values()))]
        groups += _by_player([run for run in runs if not run.training], alone=not groups)
        places = {run: place for place, run in enumerate(runs)}
        groups.sort(key=lambda group: places[group[0]])
        names = [_name(group, trials) for group in groups]
    firsts = [group[0] for group in groups]
    facts = [_facts(run, trials.get(run)) for run in firsts]
    labels = distinct_labels(names, facts, [run.started.run_id for run in firsts])
    if all(run in trials for run in firsts):  # the default policy name tells no arm of training runs from another
        labels = [label.removeprefix(f"{UNNAMED_POLICY} ") if "=" in label else label for label in labels]
    return [
        ArmRuns(
            label,
            runs=(kept := [run for run in group if run not in replaced] or group),
            trials=[trials[run] for run in kept if run in trials],
            replaced=[run for run in group if run not in kept],
        )
        for label, group in zip(labels, groups, strict=True)
    ]


def _by_keys(
    runs: Sequence[RunSamples], trials: dict[RunSamples, TrainingTrial], keys: Sequence[str]
) -> tuple[list[list[RunSamples]], list[str]]:
    """Return the runs that have the same value of each key, and a name for each such group."""
    values = [_key_values(run, trials.get(run)) for run in runs]
    known = {key for own in values for key in own}
    for key in keys:
        if key not in known:
            raise InputError(f"No chosen run has {key!r} to group by. {suggestion(key, known)}")
    groups, names = defaultdict(list), {}
    for run, own in zip(runs, values, strict=True):
        # A run is one sample of a training run, and many of a recording, so the two are never pooled.
        identity = json.dumps([bool(run.training), *([key in own, own.get(key)] for key in keys)], sort_keys=True)
        groups[identity].append(run)
        names[identity] = " ".join(_words(key, own) for key in keys)
    return list(groups.values()), list(names.values())


def _key_values(run: RunSamples, trial: TrainingTrial | None) -> dict[str, Any]:
    name = trial.name if trial is not None and trial.name else run.started.name
    found = {"run": run.started.run_id, "policy": run.started.policy} | ({"name": name} if name else {})
    config = flattened(json.loads(run.started.config or "{}"), "config.")
    return found | flattened(run.labels, "labels.") | config


def _words(key: str, values: dict[str, Any]) -> str:
    short = key.partition(".")[2] or key
    if key not in values:
        return f"no {short}"
    value = values[key]
    return value_text(value) if isinstance(value, str) and value else f"{short}={value_text(value)}"


def _by_player(runs: Sequence[RunSamples], *, alone: bool) -> list[list[RunSamples]]:
    """Pool the runs of one policy or observer that have different seeds, unless that would leave only one arm."""
    groups: list[list[RunSamples]] = []
    players: list[object] = []
    for run in runs:
        own = _player(run)
        alike = (group for group, other in zip(groups, players, strict=True) if other == own)
        if (group := next((group for group in alike if _extends(group, run)), None)) is None:
            groups.append([run])
            players.append(own)
        else:
            group.append(run)
    return [[run] for run in runs] if alone and len(groups) == 1 else groups


def _player(run: RunSamples) -> object:
    """Return a value that is equal for runs of one policy or observer under the same conditions."""
    fixed = conditions(run, of_observer=bool(observer_metadata(run)))
    sources = set(run.reward_sources)
    return run.started.policy, subject(run), bool(run.episodes), traits(run), is_custom(run), fixed, sources


def _extends(group: list[RunSamples], run: RunSamples) -> bool:
    keys, held = pairing_keys([run]), pairing_keys(group)
    return bool(keys and held) and not keys & held


def _name(group: list[RunSamples], trials: dict[RunSamples, TrainingTrial]) -> str:
    """Return the name that the runs share, if need be without their seeds and tasks, or else their policy's."""
    for names in ({run.started.name for run in group}, {trials[run].name for run in group if run in trials}):
        if len(names) == 1 and (name := names.pop()):
            return name
    return group[0].started.policy


def _facts(run: RunSamples, trial: TrainingTrial | None) -> Traits:
    """Return what could tell a run's arm from another of its name."""
    if trial is not None:
        return trial.facts | trial.identifiers | environment_traits(trial) | trial.origin
    fixed = conditions(run, of_observer=bool(observer_metadata(run)))
    fixed.pop("controller", None)
    return (
        traits(run)
        | {("task", "game" if run.game else "task"): subject(run)}
        | {("task", key): value for key, value in fixed.items()}
    )
