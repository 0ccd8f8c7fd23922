"""What the Pong task and the predictors of `obench evaluate` say of themselves."""

from observerbench.effects.contract import EffectObserverCard, EffectTaskCard
from observerbench.recorder.atari.tracking import RULE_ID
from observerbench.schemas.observation import SCHEMA_VERSION

_ACCESS = f"The {SCHEMA_VERSION} dictionary and the action."
_NOT_STATED = "Not stated."

BUNDLED_CARDS = {
    "zero": EffectObserverCard(
        "zero", "1", "constant", "None.", "None.", "None: every effect is 0.", "observerbench.effects.baselines.Zero"
    ),
    "ridge": EffectObserverCard(
        "ridge",
        "1",
        "linear",
        _ACCESS,
        "The paddle's direction, crossed with the ball's gap, nearness and speed.",
        "Ridge regression with a fixed penalty of 1.",
        "observerbench.effects.baselines.Ridge",
        ["A catch is all or nothing, and a linear function spreads it over nearby states."],
    ),
    "jev": EffectObserverCard(
        "jev",
        "unknown",
        "hosted model",
        _ACCESS,
        "None: it is given no measurement.",
        "None. An effect is the difference between two predicted values.",
        "observerbench.policies.jev.actors.Critic",
        ["Identical requests get slightly different answers."],
    ),
}


def csv_card(name: str, path: str) -> EffectObserverCard:
    return EffectObserverCard(name, "unknown", "external", _NOT_STATED, _NOT_STATED, _NOT_STATED, f"The file {path}.")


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
