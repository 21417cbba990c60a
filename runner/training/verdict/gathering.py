"""Gathering the evidence: the logged curves, and play at random or by a script."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from runner.core.totals import EpisodeRecord
from runner.rollout.actors import AtRandom, Baseline, Scripted
from runner.rollout.episode_stats import LENGTH
from runner.rollout.request import RandomSeat
from runner.training.evaluation.evaluator import Evaluator
from runner.training.evaluation.result import EvalResult
from runner.training.verdict.evidence import Evidence

# Episodes for each policy, and the share of training's steps that all of them may take.
FIRST_EPISODES, FIRST_SHARE = 100, 0.05
FURTHER_EPISODES, FURTHER_SHARE = 2000, 0.1
LEAST_EPISODES = 10  # in all, unless evaluation has fewer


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
    if look_closer and len(evidence) > 1 and evidence[0].in_team:
        _find_idle_teammates(evidence, evaluator, evaluation.episodes)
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
) -> None:
    """`eval.baseline` plays for one side at a time. Without it, the teachers all play at once."""
    if has_baseline := bool(evaluator.settings.eval.baseline):
        sides = [*_teams(evidence), *([each] for each in evidence if not each.side)]
    else:
        sides = [[each for each in evidence if each.policy.settings.teacher]]
    twins, count = (
        {episode.number: episode for episode in trained},
        evaluator.settings.eval.episodes,
    )
    for side in filter(None, sides):
        ids = [each.policy.id for each in side]
        for episode in evaluator.with_actor(count, Baseline if has_baseline else Scripted, ids):
            for each in side if episode.number in twins else ():
                each.add_scripted(episode, twins[episode.number])


def _play_at_random(
    evidence: Sequence[Evidence],
    evaluator: Evaluator,
    count: int,
    trained: list[EpisodeRecord],
) -> None:
    """A whole team, or else one seat. The same evaluator has played the `trained` episodes."""
    by_label = {each.policy.label: each for each in evidence}
    twins = _by_seed(trained)
    played: list[tuple[EpisodeRecord, str | None]] = []
    for team in _teams(evidence):
        labels, its_count = {each.policy.label for each in team}, math.ceil(count / len(evidence))
        for episode in evaluator.with_actor(its_count, AtRandom, team[0].side):
            one_each = {result.label: agent for agent, result in episode.agents.items()}
            played += [(episode, agent) for label, agent in one_each.items() if label in labels]
    if alone := [label for label, each in by_label.items() if not each.side]:
        count = math.ceil(count * len(alone) / len(by_label))
        if seats := tuple(_seats_in_turn(alone, trained, count)):
            played += evaluator.with_random_seats(count, seats)
    for episode, agent in played:
        if agent is not None:
            by_label[episode.agents[agent].label].add_random(
                episode, agent, twins.get(episode.seed)
            )


def _teams(evidence: Sequence[Evidence]) -> list[list[Evidence]]:
    sides = dict.fromkeys(each.side for each in evidence if each.side)
    return [[each for each in evidence if each.side == side] for side in sides]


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
