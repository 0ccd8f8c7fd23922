"""Reading episodes that store their values as the commands that play them again, in either of their views."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import ClassVar, NamedTuple

from observerbench.recorder.atari.emulator import ale_version
from observerbench.recorder.runs.attachments import logged_resets
from observerbench.recorder.runs.reader import run_start
from observerbench.replay.comparers.unwrapped import RecordedCall
from observerbench.replay.comparers.values import RECORDED_COLUMNS, env_starts, recorded_steps
from observerbench.replay.episodes.agents import agents_steps
from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.replay.episodes.reader import Chunk, read
from observerbench.replay.episodes.stored import Values
from observerbench.replay.episodes.unwrapped import CALL_COLUMNS, first_observation, reset_calls, step_calls
from observerbench.replay.loop import Command, ResetCommand, RestoreCommand, StepCommand
from observerbench.replay.simulators.environment import as_given
from observerbench.schemas.environment import ResetCall
from observerbench.schemas.errors import CannotVerifyError, UnreadableError
from observerbench.schemas.events.episodes import EnvStart
from observerbench.schemas.unwrapped import UnwrappedCall, UnwrappedReset, decode_calls
from observerbench.schemas.values import decode

STEP_COLUMNS = ("action", "env_action", *RECORDED_COLUMNS)

_STARTS_AT_ONCE = 512
_CHUNK_BYTES = 2**20  # its rows become Python objects, which take several times that
_DETAILS = ("env_change", "env_action_type", "env_calls")


class StoredStart(NamedTuple):
    seed: int | None
    automatic: bool | None
    env: EnvStart

    @property
    def call(self) -> ResetCall:
        env = self.env
        automatic = bool(self.automatic)
        return ResetCall(self.seed, env.options, env.generator, env.emulator_state, automatic, env.state, env.env_calls)


class Move(NamedTuple):
    """The commands of one step. Those `before` it bring the environment to where the step was taken from."""

    before: Sequence[Command]
    commands: Sequence[Command]


class EpisodeCommands(NamedTuple):
    """An episode's reset and its moves. A replay in order first repeats the resets before it that no step followed."""

    unstepped: list[Command]
    reset: list[Command]
    moves: Iterator[Move]


def stored_starts(episodes: EpisodeIndex) -> list[StoredStart]:
    """Read how each episode began. Each start has an observation, so ask for a few at a time."""
    rows = episodes.starts(StoredStart._fields)
    return list(map(StoredStart, rows["seed"].to_pylist(), rows["automatic"].to_pylist(), env_starts(rows["env"])))


def given_actions(chunk: Chunk) -> Values:
    """Return the actions that a copy was given, in a log that has one view. They differ from the agent's in type."""
    changed = chunk.column("env_action")
    if changed.null_count == len(changed):
        return chunk.actions
    pairs = zip(chunk.actions.tolist(), changed.to_pylist(), strict=True)
    return Values.of([action if given is None else decode(given) for action, given in pairs])


class _EpisodeMoves(NamedTuple):
    """Some consecutive steps of the episode at `place`. They begin at that `row` of their chunk."""

    place: int
    moves: list[Move]
    chunk: Chunk
    row: int


class CommandReader(ABC):
    """Reads some episodes of one copy in bulk. Ask for them in the order of their places.

    Without `with_states`, a reset lacks the plain state that it began from. Damage in one episode does not keep the
    others from being read, although they are then read one at a time.
    """

    _COLUMNS: ClassVar[Sequence[str]]

    def __init__(self, episodes: EpisodeIndex, *, with_states: bool) -> None:
        self.episodes = episodes
        self._with_states = with_states
        self._in_bulk = True
        self._starts: tuple[int, list[StoredStart]] = 0, []
        self._stretches = self._read(episodes)

    def episode(self, place: int, *, in_order: bool) -> EpisodeCommands:
        episodes, start = self.episodes, self.start(place)
        copy, ordinal = episodes.copies.item(place), episodes.ordinals.item(place)
        unstepped = logged_resets(episodes.log).get((copy, ordinal), []) if in_order else []
        if not (in_order and (ordinal or unstepped)) and not self._stands_alone(start.call):
            raise CannotVerifyError("The episode has neither a seed nor the state of a generator to start from.")
        stretches = self._stretches_of(place)
        first = next(stretches, None)
        return EpisodeCommands(
            [command for call in unstepped for command in self._reset(call)],
            self._reset(start.call, start.env, first),
            (move for stretch in chain([first] if first else [], stretches) for move in stretch.moves),
        )

    def start(self, place: int) -> StoredStart:
        first, starts = self._starts
        if not 0 <= place - first < len(starts):
            try:
                starts = stored_starts(self.episodes.take(slice(place, place + _STARTS_AT_ONCE)))
            except UnreadableError:
                starts = stored_starts(self.episodes.take(slice(place, place + 1)))
            self._starts = first, starts = place, starts
        return starts[place - first]

    @abstractmethod
    def _reset(
        self, call: ResetCall, start: EnvStart | None = None, first: _EpisodeMoves | None = None
    ) -> list[Command]:
        """Return the commands of a reset. That of an episode has its `start`, and the stretch with its first step."""

    @abstractmethod
    def _moves(self, chunk: Chunk) -> Iterator[Move]: ...

    def _stands_alone(self, call: ResetCall) -> bool:
        """Return whether the reset starts the environment afresh. A wrapper's may only go on with the last episode."""
        first = call if call.env_calls is None else next(iter(decode_calls(call.env_calls)), None)
        return isinstance(first, ResetCall | UnwrappedReset) and (first.seed is not None or first.generator is not None)

    def _checked(self, call: ResetCall) -> ResetCall:
        if call.emulator_state is not None:
            recorded = run_start(self.episodes.log).software.ale_py_version
            if recorded != ale_version():
                raise CannotVerifyError(
                    f"The episode starts from state that ale-py {recorded} wrote, and this is ale-py {ale_version()}."
                )
        return call if self._with_states else call._replace(state=None)

    def _stretches_of(self, place: int) -> Iterator[_EpisodeMoves]:
        given, length = 0, self.episodes.lengths.item(place)
        while self._in_bulk and given < length:
            try:
                stretch = next(self._stretches)
            except UnreadableError:
                self._in_bulk = False
                break
            if stretch.place == place:
                given += len(stretch.moves)
                yield stretch
        if given < length:
            yield from self._read(self.episodes.take(slice(place, place + 1)), range(given, length))

    def _read(self, episodes: EpisodeIndex, steps: range | None = None) -> Iterator[_EpisodeMoves]:
        for chunk in read(episodes, self._COLUMNS, steps, _CHUNK_BYTES):
            moves = self._moves(chunk)
            for place, rows in chunk.stretches():
                yield _EpisodeMoves(place, list(islice(moves, rows.stop - rows.start)), chunk, rows.start)


class OneViewCommands(CommandReader):
    """Commands for a copy whose wrappers change nothing, or whose log has only what came out of them."""

    _COLUMNS: ClassVar[Sequence[str]] = (*STEP_COLUMNS, *_DETAILS)

    def _reset(
        self, call: ResetCall, start: EnvStart | None = None, first: _EpisodeMoves | None = None
    ) -> list[Command]:
        return [ResetCommand(self._checked(call), recorded=start)]

    def _moves(self, chunk: Chunk) -> Iterator[Move]:
        rows = zip(given_actions(chunk).tolist(), recorded_steps(chunk), *chunk.lists(_DETAILS[:2]), strict=True)
        for action, recorded, change, action_type in rows:
            command = StepCommand(action if action_type is None else as_given(action, action_type), recorded)
            yield Move(() if change is None else (RestoreCommand(change),), (command,))


class MultiAgentCommands(OneViewCommands):
    """Commands for an environment of several agents. A step's inputs and its result each come with its `AgentsStep`."""

    _COLUMNS = (*OneViewCommands._COLUMNS, "agents")

    def _moves(self, chunk: Chunk) -> Iterator[Move]:
        rows = zip(chunk.actions.tolist(), recorded_steps(chunk), *chunk.lists(["env_change"]), strict=True)
        for (action, recorded, change), agents in zip(rows, agents_steps(chunk), strict=True):
            command = StepCommand((action, agents), (recorded, agents))
            yield Move(() if change is None else (RestoreCommand(change),), (command,))


class WrappedCommands(CommandReader):
    """Commands for a copy under its wrappers, in a log with two views. States are restored beneath the wrappers."""

    _COLUMNS = ("action", *RECORDED_COLUMNS, *_DETAILS)

    def _reset(
        self, call: ResetCall, start: EnvStart | None = None, first: _EpisodeMoves | None = None
    ) -> list[Command]:
        states = RestoreCommand(self._states(reset_calls(call, 0)))
        return [states, ResetCommand(self._checked(call)._replace(state=None), recorded=start)]

    def _moves(self, chunk: Chunk) -> Iterator[Move]:
        rows = zip(chunk.actions.tolist(), recorded_steps(chunk), *chunk.lists(_DETAILS), strict=True)
        for action, recorded, change, action_type, calls in rows:
            states = [change] if calls is None else self._states(decode_calls(calls))
            yield Move((RestoreCommand(states),), (StepCommand(as_given(action, action_type), recorded),))

    def _states(self, calls: list[UnwrappedCall]) -> list[bytes | None]:
        return [
            (call.state if self._with_states else None) if isinstance(call, UnwrappedReset) else call.change
            for call in calls
        ]


class UnwrappedCommands(CommandReader):
    """Commands for the unwrapped environment, in a log with two views. A move has all of one step of the agent's."""

    _COLUMNS = CALL_COLUMNS

    def _reset(
        self, call: ResetCall, start: EnvStart | None = None, first: _EpisodeMoves | None = None
    ) -> list[Command]:
        if start is None or first is None:  # the log has no observation to compare
            commands = self._commands(None, reset_calls(call, 0))
            return [one if isinstance(one, RestoreCommand) else one._replace(recorded=None) for one in commands]
        return self._commands(None, reset_calls(call, first_observation(start, first.chunk, first.row)))

    def _moves(self, chunk: Chunk) -> Iterator[Move]:
        for step, calls in zip(chunk.steps.tolist(), step_calls(chunk), strict=True):
            commands = self._commands(step, calls)
            before = 1 if commands and isinstance(commands[0], RestoreCommand) else 0
            yield Move(commands[:before], commands[before:])

    def _commands(self, step: int | None, calls: list[UnwrappedCall]) -> list[Command]:
        commands: list[Command] = []
        for call in calls:
            if isinstance(call, UnwrappedReset):
                start = ResetCall(call.seed, call.options, call.generator, call.emulator_state, state=call.state)
                commands.append(ResetCommand(self._checked(start), RecordedCall(step, call)))
                continue
            if call.change is not None:
                commands.append(RestoreCommand(call.change))
            commands.append(StepCommand(as_given(decode(call.action), call.action_type), RecordedCall(step, call)))
        return commands


def moves_by_own_steps(reset: Sequence[Command], moves: Iterator[Move]) -> Iterator[Move]:
    """Divide an episode's commands anew, into a move for each step that the simulator takes.

    Resets that no step follows are left out. If there is no step at all, they are the `before` of an empty move.
    """
    before: list[Command] = []
    has_stepped = False
    for command in chain(reset, chain.from_iterable(chain.from_iterable(moves))):
        if isinstance(command, StepCommand):
            yield Move(before, (command,))
            before, has_stepped = [], True
        else:
            before.append(command)
    if not has_stepped:
        yield Move(before, ())
