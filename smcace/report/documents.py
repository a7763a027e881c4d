"""Whole documents from tables and sentences: LaTeX floats, and a page that holds its figures."""

import base64
import io
import re
from collections.abc import Callable, Sequence
from html import escape
from typing import Any

import pandas as pd

from smcace.report.latex import latex
from smcace.report.summary import Table

_STYLE = """
body { font: 16px/1.5 Georgia, serif; color: #111; background: #fff; max-width: 54em;
       margin: 2em auto; padding: 0 1em; overflow-wrap: break-word }
h2 { font-size: 1.2em; margin-top: 2em }
.wide { overflow-x: auto }
table { border-collapse: collapse; margin: 1em 0; font: 14px/1.4 system-ui, sans-serif;
        border-top: 2px solid; border-bottom: 2px solid; font-variant-numeric: tabular-nums }
caption { text-align: left; font-weight: bold; padding-bottom: .3em }
th, td { padding: .15em .8em; text-align: right }
td { white-space: nowrap }
thead th { border-bottom: 1px solid }
tbody th { text-align: left; font-weight: normal; white-space: pre-wrap }
figure { margin: 1.5em 0 }
img { max-width: 100% }
figcaption, .small { font-size: .85em; color: #444 }
"""


class Page:
    """An HTML page that loads nothing from elsewhere. All text that is added to it stays text."""

    def __init__(self, title: str) -> None:
        self._title, self._blocks = escape(title), list[str]()

    def section(self, title: str) -> None:
        self._blocks.append(f"<h2>{escape(title)}</h2>")

    def add(self, *parts: Table | str) -> None:
        """Add tables, and text in which a line that starts with a dash is an item of a list."""
        for part in filter(None, parts):
            if isinstance(part, Table):
                self._blocks.append(_table(part))
                continue
            first, *items = part.split("\n- ")
            self._blocks.append(f"<p>{escape(first)}</p>" if first else "")
            if items:
                self._blocks.append(f"<ul>{''.join(f'<li>{escape(i)}</li>' for i in items)}</ul>")

    def small(self, text: str) -> None:
        self._blocks.append(f'<p class="small">{escape(text)}</p>')

    def figure(
        self, plot: Callable[[], Any], caption: str, data: pd.DataFrame | None = None
    ) -> None:
        """Add what ``plot`` draws, and behind it any ``data`` for those who cannot see it."""
        from smcace.report import plots

        with io.BytesIO() as image:
            plots.export(plot, image)
            source = base64.b64encode(image.getvalue()).decode()
        self._blocks.append(
            f'<figure><img alt="{escape(caption)}" src="data:image/svg+xml;base64,{source}">'
            f"<figcaption>{escape(caption)}.</figcaption></figure>"
        )
        if data is not None:
            table = _table(Table("", data))
            self._blocks.append(f"<details><summary>The same as a table</summary>{table}</details>")

    def html(self) -> str:
        head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        return (
            f'<!DOCTYPE html>\n<html lang="en"><head>{head}<title>{self._title}</title>'
            f"<style>{_STYLE}</style></head>\n<body><h1>{self._title}</h1>\n"
            + "\n".join(self._blocks)
            + "\n</body></html>\n"
        )


def _table(table: Table) -> str:
    (header, *rows), _ = table.cells()
    head = "".join(f"<th>{escape(cell)}</th>" for cell in header)
    body = "\n".join(
        f'<tr><th scope="row">{escape(label)}</th>'
        + "".join(f"<td>{escape(cell)}</td>" for cell in cells)
        + "</tr>"
        for label, *cells in rows
    )
    caption = f"<caption>{escape(table.title)}</caption>" if table.title else ""
    inside = f"{caption}<thead><tr>{head}</tr></thead><tbody>\n{body}</tbody>"
    return f'<div class="wide"><table>{inside}</table></div>'


def floats(
    panels: Sequence[pd.DataFrame],
    caption: str,
    label: str,
    notes: Sequence[str],
    is_ruled: Callable[[str], bool] = lambda _: False,
) -> str:
    """Return a LaTeX table for each panel of text, with a rule above some rows."""
    if not re.fullmatch(r"[A-Za-z0-9:._-]+", label):
        raise ValueError(f"label may hold letters, digits and : . _ - only; got {label!r}.")
    blocks = []
    for i, panel in enumerate(panels):
        title = latex(_one_line(caption)) + (" (continued)" if i else "")
        note = (
            rf"See the notes to Table~\ref{{{label}}}." if i else latex(_one_line(" ".join(notes)))
        )
        header = map(_heading, panel.columns)
        lines = [
            r"\begin{table}[htbp]\centering\footnotesize\setlength{\tabcolsep}{3pt}",
            rf"\caption{{{title}}}" + ("" if i else rf"\label{{{label}}}"),
            r"\medskip",
            rf"\begin{{tabular}}{{l{'c' * panel.shape[1]}}}",
            r"\toprule",
            " & ".join(["", *header]) + r" \\",
            r"\midrule",
        ]
        for name, cells in panel.iterrows():
            if is_ruled(name):
                lines.append(r"\midrule")
            stub = (r"\quad " if name.startswith(" ") else "") + latex(_one_line(name))
            figures = (re.sub(r"-(?=\d)", "$-$", latex(cell)) for cell in cells)
            lines.append(" & ".join([stub, *figures]) + r" \\")
        lines += [r"\bottomrule", r"\end{tabular}\par\smallskip"]
        lines += [rf"\parbox{{\linewidth}}{{\scriptsize\textit{{Notes.}} {note}}}", r"\end{table}"]
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks) + "\n"


def notes_to(label: str, sentences: Sequence[str]) -> str:
    """Return a LaTeX list of further notes to a table, which may run over a page."""
    items = [rf"\item {latex(_one_line(sentence))}" for sentence in sentences]
    title = rf"\noindent\textit{{Further notes to Table~\ref{{{label}}}.}}"
    return "\n".join([r"{\footnotesize", title, r"\begin{itemize}", *items, r"\end{itemize}}", ""])


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _heading(name: str) -> str:
    """Return a column's name, in a box that breaks it over lines if it is long."""
    text = latex(_one_line(name))
    if len(name) <= 12:
        return text
    breakable = text.replace(r"\_", r"\_\allowbreak{}")
    return rf"\parbox[b]{{7.5em}}{{\centering {breakable}}}"
