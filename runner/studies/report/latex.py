"""A study's tables for LaTeX's booktabs, in a file that can be compiled or be \\input."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator

from runner.core.findings import printable
from runner.studies.report import tables
from runner.studies.report.drawing import file_stems
from runner.studies.report.study import Study

HEAD = r"""% Compile this file, \input it, or copy a table. The tables need booktabs.
% \reportchar{CHARACTER}{CODE} is the character if the document can set it, and else its code.
\providecommand{\reportchar}[2]{\ifdefined\Umathchar#1\else
  \ifcsname u8:\detokenize{#1}\endcsname#1\else[U+#2]\allowbreak\fi\fi}
% \reportfit{TABLE} shrinks one that is wider than the text, if the document has loaded graphicx.
\providecommand{\reportfit}[1]{\sbox0{#1}\ifdefined\resizebox
  \ifdim\wd0>\linewidth\resizebox{\linewidth}{!}{#1}\else#1\fi\else#1\fi}
\expandafter\ifx\csname @nodocument\endcsname\relax % inside a document already
  \def\reportbegin{}\def\reportend{}
\else
  \def\reportbegin{\documentclass{article}\usepackage[T1]{fontenc}\usepackage{booktabs,graphicx}
    \usepackage[margin=15mm]{geometry}\begin{document}}
  \def\reportend{\end{document}}
\fi
\reportbegin
"""
SPECIAL = {character: f"\\{character}" for character in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",  # babel makes it a command
    # Braced, or at the start of a row they would be arguments of the line break before it.
    "[": "{[}",
    "*": "{*}",
}
# The letters that LaTeX's mathematics has by their names.
GREEK = dict.fromkeys("αβγδεζηθικμνξπρστυφχψωΓΔΘΞΠΣΥΦΨΩ", "") | {"λ": "lambda", "Λ": "Lambda"}
LONGEST_LABEL = 32  # characters; a column with longer ones wraps
MOST_ROWS = 32  # of one table, which must fit a page


def render(study: Study) -> str:
    parts, evaluation = [HEAD], study.options.evaluation
    where = f" in the evaluation {evaluation}" if evaluation else ""
    figures = f"{where}: mean over seeds, with its {study.interval}"
    against = study.baselines and f"; differences are from {study.labels(study.baselines.name)}"
    names = [f"{evaluation} {tag}" if evaluation else tag for tag in (*study.shown, "constraints")]
    *stems, last_stem = file_stems(names)
    for tag, stem in zip(study.shown, stems, strict=True):
        paired = ", paired by episode" * all(r.paired for r in study.results[tag] if r.difference)
        caption = study.labels(tag) + figures + (against + paired if against else "")
        if (tradeoff := study.tradeoff) and study.front(tag):
            both = (f"{study.labels(x)} ({tradeoff.direction(x)})" for x in (tag, tradeoff.tag))
            caption += f"; the Pareto front is that of {' and '.join(both)}"
        parts += _tables(caption, stem, tables.metric_table(study, tag), tables.name_columns(study))
    for number, (caption, rows) in enumerate(tables.aggregate_tables(study).items(), 1):
        parts += _tables(caption, f"aggregate-{number}", rows, names=1)
    parts += _tables(f"Constraints{figures}", last_stem, tables.constraint_table(study), names=2)
    return "\n".join([*parts, "\\reportend\n"])


def _tables(caption: str, stem: str, table: list[list[str]], names: int) -> Iterator[str]:
    """One for each page that it takes. Its first `names` columns hold text."""
    header, *rows = table or [[]]
    for start in range(0, len(rows), MOST_ROWS):
        label = f"{stem}-{start // MOST_ROWS + 1}" if start else stem
        yield _table(caption, label, header, rows[start : start + MOST_ROWS], names)
        if len(rows) > MOST_ROWS:
            yield "\\clearpage\n"  # few floats can wait


def _table(caption: str, label: str, header: list[str], rows: list[list[str]], names: int) -> str:
    widths = [max(len(row[column]) for row in rows) for column in range(names)]
    wrapping = rf"p{{{0.3 / names:.2f}\linewidth}}"
    columns = "".join(wrapping if width > LONGEST_LABEL else "l" for width in widths)
    body = [[*map(escape, row[:names]), *map(_figure, row[names:])] for row in rows]
    lines = [
        r"\begin{table}[htbp]",
        r"\centering\small",
        rf"\caption{{{escape(caption)}.}}\label{{tab:{label}}}",
        rf"\reportfit{{\begin{{tabular}}{{{columns}{'r' * (len(header) - names)}}}",
        r"\toprule",
        " & ".join(map(escape, header)) + r" \\",
        r"\midrule",
        *(" & ".join(row) + r" \\" for row in body),
        r"\bottomrule",
        r"\end{tabular}}",
        "\\end{table}\n",
    ]
    return "\n".join(lines)


def _figure(text: str) -> str:
    """Numbers go into mathematics, for a true minus sign."""
    if not re.fullmatch(r"[-+\[][-+.e\d, \]]*|\d[-+.e\d]*", text):
        return escape(text)
    return "$" + re.sub(r"e\+?(-?)0*(\d+)", r"\\times 10^{\1\2}", text) + "$"


def escape(text: str) -> str:
    """Users' text, made safe for LaTeX."""
    escaped = "".join(map(_character, unicodedata.normalize("NFC", printable(text))))
    return re.sub(r"([-',])(?=\1)", r"\1{}", escaped)  # no ligatures


def _character(character: str) -> str:
    if character in GREEK:
        name = unicodedata.name(character).split()[-1]
        name = GREEK[character] or (name.title() if character.isupper() else name.lower())
        return rf"$\{name}$"
    if character.isascii():
        return SPECIAL.get(character, character)
    if unicodedata.name(character, "").startswith("LATIN") and ord(character) <= 0xFF:
        return character
    return rf"\reportchar{{{character}}}{{{ord(character):04X}}}"
