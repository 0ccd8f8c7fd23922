"""The HTML, styles and scripts that the server gives."""

import html
import shlex
from importlib.resources import files
from string import Template
from typing import Any

from observerbench.pictures import templates

_ASSETS = files("observerbench.browser") / "assets"
_VIEWS = {"": "runs", "curves": "curves", "episodes": "episodes", "pair": "pair"}
_TITLES = {"runs": "Runs", "curves": "Learning curves", "episodes": "Episodes", "pair": "Side by side"}
_SCRIPT = '<script type="module" src="{home}assets/{name}.js"></script>'


def fixed_files(store: str, home: str) -> dict[str, tuple[str, str]]:
    """Return the text and type of each file that never changes, by its path below `home`."""
    shared = templates.asset(*templates.SHARED_SCRIPTS) + _asset("client.js")
    scripts = {view: shared + _asset(f"{view}.js") for view in _VIEWS.values()}
    scripts["curves"] = shared + _asset("chart.js", "curves.js")
    scripts["episode"] = templates.asset(*templates.EPISODE_SCRIPTS) + _asset("client.js", "served.js")
    styles = {
        "lists": templates.asset("base.css") + _asset("nav.css", "lists.css"),
        "episode": templates.asset("base.css", "page.css") + _asset("nav.css", "framed.css"),
    }
    return {
        **{path: (_view_page(view, store, home), "text/html") for path, view in _VIEWS.items()},
        **{f"assets/{name}.js": (text, "text/javascript") for name, text in scripts.items()},
        **{f"assets/{name}.css": (text, "text/css") for name, text in styles.items()},
    }


def served_episode_page(about: dict[str, Any], store: str, home: str) -> str:
    style = f'<link rel="stylesheet" href="{home}assets/episode.css">'
    nav = _nav(store, home) + Template(_asset("neighbours.html")).substitute(home=home)
    script = _SCRIPT.format(home=home, name="episode")
    return "".join(templates.episode_page(about, style=style, script=script, nav=nav))


def failure_page(message: str, home: str) -> str:
    body = f'<p id="refusal" class="notice" role="alert">{html.escape(message)}</p>'
    shell = Template(_asset("shell.html"))
    return shell.substitute(title="Cannot show this", home=home, nav=_nav("", home), body=body, script="")


def forwarding_page(address: str) -> str:
    """Return a page that sends the browser on to `address` at once."""
    return Template(_asset("forward.html")).substitute(address=html.escape(address))


def _view_page(view: str, store: str, home: str) -> str:
    body = Template(_asset(f"{view}.html")).substitute(home=home, controls=templates.asset("controls.html"))
    shell, script = Template(_asset("shell.html")), _SCRIPT.format(home=home, name=view)
    return shell.substitute(title=_TITLES[view], home=home, nav=_nav(store, home), body=body, script=script)


def _nav(store: str, home: str) -> str:
    nav = Template(_asset("nav.html"))
    return nav.substitute(home=home, store=html.escape(store), word=html.escape(shlex.quote(store)))


def _asset(*names: str) -> str:
    return "".join((_ASSETS / name).read_text(encoding="utf-8") for name in names)
