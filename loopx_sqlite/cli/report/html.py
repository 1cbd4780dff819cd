"""HTML in which everything is escaped unless it was built here."""

from collections.abc import Iterable, Sequence
from html import escape

from loopx_sqlite.cli.base import printable
from loopx_sqlite.cli.db.words import clipped

_LONGEST_TEXT = 2000


class Html(str):
    """Markup, as opposed to text."""


def join(parts: Iterable[object]) -> Html:
    return Html("".join(p if isinstance(p, Html) else _text(p) for p in parts if p is not None))


def tag(name: str, /, *children: object, **attributes: object) -> Html:
    """`tag("p.note", "text", aria_label="x")`: classes follow the name."""
    name, *classes = name.split(".")
    if classes:
        attributes["class"] = " ".join(classes)
    given = "".join(f' {k.replace("_", "-")}="{_text(v)}"' for k, v in attributes.items())
    return Html(f"<{name}{given}>{join(children)}</{name}>")


def grid(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> Html:
    head = tag("thead", tag("tr", *(tag("th", heading) for heading in headings)))

    def cells(row: Sequence[object]) -> Iterable[Html]:
        # On a narrow screen a row is a list, in which each cell shows its heading.
        return (tag("td", c, data_heading=h) for h, c in zip(headings, row, strict=True))

    body = tag("tbody", *(tag("tr", *cells(row)) for row in rows))
    return tag("div.scroll", tag("table", head, body))


def _text(value: object) -> str:
    return escape(printable(clipped(str(value), _LONGEST_TEXT)))
