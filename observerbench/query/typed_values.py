"""The SQL that shows stored observations, actions and infos as JSON and as flat vectors."""

from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from observerbench.schemas.layout import Layout
from observerbench.schemas.tables.steps import StepLayout
from observerbench.schemas.values import MAX_JSON_ITEMS, decode, readable_json

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


READABLE_JSON = "obench_json"
"""The SQL function that gives a stored value as JSON."""
_OF_A_SECOND_VIEW = ("encoded_env_observation", "env_observation_digest", "env_action", "tie")
_decoded = lru_cache(maxsize=1)(decode)  # a step's value is asked for once for each of its agents


def define_info_json(connection: "DuckDBPyConnection") -> None:
    """Define `info_as_json`. It gives the stored JSON, unless that may have left out something large."""
    connection.create_function(READABLE_JSON, readable_json, ["blob"], "varchar")
    connection.execute(f"""
        create macro info_as_json(info, stored) as case
            when stored is null or (octet_length(info) > {MAX_JSON_ITEMS} and contains(stored, 'null'))
            then {READABLE_JSON}(info) else stored
        end
    """)


def define_stored_vector(connection: "DuckDBPyConnection") -> None:
    """Define `stored_vector`, which gives the numbers of a stored value, or of one agent's item in it."""
    from duckdb.func import FunctionNullHandling

    types: list[Any] = ["blob", "boolean", "varchar"]
    connection.create_function(
        "stored_vector", _stored_vector, types, "double[]", null_handling=FunctionNullHandling.SPECIAL
    )


def _stored_vector(stored: bytes | None, is_by_agent: bool, agent: str) -> list[float] | None:
    value = None if stored is None else _decoded(stored)
    if is_by_agent:
        value = value.get(agent) if isinstance(value, dict) else None
    parts = list(map(np.asarray, _parts(value)))
    if not parts or any(part.dtype.kind not in "biuf" for part in parts):
        return None
    if sum(part.size for part in parts) > MAX_JSON_ITEMS:
        return None
    return [float(number) for part in parts for number in part.ravel().tolist()]


def _parts(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | tuple | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _parts(item)
    else:
        yield value


def value_columns(layout: StepLayout, stored_names: Collection[str]) -> dict[str, str]:
    """Return SQL for the JSON and vector columns of `env_steps`. A value of no fixed shape has its JSON stored."""
    columns = {}
    for name, typed in (("observation", layout.observation), ("action", layout.action)):
        text = f"{name}_json"
        # JSON that is one number, or lists of them, reads as a vector.
        flat = f"try_cast('[' || translate({text}, '[]', '') || ']' as json)"
        vector = f"if(regexp_full_match({text}, '[-+0-9.e,\\[\\]]+'), try_cast({flat} as double[]), null)"
        if typed is not None and _size(typed) <= MAX_JSON_ITEMS:
            vector = f"if({name} is null, {vector}, {_vector(name, typed)})"
        if typed is not None and typed.size <= MAX_JSON_ITEMS:
            text = f"if({name} is null, {text}, {_json(name, typed)}::varchar)"
        columns[f"{name}_json"], columns[f"{name}_vector"] = text, vector
        columns[f"{name}_vectors"] = _vectors_by_name(name, typed if "agents" in stored_names else None)
    if layout.action is not None and not layout.action.shape and layout.action.dtype[1:2] in ("i", "u"):
        columns["requested_action"] = "coalesce(try_cast(action as bigint), requested_action)"
    elif layout.action == Layout("python", "|b1"):
        columns["requested_action"] = "coalesce(action::bigint, requested_action)"
    return columns | _env_vectors(layout, stored_names, columns)


def _env_vectors(layout: StepLayout, stored_names: Collection[str], agent_columns: dict[str, str]) -> dict[str, str]:
    """Return SQL for the unwrapped environment's vectors.

    They are the agent's wherever a recorder saw that environment's values and stored no others for it.
    """
    is_null = {name: f"{name} is null" if name in stored_names else "true" for name in _OF_A_SECOND_VIEW}
    same_observation = f"{is_null['encoded_env_observation']} and {is_null['env_observation_digest']}"
    same_action = f"{is_null['env_action']} or {is_null['tie']}"  # without a tie, only the action's type differs
    columns = {}
    for name, typed_name, is_same in (
        ("observation", "env_observation", same_observation),
        ("action", "env_action_value", same_action),
    ):
        vector = f"if({is_same}, {agent_columns[f'{name}_vector']}, null)" if layout.sees_env else "null::double[]"
        if (typed := layout.typed().get(typed_name)) is not None:
            own = _vector(typed_name, typed) if _size(typed) <= MAX_JSON_ITEMS else "null"
            vector = f"if({typed_name} is null, {vector}, {own})"
        columns[f"env_{name}_vector"] = vector
    return columns


def _vectors_by_name(value: str, layout: Layout | None) -> str:
    """Return SQL for a map with the vector of each small item of a dictionary, as each agent has one."""
    items = [] if layout is None else [(name, item) for name, item in layout.items if _size(item) <= MAX_JSON_ITEMS]
    if not items:
        return "null::map(varchar, double[])"
    return f"map {{{', '.join(f'{_quoted(name)}: {_vector(_field(value, name), item)}' for name, item in items)}}}"


def _size(layout: Layout) -> int:
    return sum(_size(item) for _, item in layout.items) if layout.items else layout.size


def _vector(value: str, layout: Layout) -> str:
    """Return SQL for a list of every number in the value, in the order of its items."""
    if layout.items:
        return f"flatten([{', '.join(_vector(_field(value, name), item) for name, item in layout.items)}])"
    for _ in layout.shape[1:]:
        value = f"flatten({value})"
    return f"{value}::double[]" if layout.shape else f"[{value}::double]"


def _json(value: str, layout: Layout) -> str:
    """Return SQL for the JSON that `small_json` would write: large arrays and numbers that are not finite are null."""
    parts = [(name, _json(_field(value, name), item)) for name, item in layout.items]
    if layout.kind == "dict":
        return f"json_object({', '.join(f'{_quoted(name)}, {text}' for name, text in parts)})"
    if layout.kind == "tuple":
        return f"json_array({', '.join(text for _, text in parts)})"
    if layout.size > MAX_JSON_ITEMS:
        return "null::json"
    return f"to_json({_finite(value, len(layout.shape)) if layout.dtype[1] == 'f' else value})"


def _finite(value: str, rank: int) -> str:
    if rank == 0:
        return f"if(isfinite({value}), {value}::double, null)"
    return f"list_transform({value}, lambda item{rank}: {_finite(f'item{rank}', rank - 1)})"


def _field(value: str, name: str) -> str:
    return f"struct_extract({value}, {_quoted(name)})"


def _quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
