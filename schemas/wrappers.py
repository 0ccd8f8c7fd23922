"""The wrappers of Gymnasium and Stable-Baselines3 that pass on each observation, action and reward unchanged."""

PASSIVE_WRAPPERS = {"HumanRendering", "RecordVideo", "RenderCollection", "RecordEpisodes", "RecordedEnv", "Monitor"}
"""The wrappers that a description leaves out. Rebuilding them would open windows, write files or need SB3."""

MONITORING_WRAPPERS = {*PASSIVE_WRAPPERS, "RecordEpisodeStatistics"}
"""All wrappers that only watch. `RecordEpisodeStatistics` is described and rebuilt, for what it adds to `info`."""

TRANSPARENT_WRAPPERS = {
    f"gymnasium.wrappers.common:{name}"
    for name in ("TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics")
}
"""The entry points of the wrappers that a replay rebuilds, and that at most add to `info` or truncate an episode."""

PASSIVE_VECTOR_WRAPPERS = {
    *("RecordEpisodeStatistics", "DictInfoToList", "RecordVideo", "HumanRendering", "NumpyToTorch", "ArrayConversion"),
    *("VecMonitor", "VecCheckNan", "VecVideoRecorder"),
}
"""The vector wrappers that only watch, or hand on the same values in another container."""


def is_passive_wrapper(entry_point: str) -> bool:
    """Return whether it is one of `PASSIVE_WRAPPERS`, and not a user's class that has the same name."""
    module, _, name = entry_point.partition(":")
    return name in PASSIVE_WRAPPERS and module.startswith(("gymnasium.", "observerbench.", "stable_baselines3."))
