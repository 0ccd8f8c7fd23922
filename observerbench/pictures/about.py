"""What a page says of its episode as a whole."""

import json
import math
from typing import Any, NamedTuple

from observerbench.inspection.reports import describe_episode
from observerbench.pictures.agent_pictures import has_agent_pictures
from observerbench.recorder.games.registry import PROFILES
from observerbench.recorder.runs.attachments import attachment_of
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.arrays.contents import contents_of
from observerbench.replay.atari.seek import logged_start
from observerbench.replay.episodes.kind import Form, kind_of
from observerbench.replay.replayers.choice import replayer_of
from observerbench.schemas.credentials import Redaction
from observerbench.schemas.events.objects import ObjectsFound
from observerbench.schemas.redaction import redacted
from observerbench.storage.sources.source import Source


def about_episode(
    store: Source, episode: EpisodeLog, steps: range, redaction: Redaction | None = None
) -> dict[str, Any]:
    """Describe a page that goes from before the first of `steps` to after the last. Nothing is replayed for this.

    A page that is saved, and so may be passed on, is given a `redaction`.
    """
    about, kind = describe_episode(store, episode), kind_of(episode)
    details = _DETAILS_OF_FORM[kind.form](episode)
    if redaction is not None:
        about = _shareable(about, episode, redaction)
    effects = PROFILES[about["game"]].action_effects if about["game"] in PROFILES else {}
    return about | {
        "first": steps.start,
        "last": steps.stop,
        "opening_step": steps.start,
        **{name: _as_texts(about[name] or {}) for name in ("settings", "config", "labels")},
        "finished": episode.complete,
        "total_reward": None if details.awaits_replay else about["total_reward"],
        "atari": kind.is_atari,
        "fps": replayer_of(episode).fps,
        "first_ram": details.first_ram,
        "actions": [{"name": name, "effect": effects.get(name)} for name in contents_of(episode).action_meanings()],
        "branches": count_branches(episode),
        "boxes": kind.has_objects or any(episode.log.events(ObjectsFound, episode.id)),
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


class _FormDetails(NamedTuple):
    """What a page says that depends on the stored form."""

    first_ram: bytes | None = None
    awaits_replay: bool = False


def _console_details(episode: EpisodeLog) -> _FormDetails:
    return _FormDetails(first_ram=logged_start(episode).ram)


def _ale_vector_details(episode: EpisodeLog) -> _FormDetails:
    """Say whether the game's own score is still unknown. ALE's vector logs neither that nor the RAM."""
    return _FormDetails(awaits_replay=math.isnan(episode.totals.total_reward))


def _value_details(episode: EpisodeLog) -> _FormDetails:
    return _FormDetails()


_DETAILS_OF_FORM = {
    Form.CONSOLE: _console_details,
    Form.STOCK_ATARI: _console_details,
    Form.AGENT_ATARI: _console_details,
    Form.TIED_ATARI: _console_details,
    Form.ALE_VECTOR: _ale_vector_details,
    Form.ENVIRONMENT: _value_details,
    Form.VECTOR_COPY: _value_details,
    Form.MULTI_AGENT: _value_details,
    Form.WHOLE_VECTOR: _value_details,
    Form.POOL_GAME: _value_details,
    Form.OUTSIDE: _value_details,
}


def _as_texts(values: dict[str, Any]) -> dict[str, str]:
    return {
        name: value if isinstance(value, str) else json.dumps(value, indent=2 if isinstance(value, dict) else None)
        for name, value in values.items()
        if value is not None
    }
