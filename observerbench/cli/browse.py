"""`obench browse`."""

from pathlib import Path

import click

from observerbench.cli import options
from observerbench.cli.output import say


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), metavar="N", help="Default: 8642, or else any free one.")
@click.option("--no-open", is_flag=True, help="Only print the link.")
@options.replay_options
@options.store_option
def browse(port: int | None, no_open: bool, store: str | None) -> None:
    """Look through a whole store in a browser.

    It serves only those on this machine who have the link that it prints, changes nothing in the store, and runs
    until Ctrl-C.
    """
    import threading
    import webbrowser

    from observerbench.browser.processes import start_fork_server

    start_fork_server()  # first, so that it does its imports while this process does
    from observerbench.browser.server import serve

    def announce(link: str, launcher: Path) -> None:
        click.echo(link)
        say("Open this link in a browser. Whoever has it can read the store. Ctrl-C stops the server.")
        if not no_open:  # some browsers do not return until they are closed
            threading.Thread(target=webbrowser.open, args=[launcher.as_uri()], daemon=True).start()

    serve(store, port=port, options=options.given_replay(), announce=announce)
