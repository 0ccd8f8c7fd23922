"""Keeping events: journals, sealed segments, locks and compaction. It knows tables, and nothing of what they record."""

from observerbench.schemas.errors import ObenchError

try:
    import fcntl  # noqa: F401
except ImportError:
    raise ObenchError("A store needs the file locks of Linux or macOS. On Windows, run ObserverBench in WSL.") from None
