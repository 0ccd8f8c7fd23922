"""A PettingZoo environment as a simulator, and making one again from PettingZoo's registry or the user's function."""

from contextlib import suppress
from importlib import import_module
from typing import Any, NamedTuple

from msgspec.msgpack import encode

from observerbench.recorder.adapters.description import entry_point_of
from observerbench.recorder.adapters.env_state import restore_state
from observerbench.recorder.adapters.pettingzoo_env import pettingzoo_recording
from observerbench.recorder.adapters.pettingzoo_state import STANDARD_LAYERS, name_of, restore_generators
from observerbench.recorder.adapters.pettingzoo_steps import TurnReader, is_pettingzoo, reader_of, takes_turns
from observerbench.recorder.adapters.standing import stay_at_next_game
from observerbench.replay.options import MakeEnv
from observerbench.replay.simulators.environment import EnvironmentSimulator, StepResult
from observerbench.replay.simulators.rebuild import arguments_of, cannot_rebuild, made_by, made_with, making
from observerbench.schemas.agents import AgentsStep
from observerbench.schemas.credentials import with_own_home
from observerbench.schemas.environment import Environment, ResetCall
from observerbench.schemas.errors import CannotVerifyError, InputError
from observerbench.schemas.values import decode


class PettingZooSimulator(EnvironmentSimulator):
    """Plays games in an environment of either interface. Its results are those of all agents together."""

    env: Any

    def __init__(self, env: Any, *, follows: bool = False) -> None:
        super().__init__(env)  # the log has one view, so there is nothing to follow
        self.reader = reader_of(env)
        self._infos: dict[str, Any] = {}  # a branch begins with these, as they may hold action masks

    def reset(self, call: ResetCall) -> StepResult:
        if call.state is not None:
            restore_state(self.env, call.state)
        if call.generator is not None:
            restore_generators(self.env, call.generator)
        options = with_own_home(decode(call.options))
        result = self.env.reset(seed=call.seed, **({} if options is None else {"options": options}))
        self.observation, self._infos = self.reader.after_reset(result)
        self._was_reset = True
        return StepResult(self.observation, info=self._infos)

    def step(self, action: tuple[Any, AgentsStep]) -> StepResult:
        """Take a stored action. What the log has of the agents tells what else the loop did at that step."""
        (stored, recorded), reader = action, self.reader
        if isinstance(reader, TurnReader) and recorded.observed:
            self._observe(reader, recorded.observed)
        if isinstance(reader, TurnReader) and recorded.skipped:
            joint = reader.skip_turn()
        else:
            joint = reader.after_step(stored, self.env.step(reader.given_action(stored)))
        self.observation, self._infos = joint.observation, joint.info
        return StepResult(*joint[:5], agents=joint.agents)

    def render(self) -> Any:
        return self.env.render() if getattr(self.env, "render_mode", None) == "rgb_array" else None

    def release_as_root(self, *, with_wrappers: bool) -> Any:
        return stay_at_next_game(self.reader, self.observation, self._infos)

    def _observe(self, reader: TurnReader, names: list[str]) -> None:
        ids = reader.ids()
        for agent in (ids.get(name, name) for name in names):
            self.env.observe(agent)
            reader.note_observed(agent)


class _TwinRoots(NamedTuple):
    """The root of a branch in both environments of a `_DrawnByTwin`."""

    env: Any
    twin: Any


class _DrawnByTwin(PettingZooSimulator):
    """Takes its pictures from a second environment that plays along, and checks the one that was made as recorded.

    A game may give other observations once it has a render mode, as Pistonball does.
    """

    def __init__(self, env: Any, twin: Any) -> None:
        super().__init__(env)
        self._twin, self._is_in_step = PettingZooSimulator(twin), True

    def reset(self, call: ResetCall) -> StepResult:
        self._twin.reset(call)
        self._is_in_step = True
        return super().reset(call)

    def step(self, action: tuple[Any, AgentsStep]) -> StepResult:
        result = super().step(action)
        self._is_in_step &= encode(self._twin.step(action).agents) == encode(result.agents)
        return result

    def restore(self, state: bytes | list[bytes | None]) -> None:
        self._twin.restore(state)
        super().restore(state)

    def render(self) -> Any:
        self._check_is_in_step()
        return self._twin.render()

    def release_as_root(self, *, with_wrappers: bool) -> Any:
        self._check_is_in_step()
        own = super().release_as_root(with_wrappers=with_wrappers)
        return _TwinRoots(own, self._twin.release_as_root(with_wrappers=with_wrappers))

    def _check_is_in_step(self) -> None:
        if not self._is_in_step:
            raise CannotVerifyError(f"{name_of(self.env)} has no pictures, as it plays otherwise when it draws.")

    def close(self) -> None:
        self._twin.close()
        super().close()


def pettingzoo_simulator(
    described: Environment, make_env: MakeEnv | None, render_mode: str | None
) -> PettingZooSimulator:
    """Return a simulator with a fresh environment, which draws if it is given a `render_mode`."""
    if make_env is not None or render_mode is None or described.kwargs.get("render_mode") is not None:
        return PettingZooSimulator(fresh_pettingzoo(described, make_env, render_mode))
    return _DrawnByTwin(fresh_pettingzoo(described, None), fresh_pettingzoo(described, None, render_mode))


def simulator_at_root(root: Any) -> PettingZooSimulator:
    """Return a simulator for a branch, with what its parent's `release_as_root` gave."""
    return _DrawnByTwin(*root) if isinstance(root, _TwinRoots) else PettingZooSimulator(root)


def fresh_pettingzoo(described: Environment, make_env: MakeEnv | None, render_mode: str | None = None) -> Any:
    """Make the environment, with `make_env` if there is one. The caller closes it."""
    if make_env is None:
        return _rebuilt(described, render_mode)
    made = made_by(make_env, described)
    if not is_pettingzoo(made) or takes_turns(made) != described.multi_agent.takes_turns:
        expected = "AECEnv" if described.multi_agent.takes_turns else "ParallelEnv"
        raise InputError(f"make_env must make a PettingZoo {expected}, and made {type(made).__name__}.")
    if (recording := pettingzoo_recording(made)) is not None:  # a user's usual factory includes the recorder
        recording.group.close()
    return made


def _rebuilt(described: Environment, render_mode: str | None) -> Any:
    """Take the unwrapped environment from the registry, and put the recorded layers around it."""
    if described.obstacle is not None:
        raise cannot_rebuild(described, described.obstacle)
    spec = _registered(described)
    with making(described):
        env = made_with(spec.make, arguments_of(described, render_mode)).unwrapped
    if (here := entry_point_of(type(env))).rpartition(":")[2] != (described.entry_point or "").rpartition(":")[2]:
        raise cannot_rebuild(described, f"it was a {described.entry_point}, and the registry here makes a {here}")
    known = vars(import_module("pettingzoo.utils.conversions")) | vars(import_module("pettingzoo.utils.wrappers"))
    for name, arguments in described.multi_agent.layers:
        if name not in STANDARD_LAYERS:
            raise cannot_rebuild(described, f"the wrapper {name} is not one of those that PettingZoo's games come with")
        with making(described):
            env = known[name](env, **arguments)
    return env


def _registered(described: Environment) -> Any:
    """Return the spec whose name is the environment's. Only PettingZoo and its particle environments are imported."""
    try:
        pettingzoo = import_module("pettingzoo")
    except ImportError:
        raise cannot_rebuild(described, "PettingZoo is not installed here") from None
    package = (described.entry_point or "").partition(".")[0].partition(":")[0]
    if package == "mpe2":
        with suppress(ImportError):
            import_module("mpe2")
    for registry in ("aec_registry", "parallel_registry"):  # an older PettingZoo has neither
        for spec in getattr(pettingzoo, registry, {}).values():
            if described.name in (spec.id, spec.name, f"{spec.name}_v{spec.version}", f"{spec.name}-v{spec.version}"):
                return spec
    raise cannot_rebuild(
        described, "it is not in PettingZoo's registry here. If a module registers it, add --import MODULE"
    )
