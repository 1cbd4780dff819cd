"""The README's chart, as SVG: cost against a Goal's age, and our place beside the others."""

import math
from html import escape

from benchmarks.tables import SYSTEMS, number

PANEL_WIDTH, PANEL_HEIGHT = 410, 180
OURS, OTHERS, FAINT = "#0969da", "#8c959f", "#59636e"
_BARS_LEFT, _LONGEST_BAR = 125, 215


def draw(figures):
    scale = figures.scale
    renewals = {label: figures.get("renewal", system) for system, label in SYSTEMS.items()}
    drains = {label: figures.drain(system, 1) for system, label in SYSTEMS.items()}
    size = scale.sizes[:2][-1]
    beside_loopx = {
        f"{tool}, {how}": figures.get("writes", f"{job}/{size}", tool.lower(), "median_ms")
        for tool in ("Ours", "LoopX")
        for job, how in (("command", "command"), ("renew", "in process"))
    }
    time, rate = "In ms. Shorter is better.", "Tasks a second. Longer is better."
    panels = [
        _line(
            "A Goal's age, on SQLite",
            "Add, acquire and complete, in ms, by finished Todos.",
            {age: figures.get("age", f"lives/{age}") for age in scale.ages},
        ),
        _bars(f"A renewal beside LoopX, at {size}", time, beside_loopx, best_is_largest=False),
        _bars("A renewal beside etcd and Absurd", time, renewals, best_is_largest=False),
        _bars(f"Draining {scale.backlog:,} tasks with one process", rate, drains),
    ]
    width, height = 2 * PANEL_WIDTH, 2 * PANEL_HEIGHT
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" '
        'font-family="sans-serif" font-size="12" fill="#1f2328">',
        f'<rect width="{width}" height="{height}" rx="6" fill="#fff"/>',
    ]
    for index, panel in enumerate(panels):
        corner = f"{index % 2 * PANEL_WIDTH + 16} {index // 2 * PANEL_HEIGHT}"
        parts += [f'<g transform="translate({corner})">', *panel, "</g>"]
    return "\n".join([*parts, "</svg>\n"])


def _bars(title, unit, values, best_is_largest=True):
    yield from _heading(title, unit)
    ranked = sorted(values, key=values.get, reverse=best_is_largest)
    for index, label in enumerate(ranked):
        top, width = 58 + 23 * index, _LONGEST_BAR * values[label] / max(values.values())
        colour = OURS if label.startswith("Ours") else OTHERS
        yield _text(0, top + 12, label)
        yield f'<rect x="{_BARS_LEFT}" y="{top}" width="{width:.1f}" height="16" fill="{colour}"/>'
        yield _text(_BARS_LEFT + width + 5, top + 12, number(values[label]))


def _line(title, unit, values):
    """Ages are on a logarithmic axis, and times on one that starts at zero."""
    yield from _heading(title, unit)
    left, right, top, bottom = 35, 335, 78, 150
    youngest, *_, oldest = values
    points = {
        age: (
            left + (right - left) * math.log(age / youngest, oldest / youngest),
            bottom - (bottom - top) * value / max(values.values()),
        )
        for age, value in values.items()
    }
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points.values())
    yield f'<path d="M{left - 22} {bottom}H{right + 25}" stroke="{OTHERS}"/>'
    yield _text(0, bottom + 4, "0", f'fill="{FAINT}"')
    yield f'<polyline points="{path}" fill="none" stroke="{OURS}" stroke-width="2"/>'
    for age, (x, y) in points.items():
        yield f'<circle cx="{x:.1f}" cy="{y:.1f}" r="4" fill="{OURS}"/>'
        yield _text(x, y - 9, number(values[age]), 'text-anchor="middle"')
        yield _text(x, bottom + 16, f"{age:,}", f'text-anchor="middle" fill="{FAINT}"')


def _heading(title, unit):
    yield _text(0, 27, title, 'font-size="14" font-weight="bold"')
    yield _text(0, 45, unit, f'fill="{FAINT}"')


def _text(x, y, words, style=""):
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{escape(words, quote=False)}</text>'
