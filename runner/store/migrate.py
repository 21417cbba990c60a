"""Lifts what an earlier release stored to today's format, as it is read.

No other file knows the older formats. A lifted run acts as it did, and trains on with today's
algorithm. Each function leaves what is already today's as it is.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, get_args

import numpy as np

from runner.core.schema import defaults
from runner.core.settings import AUTO, DEFAULT_ALGORITHM, Config, Refusal, merged
from runner.core.state import CriticState

Json = dict[str, Any]
# What a config that lacks these keys meant, where that is not today's default.
OLD_MODEL = {"centre_constants": True, "linear_actions": True, "most_one_hot": None}
OLD_SETTINGS: Config = {
    "policy": {"_target_": DEFAULT_ALGORITHM, "critic_lr_factor": 1, "pull": 0},
    "model": OLD_MODEL,
    "check": {"allow": list(get_args(Refusal))},
    "adapter": {"plain_actions": False, "new_ids": False},
}
# Bundled envs that were edited without a change to their play: an old hash, and today's.
SOURCE_HASHES = {
    "d70d474a314e2ba4": "24d098c481e92899",  # job_queue
    "2d1488e1d6c26399": "42abf26246f45727",  # vmas
}
# How the name of a weight began, and how it begins today. The first that fits holds.
ACTOR_NAMES = {"net.net.": "network.module.", "net.": "network.", "lists.": "encoder.lists."}
CRITIC_NAMES = {"net.": "network.module.", "lists.": "encoder.lists.", "": "network."}
# A config.yaml with no closing line held these keys in this order; some, `constraints` too.
OLD_SECTIONS = [
    *("name", "seed", "objective", "env", "wrappers", "policy", "model", "policies", "mapping"),
    *("resources", "train", "eval", "checkpoint", "check", "adapter", "metrics", "schedules"),
]


def is_cut_short(stored: Config, text: str) -> bool:
    """Of a config.yaml that does not say where it ends."""
    keys = [key for key in stored if key != "constraints"]
    is_whole = stored.get("schedules") is not None and text.endswith(("\n", "}"))
    return keys == OLD_SECTIONS[: len(keys)] and not is_whole


def config(stored: Config) -> Config:
    if "_target_" not in stored.get("policy", {}):
        stored = merged(OLD_SETTINGS, stored)
        stored["policy"] = _policy(stored["policy"])
        stored["policies"] = {k: _policy(v or {}) for k, v in stored.get("policies", {}).items()}
    return dict(merged(merged(defaults(), {"resources": {"overlap": False}}), stored))


def _policy(section: Config) -> Config:
    """Up to format 3, a number for `lr` also chose Adam."""
    kept = {key: value for key, value in section.items() if key != "revision"}
    return kept | {"optimizer": AUTO if kept["lr"] == AUTO else "adam"} if "lr" in kept else kept


def meant_otherwise(stored: Config, keys: Iterable[str]) -> bool:
    """Whether overriding one of those keys did something else to that config than it does now."""
    return "_target_" not in stored.get("policy", {}) and any(key.endswith(".lr") for key in keys)


def source_hash(stored: str) -> str:
    return SOURCE_HASHES.get(stored, stored)


def plan(stored: Json, read_config: Callable[[], Config]) -> Json:
    """Up to format 3 every learner was PPO, so its traits follow from the run's config."""
    unread = {"graph": [], "moving_bounds": False, "pad_to": None, "rivalry": None, "sides": {}}
    stored = stored | {"env": unread | stored["env"]}
    if all("traits" in policy for policy in stored["policies"].values()):
        return stored
    settings, policies = read_config(), {}
    own = {str(policy_id): section for policy_id, section in settings["policies"].items()}
    for policy_id, policy in stored["policies"].items():
        copy_of = policy.get("copy_of", None if policy["label"] == policy_id else "learner")
        section = settings["policy"] | own.get(copy_of or policy_id, {})
        learns = bool(section["train"]) and not (copy_of or policy["script"])
        central, mixed = section["critic"] == "central", bool(section["pull"])
        traits = {"critic": learns, "state": learns and central, "mixed": mixed}
        model = defaults()["model"] | OLD_MODEL | {"activation": "tanh"} | policy["model"]
        policies[policy_id] = policy | {"copy_of": copy_of, "model": model, "traits": traits}
    env: Json = {
        "plain_actions": False,
        "probe_seed": settings["seed"],
        "pick": None,
        "mask_form": "flags",
    }
    env |= {
        "repairs": {},
        **stored["env"],
        "source_hash": source_hash(stored["env"]["source_hash"]),
    }
    return {"fixed_hashes": False, **stored, "env": env, "policies": policies}


def failed_episode(stored: Json) -> Json:
    return {"options": None, "plain_actions": False, "in_evaluation": False} | stored


def checkpoint(stored: Json) -> Json:
    """One of formats 1 to 3. Its open episodes are left out, so fresh ones begin."""
    source = source_hash(stored["circumstances"]["the env's source"])
    when_absent = {"multipliers": {}, "matchmaker": {"versions": stored["progress"]["versions"]}}
    return (when_absent | stored) | {
        "policies": {policy_id: _weights(each) for policy_id, each in stored["policies"].items()},
        "collectors": [],
        "circumstances": {"marl-runner's algorithm": "older", "the env's source": source},
    }


def _weights(policy: Json) -> Json:
    lifted = policy | {"actor": _renamed(policy["actor"], ACTOR_NAMES)}
    if "critic" in policy:
        seen = {"at_deadline": 0, "terminations": 0} | policy.get("algorithm", {})
        lifted["sees_age"] = seen["at_deadline"] >= max(3, seen["terminations"] / 4)
        lifted |= {"critic": _renamed(policy["critic"], CRITIC_NAMES), "algorithm": _ppo(policy)}
    return lifted


def _renamed(weights: Json, names: dict[str, str]) -> Json:
    def new(name: str) -> str:
        old = next((start for start in names if name.startswith(start)), "")
        return names.get(old, "") + name.removeprefix(old)

    return {new(name): array for name, array in weights.items()}


def critic(state: CriticState, actor_inputs: int, state_width: int) -> CriticState:
    """A run that began in format 1 has an MLP critic with no clock. That gets weights of 0."""
    if len(state.states.mean) != state_width - 1 or "network.bias.0" not in state.weights:
        return state
    # Its first weight is stored input by input, and the clock follows the central state.
    weight, width = state.weights["network.weight.0"], len(state.weights["network.bias.0"])
    before, after = np.split(weight, [(actor_inputs + state_width - 1) * width])
    weights = {"network.weight.0": np.concatenate([before, np.zeros(width, np.float32), after])}
    return replace(state, weights=state.weights | weights, states=state.states.widened(state_width))


def _ppo(stored: Json) -> Json:
    terms, pulls = stored.get("terms", {}), {}
    if pull := terms.get("pull"):
        pulls["pull"] = {"weights": _renamed(pull["weights"], ACTOR_NAMES)}
    if copy := terms.get("copy"):
        pulls["copy"] = {"items": [], "weights": _renamed(copy.pop("actor"), ACTOR_NAMES)} | copy
    optimisers = {network: _optimiser(each) for network, each in stored["adam"].items()}
    trajectories = stored.get("algorithm", {})
    state = {"optimisers": optimisers, "trajectories": trajectories, "units": {}, "pulls": pulls}
    if not (imitation := terms.get("imitation")):
        return state
    if adam := imitation.get("optimiser"):  # whose means were by parameter
        adam = _optimiser(
            adam | {k: np.concatenate([*adam[k].values()]) for k in ("mean", "square")}
        )
    return {"imitation": {"steps": imitation["steps"], "optimiser": adam}, "then": state}


def _optimiser(stored: Json) -> Json:
    return {key: stored[key] for key in ("mean", "square", "steps")} | stored.get("axes", {})
