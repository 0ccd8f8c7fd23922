"""What a page says of its episode as a whole."""

import json
import math
from typing import Any

from observerbench.recorder.atari.console import Console
from observerbench.recorder.games.registry import PROFILES
from observerbench.recorder.runs.copies import attachment_of
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.replayers.choice import replayer_of
from observerbench.schemas.credentials import Redaction
from observerbench.schemas.errors import CannotVerifyError
from observerbench.schemas.events.objects import ObjectsFound
from observerbench.schemas.redaction import redacted
from observerbench.storage.sources.source import Source
from observerbench.store.reports import describe_episode
from observerbench.viewer.agent_pictures import has_agent_pictures


def about_episode(
    store: Source, episode: EpisodeLog, steps: range, redaction: Redaction | None = None
) -> dict[str, Any]:
    """Describe a page that goes from before the first of `steps` to after the last. Nothing is replayed for this.

    A page that is saved, and so may be passed on, is given a `redaction`.
    """
    about, atari = describe_episode(store, episode), episode.atari
    if redaction is not None:
        about = _shareable(about, episode, redaction)
    effects = PROFILES[about["game"]].action_effects if about["game"] in PROFILES else {}
    ram_is_logged = atari is not None and not atari.origin.in_order
    awaits_replay = atari is not None and atari.origin.in_order and math.isnan(about["total_reward"])
    return about | {
        "first": steps.start,
        "last": steps.stop,
        "opening_step": steps.start,
        **{name: _as_texts(about[name] or {}) for name in ("settings", "config", "labels")},
        "finished": episode.complete,
        "total_reward": None if awaits_replay else about["total_reward"],
        "atari": atari is not None,
        "first_ram": atari.ram if atari and ram_is_logged else None,
        "actions": [{"name": name, "effect": effects.get(name)} for name in _action_names(episode)],
        "branches": count_branches(episode),
        "boxes": (atari is not None and atari.setup.objects is not None)
        or any(episode.log.events(ObjectsFound, episode.id)),
        "agent_pictures": has_agent_pictures(episode),
        "pictures": {"source": replayer_of(episode).picture_source},
    }


def _shareable(about: dict[str, Any], episode: EpisodeLog, redaction: Redaction) -> dict[str, Any]:
    # The page shows no arguments or options, but an error may quote them, so the rule must have seen them.
    for event in filter(None, (episode.run, attachment_of(episode), episode.start)):
        redacted(event)
    kept = {name: redaction.value(value, name) for name, value in about.items()}
    if kept["error"] is not None:
        kept["error"] = redaction.message(kept["error"], "error")
    if (checked := kept["verification"]) is not None:
        texts = {name: text for name, text in checked.items() if isinstance(text, str)}
        kept["verification"] = checked | {name: redaction.message(text, "verification") for name, text in texts.items()}
    return kept


def count_branches(episode: EpisodeLog) -> int:
    return sum(map(len, episode.log.rows("branches", episode.id, columns=["step"])))


def _action_names(episode: EpisodeLog) -> list[str]:
    """From the setup alone: in ALE's vector environment, the simulator would first replay the earlier episodes."""
    try:
        return [] if episode.atari is None else list(Console(episode.atari.setup).emulator.meanings)
    except CannotVerifyError:  # without the ROM
        return []


def _as_texts(values: dict[str, Any]) -> dict[str, str]:
    return {
        name: value if isinstance(value, str) else json.dumps(value, indent=2 if isinstance(value, dict) else None)
        for name, value in values.items()
        if value is not None
    }
