"""Which training runs are of one experiment: those that differ only in their seeds, and in the task that they played.

A run is identified by its policy's name, its config, its first labels and its environment. Seeds and tasks also turn up
within texts, as in `runs/ppo-Hopper-3`, so they are taken out of those first.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from observerbench.compare.conditions import conditions
from observerbench.compare.identity import Traits, flattened, is_seed_key
from observerbench.compare.samples import RunSamples

NAME, COMMAND, COMMIT = ("run", "name"), ("run", "command"), ("run", "commit")

UNNAMED_POLICY = "external"
_TASK_KEY = re.compile(r"(.*\.)?(env|environment|game|gym|task|domain|rom)([._-]?(id|name))?", re.IGNORECASE)
_IDENTIFIER_KEY = re.compile(
    r"(.*\.)?(run[_-]?(name|id)|tensorboard_log|(log|out|output|save|run|results?|work|video)[_-]?(dir|path|folder))",
    re.IGNORECASE,
)
_SEED_IN_TEXT = re.compile(r"-{0,2}seed[-_=: ]*(\d+)", re.IGNORECASE)
_GAP = re.compile(r"[-_/.,:= ]*\0[-_/.,:= \0]*$|\0[-_/.,:= \0]*")
"""Where a seed or a game has been replaced by a NUL, with the separators that only it needed."""


@dataclass(frozen=True, eq=False)
class TrainingTrial:
    """A training run in one game, as far as it is the same for every seed and task.

    `facts` say what was run. `identifiers` are its name, id and folders, which may say that too or may only tell runs
    apart. `origin` has its command and its commit, and `seeds` all of its seeds that are known.
    """

    run: RunSamples
    facts: Traits
    identifiers: Traits
    origin: Traits
    seeds: tuple[str, ...]

    @property
    def name(self) -> str:
        """The run's name without its seed and its task. It is empty if the run has none."""
        return str(self.identifiers.get(NAME, ""))


def trials_of(runs: Sequence[RunSamples]) -> list[TrainingTrial]:
    """Describe training runs. What counts as a seed or a task in one of them depends on the others."""
    given = [_given(run) for run in runs]
    seeds = [_seeds(run, own) for run, own in zip(runs, given, strict=True)]
    task_keys = _task_keys(runs, given)
    seeds_of_text, games_of_text = defaultdict(set), defaultdict(set)
    for run, own, own_seeds in zip(runs, given, seeds, strict=True):
        for key, value in own.items():
            if isinstance(value, str):
                seeds_of_text[key, value].add(own_seeds)
                games_of_text[key, value].add(run.game)

    trials = []
    for run, own, own_seeds in zip(runs, given, seeds, strict=True):
        trial = TrainingTrial(run, {}, {}, {COMMIT: run.code_revision}, own_seeds)
        for key, value in own.items():
            if is_seed_key(key[1]) or key in task_keys:
                continue
            pattern = value
            if isinstance(value, str):  # a text that runs of several seeds or games share names none of those
                games = (run.game or "", run.env_id) if len(games_of_text[key, value]) == 1 else ()
                pattern = _pattern(value, games, own_seeds if len(seeds_of_text[key, value]) == 1 else ())
            if key == COMMAND:
                trial.origin[key] = pattern
            elif key == NAME or _IDENTIFIER_KEY.fullmatch(key[1]):
                trial.identifiers[key] = pattern
            else:
                trial.facts[key] = pattern
        trials.append(trial)
    return trials


def experiments_of(trials: Sequence[TrainingTrial]) -> list[list[TrainingTrial]]:
    """Group the trials by experiment. No group has two finished runs of one seed in one game."""
    groups = _split([list(trials)], _identity)
    groups = [part for group in groups for part in _by_environment(group)]
    groups = [part for group in groups for part in _by_identifiers(group)]
    # The same seed twice shows that something has changed which neither config nor name records.
    for key in (COMMIT, COMMAND):
        groups = [
            part
            for group in groups
            for part in (_split([group], partial(_origin, key)) if _repeats_a_seed(group) else [group])
        ]
    return _split(groups, _repeat_numbers(groups).__getitem__)


def started_again(trials: Sequence[TrainingTrial]) -> list[TrainingTrial]:
    """Return the unfinished trials for which another run, with the same settings and seed, got further."""
    seeded = [trial for trial in trials if trial.seeds]
    found = []
    for twins in _split([seeded], lambda trial: (_identity(trial), trial.name, trial.run.game, trial.seeds)):
        best = max(twins, key=lambda trial: (trial.run.status == "finished", trial.run.last_step))
        found += [trial for trial in twins if trial is not best and trial.run.status != "finished"]
    return found


def varying_keys(
    trials: Sequence[TrainingTrial], traits_of: Callable[[TrainingTrial], Traits]
) -> list[tuple[str, str]]:
    """Return the keys whose values are not the same in all the trials of some game."""
    varying: dict[tuple[str, str], None] = {}
    for of_game in _split([list(trials)], lambda trial: trial.run.game):
        first, *others = map(traits_of, of_game)
        for own in others:
            if own != first:
                varying |= {key: None for key in first | own if _text(first.get(key)) != _text(own.get(key))}
    return list(varying)


def environment_traits(trial: TrainingTrial) -> Traits:
    return {("task", key): value for key, value in conditions(trial.run, of_observer=False).items()}


def _given(run: RunSamples) -> Traits:
    """Return all that the user said of a run when it began."""
    found: Traits = {("run", "policy"): run.started.policy}
    found |= {("config", key): value for key, value in flattened(json.loads(run.started.config or "{}")).items()}
    found |= {("labels", key): value for key, value in json.loads(run.started.labels or "{}").items()}
    return found | {key: text for key, text in ((NAME, run.started.name), (COMMAND, run.command)) if text}


def _seeds(run: RunSamples, given: Traits) -> tuple[str, ...]:
    """Return the seeds in the run's settings, in its name and its command, and that of its environment."""
    seeds = [value for key, value in given.items() if is_seed_key(key[1])]
    seeds += _SEED_IN_TEXT.findall(f"{given.get(NAME, '')} {given.get(COMMAND, '')}")
    return tuple(dict.fromkeys(str(seed) for seed in [*seeds, run.first_seed] if seed is not None))


def _task_keys(runs: Sequence[RunSamples], given: Sequence[Traits]) -> set[tuple[str, str]]:
    """Return the keys, such as `env_id`, that say no more than which game was played."""
    values = defaultdict(set)
    for run, own in zip(runs, given, strict=True):
        for key in own:
            if _TASK_KEY.fullmatch(key[1]):
                values[key, run.game].add(_text(own[key]))
    return {key for key, _ in values} - {key for (key, _), found in values.items() if len(found) > 1}


def _pattern(text: str, games: Sequence[str], seeds: Iterable[str]) -> str:
    """Return the text without these names of a run's game, and without its seed."""
    pattern, found = _SEED_IN_TEXT.subn("\0", _game_in_text(*games).sub("\0", text) if games else text)
    for seed in () if found else seeds:
        if match := re.match(rf"(.*)(?<![^\W_])(?<!\d\.)(?:s|run)?{re.escape(seed)}(?![^\W_]|\.\d)", pattern):
            pattern = f"{match[1]}\0{pattern[match.end() :]}"
            break
    return _GAP.sub("", pattern)


@cache
def _game_in_text(*names: str) -> re.Pattern[str]:
    """Return what finds these names of a game, with or without their namespaces and versions."""
    ids = [name.rpartition("/")[2] for name in names]
    forms = sorted({*names, *ids, *(re.sub(r"-v\d+$", "", name) for name in ids)} - {""}, key=len, reverse=True)
    choices = "|".join(re.escape(form).replace("_", "[-_]?") for form in forms)
    return re.compile(rf"(?<![^\W_])(?:{choices})(?![^\W_])", re.IGNORECASE)


def _identity(trial: TrainingTrial) -> str:
    """Return the trial's facts as a text. Where it has neither those nor a name, its command has to serve."""
    is_identified = _is_described(trial) or trial.name
    return _text([sorted(trial.facts.items()), None if is_identified else trial.origin.get(COMMAND)])


def _is_described(trial: TrainingTrial) -> bool:
    return trial.facts != {("run", "policy"): UNNAMED_POLICY}


def _by_environment(group: list[TrainingTrial]) -> list[list[TrainingTrial]]:
    keys = varying_keys(group, environment_traits)
    return _split([group], lambda trial: _text([environment_traits(trial).get(key) for key in keys]))


def _by_identifiers(group: list[TrainingTrial]) -> list[list[TrainingTrial]]:
    """Split runs by their names and folders, unless each has one of its own and they are known to differ in seed."""
    differ_in_seed = _is_described(group[0]) and all(trial.seeds for trial in group) and not _repeats_a_seed(group)
    keys = [
        key
        for key in dict.fromkeys(key for trial in group for key in trial.identifiers)
        if not differ_in_seed or len({_text(trial.identifiers.get(key)) for trial in group}) < len(group)
    ]
    return _split([group], lambda trial: _text([trial.identifiers.get(key) for key in keys]))


def _origin(key: tuple[str, str], trial: TrainingTrial) -> Hashable:
    found: str | None = trial.origin.get(key)
    return found


def _repeats_a_seed(group: list[TrainingTrial]) -> bool:
    return any(_repeat_numbers([group]).values())


def _repeat_numbers(groups: list[list[TrainingTrial]]) -> dict[TrainingTrial, int]:
    """Return, for each trial, how many finished ones before it in its group have its game and its seeds."""
    numbers = {}
    for group in groups:
        seen: Counter[object] = Counter()
        for trial in group:
            if trial.seeds and trial.run.status == "finished":
                numbers[trial] = seen[trial.run.game, trial.seeds]
                seen[trial.run.game, trial.seeds] += 1
            else:
                numbers[trial] = 0
    return numbers


def _split(groups: list[list[TrainingTrial]], key: Callable[[TrainingTrial], Hashable]) -> list[list[TrainingTrial]]:
    parts = defaultdict(list)
    for place, group in enumerate(groups):
        for trial in group:
            parts[place, key(trial)].append(trial)
    return list(parts.values())


def _text(value: Any) -> str:
    return json.dumps(value, sort_keys=True)
