"""Gathering the evidence: the logged curves, and play at random or by a script."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from runner.core.totals import LENGTH, EpisodeRecord
from runner.rollout.actors import Actor, AtRandom, Baseline, Scripted
from runner.rollout.request import RandomSeat
from runner.training.evaluation.evaluator import Evaluator
from runner.training.evaluation.result import EvalResult
from runner.training.verdict.evidence import Evidence
from runner.training.verdict.sides import Side

# Episodes for each policy, and the share of training's steps that all of them may take.
FIRST_EPISODES, FIRST_SHARE = 100, 0.05
FURTHER_EPISODES, FURTHER_SHARE = 2000, 0.1
LEAST_EPISODES = 10  # in all, unless evaluation has fewer
Played = Iterator[tuple[Evidence, EpisodeRecord, Side]]


def gather(
    evidence: Sequence[Evidence],
    history: Iterable[Mapping[str, float]],
    evaluation: EvalResult,
    evaluator: Evaluator,
    look_closer: bool,
) -> None:
    """With `look_closer`, more is played for the policies that are not plainly better."""
    for tags in history:
        for each in evidence:
            each.add_batch(tags)
    for each in evidence:
        each.trained += each.returns(evaluation.episodes)
    affordable = evaluator.progress.steps / max(evaluation.totals.means().get(LENGTH, 1), 1)
    least = min(LEAST_EPISODES, len(evaluation.episodes))

    count = max(least, min(FIRST_EPISODES * len(evidence), int(FIRST_SHARE * affordable)))
    _play_at_random(evidence, evaluator, count, evaluation.episodes)
    if look_closer and len(in_teams := [each for each in evidence if each.has_teammates]) > 1:
        _find_idle_teammates(in_teams, evaluator, evaluation.episodes)
    doubtful = [
        each for each in evidence if not (each.beats_random or each.is_squeezed or each.is_idle)
    ]
    if look_closer and doubtful:
        count = max(least, min(FURTHER_EPISODES * len(doubtful), int(FURTHER_SHARE * affordable)))
        evaluator = evaluator.with_other_seeds()
        episodes = evaluator.episodes(min(count, FURTHER_EPISODES))
        for each in doubtful:
            each.trained += each.returns(episodes)
            # Only now are both plays equally long, so that the other seats draw the same actions.
            each.unchanged = each.unchanged if each.has_no_effect else []
        _play_at_random(doubtful, evaluator, count, episodes)


def play_scripts(
    evidence: Sequence[Evidence], evaluator: Evaluator, trained: list[EpisodeRecord]
) -> list[EpisodeRecord]:
    """`eval.baseline` plays for one side at a time. Without it, the teachers all play at once.

    Returns episodes in which the baseline has had all the learners' seats.
    """
    count, twins = evaluator.settings.eval.episodes, {each.number: each for each in trained}
    if rule := evaluator.settings.eval.baseline:
        played = list(_by_side(evidence, evaluator, Baseline, count))
    else:
        taught = [each for each in evidence if each.policy.settings.teacher]
        played = list(_on_side(taught, (), evaluator, Scripted, count))
    for each, episode, side in played:
        if twin := twins.get(episode.number):
            each.add_scripted(episode, twin, side)
    if not (rule and evidence):
        return []
    past_versions = [policy.id for policy in evaluator.pool.plan.policies if policy.copy_of]
    is_alone = len(evidence) == 1 and len(evidence[0].sides) < 2 and not past_versions
    if is_alone or all(each.in_team for each in evidence):  # so they have just been played
        return [episode for each, episode, _ in played if each is evidence[0]]
    return evaluator.with_actor(count, Baseline, [e.policy.id for e in evidence] + past_versions)


def _play_at_random(
    evidence: Sequence[Evidence], evaluator: Evaluator, count: int, trained: list[EpisodeRecord]
) -> None:
    """A whole team, or else one seat. The same evaluator has played the `trained` episodes."""
    twins, in_teams = _by_seed(trained), [each for each in evidence if each.has_teammates]
    each_plays = math.ceil(count / len(evidence))
    for each, episode, side in _by_side(in_teams, evaluator, AtRandom, each_plays):
        own = [a for a, result in episode.agents.items() if result.label == each.policy.label]
        if agent := next((agent for agent in own if not side or agent in side), None):
            each.add_random(episode, agent, twins.get(episode.seed))
    alone = {each.policy.label: each for each in evidence if not each.has_teammates}
    count = math.ceil(count * len(alone) / len(evidence))
    if seats := tuple(_seats_in_turn(list(alone), trained, count)):
        for episode, agent in evaluator.with_random_seats(count, seats):
            if agent is not None:
                alone[episode.agents[agent].label].add_random(
                    episode, agent, twins.get(episode.seed)
                )


def _by_side(
    evidence: Sequence[Evidence], evaluator: Evaluator, actor: type[Actor], count: int
) -> Played:
    """The actor plays for the whole team, or for each side in turn, or for each policy."""
    yield from _on_side([each for each in evidence if each.in_team], (), evaluator, actor, count)
    for side in dict.fromkeys(side for each in evidence for side in each.sides):
        yield from _on_side([e for e in evidence if side in e.sides], side, evaluator, actor, count)
    for each in (each for each in evidence if not (each.in_team or each.sides)):
        yield from _on_side([each], (), evaluator, actor, count)


def _on_side(
    members: list[Evidence], side: Side, evaluator: Evaluator, actor: type[Actor], count: int
) -> Played:
    """With no `side`, in all their seats. A policy's sides share the episodes out between them."""
    ids = [each.policy.id for each in members]
    for episode in evaluator.with_actor(count, actor, ids, side) if members else ():
        for each in members:
            if not side or side == each.sides[episode.number % len(each.sides)]:
                yield each, episode, side


def _find_idle_teammates(
    evidence: Sequence[Evidence], evaluator: Evaluator, trained: list[EpisodeRecord]
) -> None:
    """A team that beats random play may still hold a policy whose actions change nothing."""
    by_label, twins = {each.policy.label: each for each in evidence}, _by_seed(trained)
    for each in evidence:
        each.unchanged = []
    if seats := tuple(_seats_in_turn(list(by_label), trained, len(trained))):
        for episode, agent in evaluator.with_random_seats(len(trained), seats):
            if agent is not None and (twin := twins.get(episode.seed)):
                by_label[episode.agents[agent].label].unchanged.append(
                    twin.agents == episode.agents
                )


def _by_seed(episodes: list[EpisodeRecord]) -> dict[int, EpisodeRecord]:
    """A batched env's copies share a seed, so there equal seeds do not mean equal episodes."""
    uses = Counter(episode.seed for episode in episodes)
    return {episode.seed: episode for episode in episodes if uses[episode.seed] == 1}


def _seats_in_turn(
    labels: list[str], episodes: list[EpisodeRecord], count: int
) -> Iterator[RandomSeat]:
    """Each policy in turn, and each of as many seats as it had in all of its `episodes`."""
    seats: dict[str, int] = {}
    for episode in episodes:
        for label, number in Counter(agent.label for agent in episode.agents.values()).items():
            seats[label] = min(number, seats.get(label, number))
    playing = [label for label in labels if label in seats]
    for turn in range(math.ceil(count / len(playing)) if playing else 0):
        yield from (RandomSeat(label, turn % seats[label]) for label in playing)
