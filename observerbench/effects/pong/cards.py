"""What the Pong task and the predictors of `obench evaluate` say of themselves."""

from functools import partial
from typing import Any

from observerbench.effects.contract import EffectObserverCard, EffectTaskCard
from observerbench.recorder.games.pong import RULE_ID
from observerbench.schemas.observation import SCHEMA_VERSION

_ACCESS = f"The {SCHEMA_VERSION} dictionary and the action."
_NOT_STATED = "Not stated."


_card = partial(EffectObserverCard, observer_version="1", access_regime=_ACCESS)


BUNDLED_CARDS = {
    "zero": _card(
        "zero",
        observer_family="constant",
        access_regime="None.",
        measurement_basis="None.",
        fit_procedure="None: every effect is 0.",
        implementation="observerbench.effects.pong.baselines.Zero",
    ),
    "ridge": _card(
        "ridge",
        observer_family="linear",
        measurement_basis="The paddle's direction, crossed with the ball's gap, nearness and speed.",
        fit_procedure="Ridge regression with a fixed penalty of 1.",
        implementation="observerbench.effects.pong.baselines.Ridge",
        known_failure_modes=["A catch is all or nothing, and a linear function spreads it over nearby states."],
    ),
    "jev": _card(
        "jev",
        observer_version="unknown",
        observer_family="hosted model",
        measurement_basis="None: it is given no measurement.",
        fit_procedure="None. An effect is the difference between two predicted values.",
        implementation="observerbench.policies.pong.jev.actors.Critic",
        known_failure_modes=["Identical requests get slightly different answers."],
    ),
}


def external_card(name: str, implementation: str) -> EffectObserverCard:
    unknown: dict[str, Any] = dict.fromkeys(("access_regime", "measurement_basis", "fit_procedure"), _NOT_STATED)
    return _card(name, observer_version="unknown", observer_family="external", implementation=implementation, **unknown)


def pong_card(split: str, horizon: int, measurements: int, shared_roots: int) -> EffectTaskCard:
    return EffectTaskCard(
        task_name="pong_effects",
        task_version="1",
        summary="Predict how one action changes the next point of Pong.",
        model_or_substrate="Atari 2600 Pong in the Arcade Learning Environment.",
        access_regime=_ACCESS,
        estimand=(
            f"The action's mean outcome minus that of the action of {RULE_ID}. An outcome is the first point "
            f"within {horizon} raw frames: +1 scored, -1 lost, 0 none."
        ),
        intervention_family=f"Hold one of the six actions for one decision, and then follow {RULE_ID}.",
        measurement_design="Branches from exact states. Within a sample, the six actions share their sticky draws.",
        validation_target="The effects at held-out roots whose state is in no other split.",
        train_split="train",
        evaluation_split=split,
        known_scope_limits=(
            "A target is a mean over a few samples, so it carries sampling noise.",
            "Most effects are 0, and the reference action's always is.",
            "Roots of one episode are not independent, and a later root's observation shows how the episode went on.",
        ),
        metadata={"horizon": horizon, "measurement_budget": measurements, "shared_roots_left_out": shared_roots},
    )
