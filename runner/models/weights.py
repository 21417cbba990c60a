"""A stacked network's parameters as one matrix, with a row for each member."""

from __future__ import annotations

from itertools import accumulate, pairwise

import numpy as np
import torch
from torch import Tensor, nn

from runner.core.state import NamedArrays
from runner.models.devices import fault_if_out_of_memory


class Weights:
    """Makes a module's trained parameters views of `flat`, which is [members, parameters].

    An optimiser's step is then one operation on one tensor. Checkpoints use torch's names.
    """

    @fault_if_out_of_memory()
    def __init__(self, module: nn.Module, members: int, device: str) -> None:
        module.to(device).eval()  # dropout would make PPO's ratios noise
        recurrent = [layer for layer in module.modules() if isinstance(layer, nn.RNNBase)]
        for layer in recurrent:  # cuDNN has no backward pass for them in eval mode
            layer.train().dropout = 0.0
        trained = {name: p for name, p in module.named_parameters() if p.requires_grad}
        self.parameters = list(trained.values())
        self.flat = torch.cat([p.detach().reshape(members, -1) for p in self.parameters], 1)
        edges = accumulate((p.numel() // members for p in self.parameters), initial=0)
        self.columns = {
            name: slice(*span) for name, span in zip(trained, pairwise(edges), strict=True)
        }
        self.views: list[Tensor] = []
        for parameter, columns in zip(self.parameters, self.columns.values(), strict=True):
            parameter.data = self.flat[:, columns].view(parameter.shape)
            self.views.append(parameter.data)
        # A user's frozen parameters and buffers are stored too. An alias of a trained one is not.
        # `keep_vars` gives the parameters themselves, which follow when cuDNN moves their data.
        storage = self.flat.untyped_storage().data_ptr()
        self.fixed = {
            name: tensor
            for name, tensor in module.state_dict(keep_vars=True).items()
            if name not in trained and tensor.untyped_storage().data_ptr() != storage
        }
        for layer in recurrent:  # or cuDNN would warn, and copy their weights on every call
            layer.flatten_parameters()

    def update_moved_parameters(self) -> None:
        """To be called when `flat` has changed. cuDNN moves an RNN's parameters out of it."""
        for parameter, view in zip(self.parameters, self.views, strict=True):
            if parameter.data_ptr() != view.data_ptr():
                parameter.data.copy_(view)

    def state(self) -> list[NamedArrays]:
        """A copy for each member."""
        for parameter, view in zip(self.parameters, self.views, strict=True):
            if parameter.data_ptr() != view.data_ptr():  # torch's optimisers step the moved one
                view.copy_(parameter.data)
        fixed = {name: tensor.cpu().numpy().copy() for name, tensor in self.fixed.items()}
        rows = self.flat.cpu().numpy().copy()
        return [{name: row[span] for name, span in self.columns.items()} | fixed for row in rows]

    def fits(self, named: NamedArrays) -> bool:
        sizes = {name: columns.stop - columns.start for name, columns in self.columns.items()}
        sizes |= {name: tensor.numel() for name, tensor in self.fixed.items()}
        return sizes == {name: array.size for name, array in named.items()}

    def load_state(self, member: int, named: NamedArrays) -> None:
        self.flat[member] = torch.from_numpy(np.concatenate([named[name] for name in self.columns]))
        self.update_moved_parameters()
        for name, tensor in self.fixed.items():
            tensor.copy_(torch.from_numpy(np.array(named[name])))

    def gradient(self, loss: Tensor) -> Tensor:
        """Of a scalar, shaped like `flat`."""
        parts = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        return torch.cat([part.reshape(len(self.flat), -1) for part in parts], 1)

    def finite(self) -> np.ndarray:
        """For each member, whether all its weights are."""
        return self.flat.sum(1).isfinite().cpu().numpy()
