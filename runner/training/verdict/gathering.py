"""Gathering the evidence: the logged curves, and play with one seat at random."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from runner.core.totals import EpisodeRecord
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
    _play_scripts(evidence, evaluator, evaluation.episodes)
    affordable = evaluator.progress.steps / max(evaluation.totals.means().get(LENGTH, 1), 1)
    least = min(LEAST_EPISODES, len(evaluation.episodes))

    count = max(least, min(FIRST_EPISODES * len(evidence), int(FIRST_SHARE * affordable)))
    _play_at_random(evidence, evaluator, count, evaluation.episodes)
    doubtful = [each for each in evidence if not (each.beats_random or each.is_squeezed)]
    if look_closer and doubtful:
        count = max(least, min(FURTHER_EPISODES * len(doubtful), int(FURTHER_SHARE * affordable)))
        evaluator = evaluator.with_other_seeds()
        episodes = evaluator.episodes(min(count, FURTHER_EPISODES))
        for each in doubtful:
            each.trained += each.returns(episodes)
            # Only now are both plays equally long, so that the other seats draw the same actions.
            each.unchanged = each.unchanged if each.has_no_effect else []
        _play_at_random(doubtful, evaluator, count, episodes)


def _play_scripts(
    evidence: Sequence[Evidence], evaluator: Evaluator, trained: list[EpisodeRecord]
) -> None:
    """All at once, since the scripts together are what the user had before."""
    if taught := [each for each in evidence if each.policy.settings.teacher]:
        twins = {episode.number: episode for episode in trained}
        ids = (each.policy.id for each in taught)
        for episode in evaluator.by_scripts(evaluator.settings.eval.episodes, ids):
            for each in taught if episode.number in twins else ():
                each.add_scripted(episode, twins[episode.number])


def _play_at_random(
    evidence: Sequence[Evidence], evaluator: Evaluator, count: int, trained: list[EpisodeRecord]
) -> None:
    """`trained` are episodes that the same evaluator has played with no random seat."""
    by_label = {each.policy.label: each for each in evidence}
    if not (seats := tuple(_seats_in_turn(list(by_label), trained, count))):
        return
    # A batched env's copies share a seed, so there equal seeds do not mean equal episodes.
    uses = Counter(episode.seed for episode in trained)
    twins = {episode.seed: episode for episode in trained if uses[episode.seed] == 1}
    for episode, agent in evaluator.with_random_seats(count, seats):
        if agent is not None:
            by_label[episode.agents[agent].label].add_random(
                episode, agent, twins.get(episode.seed)
            )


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
