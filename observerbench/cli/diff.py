"""`obench diff`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from observerbench.cli import options
from observerbench.cli.output import counted, print_json
from observerbench.schemas.text import shortened

if TYPE_CHECKING:
    from observerbench.inspection.diff import RunDiff, StoredRun
    from observerbench.recorder.runs.reader import EpisodeLog
    from observerbench.replay.diff import ChannelDiff, EpisodeDiff

_WIDTH = 200
_MOVES = {
    "agent": "The agent moved first: after the same history, it chose another action.",
    "environment": "The environment moved first: the agent's actions were the same until then.",
    "loop": "Neither the agent nor the environment moved first: one run stopped or reset there, and the other went on.",
}


class _Printout(NamedTuple):
    """What to print, with and without --json."""

    fields: dict[str, Any]
    lines: list[str]


@click.command()
@click.argument("a")
@click.argument("b")
@click.option(
    "--store", "stores", metavar="PATH", multiple=True, help=f"{options.STORE_HELP} Give it twice for A's and B's."
)
@options.json_option
def diff(a: str, b: str, stores: tuple[str, ...], as_json: bool) -> None:
    """Show where two runs, or two episodes, first part. The status is 1 if they do."""
    from observerbench.inspection.diff import stored_run
    from observerbench.inspection.selection import find_episode, resolve
    from observerbench.query.formats import printable
    from observerbench.schemas.events.episodes import run_id_of
    from observerbench.schemas.values import as_lists

    if len(stores) > 2:
        raise click.UsageError("Give --store once, or twice for A's and B's.")
    paths = (stores[0], stores[-1]) if stores else (None, None)
    sources = [options.open_logs(path) for path in paths]
    if all(found == run_id_of(found) for found in map(resolve, sources, (a, b))):
        printout = _diff_runs(stored_run(sources[0], a), stored_run(sources[1], b), paths)
    else:
        printout = _diff_episodes(find_episode(sources[0], a), find_episode(sources[1], b), paths)
    if as_json:
        print_json(as_lists(printout.fields))
    else:
        click.echo("\n".join(map(printable, printout.lines)))
    if not printout.fields["same"]:
        raise click.exceptions.Exit(1)


def _diff_episodes(a: EpisodeLog, b: EpisodeLog, paths: Sequence[str | None]) -> _Printout:
    from observerbench.replay.diff import diff_logs, differing_settings, root_in_own_steps
    from observerbench.replay.episodes.lineage import shared_root
    from observerbench.replay.replayers.choice import replayer_of

    root = shared_root(a, b)
    found, settings = diff_logs(a, b, root), differing_settings(a, b)
    lines = [f"A is {a.id}, and B is {b.id}.", *_settings_lines(settings)]
    firsts, own_steps, rooted = (0, 0), None, {}
    if root is not None:
        firsts, own_steps, rooted = root.steps, root_in_own_steps(root, a, b), {"root": root.steps}
        lines.append(f"Steps count from their root, which is step {firsts[0]:,} of A and step {firsts[1]:,} of B.")
    if own_steps is not None:
        lines.append("They are compared in the unwrapped environment's steps, as a branch was played there.")
    if found is None:
        same = f"All {len(a):,} steps are the same." if root is None else "All steps from the root on are the same."
        return _Printout({"same": True, "settings": settings} | rooted, [*lines, same])
    steps = [first + found.step for first in firsts]
    if own_steps is not None:
        rows = ([*replayer_of(episode).own_rows().tolist(), len(episode)] for episode in (a, b))
        steps = [own[first + found.step] for own, first in zip(rows, own_steps, strict=True)]
    lines += [*_channel_lines(found), *_view_lines(steps, [a.id, b.id], paths)]
    return _Printout(_fields(found) | rooted, lines)


def _diff_runs(a: StoredRun, b: StoredRun, paths: Sequence[str | None]) -> _Printout:
    from observerbench.inspection.diff import RunPair
    from observerbench.replay.run_diff.scalars import timings

    pair = RunPair(a, b)
    found = pair.diff()
    settings, scalar = (pair.settings(), pair.scalar()) if found is None else (found.settings, found.scalar)
    lines = [f"A is run {a.log.name}, and B is run {b.log.name}.", *_settings_lines(settings)]
    if found is None:
        fields, ids = {"same": True, "settings": settings}, []
        steps, episodes = pair.size()
        lines.append(f"All {steps:,} steps are the same, in {counted(episodes, 'episode')}.")
    else:
        ids = [None if one is None else one.episode_id for one in (found.episode_a, found.episode_b)]
        fields = _fields(found) | {"episode_a": ids[0], "episode_b": ids[1]}
        lines += [_first_difference_line(found), _MOVES[found.moved_first], *_channel_lines(found)]
    if scalar is not None:
        lines.append(f"The first scalar that differs is {scalar.name}, at global step {scalar.global_step:,}:")
        lines += [f"  A: {scalar.a}", f"  B: {scalar.b}"]
    if left_out := timings(a.log):
        lines.append(f"Scalars that measure time were not compared: {_shown(', '.join(left_out))}")
    if found is not None:
        lines += _view_lines([found.step] * 2, ids, paths)
    return _Printout(fields | {"scalar": scalar and vars(scalar)}, lines)


def _fields(found: EpisodeDiff) -> dict[str, Any]:
    return {"same": False, **vars(found), "channels": {name: vars(one) for name, one in found.channels.items()}}


def _first_difference_line(found: RunDiff) -> str:
    episodes = [one for one in (found.episode_a, found.episode_b) if one is not None]
    ids = " and ".join(one.episode_id for one in episodes)
    if found.global_step is None:
        return f"The runs part at step {found.step} of {ids}."
    return (
        f"The runs part at global step {found.global_step:,}, in copy {found.env_index} "
        f"({episodes[0].split}), at step {found.step} of {ids}."
    )


def _settings_lines(settings: dict[str, tuple[Any, Any]]) -> Iterator[str]:
    if settings:
        yield "Settings that differ:"
    for name, (ours, theirs) in settings.items():
        yield f"  {name}: {_shown(ours)} in A, {_shown(theirs)} in B"


def _channel_lines(found: EpisodeDiff) -> Iterator[str]:
    from observerbench.schemas.values import as_lists

    for difference in sorted(found.channels.values(), key=lambda difference: difference.step):
        if difference.field == "env_actions" and _repeats_the_action(difference, found):
            continue
        yield f"The {difference.channel} first differs at step {difference.step}, in {difference.field}:"
        yield f"  A: {_shown(as_lists(difference.a))}"
        yield f"  B: {_shown(as_lists(difference.b))}"


def _repeats_the_action(executed: ChannelDiff, found: EpisodeDiff) -> bool:
    """Return whether the environment's actions first differ just where the agent's do, which says nothing new."""
    return "action" in found.channels and found.channels["action"].step == executed.step


def _view_lines(steps: Sequence[int], ids: Sequence[str | None], paths: Sequence[str | None]) -> Iterator[str]:
    yield "Look at it:"
    for step, episode_id, path in zip(steps, ids, paths, strict=True):
        if episode_id is not None:
            yield f"  obench view {episode_id} --step {step}{options.store_flag(path)}"


def _shown(value: object) -> str:
    if value is None:
        return "unset"
    text = value.hex() if isinstance(value, bytes) else str(value)
    return shortened(text, _WIDTH)
