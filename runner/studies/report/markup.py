"""The pieces of our HTML pages, which have no scripts and nothing to fetch."""

from __future__ import annotations

import html
from base64 import b64encode

from runner.core.findings import printable

HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2127; background: white;
       max-width: 1160px; margin: 2rem auto; padding: 0 1.25rem; overflow-wrap: break-word }
h1 { font-size: 1.6rem; margin-bottom: 0 }
h2 { font-size: 1.15rem; margin: 2rem 0 .5rem; padding-top: 1rem; border-top: 1px solid #d5d9de }
p, summary { color: #505a66; margin: .4rem 0 }
a { color: #0065a0; margin-right: 1rem }
.warning { color: inherit; background: #fff6e0; border-left: 4px solid #e69f00;
           padding: .4rem .8rem }
.table { overflow-x: auto; margin: .5rem 0 1rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25rem 1.75rem .25rem 0; text-align: left; border-bottom: 1px solid #e8eaed }
th { font-size: .85rem; color: #505a66 }
.figures :is(th, td):not(:first-child) { text-align: right; white-space: nowrap }
.charts { display: grid; grid-template-columns: 1fr 1fr; gap: .5rem 2rem; align-items: start }
.charts img { width: 100% }
.charts :is(.curves, .x) { grid-row: span 2 }
.charts figure { margin: 0 0 1rem }
figcaption { font-size: .85rem; color: #505a66 }
figcaption a { margin: 0 0 0 .4rem }
h3 { font-size: 1rem; margin: 1.5rem 0 .25rem }
@media (max-width: 800px) { .charts { display: block } }
</style>
"""


def beginning(title: str) -> list[str]:
    return [HEAD, f"<title>{text(title)}</title>", f"<h1>{text(title)}</h1>"]


def warning(words: str) -> str:
    return f'<p class="warning">{text(words)}</p>'


def image(svg: bytes, description: str, css_class: str = "") -> str:
    source = f"data:image/svg+xml;base64,{b64encode(svg).decode()}"
    return f'<img class="{css_class}" alt="{text(description)}" src="{source}">'


def table(rows: list[list[str]], css_class: str = "") -> str:
    """An HTML table whose first row is its header."""
    lines = [
        "".join(f"<td>{text(cell)}</td>" if n else f"<th>{text(cell)}</th>" for cell in row)
        for n, row in enumerate(rows)
    ]
    body = "\n".join(f"<tr>{line}</tr>" for line in lines)
    return f'<div class="table {css_class}"><table>{body}</table></div>' if rows else ""


def text(value: str) -> str:
    """Users' text, made safe for HTML."""
    return html.escape(printable(value))
