"""The parts of a notebook's displays, as HTML with no script, no style sheet and nothing to fetch.

Every function escapes the text that it is given. Colours follow the notebook's own, so a dark theme works too.
"""

import base64
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

import numpy as np
from numpy.typing import NDArray

from observerbench.inspection.png import png
from observerbench.plots import colour
from observerbench.schemas.text import shortened


class Html(str):
    """Markup that these functions made, and that is not escaped again."""


ChartPoint = tuple[float, float]

_MOST_CHARACTERS = 200
_MOST_FACTS = 100
_WIDTH, _HEIGHT, _LEFT, _BOTTOM = 300, 120, 52, 16
_CELL = 'style="text-align:left;padding:2px 12px 2px 0;vertical-align:middle"'


def card(title: str, subtitle: str, parts: Iterable[Html]) -> str:
    frame = "font:13px/1.5 sans-serif;border:1px solid #8885;border-radius:6px;padding:10px 14px;max-width:1000px"
    heading = f'<b style="font-size:15px">{_text(title)}</b> <span style="opacity:.7">{_text(subtitle)}</span>'
    return f'<div style="{frame}">{heading}{"".join(parts)}</div>'


def remark(text: str) -> Html:
    return Html(f'<div style="opacity:.75;margin-top:6px">{_escaped(text)}</div>')


def side_by_side(parts: Iterable[Html]) -> Html:
    return Html(f'<div style="display:flex;flex-wrap:wrap;gap:6px 14px;margin-top:8px">{"".join(parts)}</div>')


def facts(named: Mapping[str, Any]) -> Html:
    """Show each value under its name, and leave out those that are None."""
    return side_by_side(
        Html(f'<div style="margin-right:10px"><div style="opacity:.7">{_text(name)}</div><b>{_text(value)}</b></div>')
        for name, value in named.items()
        if value is not None
    )


def table(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> Html:
    head = "".join(f"<th {_CELL}>{_text(name)}</th>" for name in columns)
    body = "".join(f"<tr>{''.join(f'<td {_CELL}>{_text(cell)}</td>' for cell in row)}</tr>" for row in rows)
    return Html(f'<table style="margin:8px 0 0"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>')


def folded(title: str, named: Mapping[str, Any] | None) -> Html:
    """Show settings behind a click."""
    if not named:
        return Html()
    shown = table(["name", "value"], list(named.items())[:_MOST_FACTS])
    more = remark(f"And {len(named) - _MOST_FACTS:,} more.") if len(named) > _MOST_FACTS else ""
    summary = f'<summary style="cursor:pointer">{_text(title)} ({len(named):,})</summary>'
    return Html(f'<details style="margin-top:6px">{summary}{shown}{more}</details>')


def chart(title: str, lines: Mapping[str, Sequence[ChartPoint]]) -> Html:
    """Draw lines of finite points on common axes. They are named, unless the title is the name of the only one."""
    if not (points := [point for line in lines.values() for point in line]):
        return Html()
    (left, right), (low, high) = ((min(values), max(values)) for values in zip(*points, strict=True))
    marks = [f'<path d="M{_LEFT} 0V{_HEIGHT - _BOTTOM}H{_WIDTH}" fill="none" stroke="#8888"/>']
    for index, line in enumerate(lines.values()):
        xs = [_scaled(x, left, right, _LEFT + 3, _WIDTH - 3) for x, _ in line]
        ys = [_scaled(y, low, high, _HEIGHT - _BOTTOM - 4, 4) for _, y in line]
        path = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True))
        marks.append(f'<polyline points="{path}" fill="none" stroke="{colour(index)}" stroke-width="1.5"/>')
        marks += [_dot(x, y, index) for x, y in zip(xs, ys, strict=True) if len(line) <= 20]
    marks += [_label(_LEFT - 4, 10, "end", high), _label(_LEFT - 4, _HEIGHT - _BOTTOM, "end", low)]
    marks += [_label(_LEFT, _HEIGHT - 3, "start", left), _label(_WIDTH, _HEIGHT - 3, "end", right)]
    names = [f' <span style="color:{colour(index)}">■</span>&nbsp;{_text(name)}' for index, name in enumerate(lines)]
    caption = _text(title) + ("<br>" + "".join(names) if list(lines) != [title] else "")
    return Html(f'<div style="width:{_WIDTH}px;overflow-wrap:anywhere">{caption}{_svg(_WIDTH, _HEIGHT, marks)}</div>')


def interval_bar(index: int, middle: float | None, bounds: Sequence[float | None], scale: ChartPoint) -> Html:
    """Draw an estimate and its interval in the colour of that index, on an axis that spans `scale`."""
    marks = ['<path d="M0 8H160" stroke="#8884"/>']
    ends = [_scaled(bound, *scale, 4, 156) for bound in bounds if is_finite(bound) and bound is not None]
    if len(ends) == 2:
        marks.append(f'<path d="M{ends[0]:.1f} 8H{ends[1]:.1f}" stroke="{colour(index)}" stroke-width="2"/>')
    if middle is not None and is_finite(middle):
        marks.append(_dot(_scaled(middle, *scale, 4, 156), 8, index, radius=4))
    return _svg(160, 16, marks)


def picture(caption: str, pixels: NDArray[np.uint8]) -> Html:
    """Show an RGB screen above its caption."""
    source = "data:image/png;base64," + base64.b64encode(png(pixels)).decode()
    return Html(
        f'<div><img src="{source}" alt="{escape(caption)}" style="display:block;margin:0">{_text(caption)}</div>'
    )


def is_finite(value: float | None) -> bool:
    return value is not None and math.isfinite(value)


def number(value: float) -> str:
    return format(value, ",.0f" if 1e3 <= abs(value) < 1e12 else ".4g")


def _text(value: Any) -> str:
    if isinstance(value, Html):
        return value
    if isinstance(value, float):
        value = number(value)
    elif type(value) is int:
        value = f"{value:,}"
    text = "" if value is None else value if isinstance(value, str) else json.dumps(value, default=str)
    return _escaped(shortened(text, _MOST_CHARACTERS))


def _escaped(text: str) -> str:
    # Notebooks would typeset what is between two dollar signs, unless an element parts them.
    return escape(text).replace("$", "<span>$</span>")


def _scaled(value: float, low: float, high: float, start: float, end: float) -> float:
    share = 0.5 if high == low else (value / 2 - low / 2) / (high / 2 - low / 2 or 1)  # halves cannot overflow
    return start + share * (end - start)


def _dot(x: float, y: float, index: int, radius: int = 2) -> str:
    return f'<circle cx="{x:.1f}" cy="{y:.1f}" r="{radius}" fill="{colour(index)}"/>'


def _label(x: int, y: int, anchor: str, value: float) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" font-size="10" fill="currentColor">{number(value)}</text>'


def _svg(width: int, height: int, marks: Iterable[str]) -> Html:
    return Html(f'<svg width="{width}" height="{height}" style="display:block">{"".join(marks)}</svg>')
