import re
import shutil
import subprocess

import pytest

from runner.studies.report.latex import escape

NAMES = [
    "[a]_b & 100% #1 $x^2$ {~}",
    r"*\input{secret} <|> --",
    "λ Δ é ą «ü» 日本 Жук 🙂",
    "w " * 60,
]
PAPER = r"\documentclass[12pt]{article}\usepackage[T1]{fontenc}\usepackage{booktabs,graphicx}"


def test_digits_suit_the_interval(make_run, report, tmp_path):
    for seed in range(3):
        make_run(f"{seed}", seed, -1234.5678 + seed / 100, name="a_b")
    report()
    row = r"a\_b & $3$ & $-1234.558$ & $[-1234.583, -1234.533]$ \\"
    assert row in (tmp_path / "report.tex").read_text(encoding="utf-8")


def test_users_text_is_escaped():
    assert escape(r"\a_b--c") == r"\textbackslash{}a\_b-{}-c"


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on PATH")
@pytest.mark.parametrize("document", ["report", "paper"])
def test_it_compiles_alone_and_inside_a_paper(make_run, report, tmp_path, document):
    for number, name in enumerate([*NAMES, *map(str, range(40))]):
        for seed in range(2):
            final = {"episode/return": number + seed, "env/50%_}": 1e-9 * seed}
            make_run(f"{number}_{seed}", seed, final, name=name, curve={})
    report("--baseline", "0")
    paper = PAPER + r"\begin{document}\input{report} The end.\end{document}"
    (tmp_path / "paper.tex").write_text(paper, encoding="utf-8")
    latex = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", document]
    done = subprocess.run(latex, cwd=tmp_path, capture_output=True, check=False)
    assert done.returncode == 0, done.stdout[-2000:]
    assert not re.search(rb"Overfull .hbox .\d\d", done.stdout)  # by 10 points or more
    text = subprocess.check_output(["pdftotext", f"{document}.pdf", "-"], cwd=tmp_path).decode()
    assert "100% #1 $x^2$" in text and r"\input{secret}" in text and "U+65E5" in text
    assert ("The end." in text) == (document == "paper")
