"""A self-contained HTML page of tables and pictures."""

from collections.abc import Iterable
from html import escape
from typing import NamedTuple

from jaxlm.files.writing import replacing
from jaxlm.text.reading import FilePath

_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62em; margin: 2em auto; padding: 0 1em; color: #222 }
table { border-collapse: collapse } img { max-width: 100%; max-height: 64em }
th, td { padding: .15em 1.5em .15em 0; text-align: left; border-bottom: 1px solid #e4e4e4 }
td { overflow-wrap: anywhere }
td:first-child { min-width: 7em }
</style>
"""


Rows = list[tuple[str, ...]]


class Section(NamedTuple):
    title: str
    note: str = ""
    rows: Rows | None = None  # a table, whose first row is its heading unless the section has no title
    image: str | None = None  # a data: URI


def _table(rows: Rows, headed: bool) -> str:
    def row(cells: tuple[str, ...], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>\n"

    body = "".join(row(cells, "th" if headed and not n else "td") for n, cells in enumerate(rows))
    return f"<table>{body}</table>"


def write_page(path: FilePath, title: str, sections: Iterable[Section]) -> None:
    parts = [_HEAD, f"<title>{escape(title)}</title><h1>{escape(title)}</h1>"]
    for heading, note, rows, image in sections:
        parts += [f"<h2>{escape(heading)}</h2>"] * bool(heading) + [f"<p>{escape(note)}</p>"] * bool(note)
        if rows is not None:
            parts.append(_table(rows, bool(heading)))
        if image is not None:
            parts.append(f'<img alt="{escape(heading)}" src="{image}">')
    with replacing(path) as file:
        file.write("\n".join([*parts, "</html>\n"]).encode())
