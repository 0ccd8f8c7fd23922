"""Finding the policy of a recording: a bundled one by its name, or a user's own by MODULE:NAME."""

import inspect
from typing import Any

from msgspec.structs import replace

from observerbench.collect.settings import RecordSettings
from observerbench.policies.pong.intercept import Intercept
from observerbench.policies.pong.jev.actors import Critic, DirectActor, Prices
from observerbench.policies.pong.track import Track
from observerbench.policies.random import Random
from observerbench.recorder.atari.console import Console
from observerbench.recorder.games.extractor import Extractor
from observerbench.recorder.games.pong import Pong
from observerbench.recorder.games.registry import PROFILES
from observerbench.recorder.policy import Policy
from observerbench.replay.observations import ObservationSpec
from observerbench.replay.options import NamedFunction, needs_argument
from observerbench.schemas.atari import Setup
from observerbench.schemas.errors import InputError, suggestion, warn
from observerbench.schemas.events.counterfactuals import Predicted
from observerbench.storage.log import Log

_STEERING: dict[str, type[Track] | type[Intercept]] = {"track": Track, "intercept": Intercept}
_JEV: dict[str, type[Critic] | type[DirectActor]] = {"jev": Critic, "jev-action": DirectActor}
NAMES = ("random", *_STEERING, *_JEV)
_JEV_SETTINGS = ("model", "max_requests", "input_price", "output_price")


def bundled_policy(settings: RecordSettings, setup: Setup, spec: ObservationSpec, log: Log | None = None) -> Policy:
    """Make the bundled policy that the settings name, or the game's default. `log` is that of a run being resumed."""
    profile = PROFILES.get(setup.cartridge.game) if spec == ObservationSpec("objects") else None
    name = (settings.policy or (profile.default_policy if profile else "random")).strip().lower()
    if name not in NAMES:
        raise InputError(
            f"Unknown policy {settings.policy!r}. {suggestion(name, NAMES)} "
            "Bring your own in Python, or with the flag --policy MODULE:NAME, which a config cannot hold."
        )
    if name == "random":
        return Random(Console(setup).action_count)
    if not isinstance(profile, Pong):
        raise InputError(
            f"The policy {name} needs Pong's objects: use the task atari_pong with its own observation and no "
            "frame_stack, or the policy random."
        )
    if name in _JEV:
        from observerbench.policies.pong.jev.client import JevClient  # needs the jev extra

        prices = _prices(settings)
        return _JEV[name](JevClient(settings.model, settings.max_requests, _answering_model(log)), prices)
    return _STEERING[name]() if settings.deadband is None else _STEERING[name](settings.deadband)


def without_unused(settings: RecordSettings, policy: Policy, *, own: bool) -> RecordSettings:
    """Clear the bundled policies' settings that this policy does not take, and warn of any that were given."""
    taken: tuple[str, ...] = ()
    if not own and policy.name in _JEV:
        taken = _JEV_SETTINGS
    elif not own and policy.name in _STEERING:
        taken = ("deadband",)
    unused = [key for key in ("deadband", *_JEV_SETTINGS) if key not in taken and getattr(settings, key) is not None]
    if unused:
        warn(f"The policy {policy.name} does not use {' or '.join(unused)}, which will do nothing.")
    return replace(settings, **dict.fromkeys(unused))


def policy_notes(policy: Policy, extractor: Extractor | None, *, own: bool) -> dict[str, object]:
    """Return what a run's stored settings say of its policy and extractor."""
    return {
        "policy": policy.name,
        "own_policy": own,
        "policy_class": type(policy).__qualname__ if own else None,
        "extractor": None if extractor is None else extractor.name,
    }


def _prices(settings: RecordSettings) -> Prices | None:
    if settings.input_price is None or settings.output_price is None:
        if settings.input_price != settings.output_price:
            raise InputError("A cost needs both input_price and output_price. Give 0 for tokens that are free.")
        return None
    return Prices(settings.input_price, settings.output_price)


def _answering_model(log: Log | None) -> str | None:
    """Return the model behind the run's own decisions, passing over the predictions that evaluations logged."""
    if log is None:
        return None
    return next((row.model for row in log.events(Predicted) if row.run_id == log.name), None)


def named_object(name: str, method: str) -> Any:
    """Return the object that `MODULE:NAME` names, which must have `method`. A class or function is called for it."""
    found = NamedFunction(name).find()
    if callable(found) and (isinstance(found, type) or not hasattr(found, method)):
        try:
            inspect.signature(found).bind()
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} cannot be called without arguments: {error}. Name an instance.") from None
        found = found()
    if not hasattr(found, method):
        raise InputError(f"{name} gives {found!r}, which has no method {method}.")
    return found


def named_policy(name: str) -> Any:
    """Return what `MODULE:NAME` names as a policy. A class, or a function that takes no argument, is called for it."""
    found = NamedFunction(name).find()
    if isinstance(found, type) and needs_argument(found):
        raise InputError(f"{name} cannot be called without arguments. Name an instance.")
    is_maker = isinstance(found, type) or (inspect.isfunction(found) and not inspect.signature(found).parameters)
    return found() if is_maker else found
