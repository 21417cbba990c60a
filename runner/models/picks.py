"""Actions that pick an item of a list, and whose other parts are chosen knowing that item."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor, nn

from runner.core.settings import ModelSettings
from runner.models.distributions import Categorical, Distribution, Head
from runner.models.items import Items
from runner.models.mlp import HIDDEN_GAIN
from runner.models.numerics import ILLEGAL
from runner.models.recurrent import Generators, Linear
from runner.models.sizes import Sizes, pick_outputs

LAST_GAIN = 0.01


class Dependent:
    """A pick, and for each of its options a distribution over the rest of the action."""

    def __init__(self, pick: Categorical, head: Head, outputs: Tensor, mask: Tensor | None) -> None:
        """`outputs` and `mask` are [members, n, options, ...], as `head` takes them."""
        self.pick, self.head, self.outputs, self.mask = pick, head, outputs, mask

    def given(self, option: Tensor) -> Distribution:
        """`option` is [members, n, 1]."""

        def chosen(x: Tensor) -> Tensor:
            return x.gather(2, option.long()[..., None].expand(-1, -1, 1, x.shape[3]))[:, :, 0]

        return self.head.forward(
            chosen(self.outputs), self.mask if self.mask is None else chosen(self.mask)
        )

    def given_each(self) -> Distribution:
        """With a row for each option of each decision."""
        mask = None if self.mask is None else self.mask.flatten(1, 2)
        return self.head.forward(self.outputs.flatten(1, 2), mask)

    def sample(self, rng: np.random.Generator) -> Tensor:
        return torch.cat([option := self.pick.sample(rng), self.given(option).sample(rng)], -1)

    def mode(self) -> Tensor:
        return torch.cat([option := self.pick.mode(), self.given(option).mode()], -1)

    def log_prob(self, action: Tensor) -> Tensor:
        option, others = action[..., :1], action[..., 1:]
        return self.pick.log_prob(option) + self.given(option).log_prob(others)

    def entropy(self) -> Tensor:
        chances = self.pick.log_p[:, 0].mT.exp()
        of_others = self.given_each().entropy().reshape(chances.shape)
        return self.pick.entropy() + (chances * of_others).sum(-1)


class PickHead(nn.Module):
    """From the actor's outputs to a choice among the fixed actions and the items of a list.

    An item's logit is the product of a query and its features, as in a pointer network (Vinyals et
    al., 2015). For the rest of the action, each item's features pass two more layers.
    """

    def __init__(self, sizes: Sizes, model: ModelSettings, rngs: Generators) -> None:
        super().__init__()
        self.layout, self.widths, width = (
            sizes.actions,
            pick_outputs(sizes, model),
            sizes.item_width,
        )
        self.inputs, self.others = sum(self.widths), None
        if self.layout.others.width:
            self.others = Head(len(rngs), self.layout.others, model)
            self.hidden = Linear(width, width, HIDDEN_GAIN, rngs)
            self.last = Linear(width, self.others.inputs, LAST_GAIN, rngs)

    def forward(self, outputs: Tensor, mask: Tensor | None, items: Items) -> Distribution:
        fixed, query, context, of_fixed = outputs.split(self.widths, -1)
        scores = (items.spread(query) * items.values).sum(-1, keepdim=True)
        logits = torch.cat([fixed, items.by_place(scores / math.sqrt(query.shape[-1]))[..., 0]], -1)
        if mask is not None:
            mask = mask.narrow(-1, 0, logits.shape[-1] * (1 + self.layout.others.flags))
            mask = mask.reshape(*logits.shape, 1 + self.layout.others.flags)
            logits = torch.where(mask[..., 0], logits, ILLEGAL)
        pick = Categorical(logits, choices=1, padded=None)
        if self.others is None:
            return pick
        hidden = (self.hidden(items.values) + items.spread(context)).relu()
        by_option = items.by_place(self.last(hidden))
        if self.widths[0]:
            by_option = torch.cat([of_fixed.unflatten(-1, (self.widths[0], -1)), by_option], 2)
        of_others = mask[..., 1:] if mask is not None and self.layout.others.flags else None
        return Dependent(pick, self.others, by_option, of_others)
