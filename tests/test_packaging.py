import re
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.version import Version

ROOT = Path(__file__).resolve().parent.parent


@pytest.mark.slow
def test_the_wheel_trains_beside_a_users_own_envs_package(tmp_path):
    pip = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", tmp_path, ROOT]
    subprocess.run(pip, check=True)
    site, home = tmp_path / "site", tmp_path / "home"
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
    assert {path.name.partition("-")[0] for path in site.iterdir()} == {"runner", "marl_runner"}
    (home / "envs").mkdir(parents=True)
    (home / "envs" / "__init__.py").write_text("raise RuntimeError('theirs')", encoding="utf-8")
    script = (
        f"import sys; sys.path.insert(1, {str(site)!r}); import runner;"
        "run = runner.train(overrides=['train.total_steps=1']);"
        "print(sys.modules['runner.envs.auction'].__file__, run.metrics['eval/episode/length'])"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=home, capture_output=True, text=True)
    assert done.stdout.endswith(f"{site / 'runner' / 'envs' / 'auction.py'} 1.0\n"), done.stderr


def test_the_lowest_versions_that_are_tested_are_those_that_we_allow():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    required = [*project["project"]["dependencies"], *project["build-system"]["requires"]]
    allowed = dict(re.match(r"(.+)>=([\d.]+)", line).groups() for line in required)
    pins = (ROOT / "constraints-lowest.txt").read_text(encoding="utf-8").lower()
    tested = dict(re.findall(r"^(.+)==(.+)$", pins, re.M))
    del allowed["torch"], tested["torch"]
    assert {name: Version(text) for name, text in tested.items()} == {
        name: Version(text) for name, text in allowed.items()
    }
