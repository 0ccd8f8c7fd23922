"""Learning how a trainer counts its steps, from the steps at which it logs scalars.

Under `obench exec`, nobody says which environments a hand-written trainer evaluates in, or which checkpoint it has
loaded. But most trainers log at their own count of training steps. So if a scalar's step moves as far as some
environments have stepped, those are the training environments, and the scalar's step is the global step.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple
from weakref import WeakKeyDictionary, WeakSet

from observerbench.recorder.live.launch import Launch, is_noted, note
from observerbench.recorder.live.run import LiveGroup, LiveRun

_FEWEST_CALLS = 8
"""So many calls of `step` must lie between two values of a scalar before they are compared with anything."""


class _ScalarMark(NamedTuple):
    """The step at which a scalar was logged, and how many steps each open environment had taken by then."""

    step: int
    steps_taken: Mapping[LiveGroup, int]


class TrainerCount:
    """Keeps a run's splits and its global step in line with a trainer whose environments are all in this process.

    Every environment counts as training until a scalar shows which ones do. After that, a new environment is taken for
    evaluation. If a scalar then shows that the trainer counts it after all, it goes back to training, and so do all
    later ones.
    """

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._logged: dict[str, _ScalarMark] = {}
        self._training: WeakSet[LiveGroup] | None = None
        self._presumed: WeakKeyDictionary[LiveGroup, int] = WeakKeyDictionary()
        """The environments that are taken for evaluation, each with the steps that it had taken until then."""
        self._has_been_wrong = False

    def place(self, group: LiveGroup) -> None:
        """Give a new environment the split `development`, if the trainer is known to train in another that is open."""
        if not self._has_been_wrong and any(not one.closed for one in self._training or ()):
            self._presume_evaluation(group)

    def hear(self, run: LiveRun, names: Iterable[str], step: int) -> None:
        """Compare how far the step of each scalar has moved with how far the environments have."""
        if self._training is not None and not self._presumed:
            return
        now = _ScalarMark(step, WeakKeyDictionary({group: group.steps_taken for group in tuple(run.groups)}))
        for name in names:
            before = self._logged.setdefault(name, now)
            moved = {group: steps - before.steps_taken.get(group, 0) for group, steps in now.steps_taken.items()}
            moved = {group: steps for group, steps in moved.items() if steps}
            if not moved or sum(moved.values()) < _FEWEST_CALLS * _one_call(moved):
                continue
            self._logged[name] = now
            if self._training is None:
                self._find_training(run, moved, step - before.step, step)
            else:
                self._check_presumed(run, moved, step - before.step)

    def _find_training(self, run: LiveRun, moved: Mapping[LiveGroup, int], distance: int, step: int) -> None:
        counted = [group for group in moved if group.split == "train"]
        found = _those_that_moved(distance, moved, [], counted)
        if not found or is_noted("several-processes"):
            return
        self._training = WeakSet(found)
        if abs(step - run.global_step()) <= _one_call(found) or not note("step"):
            return
        for group in tuple(run.groups):
            if group.split == "train" and group not in found:
                self._presume_evaluation(group)
        trained = sum(group.steps_taken for group in found)
        first_step = max(0, step - trained)
        run.correct_count(first_step, first_step + trained, self._launch.first_episode)

    def _check_presumed(self, run: LiveRun, moved: Mapping[LiveGroup, int], distance: int) -> None:
        counted = [group for group in moved if group.split == "train"]
        if _is_near(distance, moved, counted):
            return
        presumed = [group for group in moved if group in self._presumed and group not in counted]
        for group in _those_that_moved(distance, moved, counted, presumed):
            self._has_been_wrong = True
            group.set_split("train")
            run.add_steps(group.steps_taken - self._presumed.pop(group))

    def _presume_evaluation(self, group: LiveGroup) -> None:
        group.set_split("development")
        self._presumed[group] = group.steps_taken


def _those_that_moved(
    distance: int, moved: Mapping[LiveGroup, int], known: list[LiveGroup], candidates: list[LiveGroup]
) -> list[LiveGroup]:
    """Return the candidates whose steps make up the distance, with those of `known`: all of them, or else just one.

    It is empty if no choice fits, or several do.
    """
    if _is_near(distance, moved, known + candidates):
        return candidates
    fitting = [group for group in candidates if _is_near(distance, moved, [*known, group])]
    return fitting if len(fitting) == 1 else []


def _is_near(distance: int, moved: Mapping[LiveGroup, int], groups: list[LiveGroup]) -> bool:
    """Return whether the groups stepped that far, give or take one call, as a trainer may log before it counts."""
    steps, margin = sum(moved[group] for group in groups), _one_call(groups)
    return abs(distance - steps) <= margin and (steps > 2 * margin or not groups)


def _one_call(groups: Iterable[LiveGroup]) -> int:
    """Return the steps that the environments take when each is called once."""
    return sum(group.batch_size or 1 for group in groups)
