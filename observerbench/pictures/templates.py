"""The HTML, styles and scripts of an episode's page, whether it is saved or served."""

import html
from importlib.resources import files
from string import Template
from typing import Any, NamedTuple

from observerbench.pictures.wire import to_json

_ASSETS = files("observerbench.pictures") / "assets"
# Scripts share one scope, and each may use those before it.
SHARED_SCRIPTS = ("text.js", "player.js")
EPISODE_SCRIPTS = (
    *SHARED_SCRIPTS,
    *("data.js", "screen.js", "timeline.js", "series.js", "panels.js", "values.js", "about.js", "episode.js"),
)


class Page(NamedTuple):
    """A page's HTML in two parts. A saved page's blocks of data go between them."""

    head: str
    tail: str


def asset(*names: str) -> str:
    return "\n".join((_ASSETS / name).read_text(encoding="utf-8") for name in names)


def episode_page(about: dict[str, Any], *, style: str, script: str, nav: str = "") -> Page:
    """Fill in the template of an episode's page. `style`, `script` and `nav` are markup."""
    title = html.escape(f"{about['game']} · {about['policy']} · {about['episode_id']}")
    head, tail = asset("page.html").split("<!-- episode -->")
    return Page(
        Template(head).substitute(title=title, style=style, nav=nav, controls=asset("controls.html")),
        Template(tail).substitute(about=to_json(about), script=script),
    )
