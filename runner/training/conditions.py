"""What an exact resume depends on, as texts by name.

Each checkpoint holds these itself, since config.yaml may tell of a later resume.
"""

from __future__ import annotations

import hashlib
import re
from importlib import metadata
from typing import Any

from runner.core.plan import Plan
from runner.core.settings import Call
from runner.store.format import FORMAT, write_roles
from runner.store.storable import storable
from runner.usercode.targets import path_of

# A change of these ends exactness, but the open episodes can still be tried.
MILD = (
    *("resources.threads", "resources.device", "resources.backend"),
    *("the env's source", "torch's version", "evaluation's task"),
)
OF_THE_ENV = ("env", "wrappers", "adapter", "train.scenarios", "the env's source")
# After a change of these, scores do not compare with earlier ones.
OF_THE_TASK = (*OF_THE_ENV, "metrics", "constraints", "evaluation's task")
# After a change of these, stored transitions would teach the wrong thing.
OF_THE_REWARDS = (*OF_THE_ENV, "policy.team_reward")
OF_THE_ADAPTER = (
    "api",
    "construction_seed",
    "max_episode_steps",
    "mask_key",
    "one_hot",
    "picking",
    "duration",
)


def conditions(plan: Plan) -> dict[str, str]:
    settings, asked = plan.settings, plan.settings.eval
    resources = ("workers", "envs_per_worker", "threads", "device", "backend", "overlap")
    return {f"resources.{key}": str(getattr(settings.resources, key)) for key in resources} | {
        "env": _described(settings.env),
        "wrappers": repr(list(map(_described, settings.wrappers.values()))),
        "adapter": repr([getattr(settings.adapter, key) for key in OF_THE_ADAPTER]),
        "metrics": repr({name: vars(rule) for name, rule in settings.metrics.items()}),
        "constraints": repr([(each.key, each.bound) for each in settings.all_constraints]),
        "train.scenarios": _digest(settings.train.scenarios),
        "evaluation's task": _digest(
            (asked.env, asked.scenarios, asked.scenario_seed, asked.force and vars(asked.force))
        ),
        "the policies": repr([(p.id, [c.name for c in p.traits.columns]) for p in plan.policies]),
        "policy.team_reward": repr([policy.settings.team_reward for policy in plan.policies]),
        "the links": repr((plan.follows_team, plan.twins)),
        "callbacks": repr(list(settings.callbacks)),
        "the spaces": repr(write_roles(plan.env)),
        "the env's source": plan.env.source_hash,
        "torch's version": metadata.version("torch"),
        "marl-runner's algorithm": str(FORMAT),
    }


def _described(call: Call) -> str:
    name = re.split(r"[.:]", path_of(call.target))[-1]  # its path depends on where we stand
    return repr((name, storable(call.args), storable(call.kwargs)))


def _digest(value: Any) -> str:
    return hashlib.sha256(ascii(storable(value)).encode()).hexdigest()[:16]
