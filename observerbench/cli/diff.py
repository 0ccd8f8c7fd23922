"""`obench diff`."""

import click

from observerbench.cli import options
from observerbench.cli.output import print_json

_WIDTH = 200


@click.command()
@click.argument("a")
@click.argument("b")
@click.option(
    "--store", "stores", metavar="PATH", multiple=True, help=f"{options.STORE_HELP} Give it twice for A's and B's."
)
@options.json_option
def diff(a: str, b: str, stores: tuple[str, ...], as_json: bool) -> None:
    """Show where two episodes first part. The status is 1 if they do."""
    from dataclasses import asdict

    from observerbench.inspection.selection import find_episode
    from observerbench.query.formats import printable
    from observerbench.replay.diff import diff_logs, differing_settings
    from observerbench.schemas.values import as_lists

    if len(stores) > 2:
        raise click.UsageError("Give --store once, or twice for A's and B's.")
    paths = (stores or (None,))[0], (stores or (None,))[-1]
    first, second = (find_episode(options.open_logs(path), name) for path, name in zip(paths, (a, b), strict=True))
    found, settings = diff_logs(first, second), differing_settings(first, second)
    if as_json:
        print_json(as_lists({"same": found is None, **(asdict(found) if found else {"settings": settings})}))
    else:
        lines = [f"A is {first.id}, and B is {second.id}."]
        if settings:
            lines.append("Settings that differ:")
        for name, (ours, theirs) in settings.items():
            lines.append(f"  {name}: {_shown(ours)} in A, {_shown(theirs)} in B")
        if found is None:
            lines.append(f"All {len(first):,} steps are the same.")
        else:
            for difference in sorted(found.channels.values(), key=lambda difference: difference.step):
                lines.append(
                    f"The {difference.channel} first differs at step {difference.step}, in {difference.field}:"
                )
                lines += [f"  A: {_shown(as_lists(difference.a))}", f"  B: {_shown(as_lists(difference.b))}"]
            lines.append("Look at it:")
            lines += [
                f"  obench view {one.id} --step {found.step}{options.store_flag(path)}"
                for one, path in zip((first, second), paths, strict=True)
            ]
        click.echo("\n".join(map(printable, lines)))
    if found is not None:
        raise click.exceptions.Exit(1)


def _shown(value: object) -> str:
    if value is None:
        return "unset"
    text = value.hex() if isinstance(value, bytes) else str(value)
    return text if len(text) <= _WIDTH else text[: _WIDTH - 1] + "…"
