"""Verdicts on episodes whose environment was given something that the log does not have, such as an API key."""

import pyarrow.compute as pc

from observerbench.recorder.runs.attachments import logged_resets
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.episodes.kind import kind_of
from observerbench.replay.options import ReplayOptions
from observerbench.replay.simulators.rebuild import has_marker, withheld_arguments
from observerbench.replay.verdict import Verdict
from observerbench.schemas.values import MARKER_START, decode, encode
from observerbench.storage.log import Log


def unless_withheld(verdict: Verdict, episode: EpisodeLog, options: ReplayOptions) -> Verdict:
    """Turn `diverged` into `cannot verify` if the replay lacked an input that the recording had. A match stands."""
    if verdict.outcome != "diverged":
        return verdict
    if options.make_env is None and (names := withheld_arguments(kind_of(episode).environment)):
        return Verdict(
            "cannot_verify",
            detail=f"The log has a marker in place of what was private in the argument {' and '.join(names)}, and the "
            "episode does not replay without it. Name a function that makes the environment: --make-env MODULE:NAME, "
            "or make_env= in Python.",
            needs_make_env=True,
        )
    if names := _withheld_options(episode.log):
        return Verdict(
            "cannot_verify",
            detail=f"The log has a marker in place of what was private, or had no stored form, in the reset option "
            f"{' and '.join(names)}, and the episode does not replay without it.",
        )
    return verdict


def _withheld_options(log: Log) -> list[str]:
    """Name the reset options that hold a marker anywhere in the run, as an episode may depend on earlier resets."""
    if _withheld_options not in log.memo:
        stored = [call.options for calls in logged_resets(log).values() for call in calls]
        marked = set(filter(_is_marked, stored))
        for rows in log.rows("episode_starts", columns=["env"]):
            marked.update(filter(_is_marked, pc.struct_field(rows["env"], "options").drop_null().unique().to_pylist()))
        names = set()
        for given in map(decode, marked):
            named = given if isinstance(given, dict) else {"options": given}
            names |= {str(name) for name, value in named.items() if _is_marked(encode([name, value]))}
        log.memo[_withheld_options] = sorted(names)
    found: list[str] = log.memo[_withheld_options]
    return found


def _is_marked(stored: bytes) -> bool:
    return has_marker(stored) or MARKER_START.encode() in stored
