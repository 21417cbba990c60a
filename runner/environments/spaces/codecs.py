"""The codecs of all of an env's roles, each built once."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from runner.core.batch import Inputs
from runner.core.facts import EnvFacts, Role
from runner.core.settings import AdapterSettings
from runner.core.space import KeyPath, Pick, Space
from runner.environments.spaces.actions import ActionCodec, ActionLayout
from runner.environments.spaces.graphs import with_graph
from runner.environments.spaces.layout import AGENTS, ObservationLayout
from runner.environments.spaces.masks import nested_mask_path
from runner.environments.spaces.observations import ObservationCodec
from runner.environments.spaces.picking import PickCodec, can_pick, for_picking, pickable

Layout = tuple[ObservationLayout, ActionLayout]


class Codecs:
    """The observation codec and the action codec of each role, in lists by the role's index.

    A *role* is a pair of observation space and action space. Roles with equal shapes share a
    *layout*, and may then share a policy.
    """

    def __init__(
        self,
        roles: Iterable[Role],
        as_bytes: bool,
        mask_key: str,
        pick: Pick | None = None,
        mask_form: str = "flags",
        graph: Sequence[str] = (),
        moving_bounds: bool = False,
        pad_to: int | None = None,
    ) -> None:
        self.as_bytes, self.mask_key, self.pick = as_bytes, mask_key, pick
        self.mask_form, self.graph, self.moving_bounds = mask_form, graph, moving_bounds
        self.pad_to = pad_to
        self.roles: dict[Role, int] = {}
        self.observation: list[ObservationCodec] = []
        self.action: list[ActionCodec] = []
        self.mask_path: list[KeyPath] = []  # to the part of an observation that holds the mask
        self.layout_of: list[int] = []  # each role's index in `layouts`
        self.layouts: list[Layout] = []
        # For each role, the first with the same observation space and action shapes. Roles with
        # one reader share its observation codec, so their observations are encoded together.
        self.reader: list[int] = []
        self._readers: dict[tuple[Space, ActionLayout, ActionLayout], int] = {}
        for role in roles:
            self.add(role)

    @classmethod
    def of(cls, facts: EnvFacts, mask_key: str) -> Codecs:
        readings = facts.pick, facts.mask_form, facts.graph, facts.moving_bounds
        return cls(facts.roles, facts.as_bytes, mask_key, *readings, facts.pad_to)

    @classmethod
    def empty(cls, adapter: AdapterSettings, as_bytes: bool = False) -> Codecs:
        """For an env whose roles are still to be met."""
        readings = adapter.picking, adapter.mask_form, adapter.graph or (), adapter.moving_bounds
        return cls([], as_bytes, adapter.mask_key, *readings, adapter.pad_to)

    def add(self, role: Role) -> int:
        """The role's index. A new role gets the next one, and its codecs."""
        if role not in self.roles:
            observation, action, mask_path = self._codecs_for(role)
            action.lists_legal = self.mask_form == "indices"
            index = self.roles[role] = len(self.roles)
            shapes = role.observation, action.declared, action.layout
            if (reader := self._readers.setdefault(shapes, index)) != index:
                observation = self.observation[reader]
            if (layout := (observation.layout, action.layout)) not in self.layouts:
                self.layouts.append(layout)
            self.observation.append(observation)
            self.action.append(action)
            self.mask_path.append(mask_path)
            self.layout_of.append(self.layouts.index(layout))
            self.reader.append(reader)
        return self.roles[role]

    def _codecs_for(self, role: Role) -> tuple[ObservationCodec, ActionCodec, KeyPath]:
        """`pick` holds for each role that has a list of that name, and a discrete choice."""
        action, key = ActionCodec(role.action), self.mask_key
        mask_path = nested_mask_path(role.observation, key, action.declared.flags)
        path = pickable(role.observation, key).get(self.pick.name) if self.pick else None
        space = with_graph(role.observation, self.graph)
        if not self.pick or path is None or not can_pick(role.action):
            return (
                ObservationCodec(space, self.as_bytes, [(key,)], pad_to=self.pad_to),
                action,
                mask_path,
            )
        masks = [(key,), (*mask_path, key)]
        codec = ObservationCodec(for_picking(space, path, masks), self.as_bytes, masks)
        position = [each for each, _ in codec.layout.lists].index(path)
        is_padded = not dict(space.leaves())[path].item
        return codec, PickCodec(role.action, self.pick, position, is_padded), mask_path

    def picks_padded(self, role: int) -> bool:
        """Whether it takes the role's mask to tell the items of a list from its padding."""
        return isinstance(codec := self.action[role], PickCodec) and codec.padded

    @property
    def action_width(self) -> int:
        """The length of the longest row of actions."""
        return max((actions.width for _, actions in self.layouts), default=0)

    @property
    def slot_width(self) -> int:
        """The width of an agent's slot in the central state: features and a presence flag."""
        return max(observations.dense_width for observations, _ in self.layouts) + 1

    def state_layout(self, facts: EnvFacts) -> ObservationLayout:
        """Of the central state: the env's own, a list of the agents alive, or a slot for each."""
        if facts.state:
            return ObservationCodec(facts.state, root="state").layout
        if facts.open_ended:
            return ObservationLayout((), 0, (), 0, ((AGENTS, self.message_layout()),))
        return ObservationLayout((), facts.slots * self.slot_width, (), 0)

    def message_layout(self, ids: int = 0) -> ObservationLayout:
        """Of `messages`, for a network that tells so many agents apart."""
        return ObservationLayout((), self.message_starts[-1], (ids,) * bool(ids), 0)

    @property
    def message_starts(self) -> list[int]:
        return np.cumsum([0, *(1 + each.dense_width for each, _ in self.layouts)]).tolist()

    def messages(self, layout: int, inputs: Inputs) -> np.ndarray:
        """Observations as other agents' networks get them, in rows of one width for all layouts.

        Each layout has a block: a flag, and its `dense` features. The agent's position follows.
        """
        starts = self.message_starts
        rows = np.zeros((len(inputs.flat), starts[-1] + 1))
        features = self.layouts[layout][0].dense(inputs.flat, inputs.image, inputs.lists)
        rows[:, starts[layout] + 1 : starts[layout + 1]] = features
        rows[:, starts[layout]], rows[:, -1] = 1, inputs.agent
        return rows
