"""Observer runs as events and as result files, for the bundled tasks and for users' own runners."""

from observerbench.observer_log.log import ObserverLog

__all__ = ["ObserverLog"]
