"""Methods over several envs, by the statistics of Agarwal et al. (2021).

Scores are a list with an array for each env, which has a number for each seed.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from runner.studies.report.baselines import env_of
from runner.studies.report.groups import Group, differing_keys, give_labels, split
from runner.studies.report.statistics import Estimate

Scores = list[np.ndarray]  # the last axis is over seeds, and one before it over resamples
RESAMPLES, LEAST_SEEDS = 2000, 5
THRESHOLDS = np.linspace(0, 1, 101)


def interquartile_mean(scores: Scores) -> np.ndarray:
    """The mean of the middle half. An env with fewer seeds weighs as much as the others."""
    pooled, seeds = np.concatenate(scores, -1), [env.shape[-1] for env in scores]
    order, count = np.argsort(pooled), sum(seeds)
    weights = np.repeat(count / len(seeds) / np.array(seeds), seeds)[order]  # 1 if they are equal
    kept = np.diff(weights.cumsum(-1).clip(count // 4, count - count // 4), prepend=count // 4)
    return np.asarray((kept * np.take_along_axis(pooled, order, -1)).sum(-1) / kept.sum(-1))


def profile(scores: Scores) -> np.ndarray:
    """For each of the THRESHOLDS, the share of runs that score above it."""
    return np.asarray(np.mean([(env[..., None] > THRESHOLDS).mean(-2) for env in scores], 0))


def improvement(ours: Scores, theirs: Scores) -> np.ndarray:
    """The chance that one run beats another, in an env drawn at random. A tie counts half."""
    signs = (np.sign(a[..., None] - b[..., None, :]) for a, b in zip(ours, theirs, strict=True))
    return np.asarray(np.mean([each.mean((-2, -1)) for each in signs], 0) / 2 + 0.5)


def bootstrapped(
    statistic: Callable[..., np.ndarray], confidence: float, *methods: Scores
) -> np.ndarray:
    """Its value, and the ends of a percentile interval from seeds drawn again within each env."""
    rng, tail = np.random.default_rng(0), (1 - confidence) / 2
    drawn = [[rng.choice(env, (RESAMPLES, len(env))) for env in scores] for scores in methods]
    ends = np.quantile(statistic(*drawn), [tail, 1 - tail], axis=0)
    has_seeds = all(len(env) > 1 for scores in methods for env in scores)
    return np.array([statistic(*methods), *(ends if has_seeds else ends * np.nan)])


@dataclass(frozen=True)
class Aggregate:
    """By each method's label. A score is 0 for an env's worst run, and 1 for its best."""

    envs: int
    left_out: int  # envs that lack a method, or in which all runs tie
    seeds: int  # the fewest that a method has in an env
    means: dict[str, Estimate]
    profiles: dict[str, np.ndarray]  # [value, low and high, THRESHOLDS]
    improvements: dict[tuple[str, str], Estimate]

    @classmethod
    def of(cls, returns: Mapping[Group, list[float]], confidence: float) -> Aggregate | None:
        """None unless two methods or more have met the same two envs or more."""
        envs = split(returns, lambda group: frozenset(env_of(group).items()))
        methods = _methods(envs)
        by_env = [{methods[group]: np.array(returns[group]) for group in env} for env in envs]
        labels = list(dict.fromkeys(methods.values()))
        whole = [
            x for x, env in zip(by_env, envs, strict=True) if len(x) == len(env) == len(labels)
        ]
        spans = [(env, np.concatenate([*env.values()])) for env in whole]
        usable = [(env, every.min(), np.ptp(every)) for env, every in spans if np.ptp(every)]
        if min(len(labels), len(usable)) < 2:
            return None
        scores = {name: [(env[name] - low) / span for env, low, span in usable] for name in labels}

        def estimate(statistic: Callable[..., np.ndarray], *names: str) -> Estimate:
            return Estimate(
                *bootstrapped(statistic, confidence, *map(scores.__getitem__, names)).tolist()
            )

        means = {name: estimate(interquartile_mean, name) for name in labels}
        ranked = sorted(labels, key=lambda name: -means[name].mean)
        return cls(
            len(usable),
            len(envs) - len(usable),
            min(len(env) for each in scores.values() for env in each),
            {name: means[name] for name in ranked},
            {name: bootstrapped(profile, confidence, scores[name]) for name in ranked},
            {pair: estimate(improvement, *pair) for pair in combinations(ranked, 2)},
        )


def _methods(envs: list[list[Group]]) -> dict[Group, str]:
    """A method is what tells groups apart within an env: their names, if those are enough."""
    is_named = all(len({group.setting("name") for group in env}) == len(env) for env in envs)
    keys = {"name", *(key for env in envs for key in differing_keys(env) if not is_named)}

    def settings(group: Group) -> dict[str, str]:
        return {key: value for key, value in group.settings.items() if key in keys}

    alike = split((g for env in envs for g in env), lambda g: frozenset(settings(g).items()))
    stand_ins = [Group(settings(part[0]), part[0].runs) for part in alike]
    give_labels(stand_ins)
    return {g: each.label for each, part in zip(stand_ins, alike, strict=True) for g in part}
