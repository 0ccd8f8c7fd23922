"""How a run and an episode look in a notebook. The size of a display does not grow with what it shows."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from observerbench.inspection import cards
from observerbench.inspection.cards import ChartPoint, Html
from observerbench.inspection.run_report import describe_run
from observerbench.query.database import open_database
from observerbench.query.env_groups import GROUP_KEY, side_groups
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.episodes.kind import Form, kind_of
from observerbench.replay.replayers.choice import replayer_of
from observerbench.schemas.errors import ObenchError
from observerbench.storage.sources.source import Source

_POINTS = 100
_MOST_GAMES, _MOST_SCALARS = 6, 12

_SCREENS = {Form.CONSOLE: 5, Form.STOCK_ATARI: 5, Form.AGENT_ATARI: 5, Form.TIED_ATARI: 5}
"""How many screens to show. Other forms would replay earlier episodes for one, or run an environment's own renderer."""

_RETURNS = f"""
    with ended as (
        select game,
            split || if({GROUP_KEY} in $2::varchar[], ', env_group ' || env_group, '')
                || if(reward_source = 'wrapped', ', wrapped rewards', '') as split,
            total_reward, global_step is not null as has_step,
            coalesce(global_step, split_part(episode_id, '-', -1)::bigint) as x
        from episodes where run_id = $1 and finished and not superseded and isfinite(total_reward)
    )
    select game, split, bool_and(has_step) as has_step, round(avg(x)) as x, avg(total_reward) as y
    from (select *, x * {_POINTS} // (max(x) over () + 1) as part from ended)
    group by game, split, part order by game, split desc, x
"""
_SCALARS = f"""
    with kept as (
        select name, global_step as x, value from scalars
        where run_id = $1 and not superseded and isfinite(value) and list_contains($2, name)
    ),
    spans as (select name, min(x) as first, max(x) - min(x) + 1.0 as span from kept group by name)
    select name, round(avg(x)) as x, avg(value) as y from kept join spans using (name)
    group by name, floor((x - first) / span * {_POINTS}) order by name, x
"""


def run_html(store: Source, run_id: str) -> str:
    """Show a run's facts, its returns for each game and split, and its scalars. No step is read."""
    try:
        run = describe_run(store, run_id)
        names = list(run["scalars"] or ())
        with open_database([store], f"{_RETURNS}; {_SCALARS}", [run_id]) as database:
            aside = [group.key for group in side_groups(database)]
            returns = database.table(_RETURNS, [run_id, aside]).to_pylist()
            scalars = database.table(_SCALARS, [run_id, names[:_MOST_SCALARS]]).to_pylist() if names else []
    except ObenchError as error:
        return cards.card(f"Run {run_id}", "cannot be read", [cards.remark(str(error))])
    parts = [
        cards.facts({name: run[name] for name in ("status", "policy", "episodes", "steps")} | _began(run)),
        *_return_charts(returns),
        *_scalar_charts(scalars, len(names)),
        cards.folded("Labels", run["labels"]),
        cards.folded("Config", run["config"]),
    ]
    return cards.card(f"Run {run['run_name'] or run_id}", run_id if run["run_name"] else "", parts)


def _began(run: dict[str, Any]) -> dict[str, Any]:
    return {
        "began": f"{run['started_at']:%Y-%m-%d %H:%M} UTC",
        "attempts": run["attempts"] if run["attempts"] > 1 else None,
    }


def _return_charts(rows: list[dict[str, Any]]) -> Iterator[Html]:
    games: dict[str, dict[str, list[ChartPoint]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        games[row["game"]][row["split"]].append((row["x"], row["y"]))
    if not games:
        yield cards.remark("No finished episode has a known return yet.")
        return
    axis = "global step" if all(row["has_step"] for row in rows) else "episode"
    shown = list(games.items())[:_MOST_GAMES]
    yield cards.side_by_side(cards.chart(f"{game}: return by {axis}", splits) for game, splits in shown)
    left_out = f" {len(games) - len(shown):,} more games are in the view episodes." if len(games) > len(shown) else ""
    yield cards.remark(f"Each point is the mean of the finished episodes in a hundredth of the run.{left_out}")


def _scalar_charts(rows: list[dict[str, Any]], count: int) -> Iterator[Html]:
    lines: dict[str, list[ChartPoint]] = defaultdict(list)
    for row in rows:
        if cards.is_finite(row["y"]):  # a mean of huge values may overflow
            lines[row["name"]].append((row["x"], row["y"]))
    if count:
        yield cards.side_by_side(cards.chart(name, {name: line}) for name, line in lines.items())
        left_out = f" {count - len(lines):,} more are in the view scalars." if count > len(lines) else ""
        yield cards.remark(f"Scalars are by global step, as means of their finite values in the same way.{left_out}")


def episode_html(episode: EpisodeLog) -> str:
    """Show an episode's facts, how its return grew, and for Atari some of its screens."""
    parts: list[Html] = []
    try:
        for part in _episode_parts(episode):
            parts.append(part)
    except ObenchError as error:
        parts.append(cards.remark(str(error)))
    return cards.card(f"Episode {episode.id}", "", parts)


def _episode_parts(episode: EpisodeLog) -> Iterator[Html]:
    start, length, total = episode.start, len(episode), episode.totals.total_reward
    yield cards.facts(
        {
            "game": start.game,
            "policy": episode.run.policy,
            "split": start.split,
            "seed": None if start.seed is None else str(start.seed),
            "steps": length,
            "return": float(total) if cards.is_finite(total) else "unknown",
            "end": episode.end_reason or "still recording",
        }
    )
    title = "Return so far, by step"
    yield cards.side_by_side([cards.chart(title, {title: _return_so_far(episode, length)})])
    steps = sorted(set(np.linspace(0, length, _SCREENS.get(kind_of(episode).form, 0)).astype(int).tolist()))
    yield cards.side_by_side(cards.picture(f"step {step:,}", replayer_of(episode).frame(step)) for step in steps)
    yield cards.folded("Labels", episode.labels)
    yield cards.remark(f"To play it: obench view {episode.id}")


def _return_so_far(episode: EpisodeLog, length: int) -> list[ChartPoint]:
    """Return the exact sum of the rewards before some evenly spaced steps, as far as it is known."""
    pieces = [rows["reward"].to_numpy() for rows in episode.steps(0, length, ["reward"])]
    sums = np.cumsum(np.concatenate([[0.0], *pieces]))
    steps = np.unique(np.linspace(0, length, 3 * _POINTS).astype(int))
    points = [(float(step), float(sums[step])) for step in steps if np.isfinite(sums[step])]
    return points if len(points) > 1 else []
