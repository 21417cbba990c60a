"""The commands in the README and the guides, in short form, and the links between the pages."""

import inspect
import re
import shlex
import shutil
from pathlib import Path

import extensions
import pytest
import support

from runner.cli.main import run

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
IN_ONE_PROCESS = ["resources.workers=0", "resources.step_timeout=null"]
SHORT = [*support.QUICK[1:], *IN_ONE_PROCESS]
# A synopsis, SUMO, and what the tests of replay, Ray and Java run with the set-up that it needs.
ELSEWHERE = re.compile(r"\.\.\.|runner replay|resources=ray|sumo_rl|env=external")


def commands(page):
    lines = re.findall(r"^\s*python -m runner (.*)$", page.read_text(encoding="utf-8"), re.M)
    return [re.split(r" {2,}", line)[0] for line in lines if not ELSEWHERE.search(f"runner {line}")]


def shortened(command):
    seeds = "seed=0,1" if "outputs/bids" in command else "seed=0"  # crossplay needs two
    words = shlex.split(re.sub(r"seed=(0,1,2|range\(\d+\))", seeds, command))
    words = [re.sub(r"(=[\d.]+,[\d.]+)(,[\d.]+)+$", r"\1", word) for word in words]
    if (
        "-m" in words
        and words[0] not in ("check", "evaluate")
        and not any("sweep.dir" in word for word in words)
    ):
        words.append("hydra.sweep.dir=SWEEP")
    if words[0] == "report" and not {"--metric", "--evaluation"} & {*words}:
        words += ["--metric", "episode/return"]  # each further one is five charts
    if words[0] in ("report", "export", "list", "pack", "--help") or words == ["resume", "SWEEP"]:
        return words
    if words[0] == "exploit":
        return [*words, "exploit.steps=256", "exploit.agents=1", "eval.episodes=4", *IN_ONE_PROCESS]
    if words[0] in ("evaluate", "explain", "crossplay"):
        return [*words, "eval.episodes=4"]
    if words[0] == "tune":  # tests/studies runs whole tunings, which take long
        return ["check", *(word for word in words[1:] if not word.startswith("tune.")), *SHORT]
    short = [each for each in SHORT if "Reinforce" not in command or "policy." not in each]
    if "train.total_steps=0" in words:
        return [*words, *short, "train.total_steps=0"]
    return [*words, *short] + (["train.total_steps=192"] if words[0] == "resume" else [])


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda p: p.name)
def test_the_commands_of_a_page_work(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("my_env.py").write_text(MY_ENV, encoding="utf-8")
    shutil.copy(ROOT / "tests" / "extensions.py", "my_file.py")
    shutil.copytree(ROOT / "examples", "examples")
    for command in commands(page):
        for name in re.findall(r"\b(?:OTHER_)?RUN\b", command):
            own = ["mapping=self_play"] if "opponent" in command else []
            folder = Path(f"{name}{len(own)}")
            if not folder.exists():
                support.train(folder, None, *own)
            command = re.sub(rf"\b{name}\b", str(folder), command)
        assert run(shortened(command)) == 0, command


MY_ENV = """
from team_envs import Echo

class MyEnv(Echo):
    def __init__(self, size=2):
        super().__init__()
        self.length = size
"""


def anchors(page):
    """The names by which GitHub links to a page's headings."""
    headings = re.findall(r"^#+ (.*)$", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page",
    [*PAGES, ROOT / "CONTRIBUTING.md", ROOT / "benchmarks" / "README.md"],
    ids=lambda page: page.name,
)
def test_links_lead_to_files_and_headings(page):
    text = page.read_text(encoding="utf-8")
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_examples_of_extending_are_those_that_are_tested():
    page = (ROOT / "docs" / "extending.md").read_text(encoding="utf-8")
    tested = [extensions.SmallLogits, extensions.Curriculum, extensions.Reinforce]
    assert re.findall(r"```python\n(.*?)```", page, re.S) == list(map(inspect.getsource, tested))


def test_the_files_that_contributing_names_exist():
    page = (ROOT / "CONTRIBUTING.md").read_text(encoding="utf-8")
    paths = re.findall(r"`(\w+/[\w/.]*)`", page)
    assert paths
    assert [p for p in paths if not ((ROOT / p).exists() or (ROOT / "runner" / p).exists())] == []
