"""The codecs of all of an env's roles, each built once."""

from __future__ import annotations

from collections.abc import Iterable

from runner.core.facts import EnvFacts, Role
from runner.core.settings import AdapterSettings
from runner.core.space import KeyPath, Pick, Space
from runner.environments.spaces.actions import ActionCodec, ActionLayout
from runner.environments.spaces.layout import ObservationLayout
from runner.environments.spaces.masks import nested_mask_path
from runner.environments.spaces.observations import ObservationCodec
from runner.environments.spaces.picking import PickCodec, for_picking, pickable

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
    ) -> None:
        self.as_bytes, self.mask_key, self.pick = as_bytes, mask_key, pick
        self.mask_form = mask_form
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
        return cls(facts.roles, facts.as_bytes, mask_key, facts.pick, facts.mask_form)

    @classmethod
    def empty(cls, adapter: AdapterSettings, as_bytes: bool = False) -> Codecs:
        """For an env whose roles are still to be met."""
        return cls([], as_bytes, adapter.mask_key, adapter.picking, adapter.mask_form)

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
        """`pick` holds for each role that has a list of that name, and a Discrete action."""
        action, key = ActionCodec(role.action), self.mask_key
        mask_path = nested_mask_path(role.observation, key, action.declared.flags)
        path = pickable(role.observation, key).get(self.pick.name) if self.pick else None
        if not self.pick or path is None or role.action.kind != "Discrete":
            return ObservationCodec(role.observation, self.as_bytes, [(key,)]), action, mask_path
        masks = [(key,), (*mask_path, key)]
        codec = ObservationCodec(for_picking(role.observation, path, masks), self.as_bytes, masks)
        position = [each for each, _ in codec.layout.lists].index(path)
        is_padded = not dict(role.observation.leaves())[path].item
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

    def state_width(self, facts: EnvFacts) -> int:
        """The width of a central critic's input."""
        if facts.state:
            return ObservationCodec(facts.state, root="state").layout.dense_width
        return facts.slots * self.slot_width
