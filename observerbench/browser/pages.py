"""The HTML, styles and scripts that the server gives."""

import html
import shlex
from importlib.resources import files
from string import Template
from typing import Any

from observerbench.viewer import templates

_ASSETS = files("observerbench.browser") / "assets"
_VIEWS = {"/": "runs", "/curves": "curves", "/episodes": "episodes", "/pair": "pair"}
_TITLES = {"runs": "Runs", "curves": "Learning curves", "episodes": "Episodes", "pair": "Side by side"}
_SCRIPT = '<script type="module" src="/assets/{}.js"></script>'


def fixed_files(store: str) -> dict[str, tuple[str, str]]:
    """By address, the text and its type."""
    shared = templates.asset(*templates.SHARED_SCRIPTS) + _asset("client.js")
    scripts = {view: shared + _asset(f"{view}.js") for view in _VIEWS.values()}
    scripts["curves"] = shared + _asset("chart.js", "curves.js")
    scripts["episode"] = templates.asset(*templates.EPISODE_SCRIPTS) + _asset("client.js", "served.js")
    styles = {
        "lists": templates.asset("base.css") + _asset("nav.css", "lists.css"),
        "episode": templates.asset("base.css", "page.css") + _asset("nav.css", "framed.css"),
    }
    return {
        **{path: (_view_page(view, store), "text/html") for path, view in _VIEWS.items()},
        **{f"/assets/{name}.js": (text, "text/javascript") for name, text in scripts.items()},
        **{f"/assets/{name}.css": (text, "text/css") for name, text in styles.items()},
    }


def served_episode_page(about: dict[str, Any], store: str) -> str:
    style = '<link rel="stylesheet" href="/assets/episode.css">'
    nav = _nav(store) + _asset("neighbours.html")
    return "".join(templates.episode_page(about, style=style, script=_SCRIPT.format("episode"), nav=nav))


def failure_page(message: str) -> str:
    body = f'<p id="refusal" class="notice" role="alert">{html.escape(message)}</p>'
    return Template(_asset("shell.html")).substitute(title="Cannot show this", nav=_nav(""), body=body, script="")


def _view_page(view: str, store: str) -> str:
    body = Template(_asset(f"{view}.html")).substitute(controls=templates.asset("controls.html"))
    shell = Template(_asset("shell.html"))
    return shell.substitute(title=_TITLES[view], nav=_nav(store), body=body, script=_SCRIPT.format(view))


def _nav(store: str) -> str:
    return Template(_asset("nav.html")).substitute(store=html.escape(store), word=html.escape(shlex.quote(store)))


def _asset(*names: str) -> str:
    return "".join((_ASSETS / name).read_text(encoding="utf-8") for name in names)
