"""Building an `EnvFactory`, which imports the user's files."""

import random
import sys
from dataclasses import replace

import numpy as np
from support import plan

from runner.environments.vector.factory import EnvFactory
from runner.environments.vector.open_envs import OpenEnvs
from runner.envs.auction import Auction

DRAWS_AT_IMPORT = """
import random
import numpy as np

random.seed(random.random())
NOISE = np.random.random()


class Env:
    pass
"""


def test_building_a_factory_leaves_the_global_generators_alone(tmp_path, monkeypatch):
    (tmp_path / "draws_at_import.py").write_text(DRAWS_AT_IMPORT, encoding="utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    settings = plan(Auction).settings
    settings = replace(settings, env=replace(settings.env, target="draws_at_import.Env"))

    def draws_after(action):
        random.seed(1)
        np.random.seed(1)
        action()
        return random.random(), np.random.random()

    assert draws_after(lambda: EnvFactory(settings, OpenEnvs())) == draws_after(lambda: None)
    assert sys.modules.pop("draws_at_import")


def test_the_batched_form_stands_in_unless_the_factory_is_told_otherwise():
    settings = plan(Auction).settings
    factories = [
        EnvFactory(settings, OpenEnvs(), **mode)
        for mode in ({}, {"render": True}, {"unbatched": True})
    ]
    assert [factory.batched for factory in factories] == [True, False, False]
