"""A file loads with the modules of its own repository, wherever in it the file lies."""

import sys

import pytest

from runner.core.findings import Fault
from runner.usercode.legacy import hooks
from runner.usercode.targets import locate

USES = "from {} import PRICE\ndef make(): return PRICE"
PRICE = "PRICE = 7"
LAYOUTS = {
    "deep": (
        "repo/a/b/shop.py:make",
        {"repo/a/b/shop.py": USES.format("lib.rules"), "repo/lib/rules.py": PRICE},
    ),
    "through a sibling": (
        "repo/a/shop.py:make",
        {
            "repo/a/shop.py": USES.format("near"),
            "repo/a/near.py": USES.format("far"),
            "repo/far.py": PRICE,
        },
    ),
    "named like its repository": (
        "shop/env/shop.py:make",
        {"shop/env/shop.py": USES.format("shop.rules"), "shop/rules.py": PRICE},
    ),
    "a name that the repository, its package and a class share": (
        "PRICE/shop.py:make",
        {"PRICE/shop.py": USES.format("PRICE"), "PRICE/PRICE/__init__.py": PRICE},
    ),
    "src": (
        "repo/a/shop.py:make",
        {"repo/a/shop.py": USES.format("lib"), "repo/src/lib.py": PRICE},
    ),
    "a folder envs": (
        "envs.shop.make",
        {"envs/shop.py": USES.format("envs.rules"), "envs/rules.py": PRICE},
    ),
    "a package envs elsewhere": (
        "repo/envs/shop.py:make",
        {"repo/envs/shop.py": USES.format("envs"), "repo/envs/__init__.py": PRICE},
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_file_imports_from_its_repository(write, layout):
    target, files = LAYOUTS[layout]
    write(files)
    assert locate(target, "env")() == 7


def test_a_package_that_imports_every_simulator_is_passed_over(write):
    files = {"repo/games/__init__.py": "import starcraft_3", "repo/games/rules.py": PRICE}
    write({**files, "repo/games/shop.py": USES.format("games.rules")})
    assert locate("repo/games/shop.py:make", "env")() == 7
    (repair,) = hooks.new_findings()
    assert "games without starcraft_3" in repair.got


def test_that_package_is_blamed_if_the_file_needs_it(write):
    write(
        {"games/__init__.py": f"import starcraft_3\n{PRICE}", "games/shop.py": USES.format("games")}
    )
    with pytest.raises(Fault, match="pip install starcraft_3"):
        locate("games/shop.py:make", "env")
    list(hooks.new_findings())


def test_the_users_own_folder_is_never_to_be_installed_with_pip(write, tmp_path):
    write({"repo/a/shop.py": USES.format("lib.rules"), "repo/b/lib/rules.py": PRICE})
    with pytest.raises(Fault) as refusal:
        locate("repo/a/shop.py:make", "env")
    assert str(tmp_path / "repo" / "b") in refusal.value.findings[0].help
    assert "pip" not in str(refusal.value) and "lib" not in sys.modules
