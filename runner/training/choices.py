"""The config that a run stores: the user's, with what the check has chosen."""

from __future__ import annotations

from dataclasses import asdict

from runner.core.settings import Config, PolicySettings, Settings
from runner.core.validation import keys_of


def with_choices(config: Config, asked: Settings, chosen: Settings) -> Config:
    """With what was chosen once for the whole run, so that a resume goes on with the same."""
    train = {**config["train"], "batch_size": chosen.train.batch_size}
    if chosen.constraints.keys() != asked.constraints.keys():
        config = {**config, "constraints": {k: asdict(v) for k, v in chosen.constraints.items()}}
    if chosen.why_learner:
        common = {k: x for k, x in config["policy"].items() if k in keys_of(PolicySettings)}
        common |= {"_target_": chosen.policy.algorithm.target, "gamma": chosen.policy.gamma}
        config = {**config, "policy": common}
    # The defaults of a user's learner too, which an edit of its file must not change.
    policies = {
        name: chosen.of(str(name))[0].algorithm.kwargs | own if "_target_" in (own or {}) else own
        for name, own in (config["policies"] or {}).items()
    }
    config = {**config, "policy": config["policy"] | chosen.policy.algorithm.kwargs}
    config["policies"] = policies
    return {**config, "resources": asdict(chosen.resources), "train": train}
