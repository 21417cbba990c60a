"""Old code gets the names that it lacks, and no other code is misled."""

import builtins
import importlib.util
import pkgutil
import sys
import types

import numpy as np
import pettingzoo
import pytest
from support import findings, plan

from runner import registries
from runner.core.findings import Fault
from runner.core.settings import Call
from runner.usercode.calls import invoke
from runner.usercode.legacy import hooks, modules, old_gym, table
from runner.usercode.targets import locate


@pytest.fixture(autouse=True)
def without_gym_and_rllib(write, monkeypatch):
    """Ray is there, as for a cluster. RLlib and Tune fail as they run, for want of a package."""
    broken = "import a_package_that_is_missing"
    write({"ray/__init__.py": "", "ray/rllib/__init__.py": broken, "ray/tune.py": broken})
    write({"gym.py": broken, "imp.py": broken})
    for name in [n for n in sys.modules if n.partition(".")[0] in ("ray", "gym", "imp")]:
        monkeypatch.delitem(sys.modules, name)
    modules._can_import.cache_clear()
    yield
    modules._can_import.cache_clear()
    list(hooks.new_findings())


@pytest.fixture
def run(write):
    """Imports a file with that source, and returns what its function `f` gives."""

    def run(source, **others):
        write({"old.py": source, **{f"{name}.py": text for name, text in others.items()}})
        return invoke(Call("env", "old.f"))

    return run


OLD_ENV = """
import gym
import numpy as np
from gym.utils import seeding
from ray import tune
from ray.rllib.agents.callbacks import DefaultCallbacks
from ray.rllib.env.env_context import EnvContext
from ray.rllib.env.multi_agent_env import MultiAgentEnv
from ray.rllib.utils.annotations import PublicAPI, override
from ray.rllib.utils.typing import AgentID, Dict, MultiAgentDict

class Logger(DefaultCallbacks):
    pass

@PublicAPI
class Env(MultiAgentEnv):
    def __init__(self, config: EnvContext):
        self.num_agents, self._agent_ids = 2, {"b", "a"}
        self.observation_space = gym.spaces.Box(-np.infty, np.infty, (1,))
        self.action_space = gym.spaces.Discrete(2)
        super().__init__()

    def seed(self, seed=None):
        self.rng, _ = seeding.np_random(seed)

    @override(MultiAgentEnv)
    def reset(self) -> MultiAgentDict | None:
        return {agent: self.rng.rand(1).astype(np.float) for agent in self.agents}

    def step(self, actions: Dict[AgentID, int]):
        return {}, dict(actions), {"__all__": True}, {}

tune.register_env("mine", Env)
"""


def test_an_env_for_gym_and_rllib_plays_with_one_repair_which_strict_refuses(write):
    write({"old.py": OLD_ENV})
    resolved = plan("old.Env")
    assert list(resolved.env.agents) == ["a", "b"]
    assert {f.level for f in resolved.findings} == {"repair"}
    (repair,) = (finding for finding in resolved.findings if finding.code == "stand-in")
    assert repair.where == "old.py:2" and repair.got.startswith("gym, gym.utils, ray.tune,")
    assert ("error", "stand-in") in {
        (f.level, f.code) for f in findings("old.Env", "check.strict=true")
    }


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("from numpy import float as real\ndef f(): return real", float),
        ("import numpy as np\ndef f(): return np.int(2.5), np.product([2, 3])", (2, 6)),
        ("import collections\ndef f(): return isinstance([], collections.Iterable)", True),
        ("from gym.spaces import *\ndef f(): return MultiBinary(3).n", 3),
        ("import gym.spaces\ndef f(): return gym.spaces.Box(0, 1, (1,)).np_random.randint(1)", 0),
        ("import imp\ndef f(): return imp.load_source('', __file__).f.__name__", "f"),
        ("from pettingzoo.utils import agent_selector as s\ndef f(): return s('ab').reset()", "a"),
        ("def f():\n try: import gym\n except ImportError: raise\n return gym.__name__", "gym"),
        ("import numpy as np\ndef f():\n try: return np.float\n except Exception: pass", float),
    ],
)
def test_code_that_would_fail_gets_the_name(run, source, expected):
    assert run(source) == expected


@pytest.mark.parametrize(
    "asks",
    [
        "try:\n    import gym\n    found = True\nexcept ImportError:\n    found = False",
        "try:\n    import needs_gym\n    found = True\nexcept Exception:\n    found = False",
        "import contextlib as c\nfound = False\nwith c.suppress(Exception): import gym; found = 1",
        "try:\n    from ray import tune\n    found = True\nexcept ImportError:\n    found = False",
        "import sys; found = bool({'gym', 'gym.utils', 'ray.rllib'} & set(sys.modules))",
        "import numpy; found = hasattr(numpy, 'float')",
        "import numpy\ntry: found = bool(numpy.float)\nexcept AttributeError: found = False",
    ],
)
def test_code_that_asks_hears_the_truth(run, asks):
    source = "import gym.utils.seeding, ray.rllib.env\nfrom ray import tune\n"
    source += "import library\ndef f(): return library.found"
    assert run(source, library=asks, needs_gym="import gym") is False


def test_nothing_is_supplied_outside_our_calls(run):
    run("import gym\ndef f(): pass")
    with pytest.raises(ImportError):
        import gym  # noqa: F401
    with pytest.raises(AttributeError):
        _ = np.float
    assert isinstance(builtins.__import__, types.BuiltinFunctionType)


def test_a_real_package_wins_and_only_its_missing_names_are_supplied(run, write):
    real = "from gym import seeding\nEnv = 'the real one'"
    write({"gym/__init__.py": real, "gym/seeding.py": "", "gym/spaces.py": ""})
    source = """
from gym import Env, GoalEnv, seeding
from gym.seeding import hash_seed
from gym.spaces import Box
from gym.wrappers.time_limit import TimeLimit
def f(): return Env, GoalEnv, hash_seed, Box, TimeLimit, hasattr(seeding, "hash_seed")
"""
    supplied = old_gym.Env, old_gym.hash_seed, old_gym.Box, old_gym.TimeLimit
    assert run(source) == ("the real one", *supplied, False)


def test_what_has_no_stand_in_fails_when_it_is_used(run):
    with pytest.raises(
        Fault, match=r'ray\.tune\.run cannot be imported.*pip install "ray\[rllib\]"'
    ):
        run("from ray import tune\ndef f(): tune.run()")


def test_every_entry_of_the_table_leads_somewhere():
    targets = [t for package in table.PACKAGES.values() for t in package.names.values()]
    targets += [t for names in table.ATTRIBUTES.values() for t in names.values()]
    if np.__version__ < "2":
        targets.remove("numpy:trapezoid")
    assert all(pkgutil.resolve_name(target) is not None for target in targets)


REGISTERED = """
import gym
class Env(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(2)
    def __init__(self, pay): self.pay = pay
    def _reset(self): return 0
    def _step(self, action): return 0, self.pay, False, {}
gym.register("Old-v0", entry_point="old:Env", max_episode_steps=2, kwargs={"pay": 7})
assert "Old-v0" in [spec.id for spec in gym.envs.registry.all()]
"""


def test_an_env_in_gyms_registry_keeps_its_api_and_its_time_limit(write):
    write({"old.py": REGISTERED})
    env = invoke(Call("env", registries.gymnasium, (), {"id": "old:Old-v0"}))
    assert plan(None, "env=gymnasium", "env.id=old:Old-v0").env.episode_length == 2
    assert env.reset() == 0
    assert [env.step(0), env.step(0)] == [
        (0, 7, False, {}),
        (0, 7, True, {"TimeLimit.truncated": True}),
    ]


WITH_DONES = """
from signal_envs import Turns
class Env(Turns):
    def reset(self):
        super().reset(0)
        self.dones = vars(self).pop("terminations")
        del self.truncations
    def step(self, action):
        if self.dones[self.agent_selection]:
            return self._was_done_step(action)
        super().step(action)
        self.dones = vars(self).pop("terminations", self.dones)
        self._dones_step_first()
"""


def test_an_aec_env_with_dones_plays_whole_episodes(write):
    write({"old.py": WITH_DONES})
    assert plan("old.Env").env.episode_length == 4


@pytest.mark.skipif(
    not (importlib.util.find_spec("mpe2") and hasattr(pettingzoo, "make")),
    reason="PettingZoo still has its particle envs",
)
def test_the_particle_envs_are_found_in_their_new_package(write):
    write({"old.py": "from pettingzoo.mpe._mpe_utils.core import World"})
    assert locate("old.World", "env").__module__ == "mpe2._mpe_utils.core"
