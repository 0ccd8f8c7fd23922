"""Which fields of which events hold a user's settings or an error's text, and those events with the rule applied."""

import json
from collections.abc import Callable
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct
from msgspec.structs import replace

from observerbench.schemas import values
from observerbench.schemas.credentials import HOME, SECRET, Redaction, is_credential_key
from observerbench.schemas.errors import DamagedError
from observerbench.schemas.events.base import Event, table_of
from observerbench.schemas.events.batches import EpisodeEnds, EpisodeStarts
from observerbench.schemas.events.checks import DoctorCheck, Verification
from observerbench.schemas.events.counterfactuals import Predicted
from observerbench.schemas.events.episodes import NO_OPTIONS, EpisodeEnded, EpisodeStarted
from observerbench.schemas.events.notes import Label
from observerbench.schemas.events.observers import Metric
from observerbench.schemas.events.runs import (
    EnvironmentAttached,
    EnvironmentReset,
    ProcessDescribed,
    RunConfigured,
    RunStarted,
)
from observerbench.schemas.tables.arrow import to_events, to_table

E = TypeVar("E", bound=Event)
S = TypeVar("S", bound=Struct)


def redacted(event: E, redaction: Redaction | None = None) -> E:
    """Return the event without what is private in it. One that has nothing private is returned itself."""
    redact = _BY_KIND.get(type(event))
    return event if redact is None else redact(event, redaction or Redaction())


def redacted_rows(table: str, rows: pa.Table, redaction: Redaction) -> pa.Table:
    """Return whole rows of a table as `redacted` would give their events. Columns of a later release are kept."""
    if (kind := _BY_TABLE.get(table)) is None:
        return rows
    try:
        if _is_plainly_public(kind, rows, redaction):
            return rows
        stored = to_events(kind, rows)
        kept = [redacted(event, redaction) for event in stored]
    except (ValueError, TypeError, AttributeError) as error:  # an archive's rows can hold anything
        raise DamagedError(f"A row of {table} is damaged: {error}.") from None
    changed = [(old, new) for old, new in zip(stored, kept, strict=True) if new is not old]
    if not changed:
        return rows
    columns = to_table(kind, kept)
    for name in columns.column_names:
        if any(getattr(old, name) is not getattr(new, name) for old, new in changed):
            place = rows.schema.get_field_index(name)
            rows = rows.set_column(place, columns.field(name), columns[name])
    return rows


def redacted_json(text: str | None, place: str, redaction: Redaction, key: str = "") -> str | None:
    """Redact a value that is stored as JSON."""
    if text is None:
        return None
    stored = json.loads(text)
    kept = redaction.value(stored, place, key)
    return text if kept is stored else json.dumps(kept)


def notice_of(redaction: Redaction) -> str:
    """Tell the user what was kept out of the store."""
    return f"What looks like a credential is stored as {SECRET}, in: {redaction.named_places()}."


def export_notes(redaction: Redaction) -> list[str]:
    """Tell the user what was kept out of an export, if anything was."""
    if not redaction.places:
        return []
    return [f"Credentials and home folders are left out, as {SECRET} and {HOME}, in: {redaction.named_places()}."]


def _is_plainly_public(kind: type[Event], rows: pa.Table, redaction: Redaction) -> bool:
    """Clear the starts and ends of episodes by their few distinct values. Making events of them all is slow."""
    if kind is EpisodeEnded:
        return bool(rows["error"].null_count == len(rows))
    if kind is not EpisodeStarted:
        return False
    labels = rows["labels"].unique().to_pylist()
    options = pc.struct_field(rows["env"], "options").unique().drop_null().to_pylist()
    return all(redacted_json(text, "labels", redaction) is text for text in labels) and all(
        _options(data, redaction) is data for data in options
    )


def _run_started(event: RunStarted, redaction: Redaction) -> RunStarted:
    return _with(
        event,
        task=redaction.text(event.task, "the task's name"),
        policy=redaction.text(event.policy, "the policy's name"),
        name=event.name and redaction.text(event.name, "the run's name"),
        settings=redacted_json(event.settings, "settings", redaction),
        config=redacted_json(event.config, "config", redaction),
        labels=redacted_json(event.labels, "labels", redaction),
        environment=event.environment and _environment(event.environment, redaction),
    )


def _run_configured(event: RunConfigured, redaction: Redaction) -> RunConfigured:
    return _with(event, config=redacted_json(event.config, "config", redaction))


def _process_described(event: ProcessDescribed, redaction: Redaction) -> ProcessDescribed:
    return _with(event, command=event.command and redaction.text(event.command, "the command"))


def _environment_attached(event: EnvironmentAttached, redaction: Redaction) -> EnvironmentAttached:
    return _with(event, environment=_environment(event.environment, redaction))


def _environment_reset(event: EnvironmentReset, redaction: Redaction) -> EnvironmentReset:
    seed, options, *rest = values.decode(event.call)
    kept = _options(options, redaction)
    return event if kept is options else replace(event, call=values.encode([seed, kept, *rest]))


def _episode_started(event: EpisodeStarted, redaction: Redaction) -> EpisodeStarted:
    env = event.env and _with(event.env, options=_options(event.env.options, redaction))
    return _with(event, env=env, labels=redacted_json(event.labels, "labels", redaction))


def _episode_starts(event: EpisodeStarts, redaction: Redaction) -> EpisodeStarts:
    """Redact the reset options. The labels of a batch are the run's current ones, which were redacted when given."""
    return _with(event, options=event.options and [data and _options(data, redaction) for data in event.options])


def _episode_ended(event: E, redaction: Redaction) -> E:
    return _messages(event, redaction, "error")


def _label(event: Label, redaction: Redaction) -> Label:
    name = redaction.text(event.name, "labels")
    return _with(event, name=name, value=redacted_json(event.value, f"labels.{name}", redaction, event.name))


def _predicted(event: Predicted, redaction: Redaction) -> Predicted:
    model = event.model and redaction.text(event.model, "the model's name")
    return _with(event, predictor=redaction.text(event.predictor, "the policy's name"), model=model)


def _metric(event: Metric, redaction: Redaction) -> Metric:
    task = redaction.text(event.task, "the task's name")
    return _with(event, task=task, observer=redaction.text(event.observer, "the policy's name"))


def _verification(event: Verification, redaction: Redaction) -> Verification:
    return _messages(event, redaction, "recorded", "replayed", "detail")


def _doctor_check(event: DoctorCheck, redaction: Redaction) -> DoctorCheck:
    return _messages(event, redaction, "detail")


def _messages(event: E, redaction: Redaction, *fields: str) -> E:
    texts = {name: text for name in fields if (text := getattr(event, name))}
    return _with(event, **{name: redaction.message(text, "an error's text") for name, text in texts.items()})


def _options(data: bytes, redaction: Redaction) -> bytes:
    if data == NO_OPTIONS:
        return data
    stored = values.decode(data)
    kept = redaction.value(stored, "options")
    return data if kept is stored else values.encode(kept)


def _environment(data: bytes, redaction: Redaction) -> bytes:
    """Redact an encoded `Environment` as a dictionary, so that fields of a later release are kept."""
    stored = values.decode(data)
    kept = dict(stored)
    for field, place in (("kwargs", "env"), ("wrappers", "env.wrappers"), ("obstacle", "an error's text")):
        if field in stored:
            kept[field] = redaction.value(stored[field], place)
    # A digest would let a guess at a password be tested.
    hidden = {name for name, value in stored.get("kwargs", {}).items() if kept["kwargs"].get(name) is not value}
    digests = stored.get("attributes") or {}
    if private := {name for name in digests if name in hidden or is_credential_key(name)}:
        kept["attributes"] = {name: digest for name, digest in digests.items() if name not in private}
    return data if all(kept[field] is stored[field] for field in stored) else values.encode(kept)


def _with(record: S, **fields: Any) -> S:
    """Return the record with these fields, and the record itself if it has them already."""
    if all(getattr(record, name) is value for name, value in fields.items()):
        return record
    return replace(record, **fields)


_BY_KIND: dict[type[Event], Callable[[Any, Redaction], Any]] = {
    RunStarted: _run_started,
    RunConfigured: _run_configured,
    ProcessDescribed: _process_described,
    EnvironmentAttached: _environment_attached,
    EnvironmentReset: _environment_reset,
    EpisodeStarted: _episode_started,
    EpisodeStarts: _episode_starts,
    EpisodeEnded: _episode_ended,
    EpisodeEnds: _episode_ended,
    Label: _label,
    Predicted: _predicted,
    Metric: _metric,
    Verification: _verification,
    DoctorCheck: _doctor_check,
}
_BY_TABLE = {table_of(kind): kind for kind in _BY_KIND}

REDACTED_KINDS = frozenset(_BY_KIND)
"""The kinds of event that can hold something private. Steps are not among them."""
