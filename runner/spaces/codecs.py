"""The codecs of all of an env's roles, each built once."""

from __future__ import annotations

from collections.abc import Iterable

from runner.data.plan import EnvFacts, Role
from runner.data.space import KeyPath, Space
from runner.spaces.actions import ActionCodec, ActionLayout
from runner.spaces.masks import nested_mask_path
from runner.spaces.observations import ObservationCodec, ObservationLayout

Layout = tuple[ObservationLayout, ActionLayout]


class Codecs:
    """The observation codec and the action codec of each role, in lists by the role's index.

    A *role* is a pair of observation space and action space. Roles with equal shapes share a
    *layout*, and may then share a policy.
    """

    def __init__(self, roles: Iterable[Role], as_bytes: bool, mask_key: str) -> None:
        self.as_bytes, self.mask_key = as_bytes, mask_key
        self.roles: dict[Role, int] = {}
        self.observation: list[ObservationCodec] = []
        self.action: list[ActionCodec] = []
        self.mask_path: list[KeyPath] = []  # to the part of an observation that holds the mask
        self.layout_of: list[int] = []  # each role's index in `layouts`
        self.layouts: list[Layout] = []
        # For each role, the first with the same layout and observation space. Roles that have one
        # reader share its observation codec, so their observations are encoded together.
        self.reader: list[int] = []
        self._readers: dict[tuple[Space, ActionLayout], int] = {}
        for role in roles:
            self.add(role)

    @classmethod
    def of(cls, facts: EnvFacts, mask_key: str) -> Codecs:
        return cls(facts.roles, facts.as_bytes, mask_key)

    def add(self, role: Role) -> int:
        """The role's index. A new role gets the next one, and its codecs."""
        if role not in self.roles:
            index = self.roles[role] = len(self.roles)
            action = ActionCodec(role.action)
            reader = self._readers.setdefault((role.observation, action.layout), index)
            if reader == index:
                observation = ObservationCodec(role.observation, self.as_bytes, self.mask_key)
            else:
                observation = self.observation[reader]
            if (layout := (observation.layout, action.layout)) not in self.layouts:
                self.layouts.append(layout)
            self.observation.append(observation)
            self.action.append(action)
            flags = action.layout.flags
            self.mask_path.append(nested_mask_path(role.observation, self.mask_key, flags))
            self.layout_of.append(self.layouts.index(layout))
            self.reader.append(reader)
        return self.roles[role]

    @property
    def action_width(self) -> int:
        """The length of the longest row of actions."""
        return max((actions.width for _, actions in self.layouts), default=0)

    @property
    def slot_width(self) -> int:
        """The width of an agent's slot in the central state: features and a presence flag."""
        return max(observations.features for observations, _ in self.layouts) + 1

    def state_width(self, facts: EnvFacts) -> int:
        """The width of a central critic's input."""
        if facts.state:
            return ObservationCodec(facts.state, False, "", "state").layout.features
        return facts.slots * self.slot_width
