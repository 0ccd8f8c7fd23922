"""The typed columns of `env_steps`: `observation`, `action` and `next_observation`.

`observation` is from before the action. `next_observation` is null where the episode's next row has it, so each is
stored once. A file's layout is in its metadata. A value that does not have that layout is in the `encoded_` column
instead. The unwrapped environment's three have the same form, and are null where they equal the agent's.
"""

from functools import lru_cache

import msgspec
import pyarrow as pa
from msgspec import Struct

from observerbench.schemas.errors import DamagedError
from observerbench.schemas.format import MAX_RECORD_BYTES
from observerbench.schemas.layout import Layout

LAYOUT_KEY = b"observerbench.layout"
ENCODED_TWINS = {
    "observation": "encoded_observation",
    "action": "encoded_action",
    "next_observation": "encoded_next_observation",
    "env_observation": "encoded_env_observation",
    "env_action_value": "env_action",
    "env_next_observation": "encoded_env_next_observation",
}
"""Maps each typed column to the encoded column that holds the values which do not fit its type."""
TYPED_COLUMNS = tuple(ENCODED_TWINS)


class StepLayout(Struct, frozen=True, cache_hash=True, omit_defaults=True):
    """The layouts of a file's observations and actions. None stands for values of no fixed shape.

    With `sees_env`, the unwrapped environment was recorded too, so a null in its columns means the agent's value.
    """

    observation: Layout | None
    action: Layout | None
    env_observation: Layout | None = None
    env_action: Layout | None = None
    sees_env: bool = False

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()

    def typed(self) -> dict[str, Layout]:
        own = self.env_observation, self.env_action, self.env_observation
        layouts = zip(TYPED_COLUMNS, (self.observation, self.action, self.observation, *own), strict=True)
        return {name: layout for name, layout in layouts if layout is not None}


@lru_cache(maxsize=256)
def decode_layout(text: str | bytes | None) -> StepLayout:
    try:
        layout = StepLayout(None, None) if text is None else msgspec.json.decode(text, type=StepLayout)
        if sum(typed.numpy_dtype().itemsize for typed in layout.typed().values()) > MAX_RECORD_BYTES:
            raise ValueError("a step would be over the limit")
    except (msgspec.DecodeError, ValueError, RecursionError, OverflowError) as error:
        raise DamagedError(f"The layout of some steps is damaged: {error}.") from None
    return layout


def layout_text(schema: pa.Schema) -> bytes | None:
    text: bytes | None = (schema.metadata or {}).get(LAYOUT_KEY)
    return text
