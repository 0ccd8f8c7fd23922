"""An exact comparison of nested values and tables, which shares no code with the package's own."""

import numpy as np
import pyarrow as pa


def differences(where, old, new):
    """Yield a line for each place where `new` is not `old`. Types count, NaN equals NaN, and views may gain columns."""
    if type(old) is not type(new):
        yield f"{where}: was {old!r:.200}, is {new!r:.200}"
    elif isinstance(old, pa.Table):
        yield from table_differences(where, old, new)
    elif isinstance(old, dict):
        if old.keys() != new.keys():
            yield f"{where}: lost the keys {old.keys() - new.keys()}, and gained {new.keys() - old.keys()}"
        for key in old:
            if key in new:
                yield from differences(f"{where}[{key!r}]", old[key], new[key])
    elif isinstance(old, np.ndarray):
        if (old.dtype, old.shape) != (new.dtype, new.shape):
            yield f"{where}: was {old.dtype}{old.shape}, is {new.dtype}{new.shape}"
        elif old.dtype == object or old.tobytes() != new.tobytes():
            yield from differences(where, old.tolist(), new.tolist())
    elif isinstance(old, list | tuple) and len(old) == len(new):
        for place, pair in enumerate(zip(old, new, strict=True)):
            if first := next(differences(f"{where}[{place}]", *pair), None):
                yield first
                return
    elif repr(old) != repr(new):
        yield f"{where}: was {old!r:.200}, is {new!r:.200}"


def table_differences(where, old, new):
    if len(old) != len(new):
        yield f"{where}: had {len(old)} rows, has {len(new)}"
        return
    for name in old.column_names:
        if name not in new.column_names or old[name].type != new[name].type:
            yield f"{where}: has no column {name} of type {old[name].type}"
        elif not old[name].equals(new[name]):  # Arrow holds NaN unequal to itself, so this may be no difference
            for place, pair in enumerate(zip(old[name].to_pylist(), new[name].to_pylist(), strict=True)):
                if first := next(differences(name, *pair), None):
                    row = {key: old[key][place].as_py() for key in ("episode_id", "step") if key in old.column_names}
                    yield f"{where} at {row}, {first}"
                    break
