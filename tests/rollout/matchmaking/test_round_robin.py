"""A second matchmaker, which needs nothing but the Matchmaker seam."""

from dataclasses import dataclass
from itertools import permutations

import support
import team_envs

from runner.rollout.matchmaking.base import Assigner, Matchmaker

PLAYERS = ("ann", "bo", "cy")
PAIRINGS = list(permutations(PLAYERS, 2))


@dataclass(frozen=True)
class NextPairing(Assigner):
    seats: tuple[str, ...]

    def policy_id(self, agent, episode):
        return PAIRINGS[episode.number % len(PAIRINGS)][self.seats.index(agent)]

    def scores(self, returns):
        return {"league/gap": returns.by_label()["ann"] - returns.of_others("ann")}


class RoundRobin(Matchmaker):
    """Every player meets every other, in both seats. It counts the games of each pairing."""

    tags = ("league/gap",)
    reads_episodes = True

    def __init__(self, settings, facts):
        super().__init__(settings, facts)
        self.games = {}

    def policies(self, found):
        return [self.policy(player, self.agents) for player in PLAYERS]

    def assigner(self, evaluating=False):
        return NextPairing(self.agents)

    def after_batch(self, episodes, steps_before, steps):
        for episode in episodes:
            pairing = " v ".join(episode.agents[agent].policy for agent in self.agents)
            self.games[pairing] = self.games.get(pairing, 0) + 1
        return {}

    def state(self):
        return dict(self.games)

    def load_state(self, state):
        self.games = dict(state)


def league(*overrides, state=None):
    perfect = "+policies.ann.script=team_envs.repeat"
    return support.trainer(team_envs.Echo, perfect, *overrides, matchmaker=RoundRobin, state=state)


def test_every_pairing_plays_equally_often_and_its_tags_are_logged():
    trainer = league("checkpoint.best=league/gap")
    tags = [trainer.step() for _ in range(3)]  # 16 episodes of four steps in each
    assert trainer.state().matchmaker == {" v ".join(pairing): 8 for pairing in PAIRINGS}
    assert tags[0]["return/ann"] == 4 and tags[0]["league/gap"] > 1.5
    assert {"kl/bo", "kl/cy"} <= set(tags[0])
    assert trainer.evaluate().tags()["eval/league/gap"] > 1


def test_it_goes_on_from_its_state():
    first = league()
    first.step()
    second = league(state=first.state())
    assert second.step()["league/gap"] == first.step()["league/gap"]
    assert second.state().matchmaker == first.state().matchmaker
    assert sum(second.state().matchmaker.values()) == 32
