"""Draws edged's leads as an SVG, in colours that can be read on a white page and on a black one."""

import math
from collections.abc import Iterator
from html import escape

from benchmarks.serving.contract import FORMS
from benchmarks.serving.results import Run, Spread

_INK = "#767d87"
_COLOURS = dict(zip(FORMS, ("#c9822b", "#3b87de"), strict=True))
_WIDTH, _TOP, _BOTTOM = 780, 54, 26
_LEFT, _RIGHT = 375, 735  # of the axis
_BAR, _GAP = 12, 9
_TICKS = (0.25, 0.5, 1, 2, 4)  # on a scale of ratios, so that half and double are equally long


def draw(run: Run) -> str:
    marks: list[str] = []
    y = _TOP
    for line in run.of_kind("cell"):
        if leads := {form: lead for form in FORMS if (lead := line.lead(form))}:
            marks.append(_text(_LEFT - 45, y + len(leads) * _BAR / 2, line.row.title, "end"))
            for form, lead in leads.items():
                marks += _bar(y, lead, _COLOURS[form])
                y += _BAR
            y += _GAP
    height = y + _BOTTOM
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" '
        f'viewBox="0 0 {_WIDTH} {height}" font-family="sans-serif" font-size="12" fill="{_INK}">'
    )
    return "\n".join([opening, *_legend(), *_axis(y), *marks, "</svg>\n"])


def _x(ratio: float) -> float:
    """A ratio off the scale stops at its end."""
    least, most = _TICKS[0], _TICKS[-1]
    return round(_LEFT + (_RIGHT - _LEFT) * math.log(min(max(ratio, least), most) / least, most / least), 1)


def _text(x: float, middle: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:g}" y="{middle + 4:g}" text-anchor="{anchor}">{escape(words)}</text>'


def _box(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x:g}" y="{y:g}" width="{width:g}" height="{_BAR - 2}" fill="{colour}"/>'


def _legend() -> Iterator[str]:
    yield _text(_x(1), 12, "How many times better edged is; left of 1, it loses", "middle")
    for x, (form, colour) in zip((_LEFT, _x(1) + 15), _COLOURS.items(), strict=True):
        yield _box(x, 28, 10, colour)
        yield _text(x + 15, 33, f"than the best {form} peer")


def _axis(bottom: float) -> Iterator[str]:
    for tick in _TICKS:
        opacity = 1 if tick == 1 else 0.25
        yield f'<path d="M{_x(tick):g} {_TOP - 6}V{bottom}" stroke="{_INK}" opacity="{opacity}"/>'
        yield _text(_x(tick), bottom + 11, f"{tick:g}", "middle")


def _bar(y: float, lead: Spread, colour: str) -> Iterator[str]:
    left, right = sorted((_x(1), _x(lead.middle)))
    least, most, middle = _x(lead.least), _x(lead.most), y + _BAR / 2
    yield _box(left, y + 1, right - left, colour)
    yield f'<path d="M{least:g} {middle:g}H{most:g}" stroke="{_INK}" stroke-width="1.5"/>'
    x, anchor = (most + 4, "start") if lead.middle >= 1 else (least - 4, "end")
    yield _text(x, middle, f"{lead.middle:.2f}", anchor)
