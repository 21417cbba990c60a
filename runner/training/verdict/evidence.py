"""What a verdict rests on: a policy's training curve, its evaluation, and random play."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from runner.core.plan import PolicyPlan
from runner.core.samples import CERTAIN, LIKELY, Difference, spread
from runner.core.totals import RETURN, EpisodeRecord
from runner.rollout.episode_stats import return_tag
from runner.training.verdict.sides import Side

WINDOWS, LEAST_WINDOW = 10, 3  # a curve is read in tenths, of at least so many batches
SMALL_EFFECT = 0.5  # standard deviations of one episode's return
CLEAR_FALL = 4  # standard deviations of one batch's return


@dataclass
class Evidence:
    """The returns of one policy that learns. With `team_reward` they are the mean of all agents."""

    policy: PolicyPlan
    like_training: bool = True  # evaluation had the same opponents, and episodes as long
    has_rivals: bool = False  # other agents learn too, from rewards of their own
    curve: list[float] = field(default_factory=list)  # of each batch in which episodes ended
    kl: list[float] = field(default_factory=list)  # of each update, as is the next
    entropy: list[float] = field(default_factory=list)
    trained: list[float] = field(default_factory=list)  # of each episode, as are the next two
    random: list[float] = field(default_factory=list)
    random_own: list[float] = field(default_factory=list)  # of the random seat itself
    over_random: list[float] = field(default_factory=list)  # the gain, where seeds were equal
    unchanged: list[bool] = field(default_factory=list)  # by random play, where seeds were equal
    scripted: list[float] = field(default_factory=list)  # of each episode that `imitate` played
    over_script: list[float] = field(default_factory=list)  # what the policy earned more in those
    in_team: bool = False  # all policies that learn seek one return, and have several agents
    sides: list[Side] = field(default_factory=list)  # in a contest, those that it plays on

    @property
    def has_teammates(self) -> bool:
        return self.in_team or any(len(side) > 1 for side in self.sides)

    @property
    def tag(self) -> str:
        return RETURN if self.policy.settings.team_reward else return_tag(self.policy.label)

    def add_batch(self, tags: Mapping[str, float]) -> None:
        wanted = {self.tag: self.curve}
        if {"lr", "clip", "entropy"} <= self.policy.settings.algorithm.kwargs.keys():
            # The advice that follows from these two tags names those settings.
            wanted |= {f"kl/{self.policy.id}": self.kl, f"entropy/{self.policy.id}": self.entropy}
        for tag, series in wanted.items():
            if tag in tags:
                series.append(tags[tag])

    def returns(self, episodes: Iterable[EpisodeRecord]) -> list[float]:
        return [episode.metrics[self.tag] for episode in episodes if self.tag in episode.metrics]

    def add_random(self, episode: EpisodeRecord, agent: str, twin: EpisodeRecord | None) -> None:
        """`agent` played it at random. `twin` had the same seed, and was played as trained."""
        own = episode.agents[agent].episode_return
        self.random_own.append(own)
        self.random.append(episode.metrics[RETURN] if self.policy.settings.team_reward else own)
        if twin:
            self.unchanged.append(twin.agents == episode.agents)
            if self.policy.settings.team_reward:
                self.over_random.append(twin.metrics[RETURN] - episode.metrics[RETURN])
            elif agent in twin.agents and twin.agents[agent].label == self.policy.label:
                self.over_random.append(twin.agents[agent].episode_return - own)

    def add_scripted(self, episode: EpisodeRecord, twin: EpisodeRecord, side: Side) -> None:
        """`twin` had the same number in evaluation, and so as a rule the same seed."""
        if side and not self.policy.settings.team_reward:
            agent = next(a for a in side if twin.agents[a].label == self.policy.label)
            earned = [e.agents[agent].episode_return for e in (episode, twin) if agent in e.agents]
        else:
            earned = self.returns((episode, twin))
        if len(earned) == 2:
            self.scripted.append(earned[0])
            self.over_script.append(earned[1] - earned[0])

    @property
    def gain_over_script(self) -> Difference:
        return Difference.from_zero(self.over_script)

    @property
    def beats_script(self) -> bool | None:
        """None if the returns do not tell."""
        if self.gain_over_script.at_least(LIKELY) > 0:
            return True
        return False if self.gain_over_script.at_most(LIKELY) <= 0 else None

    def windows(self) -> list[Sequence[float]]:
        """The curve in equal stretches, the last of which ends with it."""
        size = max(LEAST_WINDOW, len(self.curve) // WINDOWS)
        ends = range(len(self.curve), size - 1, -size)
        return [self.curve[end - size : end] for end in reversed(ends)] or [self.curve]

    @property
    def first(self) -> Sequence[float]:
        """Only a few batches, since much may be learned in a tenth of the run."""
        return self.curve[: min(LEAST_WINDOW, (len(self.curve) + 1) // 2)]

    @property
    def last(self) -> Sequence[float]:
        return self.windows()[-1][-max(1, len(self.curve) // 2) :]

    @property
    def span(self) -> float:
        """How far the policy has come from random play: the unit for what counts as much."""
        samples = (self.trained, self.last) if self.like_training else (self.trained,)
        ends = [fmean(sample) for sample in samples if sample]
        return max((abs(end - fmean(self.random)) for end in ends if self.random), default=0.0)

    @property
    def has_no_effect(self) -> bool:
        """Whether random play changed nobody's return in any episode."""
        return len(self.unchanged) >= 5 and all(self.unchanged)

    @property
    def is_idle(self) -> bool:
        """Whether its team's return varies, but never by its own actions."""
        return self.has_teammates and self.has_no_effect and bool(spread(self.random))

    @property
    def beats_random(self) -> bool | None:
        """None if the returns do not tell."""
        if self.is_idle:
            return False
        gain = Difference.between(self.trained, self.random)
        if (
            max(gain.at_least(CERTAIN), Difference.from_zero(self.over_random).at_least(CERTAIN))
            > 0
        ):
            return True
        # Training has played many more episodes than evaluation, and with sampled actions.
        if self.like_training and Difference.between(self.last, self.random).at_least(CERTAIN) > 0:
            return True
        if gain.at_most(CERTAIN) < 0 or (self.has_no_effect and spread(self.random)):
            return False
        # One random seat among many may matter too little to show, though all have learned.
        if self._rise().at_least(CERTAIN) > 0:
            return None
        if self.is_squeezed:
            return None
        small = SMALL_EFFECT * max(spread(self.trained), spread(self.random))
        return False if gain.at_most(LIKELY) <= small else None

    @property
    def is_squeezed(self) -> bool:
        """Whether its return fell as rivals learned. They may leave a seat nothing to gain."""
        if not self.has_rivals or len(self.curve) < 2 * LEAST_WINDOW:
            return False
        return fmean(self.first) - fmean(self.last) > CLEAR_FALL * spread(self.last)

    def _rise(self) -> Difference:
        """The larger of those since the first few batches and since the first tenth."""
        rises = (Difference.between(self.last, s) for s in (self.first, self.windows()[0]))
        return max(rises, key=lambda rise: rise.at_least(CERTAIN))

    @property
    def still_improving(self) -> bool | None:
        """Whether the curve rises towards its end; None if it is too short to tell.

        The rate falls to zero, which flattens the last fifth, so a large rise in thirds counts too.
        """
        if len(self.curve) < 5 * LEAST_WINDOW:
            return None
        return self._rises(parts=5, by=0.02) or self._rises(parts=3, by=0.1)

    def _rises(self, parts: int, by: float) -> bool:
        """Whether the curve's last part lies above the one before it, `by` that share of `span`."""
        size = len(self.curve) // parts
        rise = Difference.between(self.curve[-size:], self.curve[-2 * size : -size])
        return rise.at_least(LIKELY) > 0 and rise.mean > by * self.span
