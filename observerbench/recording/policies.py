"""The bundled policies by name, and the check of a user's own."""

from observerbench.policies.pong.intercept import Intercept
from observerbench.policies.pong.jev.actors import Critic, DirectActor
from observerbench.policies.pong.track import Track
from observerbench.policies.random import Random
from observerbench.recorder.atari.console import Console
from observerbench.recorder.games.pong.profile import Pong
from observerbench.recorder.games.registry import profile_of
from observerbench.recorder.policy import Policy
from observerbench.recording.settings import RecordSettings
from observerbench.schemas.atari import Setup
from observerbench.schemas.errors import InputError, suggestion
from observerbench.schemas.events.counterfactuals import Predicted
from observerbench.storage.log import Log

_STEERING: dict[str, type[Track] | type[Intercept]] = {"track": Track, "intercept": Intercept}
_JEV: dict[str, type[Critic] | type[DirectActor]] = {"jev": Critic, "jev-action": DirectActor}
NAMES = ("random", *_STEERING, *_JEV)


def bundled_policy(settings: RecordSettings, setup: Setup, log: Log | None = None) -> Policy:
    """`log` is that of the run being resumed."""
    profile = profile_of(setup)
    name = (settings.policy or (profile.default_policy if profile else "random")).strip().lower()
    if name not in NAMES:
        raise InputError(f"Unknown policy {settings.policy!r}. {suggestion(name, NAMES)} Bring your own in Python.")
    if name == "random":
        return Random(Console(setup).action_count)
    if not isinstance(profile, Pong):
        raise InputError(f"The policy {name} needs Pong's objects: use the task atari_pong, or the policy random.")
    if name in _JEV:
        from observerbench.policies.pong.jev.client import JevClient  # needs the jev extra

        return _JEV[name](JevClient(settings.model, settings.max_requests, _answering_model(log)))
    return _STEERING[name]() if settings.deadband is None else _STEERING[name](settings.deadband)


def check_policy(policy: object) -> None:
    if isinstance(policy, type) or not callable(getattr(policy, "act", None)) or not hasattr(policy, "name"):
        raise InputError(f"A policy is an object with a name and an act(observation) method, found {policy!r}.")


def _answering_model(log: Log | None) -> str | None:
    """The model behind the run's own decisions. Evaluations log their predictions there too."""
    if log is None:
        return None
    return next((row.model for row in log.events(Predicted) if row.run_id == log.name), None)
