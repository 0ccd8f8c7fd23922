"""The names under which a Minari dataset carries what Minari has no field for."""

from urllib.parse import unquote

EXTRAS = "obench_extras"
"""The key of `infos` that holds the extras. An item is that of the step which led to its observation."""
PRESENT = "obench_present"
"""The key of `infos` that holds a mask for each column with gaps, under that column's own keys."""
OPTIONS = "obench_options"
"""An episode's metadata: its reset options as a stored value, where HDF5's attributes would change a type."""
GENERATOR = "obench_generator"
"""An episode's metadata: the state of the generator that its reset started from, if that had no seed."""
ENV_SPEC = "obench_env_spec"
"""A dataset's metadata: a spec that works only once its lists are tuples again, and so cannot be `env_spec`."""


def is_name(key: object) -> bool:
    """Return whether HDF5 keeps the key as it is."""
    return isinstance(key, str) and key not in ("", ".") and "/" not in key and "\0" not in key


def escaped(name: str) -> str:
    """Escape the name of a label or an extra, so that HDF5 does not take it for a path."""
    return name.replace("%", "%25").replace("/", "%2F")


def unescaped(name: str) -> str:
    return unquote(name)
