"""A buffer that grows as the decision table's rows of one layout are added."""

from __future__ import annotations

import numpy as np

from runner.core.batch import OPEN, Batch, Inputs, widened
from runner.core.plan import Plan
from runner.environments.spaces.codecs import Layout
from runner.environments.spaces.layout import ObservationLayout


class RowBuffer:
    """Batch with room for more. One is added with its observation; its action follows later."""

    def __init__(self, layout: Layout, state: ObservationLayout, memory: int, plan: Plan) -> None:
        observations, actions = layout
        self.size, self.picks = 0, actions.picks_from is not None
        self.first_duration = 0 if plan.settings.adapter.duration else 1
        self.declared = {c.name: c for policy in plan.policies for c in policy.traits.columns}
        lists = len(observations.lists) + plan.communicates + len(state.for_critic.lists)
        self.rows = Batch(
            flat=np.empty((0, observations.flat), observations.flat_dtype),
            image=np.empty((0, observations.bytes), np.uint8),
            lists=np.empty((0, lists), object),
            mask=np.empty((0, actions.flags), bool),
            state=np.empty((0, state.dense_width), np.float32),
            agent=np.empty(0, np.int64),
            policy=np.empty(0, np.int32),
            memory=np.empty((0, memory), np.float32),
            action=np.empty((0, actions.width), np.float32),
            log_prob=np.empty(0, np.float32),
            reward=np.empty(0, np.float64),
            duration=np.empty(0, np.float64),
            metrics=np.empty((0, len(plan.metric_columns)), np.float64),
            next=np.empty(0, np.int32),
            age=np.empty(0, np.int32),
            when=np.empty((0, 3), np.int64),
            columns={
                name: np.empty((0, actions.width) if column.like_action else 0, column.dtype)
                for name, column in self.declared.items()
            },
        )

    def add(
        self, inputs: Inputs, policy: np.ndarray, memory: np.ndarray, when: np.ndarray
    ) -> np.ndarray:
        new = self._extend(len(policy))
        rows = self.rows
        for name, column in self._with_wide_mask(vars(inputs)).items():
            if (stored := getattr(rows, name)).size:
                stored[new] = column
        rows.policy[new], rows.memory[new], rows.next[new] = policy, memory, OPEN
        rows.action[new] = rows.log_prob[new] = rows.reward[new] = 0
        rows.when[new], rows.age[new], rows.metrics[new] = when, 0, 0
        rows.duration[new] = self.first_duration
        for name, declared in self.declared.items():
            rows.columns[name][new] = np.nan if declared.initial is None else declared.initial
        return np.arange(new.start, new.stop)

    def _with_wide_mask(self, given: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Columns with masks as wide as the buffer's, which grow to hold them."""
        if not self.picks:
            return given
        self.rows.mask = widened(self.rows.mask, given["mask"].shape[1])
        return given | {"mask": widened(given["mask"], self.rows.mask.shape[1])}

    def link(self, earlier: np.ndarray, later: np.ndarray) -> None:
        """Until it is decided, a later row holds the earlier one's action, which it may repeat."""
        rows = self.rows
        rows.next[earlier], rows.age[later] = later, rows.age[earlier] + 1
        if not self.picks:  # its item may be gone
            rows.action[later] = rows.action.take(earlier, 0)
        for name in (name for name, column in self.declared.items() if column.inherited):
            rows.columns[name][later] = rows.columns[name][earlier]

    def _extend(self, count: int) -> slice:
        start, self.size = self.size, self.size + count
        if self.size > len(self.rows):
            grown = {}
            for name, column in self.rows.arrays().items():
                grown[name] = np.empty((self.size * 3 // 2, *column.shape[1:]), column.dtype)
                grown[name][:start] = column[:start]
            self.rows = self.rows.with_arrays(grown)
        return slice(start, self.size)

    def inputs(self, index: np.ndarray) -> Inputs:
        rows = self.rows
        columns = rows.flat, rows.image, rows.lists, rows.mask, rows.state, rows.agent
        return Inputs(*(column.take(index, 0) for column in columns))

    def restart(self, carried: Batch) -> None:
        """Begin a batch with only those rows."""
        self.size, self.rows.lists[:] = 0, None  # which frees their items
        new = self._extend(len(carried))
        given = self._with_wide_mask(carried.arrays())
        for name, column in self.rows.arrays().items():
            column[new] = given[name]
