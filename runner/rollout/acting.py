"""An action for each seat that is due: from a network, a script or a forced move."""

from __future__ import annotations

import numpy as np

from runner.core.facts import name_of
from runner.core.findings import brief, fault
from runner.core.settings import ForcedMove
from runner.environments.spaces.actions import ActionCodec
from runner.environments.vector.base import VectorEnv
from runner.models.base import Stack
from runner.models.policy_set import PolicySet
from runner.process.watchdog import WATCHDOG
from runner.rollout.actors import Actor, AtRandom, Baseline, Decisions, Scripted
from runner.rollout.decisions import DecisionTable
from runner.rollout.random_seats import RandomSeats
from runner.rollout.request import PlayRequest
from runner.usercode.extensions import blaming


class Acting:
    """Lets the policies decide the open rows of a decision table."""

    def __init__(
        self,
        policy_set: PolicySet[Stack],
        vector: VectorEnv,
        decisions: DecisionTable,
        rng: np.random.Generator,
    ) -> None:
        self.policy_set, self.vector, self.decisions, self.rng = policy_set, vector, decisions, rng
        self.random_seats: RandomSeats | None = None  # of the request that is being played
        self.forced = 0  # moves of that request that were replaced
        self.greedy: bool | np.ndarray = False  # in that request; by policy, where they differ
        self.actors: list[tuple[Actor, np.ndarray]] = []  # each with a flag for every policy
        self.scripted: dict[int, np.ndarray] = {}  # by seat, the actions of scripts in this step
        self.trained_codecs = {
            (position, agent): ActionCodec(space)
            for position, policy in enumerate(policy_set.policies)
            for agent, space in policy.trained_actions.items()
        }

    def begin(self, request: PlayRequest) -> None:
        policies, assigner = self.policy_set.policies, request.assigner
        modes = [assigner.plays_greedily(policy.id, request.greedy) for policy in policies]
        self.greedy, self.forced = modes[0] if len(set(modes)) == 1 else np.array(modes), 0
        actors = [*request.actors, Scripted(tuple(self.policy_set.scripts))]
        everyone = np.arange(len(policies))
        self.actors = [(each, np.isin(everyone, each.policies)) for each in actors if each.policies]

    def act(self, request: PlayRequest, seats: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """A row for each seat, in its space's units. `steps` are those of each copy's episode."""
        WATCHDOG.beats += 1
        decisions, self.scripted = self.decisions, {}
        chosen = np.zeros((len(seats), self.vector.codecs.action_width), np.float32)
        stretched = self.policy_set.stretches[decisions.policy[seats]]
        masks: dict[int, np.ndarray] = {}  # by seat, if a move may be forced
        for layout, which in decisions.by_layout(seats):
            policy, inputs, memory = decisions.open_rows(layout, seats[which])
            acting = [
                (actor, is_its[policy] & (not actor.agents or np.isin(inputs.agent, actor.agents)))
                for actor, is_its in self.actors
            ]
            at_random = [its for actor, its in acting if isinstance(actor, AtRandom)]
            for its in at_random:
                stretched[which] &= ~its
            if any(its.all() for its in at_random):  # which spares the networks' time
                action = np.zeros_like(chosen[which, : self.vector.codecs.layouts[layout][1].width])
                log_prob = np.zeros(len(policy), np.float32)
            else:
                action, log_prob = self.policy_set.act(
                    layout, policy, inputs, memory, self.rng, self.greedy
                )
            for actor, its in acting:
                if its.any():
                    action[its] = self._run(actor, layout, seats[which][its], action[its])
            if self.random_seats:
                self.random_seats.replace_actions(layout, seats[which], inputs.mask, action)
            decisions.decide(layout, seats[which], action, log_prob, memory)
            chosen[which, : action.shape[1]] = action
            if request.forced:
                masks.update(zip(seats[which].tolist(), inputs.mask, strict=True))
        actions = self._scaled(seats, chosen, stretched)
        for position, seat in enumerate(seats.tolist() if self.scripted else ()):
            if (row := self.scripted.get(seat)) is not None:
                actions[position, : len(row)] = row
        if request.forced:
            self._force(request.forced, seats, steps, masks, actions)
        return actions

    def _run(self, actor: Actor, layout: int, seats: np.ndarray, action: np.ndarray) -> np.ndarray:
        """Returns the actions as the actor leaves them."""
        batch, rows = self.decisions.buffers[layout].rows, self.decisions.row[seats]

        def ask_script(decision: int, plays: bool) -> np.ndarray:
            seat = int(seats[decision])
            row = self._ask_script(seat, batch.mask[rows[decision]].copy(), actor)
            if plays:
                self.scripted[seat] = row
            if isinstance(actor, Scripted):  # which has no use for the answer
                return row
            stretched = bool(self.policy_set.stretches[self.decisions.policy[seat]])
            return self._codec(seat).unscale(row[None], stretched)[0, :]

        _, actions = self.vector.codecs.layouts[layout]
        with blaming(type(actor).__name__):
            actor.act(decisions := Decisions(batch, rows, action, actions, ask_script), self.rng)
        return decisions.action

    def _codec(self, seat: int) -> ActionCodec:
        return self.vector.action_codec(self.vector.seats.role[seat], [seat])

    def _scaled(self, seats: np.ndarray, chosen: np.ndarray, stretched: np.ndarray) -> np.ndarray:
        """Random play is even over the bounds, also in the seat of a policy that stretches."""
        vector, table = self.vector, self.vector.seats
        if self.random_seats:
            stretched &= self.random_seats.seat[table.copy[seats]] != seats
        actions = vector.scale(seats, chosen, is_any := bool(stretched.any()))
        if is_any and not stretched.all():
            actions[~stretched] = vector.scale(seats[~stretched], chosen[~stretched])
        # A policy that meets other bounds than in training keeps the units of its real actions.
        for position, seat in enumerate(seats.tolist() if self.trained_codecs else ()):
            key = int(self.decisions.policy[seat]), name_of(table.ids[seat])
            if trained := self.trained_codecs.get(key):
                low, high, *_ = vector.codecs.action[table.role[seat]].scalings[0]
                row = trained.scale(chosen[None, position, : len(low)], bool(stretched[position]))
                reals = slice(len(trained.layout.choices), len(low))
                actions[position, reals] = row[0].clip(low, high)[reals]
        return actions

    def _ask_script(self, seat: int, mask: np.ndarray, actor: Actor) -> np.ndarray:
        WATCHDOG.beats += 1
        vector, seats = self.vector, self.vector.seats
        env_copy = vector.focus(seats.copy[seat])
        with vector.blame("step"):
            observation, info, action_space = vector.view(seat)
            policy, known = int(self.decisions.policy[seat]), self.policy_set
            baseline = known.baseline() if isinstance(actor, Baseline) else None
            return (baseline or known.scripts.get(policy) or known.teachers[policy]).act(
                self._codec(seat),
                observation,
                agent=seats.ids[seat],
                info=info,
                mask=mask,
                action_space=action_space,
                rng=self.rng,
                env=env_copy.wrapped.env,
            )

    def _force(
        self,
        move: ForcedMove,
        due: np.ndarray,
        steps: np.ndarray,
        masks: dict[int, np.ndarray],
        actions: np.ndarray,
    ) -> None:
        """The policy has drawn its action all the same, so later draws are those of free play."""
        seats = self.vector.seats
        for position, seat in enumerate(due.tolist()):
            at_step = steps[seats.copy[seat]] == move.step
            if at_step and name_of(seats.ids[seat]) == move.agent:
                codec = self._codec(seat)
                row = forced_row(move, codec)
                if not codec.allows(row, masks[seat]):
                    continue
                self.forced += 1
                actions[position, : len(row)] = row


def forced_row(move: ForcedMove, codec: ActionCodec) -> np.ndarray:
    """The move's action, in the units of the space."""
    if (row := codec.pack(move.action)) is None:
        raise fault(
            "bad-value",
            "eval.force.action is outside the agent's space",
            agents=(move.agent,),
            expected=str(codec.space),
            got=brief(repr(move.action)),
        )
    return row
