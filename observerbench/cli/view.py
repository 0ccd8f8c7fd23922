"""`obench view`."""

from pathlib import Path

import click

from observerbench.cli import options
from observerbench.cli.output import progress_bar, say


@click.command()
@click.argument("episode")
@click.option("--step", type=int, metavar="N", help="Open at this step.")
@options.steps_option
@click.option("--out", metavar="FILE", help="Write the page here, and do not open it.")
@options.replay_options
@options.store_option
def view(episode: str, step: int | None, steps: slice | None, out: str | None, store: str | None) -> None:
    """Step through an episode in a browser.

    The page is one HTML file that needs no server or network: by default EPISODE.html in the current folder.
    """
    import webbrowser

    from observerbench.inspection.selection import find_episode
    from observerbench.pictures.page import write_page
    from observerbench.query.formats import printable

    logs = options.open_logs(store)
    found = find_episode(logs, episode)
    path = Path(Path(f"{found.id}.html").name if out is None else out)
    make_env = options.given_replay().make_env
    with progress_bar("Rendering", len(range(len(found))[steps or slice(None)]) + 1) as advance:
        fault = write_page(logs, found, path, step=step, steps=steps, make_env=make_env, progress=advance)
    if fault is not None:
        say(printable(f"The page lacks pictures. {fault}"))
    say(f"Wrote {path}.")
    if out is None and not webbrowser.open(path.absolute().as_uri()):
        say("No browser was found here. Open the file in one.")
