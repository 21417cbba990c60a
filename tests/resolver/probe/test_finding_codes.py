"""docs/findings.md lists exactly the codes that the source can raise."""

import ast
import re
from pathlib import Path

from runner.environments.spaces.observations import VALUE_FINDINGS

ROOT = Path(__file__).resolve().parents[3]
MAKERS = {"Finding", "fault", "once", "_warn"}  # each takes the code first
CODE = re.compile(r"[a-z]+(-[a-z]+)*")


def codes_in(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Call):
            maker = ast.unparse(node.func).rpartition(".")[2] in MAKERS
            named = [keyword.value for keyword in node.keywords if keyword.arg == "code"]
            for argument in [*node.args[:maker], *named]:
                texts = (n.value for n in ast.walk(argument) if isinstance(n, ast.Constant))
                yield from (text for text in texts if CODE.fullmatch(str(text)))


def test_the_page_lists_every_code_once_and_no_other():
    page = (ROOT / "docs" / "findings.md").read_text(encoding="utf-8")
    listed = re.findall(r"^\| `([a-z-]+)` \|", page, re.MULTILINE)
    raised = {code for file in (ROOT / "runner").rglob("*.py") for code in codes_in(file)}
    assert sorted(listed) == sorted(raised | set(VALUE_FINDINGS))
