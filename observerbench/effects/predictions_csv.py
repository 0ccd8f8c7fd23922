"""Reading `observerbench.effect_predictions.v0`."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from observerbench.config.sheet import Sheet, SheetRow
from observerbench.policies.outcomes import normalised
from observerbench.query.formats import spreadsheet_safe
from observerbench.schemas.errors import InputError

SCHEMA_VERSION = "observerbench.effect_predictions.v0"
COLUMNS = ("schema_version", "query_id", "predicted_effect")
PROBABILITY_COLUMNS = ("p_lost", "p_none", "p_scored")


class EffectPrediction(NamedTuple):
    """The effect predicted for one query, with the `probabilities` of the first point's outcomes if given."""

    effect: float
    probabilities: tuple[float, ...] | None = None


def read_predictions(
    path: str | os.PathLike[str], query_ids: Sequence[str], *, outcomes: bool = False
) -> list[EffectPrediction]:
    """Return a CSV's predictions in the order of `query_ids`.

    With `outcomes`, the probability columns are read too, if the file has them.
    """
    sheet = Sheet(path, COLUMNS, PROBABILITY_COLUMNS if outcomes else ())
    lacking = [name for name in PROBABILITY_COLUMNS if name not in sheet.columns]
    if 0 < len(lacking) < len(PROBABILITY_COLUMNS):
        raise InputError(f"{path} has outcome probabilities, but is missing the column {lacking[0]}.")
    # Cells lose their outer spaces, and an id like a formula is written behind an apostrophe.
    known = {spreadsheet_safe(name).strip(): name for name in query_ids} | {name.strip(): name for name in query_ids}
    found: dict[str, tuple[int, EffectPrediction]] = {}
    for row in sheet.rows:
        schema, given = row.cells["schema_version"], row.cells["query_id"]
        if schema != SCHEMA_VERSION:
            raise sheet.error(row.number, f"unknown schema_version {schema[:80]!r}. Expected {SCHEMA_VERSION}")
        if (name := known.get(given)) is None:
            raise sheet.error(row.number, f"unexpected query_id {given[:80]!r}, which this task does not ask")
        if name in found:
            raise sheet.error(row.number, f"duplicate query_id {given!r}, which row {found[name][0]} has too")
        effect = sheet.number(row, "predicted_effect")
        found[name] = row.number, EffectPrediction(effect, None if lacking else _probabilities(sheet, row))
    if missing := [name for name in query_ids if name not in found]:
        raise InputError(f"{path} is missing {len(missing):,} of {len(query_ids):,} query ids, such as {missing[0]!r}.")
    return [found[name][1] for name in query_ids]


def _probabilities(sheet: Sheet, row: SheetRow) -> tuple[float, ...]:
    numbers = [sheet.number(row, name) for name in PROBABILITY_COLUMNS]
    try:
        return normalised(numbers)
    except ValueError as error:
        raise sheet.error(row.number, str(error)) from None
