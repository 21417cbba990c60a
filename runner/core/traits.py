"""What a learner declares of itself. It is all that the rest of the runner knows of one."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Column:
    """A further column of the batch, which an algorithm's actor fills in."""

    name: str
    dtype: str = "float32"
    initial: bool | float | None = 0  # in a new row; None is NaN
    like_action: bool = False  # as wide as the action; otherwise it has one number for each row
    inherited: bool = False  # a new row starts with the value of the decision before it


@dataclass(frozen=True)
class Traits:
    """The declarations of an algorithm, under some settings. plan.json holds them."""

    columns: tuple[Column, ...] = ()
    state: bool = False  # batches hold the env's state(), or else all agents' latest observations
    critic: bool = False  # it keeps a `Critic` for each policy
    greedy: bool = False  # outside training, its policies always take their best action
    mixed: bool = False  # it seeks a mixed strategy, which greedy play would throw away
    anneals: bool = False  # its rate falls to zero over the run
    stacked: bool = False  # it can train several policies of equal shape as one batched network
    compiled: bool = False  # it has a compiled update for the built-in MLP
    lags: bool = False  # it can learn from a batch that was played one update earlier
    twins: bool = False  # it can compare episodes that share a seed; see `Plan.twins`
    joint: bool = False  # its policies learn together, from the decisions of whole steps
    relu: bool = False  # what model.activation=auto gives its policies
    largest_batch: int = 2048  # env steps, for train.batch_size=auto
    kept_rows: int = 0  # of each policy's earlier batches, as in a replay buffer

    def for_acting(self) -> Traits:
        """Of a policy that it has trained, and trains no further."""
        return Traits(greedy=self.greedy, mixed=self.mixed)
