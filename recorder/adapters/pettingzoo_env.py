"""The adapter for PettingZoo's two interfaces, which records an environment in place."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

from observerbench.recorder.adapters.env_state import PlainState, StateReader
from observerbench.recorder.adapters.hooks import hook
from observerbench.recorder.adapters.pettingzoo_state import describe_pettingzoo, pettingzoo_layers, save_generators
from observerbench.recorder.adapters.pettingzoo_steps import NOT_OBSERVED, JointStep, TurnReader, reader_of
from observerbench.recorder.adapters.reset_state import checked_seed, storable_seed
from observerbench.recorder.live.routing import for_one
from observerbench.recorder.live.run import LiveGroup, LiveRun, say_ended
from observerbench.recorder.recorder import Recorder
from observerbench.recorder.runs.extras import Extras
from observerbench.recorder.steps import ONLY_COPY, PerCopy, ResetBatch, StepBatch
from observerbench.schemas.errors import InputError, StorageError
from observerbench.schemas.events.batches import StepDetail
from observerbench.schemas.events.episodes import Split

Call = Callable[..., Any]

_recordings: WeakValueDictionary[int, "PettingZooRecording"] = WeakValueDictionary()
"""The recording of each environment, by the id of the one beneath its wrappers."""

_OUTSIDE_A_GAME = (
    "A PettingZoo environment was stepped while no game was being recorded. It is recorded from its next reset on."
)
_ODD_REWARD = "An agent's reward is not one real number. It is logged as the extra 'reward', and counts as NaN."


def pettingzoo_recording(env: Any) -> "PettingZooRecording | None":
    """Return the recording of an environment, at whichever of its layers, while that goes on."""
    recording = _recordings.get(id(env.unwrapped))
    return recording if recording is not None and recording.group.recording else None


def wrap_pettingzoo(env: Any, run: LiveRun, split: Split) -> None:
    """Record an environment from its next reset, and take it over from any other run."""
    if not callable(env.observation_space):  # as in Tianshou's, which only inherits from PettingZoo's class
        raise InputError(
            f"{type(env).__name__} does not follow PettingZoo's interface. Wrap the PettingZoo environment inside it."
        )
    if (earlier := pettingzoo_recording(env)) is not None:
        if earlier.group.run is run:
            raise InputError("This environment is wrapped already. Call run.wrap once, outermost.")
        earlier.group.close()
    PettingZooRecording(env, run).group.set_split(split)


class PettingZooRecording:
    """Hears the calls of one environment, and hands the recorder each game as an episode.

    The environment's hooks hold this object, so the two are freed together. Calls that the environment makes of itself
    are left alone.
    """

    def __init__(self, env: Any, run: LiveRun) -> None:
        self.group = LiveGroup(run, self.release, None)
        self._env, self._run = env, run
        self._reader = reader = reader_of(env)
        self._turns = reader if isinstance(reader, TurnReader) else None
        self._recorder: Recorder | None = None
        self._changes = _OutsideChanges(pettingzoo_layers(env)[0])
        self._is_busy = self._is_in_game = self._has_missed_steps = False
        self._unclaimed: Any = NOT_OBSERVED  # the mover's observation, until the loop asks for it
        listeners: dict[str, Call] = {"reset": self._reset, "step": self._step, "render": self._own_call}
        if self._turns is not None:
            listeners["observe"] = self._observe
        self._unhook = hook(env, close=self._close, **listeners)
        _recordings[id(env.unwrapped)] = self

    def release(self) -> None:
        """Finish a game that is decided, and leave the environment as it was found."""
        try:
            if not self._run.inherited:
                self._finish_decided_game()
        finally:
            self._unhook()

    def _reset(self, reset: Call, /, *arguments: Any, **keywords: Any) -> Any:
        if not self._is_listening():
            return reset(*arguments, **keywords)
        named = dict(zip(("seed", "options"), arguments, strict=False)) | keywords
        seed, options = storable_seed(checked_seed(named.get("seed"))), named.get("options")
        self._finish_decided_game()
        if (recorder := self._recorder) is None:
            recorder = self._recorder = self.group.record_single(describe_pettingzoo(self._env))
            recorder.steps_together = True
        if self._is_in_game:
            recorder.end("abandoned")
        self._is_in_game = self._has_missed_steps = False
        self.group.take_extras(is_step=False)
        given = None if options is None else [recorder.encoder.snapshot(options, "the reset options")]
        generators, state = save_generators(self._env) if seed is None else None, self._changes.for_reset()
        self._is_busy, self._unclaimed = True, NOT_OBSERVED
        try:
            result = reset(*arguments, **keywords)
            if (first := self._read(self._reader.after_reset, result)) is None:
                return result
        finally:
            self._end_call()
        observation, info = first
        recorder.reset(
            ResetBatch(
                ONLY_COPY,
                PerCopy((observation,)),
                PerCopy((info,)),
                generator=[generators],
                state=[state],
                seed=[seed],
                options=given,
            )
        )
        self._is_in_game = True
        self._offer_observation()
        return result

    def _step(self, step: Call, /, *arguments: Any, **keywords: Any) -> Any:
        if not self._is_listening():
            return step(*arguments, **keywords)
        if not self._is_in_game:
            self._miss_step()
            return step(*arguments, **keywords)
        given = arguments[0] if arguments else next(iter(keywords.values()), None)
        self.group.count_step()
        extras, change = self.group.take_extras(), self._changes.for_step()
        self._is_busy, self._unclaimed = True, NOT_OBSERVED
        try:
            action = self._read(self._reader.stored_action, given, self._copy_action)
            result = step(*arguments, **keywords)
            joint = self._read(self._reader.after_step, action, result) if self.group.recording else None
        except BaseException as error:
            self._fail(error)
            raise
        finally:
            self._end_call()
        if joint is not None:
            self._write(action, joint, extras, change)
        return result

    def _observe(self, observe: Call, /, agent: Any) -> Any:
        """Give the loop the mover's observation that was recorded, so that the environment works out each just once."""
        if self._is_busy or not self._is_in_game or self._turns is None:
            return observe(agent)
        if self._unclaimed is not NOT_OBSERVED and agent == self._turns.mover:
            observation, self._unclaimed = self._unclaimed, NOT_OBSERVED
            return observation
        observation = self._own_call(observe, agent)
        self._turns.note_observed(agent)
        return observation

    def _close(self, close: Call, /, *arguments: Any, **keywords: Any) -> Any:
        """End the game. The recording goes on, as most environments can be reset after they were closed."""
        try:
            if self._is_in_game and not self._is_busy and self.group.recording and self._recorder is not None:
                self._finish_decided_game()
                self._is_in_game = False
                self._recorder.close()
        finally:
            result = self._own_call(close, *arguments, **keywords)
        return result

    def _is_listening(self) -> bool:
        """Return whether to record a call. The first after another process has ended the run lets go of that."""
        if self._is_busy or self.group.closed:
            return False
        if self.group.recording:
            return True
        if self._run.inherited:
            self._unhook()
            self._run.say_once("A forked copy of a PettingZoo environment is not recorded. Wrap it in its own process.")
        else:
            self.group.close()
            say_ended(self._run.id)
        return False

    def _own_call(self, call: Call, /, *arguments: Any, **keywords: Any) -> Any:
        """Make a call in which the environment may change itself, which is then no change from outside."""
        if self._is_busy:
            return call(*arguments, **keywords)
        self._changes.collect()
        self._is_busy = True
        try:
            return call(*arguments, **keywords)
        finally:
            self._end_call()

    def _end_call(self) -> None:
        self._is_busy = False
        self._changes.mark()

    def _read(self, read: Call, *arguments: Any) -> Any:
        """Return what the reader makes of a call. If the call breaks PettingZoo's interface, stop recording instead."""
        try:
            return read(*arguments)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            self._run.say_once(
                f"{self._env} is recorded no more, as it does not follow PettingZoo's interface "
                f"({type(error).__name__}: {error}). pettingzoo.test can show where."
            )
            self._is_in_game = False
            self.group.close()
            return None

    def _copy_action(self, action: Any) -> Any:
        return self._run.encoder.snapshot(action, "the action")

    def _write(self, action: Any, joint: JointStep, extras: Extras, change: bytes | None) -> None:
        assert self._recorder is not None
        if self._reader.odd_rewards:
            self._run.say_once(_ODD_REWARD)
            extras = extras | for_one({"reward": self._reader.odd_rewards}, self._run.say_once)
        self._is_in_game = False  # until the step is known to be in the journal
        self._recorder.step(
            StepBatch(
                ONLY_COPY,
                PerCopy((action,)),
                PerCopy((joint.observation,)),
                joint.reward,
                joint.terminated,
                joint.truncated,
                PerCopy((joint.info,)) if joint.info else None,
                extras,
                details=[StepDetail(change, agents=joint.agents)],
            )
        )
        self._is_in_game = not (joint.terminated or joint.truncated)
        self._offer_observation()

    def _offer_observation(self) -> None:
        """Keep the mover's observation for the loop, and have the run wait for the end of a game that is decided."""
        if self._turns is None:
            return
        self._unclaimed, waiting = self._turns.observation, self._run.before_close
        if self._turns.is_decided and self._finish_decided_game not in waiting:
            waiting.append(self._finish_decided_game)  # which keeps the environment, should the user drop it
        elif not self._is_in_game and self._finish_decided_game in waiting:
            waiting.remove(self._finish_decided_game)

    def _finish_decided_game(self) -> None:
        """Record the last turns of agents that are all done, for a loop that leaves a game as soon as it is decided."""
        while self._is_in_game and self._turns is not None and self._turns.is_decided:
            self._write(None, self._own_call(self._turns.skip_turn), {}, None)

    def _miss_step(self) -> None:
        if self._has_missed_steps or not getattr(self._env, "agents", None):  # without agents, a step does nothing
            return
        self._has_missed_steps = True
        self._run.say_once(_OUTSIDE_A_GAME)
        if self._recorder is not None:
            self._recorder.skip_ordinals([0])

    def _fail(self, error: BaseException) -> None:
        assert self._recorder is not None
        self._is_in_game = False
        self.group.uncount_step()
        with suppress(StorageError):
            if isinstance(error, Exception):  # an episode that fails at its first step is kept, to hold the error
                self._recorder.begin()
            self._recorder.close(error)


class _OutsideChanges:
    """Finds the plain attributes of the unwrapped environment that are assigned to between its own calls."""

    def __init__(self, core: Any) -> None:
        self._state = StateReader(core)
        self._mark = self._state.mark()
        self._pending: PlainState = {}
        self._names: set[str] = set()

    def mark(self) -> None:
        """Take the attributes as they are for the environment's own doing."""
        self._mark = self._state.mark()

    def collect(self) -> None:
        """Note what has been assigned to since the mark."""
        if changed := self._state.rebound(self._mark):
            self._pending |= changed
            self._names.update(changed)

    def for_step(self) -> bytes | None:
        """Return an `EnvState` of what has changed since the last step, if anything has."""
        self.collect()
        pending, self._pending = self._pending, {}
        return self._state.change(pending, None)

    def for_reset(self) -> bytes | None:
        """Return an `EnvState` of all that has ever been changed, so that the episode replays alone."""
        self.collect()
        now, self._pending = self._state.snapshot() if self._names else {}, {}
        return self._state.change({name: stored for name, stored in now.items() if name in self._names}, None)
