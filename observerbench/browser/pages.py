"""The HTML, styles and scripts that the server gives."""

import html
import shlex
from importlib.metadata import distribution
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

from observerbench.pictures import templates

_ASSETS = files("observerbench.browser") / "assets"
_VIEWS = {"": "workspace", "runs": "runs", "episodes": "episodes", "pair": "pair"}
_TITLES = {"workspace": "Charts", "runs": "Runs", "episodes": "Episodes", "pair": "Side by side"}
_SCRIPTS_BEFORE = {
    "workspace": ("filter.js", "colours.js", "run_list.js", "plot.js", "chart.js", "being_played.js"),
    "runs": ("filter.js",),
}
_SCRIPT = '<script type="module" src="{home}assets/{name}.js"></script>'


def fixed_files(store: str, home: str) -> dict[str, tuple[str, str]]:
    """Return the text and type of each file that never changes, by its path below `home`."""
    shared = templates.asset(*templates.SHARED_SCRIPTS) + _asset("client.js")
    scripts = {view: shared + _asset(*_SCRIPTS_BEFORE.get(view, ()), f"{view}.js") for view in _VIEWS.values()}
    scripts["episode"] = templates.asset(*templates.EPISODE_SCRIPTS) + _asset("client.js", "served.js")
    styles = {
        "lists": templates.asset("base.css") + _asset("nav.css", "lists.css", "workspace.css"),
        "episode": templates.asset("base.css", "page.css") + _asset("nav.css", "framed.css"),
    }
    return {
        **{path: (_view_page(view, store, home), "text/html") for path, view in _VIEWS.items()},
        **{f"assets/{name}.js": (text, "text/javascript") for name, text in scripts.items()},
        **{f"assets/{name}.css": (text, "text/css") for name, text in styles.items()},
    }


def chart_library() -> dict[str, bytes]:
    """Return the scripts of BokehJS, from Bokeh's own package, by their paths below `home`."""
    return {path: file.read_bytes() for path, file in _chart_library_files().items()}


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
    if view == "workspace":
        script += "".join(f'<script defer src="{home}{path}"></script>' for path in _chart_library_files())
    return shell.substitute(title=_TITLES[view], home=home, nav=_nav(store, home), body=body, script=script)


def _chart_library_files() -> dict[str, Path]:
    """Find BokehJS's files without importing Bokeh, which takes a second."""
    bokeh = distribution("bokeh")
    return {
        f"assets/{bokeh.version}/{name}": Path(str(bokeh.locate_file(f"bokeh/server/static/js/{name}")))
        for name in ("bokeh.min.js", "bokeh-api.min.js")
    }


def _nav(store: str, home: str) -> str:
    nav = Template(_asset("nav.html"))
    return nav.substitute(home=home, store=html.escape(store), word=html.escape(shlex.quote(store)))


def _asset(*names: str) -> str:
    return "".join((_ASSETS / name).read_text(encoding="utf-8") for name in names)
