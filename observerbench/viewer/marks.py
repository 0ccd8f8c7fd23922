"""Each step's part of the timeline. It reads few columns, so that a long episode's are soon there."""

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.episodes.kind import kind_of
from observerbench.viewer.page_steps import Row, attached, fill_from_replay

_COLUMNS = {
    "atari_steps": ("reward", "agent_reward", "hold_frames", "executed_actions", "sticky_frames", "events"),
    "env_steps": ("reward",),
}


def marks_of(episode: EpisodeLog, steps: range) -> list[Row]:
    """Return a mark for each step, and for the episode's end. What is nothing or zero is left out."""
    pieces = episode.steps(steps.start, min(steps.stop, len(episode)), _COLUMNS[kind_of(episode).step_table])
    rows = [row for piece in pieces for row in piece.to_pylist()] + [{}] * (len(episode) in steps)
    fill_from_replay(episode, rows, steps)
    marks = list(map(_mark, rows))
    for step in attached(episode, "branches", steps, ["step"]):
        marks[step - steps.start]["root"] = True
    for step, measured in attached(episode, "observer_steps", steps, ["step", "estimate"]).items():
        marks[step - steps.start]["estimate"] = measured[-1]["estimate"]
    for step, predictions in attached(episode, "predictions", steps, ["step", "value"]).items():
        if values := [found["value"] for found in predictions if found["value"] is not None]:
            marks[step - steps.start] |= {"best": max(values), "worst": min(values)}
    return marks


def _mark(row: Row) -> Row:
    """Until the game's own reward is known, the agent's stands for it."""
    reward, executed = row.get("reward"), row.get("executed_actions")
    mark = {
        "reward": row.get("agent_reward") if reward is None else reward,
        "frames": row.get("hold_frames") if executed is None else len(executed),
        "sticky": row.get("sticky_frames"),
        "events": row.get("events"),
    }
    return {name: value for name, value in mark.items() if value}
