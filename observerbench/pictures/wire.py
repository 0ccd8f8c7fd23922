"""Values as the JSON that a page reads, with none of them changed on the way."""

import base64
import json
import math
import zlib
from datetime import datetime
from typing import Any

_EXACT_INTEGERS = 2**53


def to_json(value: object) -> str:
    """Return JSON that is safe inside a script element. Numbers that JSON lacks or JavaScript rounds become text."""
    return json.dumps(_exact(value), separators=(",", ":"), default=_as_text).replace("<", "\\u003c")


def deflated(data: bytes) -> str:
    """Compress and encode bytes as `inflate` in `assets/data.js` reads them."""
    return base64.b64encode(zlib.compress(data)).decode()


def _exact(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _exact(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_exact(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else json.dumps(value)
    return str(value) if isinstance(value, int) and abs(value) > _EXACT_INTEGERS else value


def _as_text(value: bytes | datetime) -> str:
    return value.isoformat() if isinstance(value, datetime) else base64.b64encode(value).decode()
