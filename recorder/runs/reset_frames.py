"""Reading the older logs of ALE's vector environment, which took the frames of `reset_game` itself for no-ops."""

import pyarrow as pa

from observerbench.schemas.events.episodes import AtariStart

# What ale-py 0.12 counts, which is what those logs hold. In every other game it counts none.
_RESET_GAME_FRAMES = {
    "air_raid": 8,
    "backgammon": 2,
    "basic_math": 5,
    "berzerk": 20,
    "crossbow": 8,
    "double_dunk": 13,
    "flag_capture": 7,
    "human_cannonball": 16,
    "lost_luggage": 38,
    "name_this_game": 134,
    "othello": 4,
    "pacman": 16,
    "pooyan": 1,
    "space_war": 5,
    "surround": 1,
    "yars_revenge": 7,
}


def surplus_noops(start: AtariStart | None) -> int:
    """Return how many of the episode's logged no-op frames were never played."""
    if start is None or not start.origin.in_order or start.reset_game_frames is not None:
        return 0
    return _RESET_GAME_FRAMES.get(start.setup.cartridge.game, 0)


def without_surplus(rows: pa.Table, first_step: int, noop_step: int, surplus: int) -> pa.Table:
    """Take `surplus` frames out of `noop_step`, which may be left with none. The rows begin at `first_step`."""
    at = noop_step - first_step
    for name in {"hold_frames", "executed_actions", "raw_frame"}.intersection(rows.column_names):
        values = rows[name].to_pylist()
        if name == "raw_frame":
            values = [frame - surplus if row > at else frame for row, frame in enumerate(values)]
        elif 0 <= at < len(values) and values[at] is not None:
            values[at] = values[at] - surplus if name == "hold_frames" else values[at][surplus:]
        field = rows.schema.field(name)
        rows = rows.set_column(rows.column_names.index(name), field, pa.array(values, field.type))
    return rows
