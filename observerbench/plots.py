"""The one place that imports Matplotlib. Figures are drawn without a display, and touch no global state."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

from observerbench.schemas.errors import needs_extra

# Okabe and Ito's palette, which stays distinct with colour blindness.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
_INK, _FAINT = "#3b4453", "#e3e7ee"
_STYLE: Any = {
    "font.size": 9.5,
    "text.color": _INK,
    "text.parse_math": False,  # a dollar sign in a user's name stays a dollar sign
    "text.usetex": False,
    "axes.labelcolor": _INK,
    "axes.edgecolor": _FAINT,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": _FAINT,
    "xtick.color": _INK,
    "ytick.color": _INK,
    "legend.frameon": False,
    "svg.fonttype": "none",  # the browser draws the text, in any script
    "svg.hashsalt": "observerbench",
}


def colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


@contextmanager
def new_figure(width: float, height: float) -> Iterator[Any]:
    """Yield a figure of so many inches. Draw and `render` it inside the block, where the style holds."""
    with needs_extra("view", "A plot"):
        from matplotlib import rc_context
        from matplotlib.figure import Figure

    with rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield Figure((width, height), layout="constrained")


def render(figure: Any, form: Literal["svg", "png"]) -> bytes:
    data = io.BytesIO()
    figure.savefig(data, format=form, dpi=150, metadata={"Date": None} if form == "svg" else None)
    return data.getvalue()
