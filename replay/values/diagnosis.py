"""Finding why an episode of one copy did not match, where the cause is not the recording."""

import math
import pickle
import random
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np

from observerbench.recorder.adapters.description import attribute_digests, statistics_digests
from observerbench.recorder.runs.attachments import copy_of, episodes_of_copies, ordinal_of, unstepped_resets
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.replay.episodes.kind import kind_of
from observerbench.replay.options import ReplayOptions
from observerbench.replay.simulators.rebuild import USE_YOUR_OWN, omitted_arguments
from observerbench.replay.values.commands import stored_starts
from observerbench.replay.values.notes import outside_use_note
from observerbench.replay.values.playing import CopyReplay, Playback
from observerbench.replay.verdict import Verdict
from observerbench.schemas.unwrapped import EnvState, UnwrappedReset, decode_calls


class MismatchDiagnosis:
    """Diagnoses episodes of one copy, which are named by their places. Ask in that order."""

    def __init__(self, episodes: EpisodeIndex, options: ReplayOptions, playback: Playback) -> None:
        self._episodes, self._options, self._playback = episodes, options, playback
        self._described = kind_of(episodes[0]).environment
        self._first_diverged: str | None = None

    def diagnose(self, place: int, stop: int, verdict: Verdict) -> Verdict:
        """Return a match if the episode replays alone in a fresh environment, and else a verdict that says why not."""
        if verdict.outcome == "damaged":
            return verdict
        only, episode = self._episodes.take(slice(place, place + 1)), self._episodes[place]
        with CopyReplay(only, self._options, self._playback) as replay:
            construction = _Construction(replay.simulator.env)
            again = alone = replay.check(0, stop, in_order=False)
            settings = construction.settings()
            if episode.start.ordinal is None:
                replay.go_on_with(only)
                again = replay.check(0, stop, in_order=False)
        if alone.outcome == "match":
            return alone
        if verdict.outcome == "diverged":
            if omitted := self._omitted_arguments(verdict):
                return self._not_rebuilt(f"its spec omits {' and '.join(omitted)}. {USE_YOUR_OWN}")
            if "info" in (verdict.channel, alone.channel):
                return verdict if verdict.channel == "info" else alone
        if lacking := self._lacking(episode):
            return _cannot_verify(f"It does not replay alone, and replaying in order needs {lacking}.")
        if verdict.outcome != "diverged":
            return verdict
        with CopyReplay(only, self._options, self._playback) as replay:
            construction = _Construction(replay.simulator.env)
            with _watched_global_generators() as drawn:
                twin = replay.check(0, stop, in_order=False)
            changed = self._changed(settings, construction)
        if changed:
            return self._not_rebuilt(
                f"it differs in {' and '.join(changed[:3])}, by chance or by a change before the recording. "
                "Name a function that makes it as it was: --make-env MODULE:NAME, or make_env= in Python."
            )
        if unkept := self._unkept(only):
            return _cannot_verify(f"It differs from step {verdict.step} on, and {unkept}.")
        if twin != alone and episode.start.seed is None and self._whole_copy[0].start.seed is None:
            return _cannot_verify(
                "It was never given a seed, and has randomness that the log could not reach. Seed its first reset."
            )
        if twin != alone:
            return verdict.noting(
                "Two replays differ from each other too: the environment draws on more than its np_random."
            )
        if again != alone and verdict.step == 0 and episode.run.task == "gymnasium":
            return _cannot_verify(
                "The environment keeps state across resets, and format 1 did not record those that no step followed."
            )
        if drawn:
            return verdict.noting(
                f"The environment draws on {' and '.join(drawn)}, which the trainer and other copies share."
            )
        if self._first_diverged is None:
            self._first_diverged = episode.id
            return verdict.noting(_process_hint(verdict, self._described.name))
        return verdict.noting(f"If the environment keeps state, {self._first_diverged} may be the cause.")

    def _omitted_arguments(self, verdict: Verdict) -> list[str]:
        if self._options.make_env is not None or self._described.changing_wrappers:
            return []
        return omitted_arguments(self._described, in_info=verdict.channel == "info")

    def _unkept(self, only: EpisodeIndex) -> str | None:
        """Say what may have changed the environment in a way that the log does not have."""
        (start,) = stored_starts(only)
        states = [start.env.state, *only[0].column("env_change")]
        for stored in filter(None, [start.env.env_calls, *only[0].column("env_calls")]):
            states += [call.state if isinstance(call, UnwrappedReset) else call.change for call in decode_calls(stored)]
        if names := {name: None for state in filter(None, states) for name in EnvState.decode(state).unkept}:
            return outside_use_note(names)
        if unknown := self._described.unwrapped and self._described.unwrapped.unknown:
            return f"the wrapper {' or '.join(unknown)} may have changed the environment in a way that is not logged"
        return None

    def _changed(self, settings: dict[str, int], other: "_Construction") -> list[str]:
        """Name what differs from the recorded environment or, if the log has no digests of that, from another one."""
        expected = other.settings() if self._described.attributes is None else self._described.attributes
        changed = [name for name, digest in settings.items() if expected.get(name, digest) != digest]
        if self._described.changing_wrappers:  # they were not played
            return changed
        # The log has a wrapper's running statistics as `Wrapper.name`, which no attribute can be called.
        statistics = {name: digest for name, digest in expected.items() if not name.isidentifier()}
        return changed + [name for name, digest in statistics.items() if other.statistics.get(name) != digest]

    def _not_rebuilt(self, reason: str) -> Verdict:
        detail = f"{self._described.name} could not be rebuilt as it was: {reason}"
        return Verdict("cannot_verify", detail=detail, needs_make_env=True)

    @cached_property
    def _whole_copy(self) -> list[EpisodeLog]:
        copy = copy_of(self._episodes[0])
        return episodes_of_copies(self._episodes.log, range(copy, copy + 1))

    @cached_property
    def _first_incomplete(self) -> EpisodeLog | None:
        return next((episode for episode in self._whole_copy if not episode.complete), None)

    def _lacking(self, episode: EpisodeLog) -> str | None:
        """Name what a replay in order needs and the log does not have."""
        ordinal, cut = ordinal_of(episode), self._first_incomplete
        if ordinal >= len(self._whole_copy) or self._whole_copy[ordinal].id != episode.id:
            return "earlier episodes of its copy, which are not here. Export or import the whole run"
        if ordinal and not _has_known_start(self._whole_copy[0]):
            return "a seed for the first reset of its copy"
        if cut is not None and ordinal_of(cut) < ordinal:
            return f"the whole of {cut.id}, which stopped in mid-step"
        return None


class _Construction:
    """What an environment was made with. Take it before the environment is first reset."""

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        self.statistics = statistics_digests(env)
        self._core = env.unwrapped
        self._digests = attribute_digests(self._core)
        self._values = {name: vars(self._core)[name] for name in self._digests}

    def settings(self) -> dict[str, int]:
        """Return the digests of the attributes that it was made with, and that playing has left alone."""
        digests, values = attribute_digests(self._core), vars(self._core)
        return {
            name: digest
            for name, digest in self._digests.items()
            if values.get(name) is self._values[name] and digests.get(name) == digest
        }


def _has_known_start(episode: EpisodeLog) -> bool:
    (start,) = stored_starts(EpisodeIndex.of([episode]))
    return start.seed is not None or start.env.generator is not None or bool(unstepped_resets(episode))


@contextmanager
def _watched_global_generators() -> Iterator[list[str]]:
    """Give a list that, at the end of the block, names the global generators that the block drew on or seeded."""

    def states() -> dict[str, bytes]:
        return {"np.random": pickle.dumps(np.random.get_state()), "random": pickle.dumps(random.getstate())}

    kept = np.random.get_state(), random.getstate()
    # Without a draw here, a second replay that ends as the first did would show no change.
    np.random.random()
    random.random()
    before, drawn = states(), list[str]()
    try:
        yield drawn
        drawn += [name for name, state in states().items() if state != before[name]]
    finally:
        np.random.set_state(kept[0])
        random.setstate(kept[1])


def _process_hint(verdict: Verdict, name: str) -> str:
    """Name the likely cause of a difference that every replay in this process repeats."""
    cause = "on the order of a set of strings, which differs between processes"
    with suppress(ValueError):
        if verdict.difference and math.isclose(*map(float, verdict.difference[1:]), rel_tol=1e-4):
            cause = "on the number of BLAS's threads or on the processor, as only the last digits differ"
    return (
        "If neither the log nor the code has changed, the program may have changed more of the environment than its "
        f"plain attributes. Or the environment may depend {cause}. "
        f"To test that: obench doctor --env {shlex.quote(name)}"
    )


def _cannot_verify(detail: str) -> Verdict:
    return Verdict("cannot_verify", detail=detail)
